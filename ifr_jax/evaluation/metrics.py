"""Verification and identification metrics. A score is a cosine similarity: higher means more alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FOLDS = 10
_SQUARED_DISTANCES = np.arange(0, 4, 0.01)  # the thresholds that InsightFace tries


class Roc(NamedTuple):
    """The corners of a ROC curve, from (0, 0) to (1, 1). Some threshold reaches each of them."""

    far: np.ndarray
    tar: np.ndarray

    def tar_at(self, far: ArrayLike) -> np.ndarray:
        """The best true accept rate among the thresholds whose false accept rate is at most `far`."""
        if not np.all(np.greater_equal(far, 0)):
            raise ValueError(f"A false accept rate is at least 0, not {far!r}.")
        return self.tar[np.searchsorted(self.far, far, side="right") - 1]

    def equal_error_rate(self) -> float:
        """Where the curve, with its corners joined by straight lines, has FAR = 1 - TAR."""
        return float(np.interp(1, self.far + self.tar, self.far))


def roc(scores: ArrayLike, same: ArrayLike) -> Roc:
    """The ROC curve of pairs with these `scores` (P,), of which those marked `same` (P,) are genuine.

    Equal scores are accepted together. The curve only rises at a genuine score, so its size does not grow
    with the number of impostor pairs.
    """
    scores, same = _checked(scores, same)
    genuine, impostor = np.sort(scores[same]), np.sort(scores[~same])
    thresholds = np.unique(genuine)[::-1]

    def accepted(ascending: np.ndarray) -> np.ndarray:
        above, from_on = (np.searchsorted(ascending, thresholds, side) for side in ("right", "left"))
        counts = len(ascending) - np.stack([above, from_on], 1).ravel()
        return np.concatenate([[0], counts / len(ascending), [1]])

    return Roc(accepted(impostor), accepted(genuine))


def tar_at_far(scores: ArrayLike, same: ArrayLike, far: float) -> float:
    """The true accept rate at a false accept rate of at most `far`.

    >>> tar_at_far([0.9, 0.4, 0.5, 0.1], [True, True, False, False], far=0.4)
    0.5
    """
    return float(roc(scores, same).tar_at(far))


def equal_error_rate(scores: ArrayLike, same: ArrayLike) -> float:
    """The error rate at which false accepts and false rejects are equally likely."""
    return roc(scores, same).equal_error_rate()


def ten_folds(same: ArrayLike) -> np.ndarray:
    """Each pair's fold (P,): ten consecutive runs, or a tenth of each label if a run would lack one."""
    same = np.asarray(same, bool)
    folds = _runs(len(same))
    sides = same, ~same
    lopsided = any(len(np.unique(folds[side])) < FOLDS for side in sides)
    if lopsided and all(side.sum() >= FOLDS for side in sides):
        for side in sides:
            folds[side] = _runs(side.sum())
    return folds


class TenFold(NamedTuple):
    accuracies: np.ndarray  # of each fold
    thresholds: np.ndarray  # each fold's, as a cosine: the best on the other folds
    right: np.ndarray  # whether each pair was decided rightly


def ten_fold(scores: ArrayLike, same: ArrayLike, folds: ArrayLike | None = None) -> TenFold:
    """InsightFace's protocol: each fold is judged at the threshold that is best on the others."""
    scores, same = _checked(scores, same)
    fold = ten_folds(same) if folds is None else np.unique(folds, return_inverse=True)[1]
    distances = np.maximum(2 - 2 * scores.astype(np.float64), 0)

    def count_right(members: np.ndarray) -> np.ndarray:
        genuine, impostor = np.sort(distances[members & same]), np.sort(distances[members & ~same])
        rejected = len(impostor) - np.searchsorted(impostor, _SQUARED_DISTANCES)
        return np.searchsorted(genuine, _SQUARED_DISTANCES) + rejected

    right = np.stack([count_right(fold == index) for index in range(fold.max() + 1)])
    best_elsewhere = (right.sum(0) - right).argmax(1)
    accuracies, limits = (
        right[np.arange(len(right)), best_elsewhere] / np.bincount(fold),
        _SQUARED_DISTANCES[best_elsewhere],
    )
    return TenFold(accuracies, 1 - limits / 2, (distances < limits[fold]) == same)


def ten_fold_accuracy(scores: ArrayLike, same: ArrayLike, folds: ArrayLike | None = None) -> np.ndarray:
    """Each fold's accuracy at the threshold that is best on the other folds, as InsightFace has it."""
    return ten_fold(scores, same, folds).accuracies


def threshold_at_far(scores: ArrayLike, same: ArrayLike, far: ArrayLike) -> np.ndarray:
    """The lowest threshold at which the false accept rate is at most `far`, if a match scores above it.

    >>> float(threshold_at_far([0.9, 0.4, 0.5, 0.1], [True, True, False, False], far=0.4))
    0.5
    """
    scores, same = _checked(scores, same)
    descending = np.sort(scores[~same])[::-1]
    allowed = np.floor(np.multiply(far, len(descending)) + 1e-6).astype(int)
    return descending[np.minimum(allowed, len(descending) - 1)]


def cmc(scores: ArrayLike, probe_people: ArrayLike, gallery_people: ArrayLike) -> np.ndarray:
    """The share of probes whose person is among the first 1, 2 ... G of the gallery, from `scores` (P, G).

    The search is closed-set: probes of people who are not in the gallery are left out. A tie counts against
    the probe, so that a model that gives every face the same embedding finds nobody.
    """
    return cmc_of_ranks(mate_ranks(scores, probe_people, gallery_people), np.shape(scores)[1])


def mate_ranks(scores: ArrayLike, probe_people: ArrayLike, gallery_people: ArrayLike) -> np.ndarray:
    """The place, from 1, of each probe's person in its search; 0 for those who are not in the gallery."""
    scores, mates = np.asarray(scores), np.equal.outer(probe_people, gallery_people)
    enrolled = mates.any(1)
    if not enrolled.any() or not np.isfinite(scores).all():
        raise ValueError("A search needs finite scores, and a probe whose person is in the gallery.")
    best_mate = scores.max(1, where=mates, initial=-np.inf, keepdims=True)
    return np.where(enrolled, 1 + ((scores >= best_mate) & ~mates).sum(1), 0)


def cmc_of_ranks(ranks: np.ndarray, gallery_size: int) -> np.ndarray:
    return np.bincount(ranks, minlength=gallery_size + 1)[1 : gallery_size + 1].cumsum() / np.count_nonzero(ranks)


def _runs(count: int) -> np.ndarray:
    return np.repeat(np.arange(FOLDS), count // FOLDS + (np.arange(FOLDS) < count % FOLDS))


def _checked(scores: ArrayLike, same: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, same = np.asarray(scores), np.asarray(same, bool)
    if scores.ndim != 1 or scores.shape != same.shape:
        raise ValueError(f"Expected one label for each score, not shapes {scores.shape} and {same.shape}.")
    if same.all() or not same.any() or not np.isfinite(scores).all():
        raise ValueError("Verification needs finite scores, of both genuine and impostor pairs.")
    return scores, same
