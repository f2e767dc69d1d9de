"""The `loss` section of a config."""

from typing import Literal

import jax
from pydantic import Field, NonNegativeFloat

from ifr_jax.schema import Section
from ifr_jax.training.objective import Terms


class LossConfig(Section):
    """The weight of each term. Zero turns it off."""

    identity: NonNegativeFloat = 2.0  # in each branch
    sad_filter: NonNegativeFloat = 1.0
    sad_response: NonNegativeFloat = 1.0  # in each branch
    fad: NonNegativeFloat = 0.1
    anchor: NonNegativeFloat = 0.0
    silence: NonNegativeFloat = 0.0

    # From a teacher:
    distill: NonNegativeFloat = 0.0
    distill_occluded: NonNegativeFloat = 0.0
    ranking: NonNegativeFloat = 0.0  # in each branch, relative to its weight above
    length: NonNegativeFloat = 0.0
    leak: NonNegativeFloat = 0.0  # these two go with FAD by part
    pointing: NonNegativeFloat = 0.0

    sigma: float = Field(default=1.5, gt=0)
    fad_by: Literal["count", "value", "place", "part"] = "count"
    fad_keep: int = Field(default=260, ge=1)  # by count: the dimensions that must not change
    fad_threshold: float = Field(default=0.01, gt=0)  # by value: those that change less than this
    fad_distance: float = Field(default=10.0, ge=0)  # by place: those anchored further from the occluder, in pixels

    def weighted(self, terms: Terms) -> jax.Array | float:
        return sum((getattr(self, name) * value for name, value in terms.items()), 0.0)
