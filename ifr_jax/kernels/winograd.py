"""3 x 3 convolution by Winograd's F(m x m, 3 x 3), for float32 on a CPU: 4 to 5 times fewer products.

Each m x m tile of the output is `A' [(G k G') * (B' x B)] A`, from the (m + 2) x (m + 2) tile of the input
around it. The elementwise product, summed over channels, is a batch of matrix products.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ifr_jax.kernels.chunks import map_chunks
from ifr_jax.kernels.products import map_and_sum, summed_products

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_TILES_AT_ONCE = 256  # enough rows for an efficient product, few enough to stay in cache


class _Transforms(NamedTuple):
    tile: int
    image: np.ndarray  # B', (m + 2, m + 2)
    kernel: np.ndarray  # G, (m + 2, 3)
    output: np.ndarray  # A', (m, m + 2)


def _transforms(height: int, width: int) -> _Transforms:
    """Toom-Cook's matrices, for the tile size that covers this map with the fewest products."""
    tile = min((4, 6, 5), key=lambda m: math.ceil(height / m) * math.ceil(width / m) * (m + 2) ** 2)

    def evaluate(terms: int) -> np.ndarray:  # a polynomial, at the points and at infinity
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    interpolate = np.linalg.inv(evaluate(tile + 2)).T
    # Scaling each row to end in 1 makes it exact in binary; the kernel's matrix takes the factor.
    scale = np.array([row[np.abs(row) > 1e-9][-1] for row in interpolate])[:, None]
    return _Transforms(tile, (interpolate / scale).round(9), evaluate(3) * scale, evaluate(tile).T)


def forward(x: jax.Array, kernel: jax.Array) -> jax.Array:
    transforms = _transforms(*x.shape[1:3])
    weights = _both_axes(transforms.kernel, kernel.reshape(9, *kernel.shape[2:]))

    def convolve(x: jax.Array) -> jax.Array:
        return _assemble(transforms, _tiles(transforms.image, x, transforms.tile) @ weights, x.shape)

    return map_chunks(convolve, x, _faces_at_once(x, transforms.tile))


def backward(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradients in `x` and `kernel`. The first is a convolution of `dy`, whose tiles serve both."""
    transforms = _transforms(*x.shape[1:3])
    flipping = transforms.kernel[:, ::-1]  # turns the kernel round as it transforms it
    weights = _both_axes(flipping, kernel.reshape(9, *kernel.shape[2:]))

    def gradients(chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, dy = chunk
        tiles = _tiles(transforms.image, dy, transforms.tile)
        dweights = summed_products(_tiles(transforms.output.T, x, transforms.tile), tiles)
        return _assemble(transforms, tiles @ weights.mT, x.shape), dweights

    dx, dweights = map_and_sum(gradients, (x, dy), _faces_at_once(x, transforms.tile), weights)
    return dx, _both_axes(flipping.T, dweights).reshape(kernel.shape)


def _faces_at_once(x: jax.Array, tile: int) -> float:
    return _TILES_AT_ONCE * tile**2 / (x.shape[1] * x.shape[2])


def _both_axes(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix` applied along both axes of a tile, which are flattened into axis 0 of `x`."""
    return jnp.tensordot(np.kron(matrix, matrix).astype(x.dtype), x, 1)


def _tiles(matrix: np.ndarray, x: jax.Array, tile: int) -> jax.Array:
    """`matrix` applied along both axes of each tile of `x`: (rows of matrix squared, tiles, channels)."""
    _, height, width, channels = x.shape
    halo = (matrix.shape[1] - tile) // 2
    x = jnp.pad(x, [(0, 0), (halo, halo + -height % tile), (halo, halo + -width % tile), (0, 0)])

    def along(x: jax.Array, axis: int, length: int) -> list[jax.Array]:
        stop = length + -length % tile - tile + 1
        return _combine(matrix, [lax.slice_in_dim(x, i, i + stop, tile, axis) for i in range(matrix.shape[1])])

    rows = jnp.stack(along(x, 1, height))
    return jnp.stack(along(rows, 3, width), 1).reshape(len(matrix) ** 2, -1, channels)


def _assemble(transforms: _Transforms, products: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    faces, height, width, _ = shape
    tile = transforms.tile
    down, across = math.ceil(height / tile), math.ceil(width / tile)
    # Down by a product, and across by sums, which fuse with the copy into place.
    rows = jnp.tensordot(transforms.output.astype(products.dtype), products.reshape(tile + 2, -1), 1)
    rows = rows.reshape(tile, tile + 2, faces, down, across, -1)
    tiles = jnp.stack(_combine(transforms.output, [rows[:, column] for column in range(tile + 2)]), 4)
    return jnp.moveaxis(tiles, 0, 2).reshape(faces, down * tile, across * tile, -1)[:, :height, :width]


def _combine(matrix: np.ndarray, taps: list[jax.Array]) -> list[jax.Array]:
    """`matrix @ taps`, as sums that leave out its zeros."""
    terms = [[tap if w == 1 else float(w) * tap for w, tap in zip(row, taps, strict=True) if w] for row in matrix]
    return [functools.reduce(lax.add, row) for row in terms]
