"""The matrix product behind a kernel's gradient on a CPU, and its sum over a batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.chunks import join, split

_SLOW_WIDTH = 512  # at its multiples, copying the transpose first saves a fifth

Pair = tuple[jax.Array, jax.Array]


def summed_products(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a.mT @ b`. It runs twice as fast with the narrower matrix on the left."""
    if b.shape[-1] % _SLOW_WIDTH == 0:
        return lax.optimization_barrier(a.mT) @ b
    if a.shape[-1] <= b.shape[-1]:
        return a.mT @ b
    return lax.optimization_barrier(b.mT @ a).mT  # the barrier keeps XLA from swapping them back


def map_and_sum(function: Callable[[Pair], Pair], batch: Pair, wanted: float, like: jax.Array) -> Pair:
    """`function(batch)`, about `wanted` rows at a time. Its first results are joined, and its second summed."""
    chunks = split(batch, wanted)
    if len(chunks[0]) == 1:  # deep layers have large kernels, which a loop would clear and add for nothing
        return function(batch)

    def accumulate(total: jax.Array, chunk: Pair) -> Pair:
        rows, term = function(chunk)
        return total + term, rows

    total, rows = lax.scan(accumulate, jnp.zeros_like(like), chunks)
    return join(rows), total
