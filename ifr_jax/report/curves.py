"""Curves with one colour for each run. The page holds the legend, so that names stay text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ifr_jax.evaluation.metrics import Roc

_COLOURS = ("#6a3d9a", "#1b9e77", "#c51b7d", "#8c6d1f", "#404040", "#7f9c00")  # orange and blue mean evidence


def colour(run: int) -> str:
    return _COLOURS[run % len(_COLOURS)]


def learning_figure(logs: Sequence[list[dict[str, float]]], key: str) -> Figure:
    figure = Figure(figsize=(3.8, 2.8), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "step"})
    for index, log in enumerate(logs):
        rows = [row for row in log if key in row]
        axes.plot([row["step"] for row in rows], [row[key] for row in rows], ".-", color=colour(index), markersize=2)
    axes.grid(alpha=0.3)
    return figure


def roc_figure(runs: Sequence[dict[str, Roc]], condition: str) -> Figure:
    """Dashed curves match by the parts that stay in view."""
    figure = Figure(figsize=(3.8, 3.2), layout="constrained")
    axes = figure.subplots()
    far = np.geomspace(1e-4, 1, 200)
    for index, rocs in enumerate(runs):
        for name, style in ((condition, "-"), (f"{condition}_by_parts", "--")):
            if name in rocs:
                axes.plot(far, rocs[name].tar_at(far), style, color=colour(index))
    axes.set(xscale="log", xlim=(1e-4, 1), xlabel="false accept rate", ylabel="true accept rate")
    axes.grid(alpha=0.3)
    return figure
