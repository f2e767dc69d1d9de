"""Sums of arrays' bits, to notice a checkpoint whose files still open but have changed.

A sum depends neither on how the arrays are sharded nor on rows of zeros that pad them.
"""

from typing import Any

import jax
import numpy as np

from ifr_jax import hosts

_NEGATIVE_ZERO = 2**31


def checksums(item: dict[str, Any]) -> dict[str, int]:
    """One for each entry. Where they hold JAX arrays, every host must call this."""
    sums = {name: sum(map(_sum_here, jax.tree.leaves(tree))) for name, tree in item.items()}
    spread = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(item))
    parts = hosts.exchange(sums) if spread else [sums]
    return {name: sum(part[name] for part in parts) % 2**32 for name in sums}


def _sum_here(x: jax.Array | np.ndarray) -> int:
    if isinstance(x, jax.Array):
        return sum(_sum_here(np.asarray(shard.data)) for shard in x.addressable_shards if shard.replica_id == 0)
    words = np.ascontiguousarray(x).view(f"uint{8 * x.itemsize}")
    return int(words.sum(dtype=np.uint32)) - _NEGATIVE_ZERO * int(np.count_nonzero(words == _NEGATIVE_ZERO))
