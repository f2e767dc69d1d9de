"""A linear map `W` (K, K'), learned from triplets of fixed embeddings.

TPE is Sankaranarayanan et al.'s, and TSE is in the form of Wang and Deng's survey.
"""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import lax
from pydantic import Field

from ifr_jax.kernels.precision import products_in, unit, widen
from ifr_jax.losses.pairs import squared_length
from ifr_jax.schema import Section

# Of anchors, positives and negatives after `W`. Leading axes broadcast, and there is one loss for each triplet.
TripletLoss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

_ANCHORS = 128  # in each step


class ProjectionConfig(Section):
    kind: Literal["tpe", "tse"] | None = None
    size: int | None = Field(default=None, ge=2)  # K'; null keeps the embedding's size
    faces: int = Field(default=20_000, ge=20, le=1_000_000)  # the most that it learns from
    steps: int = Field(default=500, ge=0, le=1_000_000)
    rate: float = Field(default=0.003, gt=0, le=1)
    negatives: int = Field(default=16, ge=1, le=2048)  # a triplet takes the hardest of so many
    margin: float = Field(default=0.1, ge=0, le=4)  # TSE's


def tpe_loss(anchor: jax.Array, positive: jax.Array, negative: jax.Array) -> jax.Array:
    """Triplet probabilistic embedding: `-log(e^(a.p) / (e^(a.p) + e^(a.n)))`, for vectors (..., K') after `W`.

    >>> round(float(tpe_loss(jnp.ones(2), jnp.ones(2), jnp.ones(2))), 4)  # log 2
    0.6931
    """
    return jax.nn.softplus((widen(anchor) * (widen(negative) - positive)).sum(-1))


def tse_loss(anchor: jax.Array, positive: jax.Array, negative: jax.Array, margin: float = 0.1) -> jax.Array:
    """Triplet similarity embedding: `max(0, |a - p|^2 - |a - n|^2 + margin)`, for vectors (..., K') after `W`.

    >>> float(tse_loss(jnp.zeros(1), jnp.array([2.0]), jnp.array([1.0]), margin=0.5))
    3.5
    """
    return jax.nn.relu(squared_length(widen(anchor) - positive) - squared_length(widen(anchor) - negative) + margin)


@products_in(jnp.float32)
def principal_axes(embeddings: jax.Array, size: int) -> jax.Array:
    """The `size` directions (K, size) that hold most of the embeddings. `W` is linear, so no mean is taken away."""
    return jnp.linalg.eigh(embeddings.T @ embeddings)[1][:, ::-1][:, :size]


@functools.partial(jax.jit, static_argnames=("loss", "size", "steps", "negatives"))
@products_in(jnp.float32)
def fit_projection(
    loss: TripletLoss,
    key: jax.Array,
    embeddings: jax.Array,
    labels: jax.Array,
    size: int,
    steps: int,
    rate: float,
    negatives: int,
) -> jax.Array:
    """`W` (K, size), from the principal axes on. Each triplet has the hardest of so many random `negatives`.

    Args:
        embeddings: (N, K), which are taken at length 1.
        labels: (N,), ascending, with two faces or more of each person.
    """
    faces, optimizer = unit(embeddings), optax.adam(optax.linear_schedule(rate, 0, steps))
    firsts, ends = jnp.searchsorted(labels, labels), jnp.searchsorted(labels, labels, side="right")

    def batch_loss(matrix: jax.Array, key: jax.Array) -> jax.Array:
        anchor_key, positive_key, negative_key = jax.random.split(key, 3)
        anchors = jax.random.randint(anchor_key, (_ANCHORS,), 0, len(faces))
        positives = jax.random.randint(positive_key, (_ANCHORS,), firsts[anchors], ends[anchors] - 1)
        positives += positives >= anchors
        others = jax.random.randint(negative_key, (negatives,), 0, len(faces))
        a, p, n = (faces[chosen] @ matrix for chosen in (anchors, positives, others))
        by_negative = loss(a[:, None], p[:, None], n)
        return jnp.where(labels[anchors, None] != labels[others], by_negative, 0).max(1).mean()

    def step(carry: tuple, key: jax.Array) -> tuple[tuple, None]:
        matrix, state = carry
        updates, state = optimizer.update(jax.grad(batch_loss)(matrix, key), state)
        return (matrix + updates, state), None

    start = principal_axes(faces, size)
    return lax.scan(step, (start, optimizer.init(start)), jax.random.split(key, steps))[0][0]
