"""The matrix product behind a kernel's gradient on a CPU, and its sum over a batch."""

import functools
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


def sum_over_faces(x: jax.Array) -> jax.Array:
    """`x.sum(0)`. On a CPU, XLA sums long rows ten times slower than it multiplies them by ones."""
    return lax.platform_dependent(
        x, cpu=lambda x: jnp.tensordot(jnp.ones(len(x), x.dtype), x, 1), default=lambda x: x.sum(0)
    )


def for_each_face(weights: jax.Array, faces: int, reverse_only: bool) -> jax.Array:
    """`weights`, to be broadcast over a batch. With `reverse_only` their gradient is `sum_over_faces`."""
    return _repeat(weights, faces) if reverse_only else weights


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _repeat(x: jax.Array, count: int) -> jax.Array:
    return jnp.broadcast_to(x, (count, *x.shape))


_repeat.defvjp(lambda x, count: (_repeat(x, count), None), lambda _, __, dy: (sum_over_faces(dy),))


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
