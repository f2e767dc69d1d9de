"""From a stored face to the network's input, and from a grid on that input back to the stored frame."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ifr_jax.geometry.resample import apply_separable, resize
from ifr_jax.geometry.template import FACE_SIZE


def centre_corner(crop: int) -> tuple[int, int]:
    """The top left corner (x, y) of the centre crop."""
    return (FACE_SIZE - crop) // 2, (FACE_SIZE - crop) // 2


def crop_face(face: ArrayLike, corner: jax.Array | tuple[int, int], crop: int, size: int) -> jax.Array:
    """The square of `crop` pixels at `corner` of a face in [0, 255], resized to `size`, in [-1, 1]."""
    return _as_input(_slice(jnp.asarray(face), corner, crop), size)


def crop_stored_face(face: jax.Array, corner: jax.Array, crop: int, size: int) -> jax.Array:
    """`crop_face` of a uint8 face, for a batch in which each has its own `corner`.

    Slices then become a gather, which accelerators do slowly. They pick rows and columns by two products instead.
    """

    def by_products(face: jax.Array, corner: jax.Array) -> jax.Array:
        # bfloat16 holds every pixel exactly.
        columns, rows = jax.nn.one_hot(corner[:, None] + jnp.arange(crop), FACE_SIZE, dtype=jnp.bfloat16)
        return apply_separable(rows, columns, face.astype(jnp.bfloat16)).astype(face.dtype)

    square = face
    if crop < FACE_SIZE:
        sliced = functools.partial(_slice, crop=crop)
        square = jax.lax.platform_dependent(face, corner, cpu=sliced, default=by_products)
    return _as_input(square, size)


def _slice(face: jax.Array, corner: jax.Array | tuple[int, int], crop: int) -> jax.Array:
    return jax.lax.dynamic_slice(face, (corner[1], corner[0], 0), (crop, crop, 3))


def _as_input(square: jax.Array, size: int) -> jax.Array:
    return resize(square / 127.5 - 1, size, size)


def cell_centres(corner: jax.Array | tuple[int, int], crop: int, cells: int) -> jax.Array:
    """The centres (cells, cells, 2) of a grid over a crop: of the input's pixels, or of a map's cells."""
    along = (jnp.arange(cells) + 0.5) * crop / cells - 0.5
    return jnp.stack(jnp.meshgrid(along, along), -1) + jnp.asarray(corner)


def to_cells(points: jax.Array, corner: jax.Array, crop: int, cells: int) -> jax.Array:
    """The inverse of `cell_centres`: where `points` lie on the grid, in cells."""
    return (points - corner + 0.5) * cells / crop - 0.5
