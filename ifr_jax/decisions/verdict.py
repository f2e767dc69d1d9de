"""The answer to "is this one person?", and the cases in which there is none."""

import dataclasses
import numbers

import numpy as np

from ifr_jax.decisions.calibration import Calibration, Visibility, hiddenness
from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import HIDDEN_BELOW, PARTS

DEFAULT_FAR = 1e-3
_LEAST_SEEN = 0.25  # of the parts that count, in both faces. A mask on each leaves half
_LEAST_CONTRAST = 4  # grey levels, over the middle of the picture


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`match` is None where there is no decision: without a calibration, or if `cannot_tell` says why."""

    score: float | None  # the cosine; None without a face
    match: bool | None = None
    threshold: float | None = None
    far: float | None = None  # the share of strangers who pass that threshold
    rarity: float | None = None  # the share who score higher than this pair; at least the finest rate calibrated
    hidden_a: tuple[str, ...] = ()
    hidden_b: tuple[str, ...] = ()
    cannot_tell: str | None = None
    calibration: Calibration | None = dataclasses.field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        """So that `if model.verify(a, b):` accepts nobody by mistake."""
        return self.match is True

    @property
    def answer(self) -> str:
        if self.match is None:
            return "cannot tell" if self.cannot_tell else "not calibrated"
        return "same person" if self.match else "no match"

    def __str__(self) -> str:
        score = "" if self.score is None else f"score {self.score:.3f}"
        if self.cannot_tell:
            return f"Cannot tell: {self.cannot_tell}"
        if self.calibration is None or self.rarity is None or self.far is None:
            return f"No decision: {score}, but there is no threshold for these embeddings. `ifr calibrate` learns one"
        rare = f"{'fewer than ' * (self.rarity <= self.calibration.finest_rate)}1 in {_rounded(1 / self.rarity)}"
        rare = f"{self.rarity:.0%} of" if self.rarity > 0.1 else rare
        side = f"{'above' if self.match else 'below'} the threshold of {self.threshold:.3f}"
        rate = f"1 false match in {1 / self.far:,.0f}"
        return f"{self.answer.capitalize()}: {score}, {side} for {rate}. {rare.capitalize()} strangers score so high"


def check_rate(far: float, calibration: Calibration | None) -> None:
    if not isinstance(far, numbers.Real) or not 0 < far <= 0.5:
        raise UserError(f"the false-match rate is {far!r}: give a share above 0 and up to 0.5, such as 0.001")
    if calibration and far < calibration.finest_rate:
        raise UserError(
            f"a false-match rate of {far:g} is finer than the calibration's {calibration.pairs:,} pairs of strangers "
            f"support: ask for {calibration.finest_rate * 1.05:.2g} or more, or calibrate on more people"
        )


def is_blank(image: np.ndarray) -> bool:
    """Whether an aligned crop is all but one colour. Models give those embeddings that match each other."""
    return bool(image[32:104:2, 24:88:2].std((0, 1)).max() < _LEAST_CONTRAST)


def too_little_seen(a: Visibility, b: Visibility, used: np.ndarray) -> np.ndarray:
    """Whether (N, M) two faces have too little of the `used` parts in view in both."""
    first, second = (1 - hiddenness(seen)[:, 1:][:, used] for seen in (a, b))
    return first @ second.T < _LEAST_SEEN * used.sum()


def decide(
    score: float, seen: np.ndarray | None, used: np.ndarray, calibration: Calibration | None, far: float | None
) -> Verdict:
    """`seen` is the two faces' visibility (2, 7). Without a `far`, it is the default or the finest there is."""
    a, b = (None, None) if seen is None else (seen[:1], seen[1:])
    hidden_a, hidden_b = (tuple(np.array(PARTS)[1 - hiddenness(x)[0, 1:] < HIDDEN_BELOW].tolist()) for x in (a, b))
    verdict = Verdict(score, hidden_a=hidden_a, hidden_b=hidden_b, calibration=calibration)
    if too_little_seen(a, b, used).item():
        return dataclasses.replace(verdict, cannot_tell="too little of the face is in view in both pictures")
    if calibration is None:
        return verdict
    far = far or max(DEFAULT_FAR, calibration.finest_rate)
    threshold = calibration.threshold(far, a, b).item()
    rarity = max(calibration.rarity(score, a, b).item(), calibration.finest_rate)
    return dataclasses.replace(verdict, match=score > threshold, threshold=threshold, far=far, rarity=rarity)


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
