"""Losses that keep a network's embeddings where a frozen teacher has them. Each gives one value (N,) for each face."""

import jax
import jax.numpy as jnp
import optax

from ifr_jax.kernels.precision import inverse_length, products_in, unit


def distillation_loss(student: jax.Array, teacher: jax.Array) -> jax.Array:
    """`1 - cos(student, teacher)`, of embeddings (N, K).

    >>> distillation_loss(jnp.array([[2.0, 0.0], [0.0, 1.0]]), jnp.array([[1.0, 0.0], [1.0, 0.0]])).tolist()
    [0.0, 1.0]
    """
    return 1 - (unit(student) * unit(teacher)).sum(-1)


def length_loss(student: jax.Array, teacher: jax.Array) -> jax.Array:
    """`log(|student| / |teacher|)^2`. Pooled templates weigh each face by its length.

    >>> round(float(length_loss(jnp.array([[jnp.e]]), jnp.ones((1, 1)))[0]), 4)
    1.0
    """
    return jnp.square(jnp.log(inverse_length(teacher) / inverse_length(student)))[..., 0]


@products_in(jnp.float32)
def ranking_loss(student: jax.Array, teacher: jax.Array, gallery: jax.Array, scale: float = 12.0) -> jax.Array:
    """The KL divergence from the teacher's softmax over `scale * cos(face, gallery)` to the student's.

    Args:
        student, teacher: embeddings of the same faces, (N, K).
        gallery: the teacher's unit embeddings (M, K), of these faces among others. Rows of zeros are empty.

    >>> faces = jnp.eye(3)
    >>> ranking_loss(faces, faces, faces).tolist()
    [0.0, 0.0, 0.0]
    """
    filled = gallery.any(-1)
    ours, theirs = (
        jax.nn.log_softmax(jnp.where(filled, scale * unit(x) @ gallery.T, -1e4)) for x in (student, teacher)
    )
    return optax.losses.kl_divergence_with_log_targets(ours, theirs)
