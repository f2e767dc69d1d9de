"""What an evaluation found: its figures, the threshold behind each and its interval, and its curves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ifr_jax.evaluation import metrics, resampling
from ifr_jax.evaluation.metrics import Roc
from ifr_jax.evaluation.resampling import Resampled

RANKS, POWERS = (1, 5, 10), range(1, 7)
_COUNTS = ("pairs", "genuine_pairs", "probes")


@dataclass(frozen=True)
class Result:
    figures: dict[str, Any]  # ready for JSON; rates run from 0 to 1
    roc: Roc | None = None
    cmc: np.ndarray | None = None
    resampled: dict[str, Resampled] = field(default_factory=dict, repr=False)


class Population(NamedTuple):
    """Whom to resample: the `person` of each face or template, among so many people."""

    person: np.ndarray
    size: int


def verification(
    scores: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    same: np.ndarray,
    folds: np.ndarray | None,
    people: Population | None,
) -> Result:
    curve, folded = metrics.roc(scores, same), metrics.ten_fold(scores, same, folds)
    # Below 1%, only the rates that allow at least one false accept.
    fars = {f"tar_at_far_1e-{n}": 1 / 10**n for n in POWERS if n <= 2 or 10**n <= len(same) - same.sum()}
    eer = curve.equal_error_rate()
    thresholds = np.maximum(
        [folded.thresholds.mean(), *metrics.threshold_at_far(scores, same, [eer, *fars.values()])], -1
    )
    figures = {
        "pairs": len(same),
        "genuine_pairs": int(same.sum()),
        "accuracy": float(folded.accuracies.mean()),
        "accuracy_deviation": float(folded.accuracies.std()),
        "eer": eer,
        **{name: float(curve.tar_at(far)) for name, far in fars.items()},
        "thresholds": dict(zip(("accuracy", "eer", *fars), thresholds.tolist(), strict=True)),
    }
    if people is None:
        return Result(figures, roc=curve)
    resampled = resampling.resample_verification(
        scores,
        same,
        lambda pairs: (people.person[first[pairs]], people.person[second[pairs]]),
        people.size,
        folded.right,
        fars,
    )
    return Result(figures, roc=curve, resampled=resampled)


def identification(ranks: np.ndarray, probes: np.ndarray, gallery_size: int, people: Population | None) -> Result:
    """From each probe's `metrics.mate_ranks`."""
    ranks, probes = ranks[ranks > 0], probes[ranks > 0]
    hits = {f"rank_{rank}": ranks <= min(rank, gallery_size) for rank in RANKS}
    figures = {"probes": len(ranks)} | {name: float(hit.mean()) for name, hit in hits.items()}
    resampled = resampling.resample_shares(hits, people.person[probes], people.size) if people else {}
    return Result(figures, cmc=metrics.cmc_of_ranks(ranks, gallery_size), resampled=resampled)


def over_splits(splits: Sequence[Result]) -> Result:
    """Counts summed, rates as mean and population deviation, and the mean thresholds and curve."""
    if len(splits) <= 1:
        return splits[0] if splits else Result({})
    figures: dict[str, Any] = {}
    common = [name for name in splits[0].figures if all(name in split.figures for split in splits)]
    for name in common:
        values = [split.figures[name] for split in splits]
        if name in _COUNTS:
            figures[name] = sum(values)
        elif name == "thresholds":
            figures[name] = {key: float(np.mean([one[key] for one in values])) for key in common if key in values[0]}
        elif not name.endswith("_deviation"):
            figures |= {name: float(np.mean(values)), f"{name}_deviation": float(np.std(values))}
    resampled = {
        name: resampling.mean_over_splits([split.resampled[name] for split in splits])
        for name in common
        if name in splits[0].resampled
    }
    if rocs := [split.roc for split in splits if split.roc is not None]:
        far = np.unique(np.concatenate([curve.far for curve in rocs]))
        return Result(figures, Roc(far, np.mean([curve.tar_at(far) for curve in rocs], 0)), None, resampled)
    cmcs = [split.cmc for split in splits if split.cmc is not None]
    return Result(figures, None, np.mean([curve[: min(map(len, cmcs))] for curve in cmcs], 0), resampled)
