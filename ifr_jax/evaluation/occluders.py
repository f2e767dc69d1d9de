"""Synthetic occluders for testing. Only the rectangle needs JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS, PIXELS, five_points, symmetric

Occluder = Literal["rectangle", "mask", "sunglasses"]

_BLACK, _GREY = 0, 128
_SUNGLASSES_SIZE = (80, 22)
_BATCH = 64  # rectangles in one call to the device


def occlude(faces: np.ndarray, landmarks: np.ndarray | None, occluder: Occluder, first_index: int = 0) -> np.ndarray:
    """A covered copy of aligned uint8 `faces` (N, 112, 112, 3), with `landmarks` (N, 5 or 68, 2) or none.

    The rectangle is the one that the paper tests with: black, 32 x 12 on the template, anywhere. It depends
    only on a face's index, counted from `first_index`, so batches of any size give the same faces.
    """
    points = np.tile(FIVE_POINTS, (len(faces), 1, 1)) if landmarks is None else five_points(landmarks)
    return occlude_at(faces, points, occluder, range(first_index, first_index + len(faces)))


def occlude_at(faces: np.ndarray, points: np.ndarray, occluder: Occluder, indices: Sequence[int]) -> np.ndarray:
    """As `occlude`, for faces with five `points` (N, 5, 2) and any `indices`."""
    result, points = np.array(faces), points.astype(np.float32)
    match occluder:
        case "rectangle":
            for start, covered in zip(range(0, len(faces), _BATCH), _under_rectangles(indices, points), strict=True):
                result[start : start + _BATCH][np.asarray(covered)[: len(faces) - start]] = _BLACK
        case "mask":
            result[PIXELS[:, 0, 1] >= points[:, 2, 1:]] = _GREY
        case "sunglasses":
            for face, five in zip(result, points, strict=True):
                face[_under_sunglasses(five[0], five[1])] = _BLACK
        case _:
            raise UserError(f"Unknown occluder {occluder!r}: choose rectangle, mask or sunglasses.")
    return result


def _under_rectangles(indices: Sequence[int], points: np.ndarray) -> list[Any]:
    """Batches of one size, so that one program serves, all on their way before the first is awaited."""
    batches = -(-len(points) // _BATCH)
    padded = np.resize(np.array(indices, np.int32), (batches, _BATCH)), np.resize(points, (batches, _BATCH, 5, 2))
    return [_rectangle_program()(batch) for batch in zip(*padded, strict=True)]


@functools.cache
def _rectangle_program() -> Callable[[Any], Any]:
    import jax

    from ifr_jax.geometry.mesh import triangulate
    from ifr_jax.geometry.occlusion import covered, draw_rectangle

    def under_rectangle(face: tuple[jax.Array, jax.Array]) -> jax.Array:
        index, landmarks = face
        rectangle = draw_rectangle(jax.random.key(index), "blas")
        return covered(triangulate(symmetric(FIVE_POINTS)), rectangle, landmarks, PIXELS)

    # `vmap` rounds differently, and would move a pixel on an edge now and then.
    return jax.jit(functools.partial(jax.lax.map, under_rectangle))


def _under_sunglasses(left_eye: np.ndarray, right_eye: np.ndarray) -> np.ndarray:
    tilt = np.arctan2(*(right_eye - left_eye)[::-1])
    x, y = np.moveaxis(PIXELS - (left_eye + right_eye) / 2, -1, 0)
    along, across = x * np.cos(tilt) + y * np.sin(tilt), y * np.cos(tilt) - x * np.sin(tilt)
    width, height = _SUNGLASSES_SIZE
    return (np.abs(along) <= width / 2) & (np.abs(across) <= height / 2)
