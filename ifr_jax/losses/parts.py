"""FAD for a model with one vector for each part of the face. Each loss gives one value (N,) for each face.

Vectors are (N, parts, K). `face` (N, K) is the clean face's embedding. It gives each face its own scale, so that none
can collapse unseen, and the direction in which other pictures of the person lie.
"""

import jax
import jax.numpy as jnp

from ifr_jax.kernels.precision import inverse_length, unit

_OTHER_DIRECTIONS = 64  # another picture of the person sees about one in so many of the rest of a change
_SMALL_CHANGE = 0.01  # in evidence


def part_change_loss(twin: jax.Array, wanted: jax.Array, counted: jax.Array, face: jax.Array) -> jax.Array:
    """`sum over p of counted_p |twin_p - wanted_p|^2 / |face|^2`.

    Args:
        twin: the vectors of faces that were covered, or given parts of another.
        wanted: those of the clean face that each part came from.
        counted: (N, parts), 0 for the parts that may change.

    >>> part_change_loss(jnp.ones((1, 2, 1)), jnp.zeros((1, 2, 1)), jnp.array([[1, 0]]), jnp.array([[2.0]])).tolist()
    [0.25]
    """
    return (counted * jnp.square((twin - wanted) * inverse_length(face)[:, None]).sum(-1)).sum(-1)


def leak_loss(twin: jax.Array, clean: jax.Array, swapped: jax.Array, face: jax.Array) -> jax.Array:
    """`log(1 + leaked / own)`: how far the other parts' evidence moves, over how far the `swapped` ones' falls.

    As a ratio it weighs a cheek like an eye, and cannot be met by leaving a part without evidence. It is 0 for a twin
    that has no swapped part.

    >>> clean, swapped = jnp.ones((1, 2, 1)), jnp.array([[True, False]])
    >>> round(float(leak_loss(clean * ~swapped[..., None], clean, swapped, clean.sum(1))[0]), 2)
    0.0
    """
    change = (clean - twin) * inverse_length(face)[:, None]
    fall = (change * unit(face)[:, None]).sum(-1)
    moved = jnp.sqrt(jnp.square(fall) + jnp.square(change).sum(-1) / _OTHER_DIRECTIONS + 1e-8)
    leaked, own = jnp.where(swapped, 0, moved).sum(-1), jnp.where(swapped, fall, 0).sum(-1) / _SMALL_CHANGE
    return swapped.any(-1) * jnp.log1p(leaked / _SMALL_CHANGE / (1 + 2 * jax.nn.softplus(own / 2)))


def pointing_loss(twin: jax.Array, clean: jax.Array, swapped: jax.Array, face: jax.Array) -> jax.Array:
    """The cross-entropy of finding the `swapped` parts by a softmax over the fall in each part's evidence.

    >>> clean = jnp.ones((1, 4, 1))
    >>> round(float(pointing_loss(clean, clean, jnp.arange(4)[None] == 0, clean.sum(1))[0]), 4)  # log 4
    1.3863
    """
    before, after = ((x * unit(face)[:, None]).sum(-1) * inverse_length(x.sum(1)) for x in (clean, twin))
    logits = (before - after) / (1.5 * _SMALL_CHANGE)
    return swapped.any(-1) * (jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(jnp.where(swapped, logits, -1e3), -1))
