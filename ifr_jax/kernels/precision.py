"""Sums are taken in float32, whatever the maps are stored in."""

import jax
import jax.numpy as jnp

# The floor under a square root, so that an all-zero vector has a finite gradient.
TINY = 1e-24


def widen(x: jax.Array) -> jax.Array:
    """`x` in float32, or in float64 if it already is."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def unit(x: jax.Array, axis: int = -1) -> jax.Array:
    """`x` scaled to length 1 along `axis`; zero stays zero."""
    return widen(x) * inverse_length(x, axis)


def inverse_length(x: jax.Array, axis: int = -1) -> jax.Array:
    return jax.lax.rsqrt(jnp.maximum(jnp.square(widen(x)).sum(axis, keepdims=True), TINY))
