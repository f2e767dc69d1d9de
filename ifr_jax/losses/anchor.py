"""Two losses that the paper does not have, for when each filter belongs to one point of the face."""

import jax
import jax.numpy as jnp

from ifr_jax.kernels.precision import TINY, widen


@jax.jit
def anchor_loss(psi: jax.Array, anchors: jax.Array) -> jax.Array:
    """The mean distance, in cells, of each map's energy `psi^2 / sum(psi^2)` from its filter's anchor.

    Args:
        psi: response maps after `lmf`, (faces, height, width, K).
        anchors: (x, y) in map cells, (faces, K, 2).

    >>> psi = jnp.zeros((1, 5, 5, 1)).at[0, 4, 3].set(-2.0)
    >>> float(anchor_loss(psi, jnp.zeros((1, 1, 2))))
    5.0
    """
    _, height, width, _ = psi.shape
    across = jnp.arange(width)[:, None] - anchors[:, None, None, :, 0]
    down = jnp.arange(height)[:, None, None] - anchors[:, None, None, :, 1]
    distance = jnp.sqrt(jnp.square(across) + jnp.square(down) + TINY)
    energy = jnp.square(widen(psi))
    return ((energy * distance).sum((1, 2)) / (energy.sum((1, 2)) + TINY**0.5)).mean()


@jax.jit
def silence_loss(occluded: jax.Array, covered: jax.Array) -> jax.Array:
    """The summed magnitude of the filters whose point is covered, so that they say nothing rather than nonsense.

    Args:
        occluded: embeddings of occluded faces, (faces, K).
        covered: boolean, (K,).

    >>> float(silence_loss(jnp.array([[1.0, -2.0], [5.0, 4.0]]), jnp.array([False, True])))
    3.0
    """
    return jnp.where(covered, jnp.abs(widen(occluded)), 0).mean(0).sum()
