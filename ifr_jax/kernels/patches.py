"""The gradients of a 3 x 3 convolution as matrix products over patches. XLA's own are slow on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.products import map_and_sum, summed_products

_PATCHES_AT_ONCE = 2048


def backward(x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int) -> tuple[jax.Array, jax.Array]:
    """The gradients in `x` and `kernel`, for a padding of 1."""
    matrix = kernel.reshape(-1, kernel.shape[-1])

    def gradients(chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, dy = chunk
        dmatrix = summed_products(_patches(x, stride).reshape(-1, len(matrix)), dy.reshape(-1, dy.shape[-1]))
        return _overlap(dy @ matrix.T, stride)[:, : x.shape[1], : x.shape[2]], dmatrix

    dx, dmatrix = map_and_sum(gradients, (x, dy), _PATCHES_AT_ONCE / (dy.shape[1] * dy.shape[2]), matrix)
    return dx, dmatrix.reshape(kernel.shape)


def _patches(x: jax.Array, stride: int) -> jax.Array:
    _, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return jnp.stack([x[:, i : i + height : stride, j : j + width : stride] for i in range(3) for j in range(3)], 3)


def _overlap(patches: jax.Array, stride: int) -> jax.Array:
    """The transpose of `_patches`: each pixel is the sum of its copies."""
    faces, height, width, _ = patches.shape
    padded = jnp.pad(patches, [(0, 0), (1, 1), (1, 1), (0, 0)]).reshape(faces, height + 2, width + 2, 3, 3, -1)

    def sources(phase: int) -> list[tuple[int, int]]:  # (tap, shift) of the patches that hold such a pixel
        return [(tap, (phase + 1 - tap) // stride + 1) for tap in range(3) if (phase + 1 - tap) % stride == 0]

    def pixels(row: int, column: int) -> jax.Array:
        copies = (padded[:, y : y + height, x : x + width, i, j] for i, y in sources(row) for j, x in sources(column))
        return functools.reduce(lax.add, copies)

    phases = range(stride)
    woven = jnp.stack([jnp.stack([pixels(row, column) for column in phases], 3) for row in phases], 2)
    return woven.reshape(faces, height * stride, width * stride, -1)
