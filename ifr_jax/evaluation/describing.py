"""An evaluation's figures as a small table."""

from typing import Any

from ifr_jax.data.tally import describe_ways, printable
from ifr_jax.evaluation.resampling import LEVEL
from ifr_jax.evaluation.results import POWERS, RANKS

_SCORINGS = {
    "insightface": "InsightFace's (pooled by media, weighted by the detector's score)",
    "mean": "the paper's for IJB-C (pooled by a plain mean)",
    "nearest": "the paper's for IJB-A (each face's nearest in the other template, no pooling)",
}
_COVERED = {"second": "the second face of each pair", "both": "both faces of each pair", "every": "every face"}


def describe(figures: dict[str, Any]) -> str:
    rows = {name: figures.get(name) for name in ("benchmark", "read", "subset")}
    rows["occluder"] = figures["occluder"] and f"{figures['occluder']}, on {_COVERED[figures['covered']]}"
    rows["parts"] = ", ".join(figures.get("parts", ()))
    rows["mirror"] = None if figures["mirror"] else "not used"
    rows["scoring"] = _SCORINGS.get(figures.get("scoring", ""))
    rows["faces"] = f"{figures['faces']:,} ({describe_ways(figures['aligned_by'])})"
    if faceless := figures.get("without_face"):
        rows["no face found"] = (
            f"in {len(faceless):,} of them, such as {faceless[0]}; "
            f"their {figures['pairs_without_face']:,} pairs count as rejections"
        )
    rows["people"] = _people(figures["people"], figures["people_in_training"])
    rows["splits"] = ", ".join(f"{n} of {kind}" for kind, n in figures.get("splits", {}).items() if n > 1)
    if "pairs" in figures:
        rows["pairs"] = f"{figures['pairs']:,} ({figures['genuine_pairs']:,} genuine)"
        # Where nearly all pairs are impostors, rejecting everyone is nearly perfect.
        if figures["genuine_pairs"] >= figures["pairs"] / 4:
            rows["accuracy"] = _rate(figures, "accuracy")
        rows["EER"] = _rate(figures, "eer")
        rows |= {f"TAR at FAR 1e-{n}": _rate(figures, f"tar_at_far_1e-{n}") for n in POWERS}
    if "probes" in figures:
        rows["probes"] = f"{figures['probes']:,}"
        rows |= {f"rank-{rank}": _rate(figures, f"rank_{rank}") for rank in RANKS}
    rows["intervals"] = f"in brackets: {LEVEL:.0%}, from resampling {figures['resampled']}"
    return "\n".join(f"{name:<17}{printable(value)}" for name, value in rows.items() if value)


def _people(count: int | None, seen: int | None) -> str:
    number = "not named" if count is None else f"{count:,}"
    if seen is None:
        return f"{number}; how many were in the training set is unknown"
    return f"{number}, with {seen:,} in the training set" + (", which flatters these figures" if seen else "")


def _rate(figures: dict[str, Any], name: str) -> str | None:
    if name not in figures:
        return None
    deviation, threshold = figures.get(f"{name}_deviation"), figures.get("thresholds", {}).get(name)
    rate = f"{figures[name]:.2%}" + ("" if deviation is None else f" +- {100 * deviation:.2f}")
    interval = "[{:.2%}, {:.2%}]".format(*figures["intervals"][name])
    return f"{rate:<18}{interval}" if threshold is None else f"{rate:<18}{interval:<20}threshold {threshold:.3f}"
