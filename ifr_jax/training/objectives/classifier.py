"""The classifier as one device has it: a shard of the class rows, and all the faces."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.losses.identity import ClassifierConfig, class_logits, cross_entropy, judged_embeddings, length_statistics
from ifr_jax.training.objective import AXIS, Forward, Loss, Objective, Terms

_LENGTH_UPDATE = 0.01  # AdaFace's running statistics move so far towards each batch's
_ROWS_AT_ONCE = 4096  # drawing takes several times the memory of what is drawn


class ClassShard(NamedTuple):
    """Consecutive classes. The last shards are padded with rows that stay zero."""

    first: jax.Array
    rows: int
    classes: int  # on all devices

    def ids(self, rows: jax.Array | None = None) -> jax.Array:
        """The classes of some rows, or of all, and -1 for padding."""
        rows = jnp.arange(self.rows) if rows is None else rows
        return jnp.where(self.first + rows < self.classes, self.first + rows, -1)

    def rows_of(self, labels: jax.Array) -> jax.Array:
        """Each label's row, or one past the last where another device has it."""
        rows = labels - self.first
        return jnp.where((rows >= 0) & (rows < self.rows), rows, self.rows)


def class_shard(classes: int) -> ClassShard:
    rows = -(-classes // lax.axis_size(AXIS))
    return ClassShard(lax.axis_index(AXIS) * rows, rows, classes)


def sample_rows(shard: ClassShard, key: jax.Array, labels: jax.Array, rate: float) -> jax.Array | None:
    """Partial FC: the rows of the `labels`, and random others up to `rate` of the shard; None for all of it.

    The rows are distinct and ascending. There are at least as many as labels, since one shard may hold them all.
    """
    count = max(math.ceil(rate * shard.rows), len(labels))
    if count >= shard.rows:
        return None
    # One row from each of `count` stretches of a randomly turned shard: no pass over all rows, as a shuffle would be.
    turn_key, pick_key = jax.random.split(jax.random.fold_in(key, shard.first))
    width, wider = divmod(shard.rows, count)
    edges = jnp.arange(count + 1) * width + jnp.minimum(jnp.arange(count + 1), wider)
    picks = jax.random.randint(pick_key, (count,), edges[:-1], edges[1:])
    turn, start = jax.random.randint(turn_key, (2,), 0, jnp.array([shard.rows, count]))
    others = jnp.roll(picks + turn, start) % shard.rows  # the last ones make way for the labels' rows
    own = jnp.unique(shard.rows_of(labels), size=len(labels), fill_value=shard.rows)
    candidates = jnp.concatenate([own, others])
    wanted = jnp.concatenate([own < shard.rows, ~jnp.isin(others, own, method="binary_search")])
    return jnp.sort(candidates[jnp.flatnonzero(wanted, size=count)])


@dataclasses.dataclass(frozen=True)
class Classifier(Objective):
    """Equations 3 and 5."""

    config: ClassifierConfig
    weight: float
    classes: int
    size: int  # of an embedding
    branches: Callable[[Forward], Terms]

    def init(self, key: jax.Array) -> dict[str, Any]:
        """A class's row depends on its id alone, and so not on the number of devices."""

        def row(class_id: jax.Array) -> jax.Array:
            shape = (self.config.row_size(self.size),)
            drawn = jax.nn.initializers.truncated_normal(0.02)(jax.random.fold_in(key, class_id), shape)
            return jnp.where(class_id < 0, 0, drawn)

        return {"classes": lax.map(row, class_shard(self.classes).ids(), batch_size=_ROWS_AT_ONCE)}

    def memory(self) -> dict[str, Any]:
        return {"lengths": jnp.zeros(2)} if self.config.kind == "adaface" else {}

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        faces = forward.key, self.branches(forward), forward.labels
        terms, memory = identity_terms(self.config, *faces, own["classes"], forward.classes, forward.step, own)
        return Loss(self.weight * sum(terms.values()), terms, memory)


def identity_terms(
    config: ClassifierConfig,
    key: jax.Array,
    branches: Terms,
    labels: jax.Array,
    rows: jax.Array,
    ids: jax.Array,
    step: jax.Array,
    memory: Mapping[str, Any],
) -> tuple[Terms, dict]:
    """The cross-entropy of each branch's embeddings against this device's `rows` of classes `ids`; the new memory."""
    embeddings = jnp.concatenate(list(branches.values()))
    if config.dropout:
        embeddings *= dropout_mask(key, config.dropout, embeddings.shape)
    judged, remembered = judged_embeddings(config, list(branches.values()), embeddings), {}
    if config.kind == "adaface":
        share = jnp.maximum(_LENGTH_UPDATE, 1 / (step + 1))  # a plain mean at first, so that the start is forgotten
        remembered["lengths"] = share * length_statistics(judged) + (1 - share) * memory["lengths"]
    is_target = jnp.tile(labels, len(branches))[:, None] == ids
    logits = class_logits(config, embeddings, rows, is_target, step, remembered.get("lengths"), judged)
    by_face = cross_entropy(jnp.where(ids >= 0, logits, -jnp.inf), is_target, AXIS)
    return dict(zip(branches, by_face.reshape(len(branches), -1).mean(1), strict=True)), remembered


def dropout_mask(key: jax.Array, rate: float, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.bernoulli(key, 1 - rate, shape) / (1 - rate)
