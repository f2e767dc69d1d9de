"""Large magnitude filtering, and the pooling that turns maps into an embedding."""

import chex
import jax
import jax.numpy as jnp

from ifr_jax.kernels.precision import widen
from ifr_jax.kernels.selection import largest_mask


def lmf(psi: jax.Array, keep: int | jax.Array = 24) -> jax.Array:
    """Large magnitude filtering: zeroes all but the `keep` largest magnitudes of each map.

    Signs stay. Exactly `keep` responses survive: among ties the earlier position (row-major) wins.

    Args:
        psi: response maps, (faces, height, width, K).
        keep: at least 1. It may be traced, so that a schedule can shrink it without compiling again.

    >>> lmf(jnp.array([1.0, -3.0, 2.0, 2.0]).reshape(1, 2, 2, 1), keep=2).ravel().tolist()
    [0.0, -3.0, 2.0, 0.0]
    """
    chex.assert_rank(psi, 4)
    faces, height, width, filters = psi.shape
    if isinstance(keep, int):
        chex.assert_scalar_positive(keep)
        if keep >= height * width:
            return jnp.asarray(psi)
    if jax.export.is_symbolic_dim(faces):
        return _portable_lmf(psi, int(keep))
    return _filter(jnp.reshape(psi, (faces, height * width, filters)), keep).reshape(psi.shape)


@jax.jit
def _filter(maps: jax.Array, keep: jax.Array) -> jax.Array:
    return jnp.where(largest_mask(maps, keep), maps, 0)


def _portable_lmf(psi: jax.Array, keep: int) -> jax.Array:
    """For export: no loops or bit operations. It counts the ties itself, since runtimes order them as they like."""
    maps = psi.reshape(psi.shape[0], -1, psi.shape[-1]).mT
    magnitudes = jnp.abs(maps)
    least = jax.lax.top_k(magnitudes, keep)[0][..., keep - 1 :]
    above, tied = magnitudes > least, magnitudes == least
    room = keep - above.sum(-1, jnp.float32, keepdims=True)
    return jnp.where(above | (tied & (tied.cumsum(-1, jnp.float32) <= room)), maps, 0).mT.reshape(psi.shape)


def pool(psi: jax.Array) -> jax.Array:
    """The embeddings (faces, K): the mean of each map over all its positions, in float32 at least."""
    return widen(psi).mean((1, 2))
