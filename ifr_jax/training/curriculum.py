"""The baseline first, then LMF and the diversity losses by degrees: from nothing, they cost accuracy."""

import enum

import jax
import jax.numpy as jnp
from pydantic import Field

from ifr_jax.schema import Section


class Phase(enum.Enum):
    """Each phase compiles its own step."""

    BASELINE = enum.auto()  # clean faces and the identity loss only
    RAMP = enum.auto()
    FULL = enum.auto()


class Curriculum(Section):
    baseline_steps: int = Field(default=0, ge=0)
    ramp_steps: int = Field(default=0, ge=0)

    def phase(self, step: int) -> Phase:
        if step < self.baseline_steps:
            return Phase.BASELINE
        return Phase.RAMP if step < self.baseline_steps + self.ramp_steps else Phase.FULL

    def phases(self, start: int, stop: int) -> list[Phase]:
        """Those of the steps in `range(start, stop)`, in their order."""
        firsts = (start, self.baseline_steps, self.baseline_steps + self.ramp_steps)
        return list(dict.fromkeys(self.phase(step) for step in firsts if start <= step < stop))

    def strength(self, step: int | jax.Array) -> jax.Array:
        """How much of the method is in force: 0 in the baseline phase, rising evenly to 1."""
        return jnp.clip((step + 1 - self.baseline_steps) / (self.ramp_steps + 1), 0, 1)

    def keep(self, step: int | jax.Array, final: int, positions: int) -> jax.Array:
        """LMF's count, which shrinks geometrically from all the `positions` to `final`."""
        return jnp.round(positions * (final / positions) ** self.strength(step)).astype(jnp.int32)
