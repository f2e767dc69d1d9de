"""What a model's scores mean: how strangers and matches score, given what can be seen of the two faces."""

import dataclasses
from typing import Any

import numpy as np

from ifr_jax.geometry.parts import PARTS

LEAST_FALSE_MATCHES = 20  # a rate is supported where the calibration's own pairs hold so many

Visibility = np.ndarray | None  # (N, 7); None from a model that does not know, or for faces in full view


def hiddenness(visibility: Visibility) -> np.ndarray:
    """The terms (N, 8) that scores are modelled on: a constant, and how hidden each part is."""
    seen = np.ones((1, len(PARTS)), np.float32) if visibility is None else np.asarray(visibility, np.float32)
    return np.concatenate([np.ones((len(seen), 1), np.float32), 1 - seen], 1)


@dataclasses.dataclass(frozen=True)
class Scores:
    """The scores of one kind of pair: `centre + width * z`, with one distribution of z.

    The centre and the logarithm of the width are each `hiddenness(a) @ matrix @ hiddenness(b).T`.
    """

    centre: np.ndarray  # (8, 8), symmetric
    log_width: np.ndarray
    rates: np.ndarray  # descending from 1: the share of the pairs ...
    values: np.ndarray  # ... whose z lies above each of these

    def above(self, rate: Any, a: Visibility = None, b: Visibility = None) -> np.ndarray:
        """The score (N, M) that this share of such pairs exceeds. Past the last rate, the tail is exponential."""
        depths = -np.log(self.rates)
        beyond = np.maximum(-np.log(rate) - depths[-1], 0)
        centre, width = self._placed(a, b)
        return centre + width * np.float32(np.interp(-np.log(rate), depths, self.values) + beyond * self._tail())

    def rate(self, scores: Any, a: Visibility = None, b: Visibility = None) -> np.ndarray:
        """The inverse of `above`: the share (N, M) of such pairs that score higher."""
        centre, width = self._placed(a, b)
        z = (scores - centre) / width
        return np.exp(np.interp(z, self.values, np.log(self.rates)) - np.maximum(z - self.values[-1], 0) / self._tail())

    def _placed(self, a: Visibility, b: Visibility) -> tuple[np.ndarray, np.ndarray]:
        first, second = hiddenness(a), hiddenness(b)
        return first @ self.centre @ second.T, np.exp(first @ self.log_width @ second.T)

    def _tail(self) -> float:
        """How far z rose for each factor of e, over the last two factors of ten."""
        depths = -np.log(self.rates)
        start = max(depths[-1] - np.log(100), 0)
        return max((self.values[-1] - np.interp(start, depths, self.values)) / (depths[-1] - start), 1e-6)


@dataclasses.dataclass(frozen=True)
class Calibration:
    strangers: Scores
    matches: Scores
    people: int
    faces: int
    pairs: int  # of strangers in full view
    usual: dict[
        str, list[list[float]]
    ]  # "strangers" and "matches": the 5th and 95th percentile of each part's evidence
    excess: dict[str, float]  # the false-match rate over the promised one, with both faces covered in each way

    @property
    def finest_rate(self) -> float:
        return LEAST_FALSE_MATCHES / self.pairs

    def threshold(self, far: float, a: Visibility = None, b: Visibility = None) -> np.ndarray:
        """The scores (N, M) that a share `far` of strangers exceeds. Below `finest_rate` they are extrapolated."""
        return self.strangers.above(far, a, b)

    def rarity(self, scores: Any, a: Visibility = None, b: Visibility = None) -> np.ndarray:
        """The share (N, M) of strangers who score higher."""
        return self.strangers.rate(scores, a, b)
