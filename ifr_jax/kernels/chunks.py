"""Loops over a batch in pieces that fit a CPU's cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def split(batch: Any, wanted: float) -> Any:
    """Arrays (N, ...) as (N / n, n, ...), where n is the divisor of N nearest to `wanted`."""
    total = len(jax.tree.leaves(batch)[0])
    size = min((n for n in range(1, total + 1) if total % n == 0), key=lambda n: abs(math.log(n / wanted)))
    return jax.tree.map(lambda x: x.reshape(total // size, size, *x.shape[1:]), batch)


def join(chunks: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), chunks)


def map_chunks(function: Callable[[Any], Any], batch: Any, wanted: float) -> Any:
    """`function(batch)`, computed about `wanted` rows at a time."""
    return join(jax.lax.map(function, split(batch, wanted)))


def map_in_pairs(function: Callable[[jax.Array], Any], batch: jax.Array) -> Any:
    """`lax.map` with two independent rows in each trip, so that two cores can each keep one in their cache."""
    if len(batch) % 2:
        return jax.lax.map(function, batch)
    return map_chunks(lambda pair: jax.tree.map(lambda *x: jnp.stack(x), *map(function, pair)), batch, 2)
