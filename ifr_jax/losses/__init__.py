"""The losses, as pure functions. Maps are (faces, height, width, K); kernels are (height, width, in, K)."""

from ifr_jax.losses.anchor import anchor_loss, silence_loss
from ifr_jax.losses.distillation import distillation_loss, length_loss, ranking_loss
from ifr_jax.losses.fad import fad_loss, fad_loss_by_value, masked_change
from ifr_jax.losses.magnitude import lmf, pool
from ifr_jax.losses.metric import (
    centre_invariant_loss,
    centre_loss,
    contrastive_loss,
    marginal_loss,
    moved_centres,
    range_loss,
    ring_loss,
    triplet_loss,
)
from ifr_jax.losses.parts import leak_loss, part_change_loss, pointing_loss
from ifr_jax.losses.projection import tpe_loss, tse_loss
from ifr_jax.losses.sad import pool_and_decorrelate, sad_filter_loss, sad_response_loss

__all__ = [
    "anchor_loss",
    "centre_invariant_loss",
    "centre_loss",
    "contrastive_loss",
    "distillation_loss",
    "fad_loss",
    "fad_loss_by_value",
    "leak_loss",
    "length_loss",
    "lmf",
    "marginal_loss",
    "masked_change",
    "moved_centres",
    "part_change_loss",
    "pointing_loss",
    "pool",
    "pool_and_decorrelate",
    "range_loss",
    "ranking_loss",
    "ring_loss",
    "sad_filter_loss",
    "sad_response_loss",
    "silence_loss",
    "tpe_loss",
    "triplet_loss",
    "tse_loss",
]
