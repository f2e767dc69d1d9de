"""An explanation as a picture. Its scales are fixed, so that two pictures can be compared."""

import os
import textwrap
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from ifr_jax.geometry.parts import CENTRES, PARTS
from ifr_jax.geometry.template import FACE_SIZE

if TYPE_CHECKING:
    from ifr_jax.data.faces import Face
    from ifr_jax.decisions.verdict import Verdict
    from ifr_jax.interpret.explanation import Explanation

POSITIVE, NEGATIVE = "#ff5a1f", "#1f77ff"
_KINDS = {"strangers": "#8d8d8d", "matches": "#3d9a5f"}
_ANSWERS = {"same person": "#1c6b3a", "cannot tell": "#9a6700"}
_SIGNED = LinearSegmentedColormap.from_list(
    "signed", [(0, NEGATIVE + "e6"), (0.5, NEGATIVE + "00"), (0.5, POSITIVE + "00"), (1, POSITIVE + "e6")]
)
_LONGEST_BAR = 0.4  # with all seven parts
_FULL_COLOUR = 3e-4  # evidence for each pixel
_BLUR = 3.0  # pixels
_METHODS = {"exact": "exact, from the pass that embeds", "perturbation": "by perturbation, from {} passes a face"}


def explanation_figure(why: "Explanation") -> Figure:
    figure = Figure(figsize=(10.5, 7.4), layout="constrained")
    heading, faces, charts = cast(list, figure.subfigures(3, 1, height_ratios=(0.95, 3.05, 3.4)))
    _write_heading(heading, why)
    panels, gain = faces.subplots(1, 4), len(PARTS) / (len(PARTS) - len(why.excluded))
    sides = zip("AB", why.faces, (why.map_a, why.map_b), (why.hidden_a, why.hidden_b), strict=True)
    for (letter, face, evidence, hidden), plain, marked in zip(sides, panels[:2], panels[2:], strict=True):
        show_face(plain, face.image)
        plain.set_title(_caption(letter, face), size=8.5, parse_math=False)
        evidence = evidence * (not _verdict(why).cannot_tell)  # it would be evidence of nothing
        cell = (why.box[3] - why.box[1]) / len(evidence)
        overlay(marked, face.image, gaussian_filter(evidence, _BLUR / cell) / cell**2, why.box, gain * _FULL_COLOUR)
        marked.set_title(f"evidence on {letter}", size=9)
        for part in (*hidden, *why.excluded):
            box = {"boxstyle": "round,pad=0.15", "facecolor": "black", "alpha": 0.65, "linewidth": 0}
            word = "excluded" if part in why.excluded else "hidden"
            marked.text(*CENTRES[part], word, color="white", size=8, ha="center", va="center", bbox=box)
    bars, scores = charts.subplots(1, 2, width_ratios=(1.25, 1))
    _draw_bars(bars, why, min(gain * _LONGEST_BAR, 1))
    _draw_scores(scores, why)
    return figure


def show_face(axes: Axes, face: np.ndarray, grey: bool = False) -> None:
    axes.imshow(face.mean(-1) if grey else face, cmap="gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=[], xlim=(-0.5, FACE_SIZE - 0.5), ylim=(FACE_SIZE - 0.5, -0.5))


def overlay(axes: Axes, face: np.ndarray, values: np.ndarray, box: tuple[int, ...], limit: float) -> None:
    """The face in grey, under `values` that cover its `box` and reach full colour at `limit`."""
    show_face(axes, face, grey=True)
    left, top, right, bottom = np.subtract(box, 0.5)
    limit, extent = max(limit, 1e-12), (left, right, bottom, top)
    axes.imshow(
        values, _SIGNED, vmin=-limit, vmax=limit, extent=extent, interpolation="bicubic", interpolation_stage="data"
    )


def refusal_figure(verdict: "Verdict") -> Figure:
    """For a pair without a face, so that no earlier picture stands for it."""
    figure = Figure(figsize=(10.5, 1.2))
    figure.text(0.02, 0.5, textwrap.fill(printable(str(verdict)), 110), va="center", size=12, parse_math=False)
    return figure


def _verdict(why: "Explanation") -> "Verdict":
    assert why.verdict is not None
    return why.verdict


def _write_heading(heading: "Figure", why: "Explanation") -> None:
    answer, _, reasons = str(_verdict(why)).partition(": ")
    method = _METHODS[why.method].format(why.passes)
    heading.text(0.01, 0.72, answer, size=18, weight="bold", color=_ANSWERS.get(_verdict(why).answer), va="center")
    heading.text(
        0.01, 0.36, printable(reasons[0].upper() + reasons[1:]) + ".", size=10.5, va="center", parse_math=False
    )
    model = f"Model: {printable(why.model, 70)}.  Evidence: {method}; orange speaks for a match, blue against."
    heading.text(0.01, 0.1, model, size=9, color="0.35", va="center", parse_math=False)


def _caption(letter: str, face: "Face") -> str:
    which = f"\nface {face.number} of {face.count}, from the left" if face.count > 1 else ""
    warning = "\nno face found: taken as a crop" if face.aligned_by == "fallback" else ""
    folder, name = os.path.split(face.name)
    return f"{printable(folder, 32)}\n{letter}: {printable(name, 30)}{which}{warning}".strip()


def printable(text: str, longest: int = 1000) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= longest else "…" + text[1 - longest :]


def _draw_bars(axes: Axes, why: "Explanation", limit: float) -> None:
    rows, calibration = np.arange(len(PARTS)), _verdict(why).calibration
    for (kind, colour), offset in zip(_KINDS.items(), (-0.2, 0.2), strict=True) if calibration else ():
        low, high = np.array(calibration.usual[kind]).T  # type: ignore[union-attr]
        axes.barh(rows + offset, high - low, 0.4, low, color=colour, alpha=0.3, linewidth=0)
    values = np.array([why.by_part[part] for part in PARTS])
    colours = "0.8" if _verdict(why).cannot_tell else np.where(values < 0, NEGATIVE, POSITIVE).tolist()
    axes.barh(rows, values.clip(-limit / 3, limit), 0.3, color=colours)
    for row, part, value in zip(rows, PARTS, values, strict=True):
        hidden = " and ".join(side for side, parts in (("A", why.hidden_a), ("B", why.hidden_b)) if part in parts)
        note = (
            "excluded"
            if part in why.excluded
            else f"{round(value, 2) + 0:+.2f}" + (f"  hidden in {hidden}" if hidden else "")
        )
        axes.annotate(note, (1.02, row), xycoords=axes.get_yaxis_transform(), va="center", size=9)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlim=(-limit / 3, limit), ylim=(len(PARTS) - 0.5, -0.5), yticks=rows, yticklabels=PARTS)
    axes.set_xlabel(f"evidence by part, which sums to the score of {why.score:.3f}")
    axes.spines[["top", "right"]].set_visible(False)
    if calibration:
        keys = [
            Patch(color=colour, alpha=0.3, linewidth=0, label=f"9 in 10 uncovered {kind}")
            for kind, colour in _KINDS.items()
        ]
        axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, fontsize=8, frameon=False)


def _draw_scores(axes: Axes, why: "Explanation") -> None:
    """Where the score lies among those of pairs that show as much of their faces."""
    verdict, seen = _verdict(why), why.visibility
    a, b = (None, None) if seen is None else (seen[:1], seen[1:])
    axes.set(xlim=(-0.4, 1.02), ylim=(0, 1.3), yticks=[], xlabel="score (cosine)")
    axes.spines[["top", "right", "left"]].set_visible(False)
    if verdict.calibration is None or verdict.cannot_tell:
        note = "no comparison" if verdict.cannot_tell else "`ifr calibrate` learns how\nstrangers and matches score"
        axes.text(0.3, 0.5, note, ha="center", color="0.35", size=10, bbox={"facecolor": "white", "linewidth": 0})
    else:
        edges = np.linspace(-0.4, 1, 141)
        for kind, colour in _KINDS.items():
            density = gaussian_filter(-np.diff(getattr(verdict.calibration, kind).rate(edges, a, b)[0]), 2)
            axes.fill_between(
                edges[1:] - 0.005, density / max(density.max(), 1e-12), color=colour, alpha=0.4, label=kind
            )
        axes.axvline(verdict.threshold, 0, 0.8, color="black", linestyle="--", linewidth=1, label="threshold")  # type: ignore[arg-type]
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 1.04), ncols=3, fontsize=8, frameon=False)
        axes.set_title("pairs with as much in view" if seen is not None else "pairs in full view", size=9)
    axes.axvline(max(why.score, -0.39), 0, 0.82, color="black", linewidth=2.5)
    axes.text(np.clip(why.score, -0.25, 0.88), 1.09, f"this pair: {why.score:.2f}", ha="center", size=9, weight="bold")
