"""What the losses on embeddings share. Each result is (N, N) at most."""

import jax
import jax.numpy as jnp

from ifr_jax.kernels.precision import TINY, widen


def squared_distances(x: jax.Array, y: jax.Array | None = None) -> jax.Array:
    """From each row of `x` (N, K) to each of `y`, or of `x` itself."""
    # Distances are small differences of these products, so an accelerator must not round them.
    products = jnp.matmul(widen(x), widen(x if y is None else y).T, precision="highest")
    rows, columns = (jnp.diagonal(products),) * 2 if y is None else (squared_length(x), squared_length(y))
    return jnp.maximum(rows[:, None] + columns - 2 * products, 0)


def squared_length(x: jax.Array) -> jax.Array:
    return jnp.square(widen(x)).sum(-1)


def root(squares: jax.Array) -> jax.Array:
    """The square root, with a finite gradient at zero."""
    return jnp.sqrt(jnp.maximum(squares, TINY))


def same_person(labels: jax.Array) -> jax.Array:
    return labels[:, None] == labels


def pair_masks(labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which pairs are two faces of one person, and which are of two people."""
    same = same_person(labels)
    return same & ~jnp.eye(len(labels), dtype=bool), ~same


def first_faces(labels: jax.Array) -> jax.Array:
    """True once for each person."""
    return same_person(labels).argmax(1) == jnp.arange(len(labels))


def person_means(x: jax.Array, labels: jax.Array) -> jax.Array:
    """For each row of `x` (N, K), the mean of its person's rows."""
    same = same_person(labels)
    return jnp.matmul(same, widen(x), precision="highest") / same.sum(1, keepdims=True)


def mean_where(x: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean of `x` under `mask`, and zero if it is empty."""
    return jnp.where(mask, x, 0).sum() / jnp.maximum(mask.sum(), 1)
