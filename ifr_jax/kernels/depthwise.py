"""Depthwise convolution as a sum of shifted products. XLA's grouped convolution is five times slower on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.products import sum_over_faces

Padding = tuple[tuple[int, int], tuple[int, int]]  # (above, below), (left, right)


def forward(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """`x` (N, H, W, C) under `kernel` (height, width, 1, C)."""
    if kernel.shape[:2] == x.shape[1:3] and padding == ((0, 0), (0, 0)):
        return (x * kernel[:, :, 0]).sum((1, 2), keepdims=True)
    weights = kernel.reshape(-1, kernel.shape[-1])
    return functools.reduce(lax.add, (tap * weights[i] for i, tap in enumerate(_taps(x, kernel, stride, padding))))


def backward(
    x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int, padding: Padding
) -> tuple[jax.Array, jax.Array]:
    """The gradients in `x` and `kernel`. The first is a convolution of `dy`, with zeros between its positions."""
    if kernel.shape[:2] == x.shape[1:3] and padding == ((0, 0), (0, 0)):
        return dy * kernel[:, :, 0], sum_over_faces(x * dy)[:, :, None]
    dkernel = jnp.stack([(tap * dy).sum((0, 1, 2)) for tap in _taps(x, kernel, stride, padding)])
    sides = zip(kernel.shape[:2], padding, x.shape[1:3], dy.shape[1:3], strict=True)
    spread = [
        (size - 1 - before, length + before - 1 - (outputs - 1) * stride, stride - 1)
        for size, (before, _), length, outputs in sides
    ]
    dy = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), *spread, (0, 0, 0)])
    return forward(dy, kernel[::-1, ::-1], 1, ((0, 0), (0, 0))), dkernel.reshape(kernel.shape)


def _taps(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> list[jax.Array]:
    """What each of the kernel's weights meets."""
    height, width = kernel.shape[:2]
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    down, across = x.shape[1] - height + 1, x.shape[2] - width + 1
    return [x[:, i : i + down : stride, j : j + across : stride] for i in range(height) for j in range(width)]
