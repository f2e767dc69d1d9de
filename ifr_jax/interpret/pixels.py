"""Explanations by pixels, which know nothing of parts: the usual ones, to compare ours with. They take any model."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import uniform_filter

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer

GREY = 128
_WINDOW = 3  # the sliding occluder's side, in cells


def grid_cells(side: int = 14, box: tuple[int, ...] = (0, 0, FACE_SIZE, FACE_SIZE)) -> np.ndarray:
    """The number of each pixel's cell (112, 112), in a grid over a `box` of the stored face; -1 outside it."""
    left, top, right, bottom = box
    rows, columns = (np.arange(length) * side // length for length in (bottom - top, right - left))
    margins = [(top, FACE_SIZE - bottom), (left, FACE_SIZE - right)]
    return np.pad(rows[:, None] * side + columns, margins, constant_values=-1)


def cover_cells(face: np.ndarray, masks: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Copies of the face, with the cells of each of the `masks` (N, side, side) in grey."""
    under = masks.reshape(len(masks), -1)[:, cells] & (cells >= 0)
    return np.where(under[..., None], np.uint8(GREY), face)


def gradient_size(model: "Recognizer", a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How steeply (112, 112) the score of two aligned faces changes with each pixel of `a`."""
    return np.abs(_gradient(model, a, b)).sum(-1)


def gradient_times_input(model: "Recognizer", a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """To first order, how far (112, 112) the score falls when a pixel of `a` turns grey."""
    return (_gradient(model, a, b) * (a - np.float32(GREY))).sum(-1)


def sliding_occluder(model: "Recognizer", a: np.ndarray, b: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
    """How far (side, side) the score falls when a grey square covers each of the `grid_cells` of `a`."""
    cells = grid_cells() if cells is None else cells
    side = round((cells.max() + 1) ** 0.5)
    near = np.abs(np.subtract.outer(np.arange(side), np.arange(side))) <= _WINDOW // 2
    windows = (near[:, None, :, None] & near[None, :, None, :]).reshape(-1, side, side)
    scores = model.embed(np.concatenate([a[None], cover_cells(a, windows, cells)])) @ model.embed(b)
    return uniform_filter((scores[0] - scores[1:]).reshape(side, side), _WINDOW)


def _gradient(model: "Recognizer", a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if (gradient := model.score_gradient(a, b)) is None:
        raise UserError(f"{model.name} gives no gradients as it is: `ifr import` makes a run that does")
    return gradient
