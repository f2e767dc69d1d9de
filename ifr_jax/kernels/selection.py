"""The largest magnitudes of each map, found without a sort.

The bits of a float's magnitude order like an integer. A bisection over them finds the `keep`-th largest in
one counting pass a bit, and works on 16 bits at a time, which doubles the lanes of each vector instruction.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.chunks import map_chunks

CACHED_RESPONSES = 150_000  # so many responses, with their keys, stay in a core's cache
MAX_POSITIONS = 2**15 - 1  # ranks of up to twice this fit 16 bits

Count = Callable[[jax.Array, jax.Array], jax.Array]  # how many keys of each map reach a threshold


def largest_mask(maps: jax.Array, keep: int | jax.Array) -> jax.Array:
    """True at the `keep` largest magnitudes of each of the `maps` (N, P, K). Among ties the earlier wins."""
    maps = lax.stop_gradient(maps)
    return lax.platform_dependent(
        maps,
        cpu=lambda maps: map_chunks(
            lambda chunk: _mask(chunk, keep, _count_by_slices), maps, CACHED_RESPONSES / maps[0].size
        ),
        default=lambda maps: _mask(maps, keep, _count_at_once),
    )


def largest_positions(maps: jax.Array, keep: int) -> tuple[jax.Array, jax.Array]:
    """The positions (keep, K) that `largest_mask` marks in one face's `maps` (P, K), and that mask."""
    above, tied = _compare(maps, keep, _count_by_slices)
    size = len(maps)
    earliness = _earliness(size)
    ranks = jnp.where(above, earliness + size, jnp.where(tied, earliness, 0))

    def next_lower(rank: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        rank = _fold(lax.max, [jnp.where(piece < rank, piece, 0) for piece in _slices(ranks)])
        return rank, rank[0]

    last, found = lax.scan(next_lower, jnp.full_like(ranks[:1], 2 * size + 1), length=keep)
    found = found.astype(jnp.int32)
    return jnp.where(found > size, 2 * size, size) - found, ranks >= last


def _mask(maps: jax.Array, keep: int | jax.Array, count: Count) -> jax.Array:
    size = maps.shape[-2]
    above, tied = _compare(maps, keep, count)
    above, tied = _refine(above, tied, _earliness(size), size.bit_length(), keep, count)
    return above | tied


def _earliness(size: int) -> jax.Array:
    return jnp.arange(size, 0, -1, dtype=jnp.uint16 if size <= MAX_POSITIONS else jnp.uint32)[:, None]


def _compare(maps: jax.Array, keep: int | jax.Array, count: Count) -> tuple[jax.Array, jax.Array]:
    """Which magnitudes lie above the `keep`-th largest, and which equal it."""
    width = jnp.finfo(maps.dtype).bits
    bits = lax.bitcast_convert_type(jnp.abs(maps), jnp.dtype(f"uint{width}"))
    above, tied = jnp.zeros(maps.shape, bool), jnp.ones(maps.shape, bool)
    for shift in range(width - 16, -1, -16):
        digit = (bits >> shift).astype(jnp.uint16).astype(_earliness(maps.shape[-2]).dtype)
        above, tied = _refine(above, tied, digit, min(16, width - 1 - shift), keep, count)
    return above, tied


def _refine(
    above: jax.Array, tied: jax.Array, digit: jax.Array, bits: int, keep: int | jax.Array, count: Count
) -> tuple[jax.Array, jax.Array]:
    """Splits the `tied` by their next `digit`, at the highest threshold that still leaves `keep`."""
    keys = jnp.where(above, jnp.asarray(2**bits - 1, digit.dtype), jnp.where(tied, digit, 0))

    def try_bit(index: jax.Array, threshold: jax.Array) -> jax.Array:
        higher = threshold | (1 << (bits - 1 - index)).astype(keys.dtype)
        return jnp.where(count(keys, higher) >= keep, higher, threshold)

    threshold = lax.fori_loop(0, bits, try_bit, jnp.zeros_like(keys[..., :1, :]))
    return above | (tied & (digit > threshold)), tied & (digit == threshold)


def _count_at_once(keys: jax.Array, least: jax.Array) -> jax.Array:
    return (keys >= least).sum(-2, jnp.int32, keepdims=True)


def _count_by_slices(keys: jax.Array, least: jax.Array) -> jax.Array:
    return _fold(lax.add, [(piece >= least).astype(keys.dtype) for piece in _slices(keys)])


def _slices(x: jax.Array) -> list[jax.Array]:
    """Up to 24 equal pieces of axis -2. Zeros pad them, being neutral to every use here."""
    size = x.shape[-2]
    step = next((size // n for n in range(24, 7, -1) if size % n == 0), -(-size // 24))
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, -size % step), (0, 0)]) if size % step else x
    return [lax.slice_in_dim(x, start, start + step, axis=-2) for start in range(0, size, step)]


def _fold(combine: Callable[[jax.Array, jax.Array], jax.Array], pieces: list[jax.Array]) -> jax.Array:
    """Reduces axis -2 by combining slices, which XLA vectorises on a CPU, unlike its integer reductions."""
    x = functools.reduce(combine, pieces)
    return x if x.shape[-2] == 1 else _fold(combine, _slices(x))
