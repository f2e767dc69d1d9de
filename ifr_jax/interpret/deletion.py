"""How well a ranking of regions explains a score: cover the highest first, and see how soon the score falls."""

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter

from ifr_jax.interpret import pixels

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer

SHARES = np.linspace(0, 0.5, 11)  # of the regions that are covered
_BLUR = 1.0  # regions: a response reads the pixels around its cell, and single gradients are noisy


def deletion_test(model: "Recognizer", pairs: Iterable[np.ndarray]) -> dict[str, dict[str, float]]:
    """For each ranking, the mean share of the score that is left along the curve (lower is better), and its cost.

    Regions are the cells of the explanation's map on the first face of each pair, and are covered in flat grey.
    """
    rng = np.random.default_rng(0)
    curves: dict[str, list[np.ndarray]] = {}
    seconds: dict[str, list[float]] = {}
    for a, b in pairs:
        why, other = model.explain(a, b), model.embed(b)
        side = len(why.map_a)
        cells = pixels.grid_cells(side, why.box)
        for name, rank in _rankings(model, a, b, cells, side, rng).items():
            began = time.perf_counter()
            importance = rank()
            seconds.setdefault(name, []).append(time.perf_counter() - began)
            place = np.argsort(np.argsort(-importance, axis=None, kind="stable")).reshape(side, side)
            masks = place < (SHARES * side**2).round()[:, None, None]
            curves.setdefault(name, []).append(model.embed(pixels.cover_cells(a, masks, cells)) @ other)
    means = {name: np.mean(scores, 0) for name, scores in curves.items()}
    return {
        name: {"score_left": float(curve.mean() / curve[0]), "seconds": float(np.median(seconds[name]))}
        for name, curve in means.items()
    }


def _rankings(
    model: "Recognizer", a: np.ndarray, b: np.ndarray, cells: np.ndarray, side: int, rng: np.random.Generator
) -> dict[str, Callable[[], np.ndarray]]:
    def by_cell(values: np.ndarray) -> np.ndarray:
        return gaussian_filter(np.bincount(cells.ravel() + 1, values.ravel())[1:].reshape(side, side), _BLUR)

    rankings = {
        "decomposition": lambda: gaussian_filter(model.explain(a, b).map_a, _BLUR),
        "random": lambda: gaussian_filter(rng.standard_normal((side, side)), _BLUR),
    }
    if model.score_gradient(a, b) is not None:
        rankings["gradient_size"] = lambda: by_cell(pixels.gradient_size(model, a, b))
        rankings["gradient_times_input"] = lambda: by_cell(pixels.gradient_times_input(model, a, b))
    return rankings | {"sliding_occluder": lambda: pixels.sliding_occluder(model, a, b, cells)}
