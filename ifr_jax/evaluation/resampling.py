"""How much a figure depends on who happens to be in the benchmark: the bootstrap, over people.

Pairs that share a person are not independent, so people are drawn with replacement. A matching pair counts as often
as its person was drawn, and a mismatching pair by the product for its two people.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES, LEVEL = 1000, 0.95
_BLOCK = 20  # resamples at a time
_EXACT = 4000  # see `_thinned`


class Resampled(NamedTuple):
    values: np.ndarray  # (RESAMPLES,) the figure in each resample; NaN where it has no pairs of one kind
    people: int  # how many it rests on

    def interval(self, figure: float) -> tuple[float, float]:
        """The central 95%. A figure of 0 or 1 is the same in every resample, and gets the binomial bound."""
        tail = (1 - LEVEL) / 2
        low, high = np.nanquantile(np.append(self.values, figure), [tail, 1 - tail])
        bound = tail ** (1 / self.people)
        low, high = (bound if low == 1 else low), (1 - bound if high == 0 else high)
        return float(min(low, figure)), float(max(high, figure))


class _Side(NamedTuple):
    """The genuine or the impostor pairs, the hardest first."""

    pairs: np.ndarray
    weights: np.ndarray


def resample_verification(
    scores: np.ndarray,
    same: np.ndarray,
    people_of: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    population: int,
    right: np.ndarray,
    fars: Mapping[str, float],
) -> dict[str, Resampled]:
    """Accuracy, EER, and the TAR at each of `fars`. Thresholds but accuracy's are chosen anew in each resample.

    Args:
        people_of: the two people of some pairs, as numbers below `population`.
        right: whether ten-fold accuracy decided each pair rightly.
    """
    genuine, impostor = _thinned(np.flatnonzero(same), scores), _thinned(np.flatnonzero(~same), -scores)
    (person, _), (one, other) = people_of(genuine.pairs), people_of(impostor.pairs)
    # For a threshold at each impostor's score, and below them all: how many genuine pairs fail to pass it.
    missed = np.searchsorted(scores[genuine.pairs], np.append(scores[impostor.pairs], -np.inf), "right")
    shares, correct = (same.mean(), 1 - same.mean()), (right[genuine.pairs], right[impostor.pairs])
    blocks = []
    for drawn in _draws(population):
        weights = drawn[:, person] * genuine.weights, drawn[:, one] * drawn[:, other] * impostor.weights
        with np.errstate(invalid="ignore"):
            frr, far = (_running_share(side) for side in weights)
            accuracy = sum(share * (w @ c) / w.sum(1) for share, w, c in zip(shares, weights, correct, strict=True))
        frr = frr[:, missed]
        tars = [1 - frr[np.arange(len(frr)), (far <= wanted + 1e-12).sum(1) - 1] for wanted in fars.values()]
        blocks.append(np.where(np.isnan(accuracy), np.nan, [accuracy, np.maximum(far, frr).min(1), *tars]))
    values, people = np.concatenate(blocks, 1), len(np.unique(person))
    return {name: Resampled(row, people) for name, row in zip(("accuracy", "eer", *fars), values, strict=True)}


def resample_shares(hits: Mapping[str, np.ndarray], person: np.ndarray, population: int) -> dict[str, Resampled]:
    """The share of probes, each of some `person`, that are `hits`."""
    counts = np.stack([np.bincount(person, row, population) for row in (np.ones(len(person)), *hits.values())], 1)
    probes, *found = np.concatenate([drawn @ counts for drawn in _draws(population)]).T
    with np.errstate(invalid="ignore"):
        return {name: Resampled(row / probes, len(np.unique(person))) for name, row in zip(hits, found, strict=True)}


def mean_over_splits(splits: Sequence[Resampled]) -> Resampled:
    """Splits share people, and each resample draws the same ones in all of them."""
    return Resampled(np.mean([split.values for split in splits], 0), max(split.people for split in splits))


def _draws(population: int) -> Iterator[np.ndarray]:
    """How often each person is drawn (_BLOCK, population): the same in every evaluation."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES // _BLOCK):
        drawn = random.integers(population, size=(_BLOCK, population)) + population * np.arange(_BLOCK)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _thinned(pairs: np.ndarray, ease: np.ndarray) -> _Side:
    """The hardest pairs one by one. Further on, one pair stands for a run of neighbours, 1/4000 of all before it."""
    ranked = pairs[np.argsort(ease[pairs])]
    starts = [0]
    while starts[-1] < len(ranked):
        starts.append(min(starts[-1] + max(1, starts[-1] // _EXACT), len(ranked)))
    return _Side(ranked[starts[:-1]], np.diff(starts))


def _running_share(weights: np.ndarray) -> np.ndarray:
    """The share of each row's weight (R, N) that lies before each place (R, N + 1)."""
    sums = np.zeros((len(weights), weights.shape[1] + 1))
    np.cumsum(weights, 1, out=sums[:, 1:])
    return sums / sums[:, -1:]
