"""The objectives of a conversion: agree with the frozen source, and find each part and what covers it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ifr_jax import losses
from ifr_jax.geometry.parts import core_weights, part_distances
from ifr_jax.kernels.precision import inverse_length, unit
from ifr_jax.models import HypercolumnNetwork, inference
from ifr_jax.training.objective import Forward, Loss, Objective, Terms, gather
from ifr_jax.training.objectives.weights import LossConfig
from ifr_jax.training.views import partners

_REMEMBERED = 4096  # faces that the ranking loss ranks, besides the batch's own
_UNTOUCHED = 0.9  # the share of a part that must be in view for FAD to hold it still
# In FAD, beside a part that stays as others are swapped. A covered twin's parts must make up for the hidden ones, and
# a swapped-in part has lost nearly all of its context.
_COVERED_WEIGHT, _DONOR_WEIGHT = 0.1, 0.5


@dataclasses.dataclass(frozen=True)
class Distillation(Objective):
    """The teacher sees the clean faces. Its weights are those of `train.init_from`, which the job puts in place."""

    config: LossConfig
    teacher: HypercolumnNetwork

    def memory(self) -> dict[str, Any]:
        model = self.teacher.config
        blank = jnp.zeros((1, model.input_size, model.input_size, 3))
        shapes = jax.eval_shape(self.teacher.init, jax.random.key(0), blank)
        return {"teacher": optax.tree.zeros_like(shapes), "recent": jnp.zeros((_REMEMBERED, model.filters))}

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        config, twins = self.config, forward.twins
        clean, *twin = jnp.split(forward.embeddings, 1 if forward.occluded is None else 2)
        model = self.teacher.config
        taught = inference.apply(self.teacher, own["teacher"], model.keep, forward.images[: len(clean)]).embeddings
        gallery = jnp.concatenate([unit(gather(taught)), own["recent"]])
        terms = {
            "distill": losses.distillation_loss(clean, taught).mean(),
            "length": losses.length_loss(clean, taught).mean(),
        }
        ranking = config.distill * losses.ranking_loss(clean, taught, gallery).mean()
        if twin:
            # A face with another's parts is nobody, and one that is all but hidden could be anybody.
            known = 1 if twins is None else ~twins.swapped.any(1) & (twins.visibility.mean(1) > 0.2)
            terms["distill_occluded"] = (known * losses.distillation_loss(twin[0], taught)).mean()
            ranking += config.distill_occluded * (known * losses.ranking_loss(twin[0], taught, gallery)).mean()
        terms["ranking"] = ranking
        fad = self._fad(forward, taught)
        total = config.weighted(terms) + (0 if forward.strength is None else forward.strength) * config.weighted(fad)
        return Loss(total, terms | fad, {"recent": gallery[:_REMEMBERED]})

    def _fad(self, forward: Forward, taught: jax.Array) -> Terms:
        """A twin's part has the vector that it has on the clean face that it came from."""
        split, twins = forward.split, forward.twins
        if self.config.fad_by != "part" or split is None or twins is None or forward.occluded is None:
            return {}
        clean, twin = jnp.split(split.vectors, 2)
        wanted = jnp.where(twins.swapped[..., None], partners(clean), clean)
        counted = jnp.where(twins.swapped.any(1, keepdims=True), 1, _COVERED_WEIGHT)
        counted *= (twins.visibility > _UNTOUCHED) * jnp.where(twins.swapped, _DONOR_WEIGHT, 1)
        face = unit(taught) / inverse_length(clean.sum(1))  # at our own length, so that shrinking gains nothing
        return {
            "fad": losses.part_change_loss(twin, wanted, counted, face).mean(),
            "leak": losses.leak_loss(twin, clean, twins.swapped, face).mean(),
            "pointing": losses.pointing_loss(twin, clean, twins.swapped, face).mean(),
        }


class Locating(Objective):
    """Teaches the locator, which no other term reaches, so that it needs no weight."""

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        assert forward.split is not None and forward.twins is not None
        found, twins = forward.split, forward.twins
        places = jnp.tile(twins.places, (len(found.places) // len(twins.places), 1, 1, 1))
        covered = jnp.concatenate([jnp.zeros_like(twins.covered), twins.covered])[: len(places)]
        on_face = 0.1 + core_weights(part_distances(places)).max(-1)
        terms = {
            "place": (on_face * optax.losses.huber_loss(found.places, places, delta=2).sum(-1)).mean() / 50,
            "cover": (on_face * optax.losses.sigmoid_binary_cross_entropy(found.covered, covered)).mean(),
        }
        return Loss(terms["place"] + terms["cover"], terms)
