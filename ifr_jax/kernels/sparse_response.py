"""LMF, pooling and the response loss in one kernel, for a CPU.

It takes a face at a time, gradient included, while that face's maps are in cache, and it uses their
sparsity. With S the kept maps (P, K) and B the Gaussian, the Gram matrix is `S' M` with `M = B B S`, and the
gradient is `2 M W`, with W the gradient of the loss in the Gram matrix. Both products need only the rows of M
at the kept positions: 1/24 of the arithmetic at the paper's size.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.geometry.resample import apply_separable
from ifr_jax.kernels.chunks import map_chunks, map_in_pairs
from ifr_jax.kernels.precision import widen
from ifr_jax.kernels.selection import CACHED_RESPONSES, MAX_POSITIONS, largest_positions

_MAX_SPARSE_KEEP = 64  # the sparse products are unrolled over the kept positions

GramLoss = Callable[[jax.Array], jax.Array]
Pooled = tuple[jax.Array, jax.Array]


def suits(psi: jax.Array, keep: int | jax.Array) -> bool:
    """Whether the maps are sparse enough after LMF, by a count that is known when they are traced."""
    positions = psi.shape[1] * psi.shape[2]
    return isinstance(keep, int) and 0 < keep <= min(positions // 4, _MAX_SPARSE_KEEP) and positions <= MAX_POSITIONS


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def pool_sparsely(psi: jax.Array, taps: jax.Array, keep: int, of_gram: GramLoss) -> Pooled:
    """The means of the kept maps, and the faces' mean loss `of_gram` of those maps under the Gaussian's `taps`."""
    return _forward(psi, taps, keep, of_gram)[0]


def _forward(psi: jax.Array, taps: jax.Array, keep: int, of_gram: GramLoss) -> tuple[Pooled, tuple[jax.Array, ...]]:
    embeddings, losses, positions, slopes = map_in_pairs(
        jax.jit(lambda maps: _one_face(maps, taps, keep, of_gram)), psi
    )
    # An empty array carries the maps' shape and type to the backward pass.
    return (embeddings, losses.mean()), (positions, slopes, psi[:0])


def _backward(_: int, __: GramLoss, saved: tuple[jax.Array, ...], cotangents: Pooled) -> tuple[jax.Array, None]:
    positions, slopes, like = saved
    _, height, width, filters = like.shape
    values = cotangents[0][:, None] / (height * width) + cotangents[1] / len(slopes) * slopes

    def spread(face: tuple[jax.Array, jax.Array]) -> jax.Array:
        zeros = jnp.zeros((height * width, filters), like.dtype)
        return zeros.at[face[0], jnp.arange(filters)].set(face[1].astype(like.dtype), unique_indices=True)

    gradient = map_chunks(jax.vmap(spread), (positions, values), CACHED_RESPONSES / math.prod(like.shape[1:]))
    return gradient.reshape(-1, *like.shape[1:]), None


pool_sparsely.defvjp(_forward, _backward)


def _one_face(maps: jax.Array, taps: jax.Array, keep: int, of_gram: GramLoss) -> tuple[jax.Array, ...]:
    """The embedding, the response loss, the kept positions (keep, K), and the loss's slope at each."""
    height, width, filters = maps.shape
    maps = maps.reshape(-1, filters)
    positions, mask = largest_positions(maps, keep)
    values = widen(jnp.take_along_axis(maps, positions, 0, mode="promise_in_bounds"))

    kept = widen(jnp.where(mask, maps, 0))
    down, across = _smooth_twice(height, taps), _smooth_twice(width, taps)
    table = apply_separable(down, across, kept.reshape(height, width, filters)).reshape(-1, filters)
    gram = _row_sums(table, positions, values)
    loss, weights = jax.value_and_grad(of_gram)(gram)
    slopes = 2 * _row_products(table, positions.T, weights).T
    return values.sum(0) / (height * width), loss, positions, slopes


def _smooth_twice(size: int, taps: jax.Array) -> jax.Array:
    band = functools.reduce(jnp.add, (taps[i] * jnp.eye(size, k=i - 1, dtype=taps.dtype) for i in range(3)))
    return band @ band


def _rows(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _row_sums(table: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """The sum over k of `weights[k, i] * table[index[k, i]]` for every i.

    In two trips of a loop, whose result XLA must store; it would otherwise gather again for each use.
    """

    def add_half(total: jax.Array, half: list[jax.Array]) -> tuple[jax.Array, None]:
        return sum((w[:, None] * _rows(table, rows) for rows, w in zip(*half, strict=True)), total), None

    halves = [jnp.pad(x, [(0, len(x) % 2), (0, 0)]).reshape(2, -1, x.shape[1]) for x in (index, weights)]
    return lax.scan(add_half, jnp.zeros((index.shape[1], table.shape[1]), table.dtype), halves)[0]


def _row_products(table: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """`table[index[i, k]] @ weights[i]` for every i and k.

    Summing a vector's width at a time keeps the gather inside one loop; a plain `sum` would store it first.
    """
    filters = table.shape[1]
    lanes = math.gcd(filters, 32) if filters % 8 == 0 else filters
    pieces, table = filters // lanes, table.reshape(-1, lanes)
    partial_sums = functools.reduce(
        jnp.add,
        (_rows(table, index * pieces + i) * weights[:, None, i * lanes : (i + 1) * lanes] for i in range(pieces)),
    )
    return (partial_sums.reshape(-1, lanes) @ jnp.ones(lanes, table.dtype)).reshape(index.shape)
