"""The training loss, as one device computes it. The mean over the devices is the global batch's loss."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import jax
from jax import lax
from pydantic import Field, NonNegativeFloat

from ifr_jax import losses
from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.geometry.occlusion import distance_from
from ifr_jax.kernels.precision import inverse_length
from ifr_jax.schema import Section

AXIS = "devices"

Terms = dict[str, jax.Array]


class LossConfig(Section):
    """The weight of each term. Zero turns it off."""

    identity: NonNegativeFloat = 2.0  # in each branch
    sad_filter: NonNegativeFloat = 1.0
    sad_response: NonNegativeFloat = 1.0  # in each branch
    fad: NonNegativeFloat = 0.1
    anchor: NonNegativeFloat = 0.0
    silence: NonNegativeFloat = 0.0

    sigma: float = Field(default=1.5, gt=0)
    fad_by: Literal["count", "value", "place"] = "count"
    fad_keep: int = Field(default=260, ge=1)  # by count: the dimensions that must not change
    fad_threshold: float = Field(default=0.01, gt=0)  # by value: those that change less than this
    fad_distance: float = Field(default=10.0, ge=0)  # by place: those anchored further from the occluder, in pixels


class Forward(NamedTuple):
    """One pass through the network, as a loss sees it."""

    psi: jax.Array  # (n or 2n, height, width, K): this device's faces, then their twins; before LMF
    kernel: jax.Array | None  # the filters F, unless the head is dense
    clean: jax.Array  # (N, K): the embeddings of the global batch
    occluded: jax.Array | None  # (N, K), unless there are no twins
    labels: jax.Array  # (N,)
    keep: int | jax.Array  # LMF's count
    response_loss: jax.Array  # this device's, summed over the branches
    anchors: jax.Array  # (n or 2n, K, 2): each filter's point on each face, in map cells
    rectangle: jax.Array | None  # the occluder, on the template


ExtraLosses = Mapping[str, Callable[[Forward], jax.Array]]


def diversity_terms(config: LossConfig, forward: Forward, angular: bool) -> tuple[Terms, jax.Array | None]:
    """SAD, FAD and the anchor loss, unweighted, and FAD's mask."""
    terms, mask = {}, None
    if config.sad_filter and forward.kernel is not None:
        terms["sad_filter"] = losses.sad_filter_loss(forward.kernel)
    if config.sad_response:
        terms["sad_response"] = forward.response_loss
    if config.anchor:
        terms["anchor"] = losses.anchor_loss(losses.lmf(forward.psi, forward.keep), forward.anchors)
    if forward.occluded is None or forward.rectangle is None:
        return terms, mask
    # A cosine classifier leaves the scale free, and these terms could be met by shrinking it.
    scale = inverse_length(forward.clean) if angular else 1
    clean, occluded = scale * forward.clean, scale * forward.occluded
    distances = distance_from(forward.rectangle, anchor_points(clean.shape[1]))
    if config.fad:
        terms["fad"], mask = _fad(config, clean, occluded, distances)
    if config.silence:
        terms["silence"] = losses.silence_loss(occluded, distances == 0)
    return terms, mask


def _fad(
    config: LossConfig, clean: jax.Array, occluded: jax.Array, distances: jax.Array
) -> tuple[jax.Array, jax.Array]:
    match config.fad_by:
        case "count":
            return losses.fad_loss(clean, occluded, config.fad_keep)
        case "value":
            return losses.fad_loss_by_value(clean, occluded, config.fad_threshold)
        case "place":
            return losses.masked_change(clean, occluded, distances > config.fad_distance)


def gather(x: jax.Array) -> jax.Array:
    """This device's rows as the global batch."""
    return lax.all_gather(x, AXIS, tiled=True)
