"""The largest magnitudes of each map, found without a sort.

The bits of a float's magnitude order like an integer. A search over them finds the `keep`-th largest by
counting, and works on 16 bits at a time, which doubles the lanes of each vector instruction. A CPU has the maps in
cache, and settles one bit in a pass. An accelerator's passes go to memory, so it settles three in each.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.chunks import map_chunks

CACHED_RESPONSES = 150_000  # so many responses, with their keys, stay in a core's cache
MAX_POSITIONS = 2**15 - 1  # ranks of up to twice this fit 16 bits
SEARCH_SCOPE = "lmf_search"  # names the loops, so that a dry run can count their passes
_BITS_A_PASS = 3  # 7 counts: about the arithmetic that an accelerator does in the time that it reads a key

# Of keys (..., P, K) of so many bits: the highest threshold (..., 1, K) that `keep` of each map's keys reach.
Search = Callable[[jax.Array, int, int | jax.Array], jax.Array]


def largest_mask(maps: jax.Array, keep: int | jax.Array) -> jax.Array:
    """True at the `keep` largest magnitudes of each of the `maps` (N, P, K). Among ties the earlier wins."""
    maps = lax.stop_gradient(maps)
    return lax.platform_dependent(
        maps,
        cpu=lambda maps: map_chunks(
            lambda chunk: _mask(chunk, keep, _bit_by_bit), maps, CACHED_RESPONSES / maps[0].size
        ),
        default=lambda maps: _mask(maps, keep, _digit_by_digit),
    )


def largest_positions(maps: jax.Array, keep: int) -> tuple[jax.Array, jax.Array]:
    """The positions (keep, K) that `largest_mask` marks in one face's `maps` (P, K), and that mask."""
    above, tied = _compare(maps, keep, _bit_by_bit)
    size = len(maps)
    earliness = _earliness(size)
    ranks = jnp.where(above, earliness + size, jnp.where(tied, earliness, 0))

    def next_lower(rank: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        rank = _fold(lax.max, [jnp.where(piece < rank, piece, 0) for piece in _slices(ranks)])
        return rank, rank[0]

    last, found = lax.scan(next_lower, jnp.full_like(ranks[:1], 2 * size + 1), length=keep)
    found = found.astype(jnp.int32)
    return jnp.where(found > size, 2 * size, size) - found, ranks >= last


def _mask(maps: jax.Array, keep: int | jax.Array, search: Search) -> jax.Array:
    size = maps.shape[-2]
    above, tied = _compare(maps, keep, search)
    above, tied = _refine(above, tied, _earliness(size), size.bit_length(), keep, search)
    return above | tied


def _earliness(size: int) -> jax.Array:
    return jnp.arange(size, 0, -1, dtype=jnp.uint16 if size <= MAX_POSITIONS else jnp.uint32)[:, None]


def _compare(maps: jax.Array, keep: int | jax.Array, search: Search) -> tuple[jax.Array, jax.Array]:
    """Which magnitudes lie above the `keep`-th largest, and which equal it."""
    width = jnp.finfo(maps.dtype).bits
    bits = lax.bitcast_convert_type(jnp.abs(maps), jnp.dtype(f"uint{width}"))
    above, tied = jnp.zeros(maps.shape, bool), jnp.ones(maps.shape, bool)
    for shift in range(width - 16, -1, -16):
        digit = (bits >> shift).astype(jnp.uint16).astype(_earliness(maps.shape[-2]).dtype)
        above, tied = _refine(above, tied, digit, min(16, width - 1 - shift), keep, search)
    return above, tied


def _refine(
    above: jax.Array, tied: jax.Array, digit: jax.Array, bits: int, keep: int | jax.Array, search: Search
) -> tuple[jax.Array, jax.Array]:
    """Splits the `tied` by their next `digit`, at the highest threshold that still leaves `keep`."""
    keys = jnp.where(above, jnp.asarray(2**bits - 1, digit.dtype), jnp.where(tied, digit, 0))
    with jax.named_scope(SEARCH_SCOPE):
        threshold = search(keys, bits, keep)
    return above | (tied & (digit > threshold)), tied & (digit == threshold)


def _bit_by_bit(keys: jax.Array, bits: int, keep: int | jax.Array) -> jax.Array:
    def try_bit(index: jax.Array, threshold: jax.Array) -> jax.Array:
        higher = threshold | (1 << (bits - 1 - index)).astype(keys.dtype)
        count = _fold(lax.add, [(piece >= higher).astype(keys.dtype) for piece in _slices(keys)])
        return jnp.where(count >= keep, higher, threshold)

    return lax.fori_loop(0, bits, try_bit, jnp.zeros_like(keys[..., :1, :]))


def _digit_by_digit(keys: jax.Array, bits: int, keep: int | jax.Array) -> jax.Array:
    passes = -(-bits // _BITS_A_PASS)

    def try_digits(index: jax.Array, threshold: jax.Array) -> jax.Array:
        place = 1 << (_BITS_A_PASS * (passes - 1 - index)).astype(jnp.int32)
        excess = keys.astype(jnp.int32) - threshold
        reached = [(excess >= digit * place).astype(jnp.int32) for digit in range(1, 2**_BITS_A_PASS)]
        # One reduction with several results, so that the keys are read once.
        counts = lax.reduce(reached, [jnp.int32(0)] * len(reached), _add_each, [keys.ndim - 2])
        return threshold + place * (jnp.stack(counts, -2) >= keep).sum(-2, jnp.int32, keepdims=True)

    return lax.fori_loop(0, passes, try_digits, jnp.zeros_like(keys[..., :1, :], jnp.int32)).astype(keys.dtype)


def _add_each(left: list[jax.Array], right: list[jax.Array]) -> list[jax.Array]:
    return list(map(lax.add, left, right))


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
