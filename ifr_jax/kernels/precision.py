"""Sums are taken in float32, whatever the maps are stored in, and float32 products are not rounded."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

# The floor under a square root, so that an all-zero vector has a finite gradient.
TINY = 1e-24


@contextlib.contextmanager
def products_in(dtype: DTypeLike) -> Iterator[None]:
    """For tracing work in `dtype`. Left alone, a GPU rounds float32 factors to TF32, and a TPU to bfloat16.

    Work in bfloat16 lets them. A precision that the caller has chosen already stays. It is also a decorator.
    """
    wanted = "default" if jnp.dtype(dtype) == jnp.bfloat16 else "highest"
    with jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"] or wanted):
        yield


def widen(x: jax.Array) -> jax.Array:
    """`x` in float32, or in float64 if it already is."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def unit(x: jax.Array, axis: int = -1) -> jax.Array:
    """`x` scaled to length 1 along `axis`; zero stays zero."""
    return widen(x) * inverse_length(x, axis)


def inverse_length(x: jax.Array, axis: int = -1) -> jax.Array:
    return jax.lax.rsqrt(jnp.maximum(jnp.square(widen(x)).sum(axis, keepdims=True), TINY))
