"""The identity terms on the embeddings, over the global batch. Their centres are spread over the devices."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from pydantic import Field, NonNegativeFloat, PositiveFloat

from ifr_jax import losses
from ifr_jax.losses.metric import triplet_share
from ifr_jax.losses.pairs import first_faces
from ifr_jax.schema import Section
from ifr_jax.training.objective import AXIS, Forward, Loss, Objective, Terms
from ifr_jax.training.objectives.classifier import ClassShard, class_shard

TERMS = ("contrastive", "triplet", "marginal", "range", "centre", "centre_invariant", "ring")


class MetricConfig(Section):
    """The weight of each term, in each branch. Zero turns it off."""

    contrastive: NonNegativeFloat = 0.0
    triplet: NonNegativeFloat = 0.0
    marginal: NonNegativeFloat = 0.0
    range: NonNegativeFloat = 0.0
    centre: NonNegativeFloat = 0.0
    centre_invariant: NonNegativeFloat = 0.0
    ring: NonNegativeFloat = 0.0

    # Distances between unit vectors, which are 2 at most:
    contrastive_near: float = Field(default=0.5, ge=0, lt=2)
    contrastive_far: float = Field(default=1.4, gt=0, le=2)
    # Squared distances between them:
    triplet_margin: float = Field(default=0.2, gt=0, le=4)
    marginal_threshold: float = Field(default=1.2, gt=0, lt=4)
    marginal_margin: float = Field(default=0.3, ge=0, le=4)
    # On the embeddings as they are:
    range_margin: NonNegativeFloat = 1.0  # a squared distance
    centre_rate: float = Field(default=0.5, gt=0, le=1)
    ring_radius: PositiveFloat = 1.0  # where the learned radius starts

    @property
    def needs_pairs(self) -> bool:
        """Whether a batch must hold several faces of each person."""
        return bool(self.contrastive or self.triplet or self.marginal or self.range)


@dataclasses.dataclass(frozen=True)
class MetricTerms(Objective):
    config: MetricConfig
    classes: int
    size: int  # of an embedding
    branches: Callable[[Forward], Terms]

    def init(self, key: jax.Array) -> dict[str, Any]:
        return {"radius": jnp.float32(self.config.ring_radius)} if self.config.ring else {}

    def memory(self) -> dict[str, Any]:
        """The centres of this device's classes, which move by their own rule."""
        if not (self.config.centre or self.config.centre_invariant):
            return {}
        return {"centres": jnp.zeros((class_shard(self.classes).rows, self.size), jnp.float32)}

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        branches, shard = self.branches(forward), class_shard(self.classes)
        terms, memory = metric_terms(self.config, branches, forward.labels, own, shard)
        return Loss(sum(getattr(self.config, name) * value for name, value in terms.items()), terms, memory)


def metric_terms(
    config: MetricConfig, branches: Terms, labels: jax.Array, own: Mapping[str, Any], shard: ClassShard
) -> tuple[Terms, dict]:
    """Each term that is on, unweighted and summed over the `branches`, and the new memory.

    The branches are embeddings (N, K) of the global batch. The first are the clean faces, and only they move centres.
    """
    remembered = {}
    if "centres" in own:
        table, clean = own["centres"], lax.stop_gradient(next(iter(branches.values())))
        centres = lax.psum(table.at[shard.rows_of(labels)].get(mode="fill", fill_value=0), AXIS)
        moved = losses.moved_centres(clean, labels, centres, config.centre_rate)
        # One write to each row, so that no device's order of writing matters.
        rows = jnp.where(first_faces(labels), shard.rows_of(labels), shard.rows)
        remembered["centres"] = table.at[rows].set(moved, mode="drop")
    terms: dict[str, Callable[[jax.Array], jax.Array]] = {
        "contrastive": lambda x: losses.contrastive_loss(x, labels, config.contrastive_near, config.contrastive_far),
        "triplet": lambda x: _own_triplets(x, labels, config.triplet_margin),
        "marginal": lambda x: losses.marginal_loss(x, labels, config.marginal_threshold, config.marginal_margin),
        "range": lambda x: losses.range_loss(x, labels, config.range_margin),
        "centre": lambda x: losses.centre_loss(x, centres),
        "centre_invariant": lambda x: losses.centre_invariant_loss(x, labels, moved),
        "ring": lambda x: losses.ring_loss(x, own["radius"]),
    }
    stacked = jnp.stack(list(branches.values()))
    return {name: jax.vmap(terms[name])(stacked).sum() for name in TERMS if getattr(config, name)}, remembered


def _own_triplets(embeddings: jax.Array, labels: jax.Array, margin: float) -> jax.Array:
    """With this device's faces as the anchors. The mean over the devices is `triplet_loss`."""
    devices = lax.axis_size(AXIS)
    count = len(labels) // devices
    return devices * triplet_share(embeddings, labels, margin, lax.axis_index(AXIS) * count, count)
