"""The paper's two diversity losses, and ours for filters with anchors."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from ifr_jax import losses
from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.geometry.occlusion import distance_from
from ifr_jax.kernels.precision import inverse_length
from ifr_jax.training.objective import Forward, Loss, Objective, Terms
from ifr_jax.training.objectives.weights import LossConfig


@dataclasses.dataclass(frozen=True)
class Diversity(Objective):
    config: LossConfig
    angular: bool  # the embeddings' length is free, so FAD and silence could be met by shrinking it

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        if forward.strength is None:
            return Loss(0.0, {})
        config = self.config
        terms: Terms = {}
        if config.sad_filter and forward.kernel is not None:
            terms["sad_filter"] = losses.sad_filter_loss(forward.kernel)
        if config.sad_response:
            terms["sad_response"] = forward.response_loss
        if config.anchor and forward.kept is not None:
            terms["anchor"] = losses.anchor_loss(forward.kept, forward.anchors)
        if fad := self._fad(forward):
            terms["fad"] = fad[0]
        if config.silence and forward.occluded is not None:
            terms["silence"] = losses.silence_loss(self._scaled(forward, forward.occluded), _distances(forward) == 0)
        return Loss(forward.strength * config.weighted(terms), terms)

    def branches(self, forward: Forward) -> Terms:
        """The embeddings that the identity is learned from: the clean ones, and the twins' under FAD's mask."""
        if forward.occluded is None or forward.strength is None:
            return {"identity": forward.clean}
        mask = 1 - forward.strength * (1 - fad[1]) if (fad := self._fad(forward)) else 1
        return {"identity": forward.clean, "identity_occluded": forward.occluded * mask}

    def _fad(self, forward: Forward) -> tuple[jax.Array, jax.Array] | None:
        config = self.config
        if not config.fad or forward.occluded is None:
            return None
        clean, occluded = self._scaled(forward, forward.clean), self._scaled(forward, forward.occluded)
        match config.fad_by:
            case "count":
                return losses.fad_loss(clean, occluded, config.fad_keep)
            case "value":
                return losses.fad_loss_by_value(clean, occluded, config.fad_threshold)
            case "place":
                return losses.masked_change(clean, occluded, _distances(forward) > config.fad_distance)
        return None  # by part, it is `Distillation`'s

    def _scaled(self, forward: Forward, embeddings: jax.Array) -> jax.Array:
        return inverse_length(forward.clean) * embeddings if self.angular else embeddings


def _distances(forward: Forward) -> jax.Array:
    assert forward.rectangle is not None  # the config's check sees to it
    return distance_from(forward.rectangle, anchor_points(forward.clean.shape[1]))
