"""Checksums of arrays, to notice a checkpoint whose files still open but have changed.

Each is a sum of one term for each value, which mixes its bits with its array's name and its place there. A zero adds
nothing. So the sum sees values that have changed places, but neither the sharding of rows nor the zeros that pad them.
"""

import math
import zlib
from typing import Any

import jax
import numpy as np

from ifr_jax import hosts

_VALUES_AT_ONCE = 2**15  # NumPy's passes over so many stay in the cache


def checksums(item: dict[str, Any], ordered: bool = True) -> dict[str, int]:
    """One for each entry. JAX arrays are summed on their devices, and every host must then call this.

    Args:
        ordered: false for the plain sums of the bits, which runs of format 2 hold.
    """
    parts = {
        entry: [part for name, x in named_leaves({entry: tree}).items() for part in _parts_here(name, x, ordered)]
        for entry, tree in item.items()
    }
    sums = {entry: sum(map(int, values)) for entry, values in jax.device_get(parts).items()}
    spread = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(item))
    by_host = hosts.exchange(sums) if spread else [sums]
    return {entry: sum(host[entry] for host in by_host) % 2**32 for entry in sums}


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves in their order, under the names that orbax gives them."""
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in jax.tree.leaves_with_path(tree)}


def partial_sum(name: str, values: np.ndarray, first: int, ordered: bool) -> int:
    """The share of consecutive `values` of an array, of which `first` values precede them."""
    flat = np.ravel(values)
    return sum(
        int(_sum(flat[start : start + _VALUES_AT_ONCE], *_place(name, first + start), ordered))
        for start in range(0, flat.size, _VALUES_AT_ONCE)
    )


def _parts_here(name: str, x: Any, ordered: bool) -> list[Any]:
    if not isinstance(x, jax.Array):
        return [partial_sum(name, x, 0, ordered)]
    shards = [shard for shard in x.addressable_shards if shard.replica_id == 0]
    firsts = [(shard.index[0].start or 0) * math.prod(x.shape[1:]) if x.ndim else 0 for shard in shards]
    return [_sum_on_device(s.data, *_place(name, first), ordered) for s, first in zip(shards, firsts, strict=True)]


def _place(name: str, first: int) -> tuple[np.uint32, np.uint32]:
    return np.uint32(zlib.crc32(name.encode())), np.uint32(first % 2**32)


def _sum(values: Any, salt: Any, first: Any, ordered: bool) -> Any:
    """In NumPy or in JAX, as `values` are. All arithmetic wraps at 32 bits."""
    xp, bits = values.__array_namespace__(), values.ravel().view(f"uint{8 * values.dtype.itemsize}")
    terms = bits.astype(np.uint32)
    if ordered:  # MurmurHash3's finaliser
        terms ^= (xp.arange(bits.size, dtype=np.uint32) + first) * np.uint32(0x9E3779B1) + salt
        terms = (terms ^ (terms >> 16)) * np.uint32(0x85EBCA6B)
        terms = (terms ^ (terms >> 13)) * np.uint32(0xC2B2AE35)
        terms ^= terms >> 16
    return (terms * (bits << 1 != 0)).sum(dtype=np.uint32)  # the shift drops the sign: padding may turn to -0.0


_sum_on_device = jax.jit(_sum, static_argnums=3)
