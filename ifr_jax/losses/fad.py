"""Feature activation diversity: an occlusion should leave most dimensions of the embedding alone."""

import chex
import jax
import jax.numpy as jnp

from ifr_jax.kernels.precision import widen


@jax.jit
def fad_loss(clean: jax.Array, occluded: jax.Array, keep: int = 260) -> tuple[jax.Array, jax.Array]:
    """Equation 4: `sum(tau * change)`, where tau marks the `keep` dimensions that change least.

    `change` is the batch mean of `|clean - occluded|`. Among ties the lower dimension wins.

    Args:
        clean, occluded: embeddings of the same faces, (faces, K).
        keep: the paper's 260 is for K = 320. From K on, all are kept: no dimension is left free to change.

    Returns:
        The loss, and the mask tau (K,) of ones and zeros, through which no gradient flows.

    >>> loss, mask = fad_loss(jnp.zeros((1, 3)), jnp.array([[1.0, -9.0, 2.0]]), keep=2)
    >>> float(loss), mask.tolist()
    (3.0, [1.0, 0.0, 1.0])
    >>> fad_loss(jnp.zeros((1, 3)), jnp.ones((1, 3)), keep=260)[1].tolist()
    [1.0, 1.0, 1.0]
    """
    change = _change(clean, occluded)
    # K x K comparisons give each dimension's rank; accelerators sort slowly.
    earlier = jnp.tri(len(change), k=-1, dtype=bool)
    rank = jnp.where(earlier, change <= change[:, None], change < change[:, None]).sum(1)
    return masked_change(clean, occluded, rank < keep)


@jax.jit
def fad_loss_by_value(clean: jax.Array, occluded: jax.Array, threshold: float) -> tuple[jax.Array, jax.Array]:
    """`fad_loss` where tau marks the dimensions whose change is under `threshold`.

    >>> float(fad_loss_by_value(jnp.zeros((1, 3)), jnp.array([[1.0, -9.0, 2.0]]), 1.5)[0])
    1.0
    """
    return masked_change(clean, occluded, _change(clean, occluded) < threshold)


def masked_change(clean: jax.Array, occluded: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`fad_loss` with a given tau, a boolean `mask` (K,)."""
    change = _change(clean, occluded)
    tau = mask.astype(change.dtype)
    return (tau * change).sum(), tau


def _change(clean: jax.Array, occluded: jax.Array) -> jax.Array:
    chex.assert_equal_shape([clean, occluded])
    return jnp.abs(widen(clean) - widen(occluded)).mean(0)
