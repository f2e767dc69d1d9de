"""Reads the arrays of a checkpoint's item through tensorstore, as orbax does, which takes far longer to import."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import tensorstore
from flax.traverse_util import empty_node, unflatten_dict

from ifr_jax.runs.checksums import named_leaves
from ifr_jax.runs.folder import Run

# The cache holds the index that all arrays share. By default, a bucket that fails is asked 32 times.
_SETTINGS = {"cache_pool#index": {"total_bytes_limit": 2**26}, "gcs_request_retries": {"max_retries": 5}}
_VALUES_AT_ONCE = 2**26


class StoredArrays:
    """Raises what json and tensorstore raise."""

    def __init__(self, run: Run, item: str) -> None:
        folder = run.path / item
        about = json.loads((folder / "_METADATA").read_bytes())
        self._holds_array = {
            tuple(str(part["key"]) for part in leaf["key_metadata"]): not leaf["value_metadata"]["skip_deserialize"]
            for leaf in about["tree_metadata"].values()
        }
        base = f"{folder}/" if run.remote else {"driver": "file", "path": f"{folder}/"}
        database = {"driver": "ocdbt", "base": base, "cache_pool": "cache_pool#index"}
        options = {"driver": "zarr3" if about["use_zarr3"] else "zarr", "recheck_cached_data": False}
        context = tensorstore.Context(_SETTINGS)
        opening = {
            key: tensorstore.open(options | {"kvstore": database, "path": ".".join(key)}, read=True, context=context)
            for key, holds_array in self._holds_array.items()
            if holds_array
        }
        self._stores: dict[tuple[str, ...], Any] = {key: future.result() for key, future in opening.items()}

    def read(self) -> dict:
        """All of them, in NumPy and in nested dicts."""
        reading = {key: store.read() for key, store in self._stores.items()}
        return unflatten_dict(
            {key: reading[key].result() if key in reading else empty_node for key in self._holds_array}
        )

    def read_like(self, like: dict) -> dict:
        """Those in `like`, sharded as it is. This host reads its devices' rows, and pads those that are missing."""
        stores, wanted = {".".join(key): store for key, store in self._stores.items()}, named_leaves(like)
        reading = {name: _start_reading(name, stores[name], x) for name, x in wanted.items()}
        return jax.tree.unflatten(
            jax.tree.structure(like), [_place(reading.pop(name), x) for name, x in wanted.items()]
        )

    def blocks(self, wanted: Callable[[tuple[str, ...]], bool]) -> Iterator[tuple[tuple[str, ...], int, np.ndarray]]:
        """Some arrays, in little memory: an array's key, how many values precede a block of its rows, and the block."""
        stores = {key: store for key, store in self._stores.items() if wanted(key)}
        small = {key: store.read() for key, store in stores.items() if store.size <= 2**16}  # mostly latency
        for key, store in stores.items():
            if key in small:
                yield key, 0, small[key].result()
                continue
            width = math.prod(store.shape[1:])
            rows = max(_VALUES_AT_ONCE // width, store.chunk_layout.read_chunk.shape[0])  # a chunk is decoded whole
            for row in range(0, store.shape[0], rows):
                yield key, row * width, store[row : min(row + rows, store.shape[0])].read().result()


def _start_reading(name: str, store: Any, like: Any) -> dict[int, Any]:
    """The reads of this host's shards, by their first row."""
    spread = any(like.sharding.spec)
    if store.shape[spread:] != like.shape[spread:]:
        raise ValueError(f"{name} is {store.shape} there and {like.shape} here")
    if not spread:
        return {0: store.read()}
    shards = like.sharding.addressable_devices_indices_map(like.shape).values()
    return {rows.start or 0: store[slice(*rows.indices(store.shape[0]))].read() for rows, *_ in shards}


def _place(reads: dict[int, Any], like: Any) -> jax.Array:
    def shard(index: Any) -> np.ndarray:
        values = np.asarray(reads[(index[0].start or 0) if index else 0].result(), like.dtype)
        missing = np.subtract(like.sharding.shard_shape(like.shape), values.shape)
        return np.pad(values, [(0, count) for count in missing]) if missing.any() else values

    return jax.make_array_from_callback(like.shape, like.sharding, shard)
