"""Figures drawn on faces: peaks, feature change, heat maps and explanations."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from ifr_jax.geometry.crop import centre_corner
from ifr_jax.geometry.parts import PARTS, part_at
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interpret.analysis import Analysis
from ifr_jax.interpret.explanation import Explanation

POSITIVE, NEGATIVE = "#ff5a1f", "#1f77ff"
_SIGNED = LinearSegmentedColormap.from_list(
    "signed", [(0, NEGATIVE + "e6"), (0.5, NEGATIVE + "00"), (0.5, POSITIVE + "00"), (1, POSITIVE + "e6")]
)


def draw_peaks(axes: Axes, analysis: Analysis) -> None:
    """Each filter's mean positive and negative peak, on the mean face."""
    _show(axes, analysis.mean_face)
    for points, colour in zip(analysis.peaks, (POSITIVE, NEGATIVE), strict=True):
        axes.scatter(points[:, 0], points[:, 1], s=14, c=colour, edgecolors="white", linewidths=0.4)


def peaks_figure(analysis: Analysis) -> Figure:
    figure = Figure(figsize=(3.6, 3.6), layout="constrained")
    draw_peaks(figure.subplots(), analysis)
    return figure


def change_figure(analysis: Analysis) -> Figure:
    """For each covered part, the filters at their places, brighter the more they change; then sorted curves."""
    figure = Figure(figsize=(5, 5.4), layout="constrained")
    grid = figure.add_gridspec(3, 3)
    curves = figure.add_subfigure(grid[2, 1:]).add_subplot(xlabel="filters, sorted", ylabel="change")
    for index, (part, change) in enumerate(analysis.change.items()):
        axes = figure.add_subfigure(grid[index]).add_subplot()
        _show(axes, analysis.mean_face, grey=True)
        order = np.argsort(change)
        x, y = analysis.locations[order].T
        axes.scatter(x, y, s=12, c=change[order], cmap="inferno", vmin=0)
        axes.set_title(part, color=f"C{index}", size=10)
        curves.plot(change[order[::-1]], color=f"C{index}")
    return figure


def heat_figure(faces: np.ndarray, psi: np.ndarray, locations: np.ndarray, filters: list[int], crop: int) -> Figure:
    """A row for each of the `filters`, across `faces` with their maps `psi`."""
    figure = Figure(figsize=(5, 5 * len(filters) / (len(faces) + 0.4)), layout="constrained")
    rows = figure.subplots(len(filters), len(faces), squeeze=False)
    for row, index, part in zip(rows, filters, part_at(locations[filters]), strict=True):
        for axes, face, maps in zip(row, faces, psi, strict=True):
            _overlay(axes, face, maps[..., index], crop, np.abs(maps[..., index]).max())
        row[0].set_ylabel(f"{index}: {part}", size=8)
    return figure


def explanation_figure(a: np.ndarray, b: np.ndarray, explanation: Explanation, crop: int) -> Figure:
    """Both faces with the evidence for and against, and a bar for each part."""
    figure = Figure(figsize=(8.4, 3.1), layout="constrained")
    panels = figure.subplots(1, 3 if explanation.by_part else 2)
    maps = [gaussian_filter(terms, 0.6) for terms in (explanation.map_a, explanation.map_b)]
    for axes, face, evidence in zip(panels, (a, b), maps, strict=False):
        _overlay(axes, face, evidence, crop, np.abs(maps).max())
    if explanation.by_part:
        values = [explanation.by_part[part] for part in PARTS]
        bars = panels[2].barh(PARTS, values, color=[POSITIVE if value >= 0 else NEGATIVE for value in values])
        panels[2].bar_label(bars, fmt="%+.2f", padding=2, size=9)
        panels[2].axvline(0, color="black", linewidth=0.8)
        panels[2].set(xticks=[], frame_on=False, xmargin=0.35)
        panels[2].invert_yaxis()
        panels[2].use_sticky_edges = False
    figure.suptitle(f"cosine {explanation.score:.3f}: orange speaks for a match, blue against")
    return figure


def _show(axes: Axes, face: np.ndarray, grey: bool = False) -> None:
    axes.imshow(face.mean(-1) if grey else face, cmap="gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=[], xlim=(-0.5, FACE_SIZE - 0.5), ylim=(FACE_SIZE - 0.5, -0.5))


def _overlay(axes: Axes, face: np.ndarray, values: np.ndarray, crop: int, limit: float) -> None:
    _show(axes, face, grey=True)
    low, limit = centre_corner(crop)[0] - 0.5, max(limit, 1e-12)
    extent = (low, low + crop, low + crop, low)
    axes.imshow(
        values, _SIGNED, vmin=-limit, vmax=limit, extent=extent, interpolation="bicubic", interpolation_stage="data"
    )
