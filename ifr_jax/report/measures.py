"""How each of a study's figures is named, printed and read."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Measure(NamedTuple):
    label: str
    style: str
    better: Literal["higher", "lower"]
    meaning: str


MEASURES = {
    "tar_clean_1e-3": Measure("TAR at 0.1%", ".1%", "higher", "true accepts at 0.1% false accepts"),
    "tar_mask_1e-3": Measure(
        "TAR at 0.1%, masked", ".1%", "higher", "one face of each pair grey from the nose tip down"
    ),
    "tar_sunglasses_1e-3": Measure("TAR at 0.1%, sunglasses", ".1%", "higher", "one face with a bar over the eyes"),
    "excess_mask": Measure("false matches, masked", ".1f", "lower", "times 0.1%, with both faces masked"),
    "excess_sunglasses": Measure("false matches, sunglasses", ".1f", "lower", "times 0.1%, with both in sunglasses"),
    "pointing": Measure("pointing", ".1%", "higher", "a swapped part's evidence falls most; chance is 14%"),
    "purity": Measure("purity", ".1%", "higher", "a swapped part's share of the change in evidence"),
    "tar_clean": Measure("TAR at 1%", ".1%", "higher", "true accepts at 1% false accepts"),
    "tar_mask": Measure("TAR at 1%, masked", ".1%", "higher", "with all parts"),
    "tar_mask_by_parts": Measure("  by parts", ".1%", "higher", "masked, with the upper face only"),
    "tar_sunglasses": Measure("TAR at 1%, sunglasses", ".1%", "higher", "with all parts"),
    "tar_sunglasses_by_parts": Measure("  by parts", ".1%", "higher", "sunglasses, without the eyes and nose"),
    "spread": Measure("spread", ".1f", "higher", "pixels from the filters' mean peaks to their centroid"),
    "deviation": Measure("deviation", ".1f", "lower", "pixels from a filter's peaks to its own mean"),
    "border": Measure("border", ".1%", "lower", "peaks in the map's outermost cells"),
    "follow": Measure("follow", ".2f", "higher", "1 if peaks move with the face, 0 if they stay with the frame"),
    "locality": Measure("locality", ".2f", "higher", "change of the filters at a covered part, over that of the rest"),
}


def warnings(figures: Mapping[str, Any]) -> list[str]:
    """What a reader of a study's `figures` must not miss. Each follows the model's name."""
    from ifr_jax.interpret.swap import LEAST_POINTING, LEAST_PURITY

    found = []
    if figures.get("pointing", 1) < LEAST_POINTING or figures.get("purity", 1) < LEAST_PURITY:
        found.append(
            f"fails the swap test (pointing under {LEAST_POINTING:.0%} or purity under {LEAST_PURITY:.0%}): "
            "its evidence adds up, but does not say truly which part a match rests on"
        )
    if (seen := figures["people_in_training"]) is None:
        found.append("may have been trained on some of these people: that is unknown")
    elif seen:
        found.append(f"was trained on {seen:,} people with the same names as these, which flatters it")
    return found


def describe(figures: Mapping[str, Any]) -> list[str]:
    lines = [
        f"{m.label:26} {figures[key]:6{m.style}}  {m.better:6} is better: {m.meaning}"
        for key, m in MEASURES.items()
        if key in figures
    ]
    if "method" in figures:
        how = "exact" if figures["method"] == "exact" else "by perturbation"
        lines.append(f"The swap test took {figures['swapped_people']} people. Explanations are {how}.")
    lines += [
        f"deletion by {name.replace('_', ' '):21} leaves {result['score_left']:.1%}, in {result['seconds']:.4f} s"
        for name, result in figures.get("deletion", {}).items()
    ]
    return lines + [f"This model {warning}." for warning in warnings(figures)]
