"""What the margin losses put in place of the cosine between a face and its own class."""

import jax
import jax.numpy as jnp
from jax import lax

_EDGE = 1 - 1e-6  # the slope of arccos is infinite at 1
_CONCENTRATION = 0.333  # AdaFace's h


def additive_cosine(cosine: jax.Array, margin: float) -> jax.Array:
    """CosFace, or AM-softmax: `cos(theta) - m`."""
    return cosine - margin


def additive_angle(cosine: jax.Array, margin: float) -> jax.Array:
    """ArcFace: `cos(theta + m)`, and `cos(theta) - m sin(m)` past pi, where that would rise again.

    >>> round(float(additive_angle(jnp.array(0.0), jnp.pi / 6)), 4)  # cos 120 degrees
    -0.5
    """
    angle = _angle(cosine) + margin
    return jnp.where(angle <= jnp.pi, jnp.cos(angle), cosine - margin * jnp.sin(margin))


def adaptive(cosine: jax.Array, margin: float, standard_length: jax.Array) -> jax.Array:
    """AdaFace: `cos(theta - m q) - m (q + 1)`. The quality q, from -1 to 1, grows with the embedding's length."""
    quality = lax.stop_gradient(jnp.clip(_CONCENTRATION * standard_length, -1, 1))
    return jnp.cos(jnp.clip(_angle(cosine) - margin * quality, 0, jnp.pi)) - margin * (quality + 1)


def multiplicative(cosine: jax.Array, multiple: int, blend: float | jax.Array) -> jax.Array:
    """L-softmax and SphereFace: `psi = (-1)^k cos(m theta) - 2k`, against `blend` parts of the plain cosine.

    >>> float(multiplicative(jnp.array(-1.0), 4, 0))
    -7.0
    """
    k = jnp.floor(multiple * _angle(lax.stop_gradient(cosine)) / jnp.pi)
    below, chebyshev = jnp.ones_like(cosine), cosine  # cos(m theta) as a polynomial, whose slope is finite
    for _ in range(multiple - 1):
        below, chebyshev = chebyshev, 2 * cosine * chebyshev - below
    return (blend * cosine + (1 - 2 * (k % 2)) * chebyshev - 2 * k) / (blend + 1)


def _angle(cosine: jax.Array) -> jax.Array:
    return jnp.arccos(jnp.clip(cosine, -_EDGE, _EDGE))
