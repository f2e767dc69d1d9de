"""The report's figures that are drawn on faces: peaks, feature change, heat maps and mistakes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ifr_jax.data.faces import Face
from ifr_jax.geometry.parts import part_at
from ifr_jax.interpret.picture import NEGATIVE, POSITIVE, overlay, printable, show_face

if TYPE_CHECKING:
    from ifr_jax.interpret.analysis import Analysis


def draw_peaks(axes: Axes, analysis: "Analysis") -> None:
    """Each filter's mean positive and negative peak, on the mean face."""
    show_face(axes, analysis.mean_face)
    for points, colour in zip(analysis.peaks, (POSITIVE, NEGATIVE), strict=True):
        axes.scatter(points[:, 0], points[:, 1], s=14, c=colour, edgecolors="white", linewidths=0.4)


def peaks_figure(analysis: "Analysis") -> Figure:
    figure = Figure(figsize=(3.6, 3.6), layout="constrained")
    draw_peaks(figure.subplots(), analysis)
    return figure


def change_figure(analysis: "Analysis") -> Figure:
    """For each covered part, the filters at their places, brighter the more they change; then sorted curves."""
    figure = Figure(figsize=(5, 5.4), layout="constrained")
    grid = figure.add_gridspec(3, 3)
    curves = figure.add_subfigure(grid[2, 1:]).add_subplot(xlabel="filters, sorted", ylabel="change")
    for index, (part, change) in enumerate(analysis.change.items()):
        axes = figure.add_subfigure(grid[index]).add_subplot()
        show_face(axes, analysis.mean_face, grey=True)
        order = np.argsort(change)
        x, y = analysis.locations[order].T
        axes.scatter(x, y, s=12, c=change[order], cmap="inferno", vmin=0)
        axes.set_title(part, color=f"C{index}", size=10)
        curves.plot(change[order[::-1]], color=f"C{index}")
    return figure


def heat_figure(
    faces: np.ndarray, psi: np.ndarray, locations: np.ndarray, filters: list[int], box: tuple[int, ...]
) -> Figure:
    """A row for each of the `filters`, across `faces` with their maps `psi`."""
    figure = Figure(figsize=(5, 5 * len(filters) / (len(faces) + 0.4)), layout="constrained")
    rows = figure.subplots(len(filters), len(faces), squeeze=False)
    for row, index, part in zip(rows, filters, part_at(locations[filters]), strict=True):
        for axes, face, maps in zip(row, faces, psi, strict=True):
            overlay(axes, face, maps[..., index], box, np.abs(maps[..., index]).max())
        row[0].set_ylabel(f"{index}: {part}", size=8)
    return figure


def mistakes_figure(worst: Mapping[str, Sequence[tuple[Sequence[Face], float]]]) -> Figure:
    """A row of pairs, with their scores and names, for each kind of mistake."""
    figure = Figure(figsize=(10.5, 3.9), layout="constrained")
    for row, (kind, pairs) in zip(figure.subplots(len(worst), 4, squeeze=False), worst.items(), strict=True):
        for axes in row[len(pairs) :]:
            axes.set_visible(False)
        for axes, (faces, score) in zip(row, pairs, strict=False):
            axes.imshow(np.hstack([face.image for face in faces]))
            names = "\n".join(dict.fromkeys(printable(face.name, 32) for face in faces))
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"{names}: {score:.2f}", size=8, parse_math=False)
        row[0].set_ylabel(kind)
    return figure
