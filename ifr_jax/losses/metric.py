"""Identity losses on the embeddings (N, K) themselves, whose people are `labels` (N,).

Where a paper sums over the batch these take the mean, so that a weight carries over between batch sizes. A mean
over no pairs is zero.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import relu

from ifr_jax.kernels.precision import unit, widen
from ifr_jax.losses.pairs import (
    first_faces,
    mean_where,
    pair_masks,
    person_means,
    root,
    same_person,
    squared_distances,
    squared_length,
)

_TOUCHING = 1e-12  # the least squared distance whose inverse is taken; float32 still holds its square


def contrastive_loss(embeddings: jax.Array, labels: jax.Array, near: float = 0.5, far: float = 1.4) -> jax.Array:
    """The mean of `max(0, d - near)` over matching pairs, plus that of `max(0, far - d)` over the others.

    `d` is the distance between unit vectors. This is the form in Wang and Deng's survey.

    >>> float(contrastive_loss(jnp.array([[1.0, 0.0], [-3.0, 0.0]]), jnp.array([7, 7]), near=0.5))
    1.5
    """
    distances, (positive, negative) = root(squared_distances(unit(embeddings))), pair_masks(labels)
    return mean_where(relu(distances - near), positive) + mean_where(relu(far - distances), negative)


def triplet_loss(embeddings: jax.Array, labels: jax.Array, margin: float = 0.2) -> jax.Array:
    """FaceNet's `max(0, d(a, p)^2 - d(a, n)^2 + margin)` on unit vectors, the mean over all matching pairs (a, p).

    The negative is semi-hard: the nearest to `a` that is further than `p`, or the furthest if there is none.

    >>> embeddings = jnp.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
    >>> float(triplet_loss(embeddings, jnp.array([7, 7, 8]), margin=1.0))  # the mean of 0 and 1
    0.5
    """
    return triplet_share(embeddings, labels, margin, 0, len(labels))


def triplet_share(
    embeddings: jax.Array, labels: jax.Array, margin: float, first: int | jax.Array, count: int
) -> jax.Array:
    """What `count` anchors from the `first` add to `triplet_loss`, so that each device can mine for its own faces."""
    faces, masks = unit(embeddings), pair_masks(labels)
    anchors, positive, negative = (lax.dynamic_slice_in_dim(x, first, count) for x in (faces, *masks))
    squares = squared_distances(anchors, faces) if count < len(faces) else squared_distances(faces)
    # A binary search among each anchor's sorted negatives stands in for the N^3 comparisons.
    ranked = jnp.sort(jnp.where(negative, squares, jnp.inf))
    beyond = jax.vmap(lambda row, queries: jnp.searchsorted(row, queries, side="right"))(ranked, squares)
    semi_hard = jnp.take_along_axis(ranked, jnp.minimum(beyond, negative.sum(1, keepdims=True) - 1), 1)
    return jnp.where(positive, relu(squares - semi_hard + margin), 0).sum() / jnp.maximum(masks[0].sum(), 1)


def marginal_loss(embeddings: jax.Array, labels: jax.Array, threshold: float = 1.2, margin: float = 0.3) -> jax.Array:
    """Deng et al.'s `max(0, margin - y (threshold - d^2))` on unit vectors, the mean over all pairs.

    `y` is 1 for a matching pair, and -1 for another.

    >>> float(marginal_loss(jnp.eye(2), jnp.array([7, 7]), threshold=1.0, margin=0.25))
    1.25
    """
    squares, (positive, negative) = squared_distances(unit(embeddings)), pair_masks(labels)
    return mean_where(relu(margin - jnp.where(positive, 1, -1) * (threshold - squares)), positive | negative)


def range_loss(
    embeddings: jax.Array, labels: jax.Array, margin: float = 1.0, between: float = 2.0, k: int = 2
) -> jax.Array:
    """Zhang et al.'s `range + between * max(0, margin - D)`, on the embeddings as given.

    A person's `range` is the harmonic mean of the `k` largest squared distances between their faces, or of as many
    as there are; people with one face have none. `D` is the least squared distance between two people's means.

    >>> embeddings = jnp.array([[0.0], [2.0], [2.0]])
    >>> float(range_loss(embeddings, jnp.array([7, 7, 8]), margin=1.5))  # 4 + 2 * (1.5 - 1)
    5.0
    """
    (positive, negative), k = pair_masks(labels), min(k, len(labels))
    # A person's largest are among the largest of each of their faces. -1 marks no pair.
    by_face = lax.top_k(jnp.where(jnp.triu(positive), squared_distances(embeddings), -1), k)[0]
    largest = lax.top_k(jnp.where(negative[..., None], -1, by_face).reshape(len(labels), -1), k)[0]
    found = largest >= 0
    inverses = jnp.where(found, 1 / jnp.maximum(largest, _TOUCHING), 0).sum(1)
    ranges = found.sum(1) / jnp.where(found.any(1), inverses, 1)
    closeness = jnp.where(negative, relu(margin - squared_distances(person_means(embeddings, labels))), 0).max()
    return mean_where(ranges, first_faces(labels) & found.any(1)) + between * closeness


def ring_loss(embeddings: jax.Array, radius: float | jax.Array) -> jax.Array:
    """Zheng et al.'s `(|x| - radius)^2 / 2`, the mean over faces. The radius is learned with the network.

    >>> float(ring_loss(jnp.array([[3.0, 4.0]]), 2.0))
    4.5
    """
    return jnp.square(root(squared_length(embeddings)) - radius).mean() / 2


def centre_loss(embeddings: jax.Array, centres: jax.Array) -> jax.Array:
    """Wen et al.'s `|x - c|^2 / 2`, the mean over faces. `centres` (N, K) has the centre of each face's person.

    >>> float(centre_loss(jnp.array([[3.0, 4.0]]), jnp.zeros((1, 2))))
    12.5
    """
    return squared_length(widen(embeddings) - centres).mean() / 2


def moved_centres(embeddings: jax.Array, labels: jax.Array, centres: jax.Array, rate: float = 0.5) -> jax.Array:
    """Wen et al.'s update `c - rate * sum(c - x) / (1 + n)`, over the `n` faces that a person has in the batch.

    `centres` (N, K), and the result, have the centre of each face's person.

    >>> moved_centres(jnp.array([[4.0], [8.0]]), jnp.array([7, 7]), jnp.zeros((2, 1))).tolist()
    [[2.0], [2.0]]
    """
    faces = same_person(labels).sum(1, keepdims=True)
    return centres - rate * faces * (centres - person_means(embeddings, labels)) / (1 + faces)


def centre_invariant_loss(embeddings: jax.Array, labels: jax.Array, centres: jax.Array) -> jax.Array:
    """Wu et al.'s `(|c|^2 - tau)^2 / 4`, the mean over faces, where `tau` is the mean `|c|^2` of the batch's people.

    `centres` (N, K) has the centre of each face's person. A centre stands for the mean of its person's faces, and
    passes its gradient on to them as that mean would. The paper takes both means over the whole data set.

    >>> centres = jnp.array([[1.0], [3.0]])
    >>> float(centre_invariant_loss(centres, jnp.array([7, 8]), centres))  # (1 - 5)^2 / 4
    4.0
    """
    means = person_means(embeddings, labels)
    squares = squared_length(means + lax.stop_gradient(centres - means))
    return jnp.square(squares - mean_where(squares, first_faces(labels))).mean() / 4
