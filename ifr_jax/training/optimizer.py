"""The paper's SGD, and AdamW. Schedules turn at fixed steps, so that a run can be made longer."""

from typing import Literal, Self

import jax
import optax
from pydantic import Field, PositiveInt

from ifr_jax.schema import Section


class OptimizerConfig(Section):
    kind: Literal["sgd", "adamw"] = "sgd"
    rate: float = Field(default=1e-3, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)  # AdamW's beta1
    weight_decay: float = Field(default=0.0, ge=0)  # of kernels and classes
    warmup_steps: int = Field(default=0, ge=0)
    drop_steps: tuple[PositiveInt, ...] = ()  # the rate is divided by 10 at each
    cosine_steps: PositiveInt | None = None  # the rate follows a cosine, down to 1% at this step
    rate_batch: PositiveInt | None = None  # the batch size that `rate` is meant for
    clip_norm: float | None = Field(default=None, gt=0)  # of the whole gradient
    backbone_rate: float = Field(default=1.0, ge=0)  # a factor; 0 also freezes the backbone's batch statistics
    freeze_early: bool = False  # the backbone's layers whose maps have a quarter of the input's side or more
    relative: bool = False  # the backbone's and the head's arrays each learn at the rate times their own magnitude

    def for_batch(self, size: int) -> Self:
        """With the rate scaled from `rate_batch`: in proportion for SGD, by the square root for AdamW."""
        factor = (size / (self.rate_batch or size)) ** (1 if self.kind == "sgd" else 0.5)
        return self.model_copy(update={"rate": self.rate * factor, "rate_batch": size})


def rate_schedule(config: OptimizerConfig) -> optax.Schedule:
    warmup = optax.linear_schedule(1 / (config.warmup_steps + 1), 1, config.warmup_steps or 1)
    drops = optax.piecewise_constant_schedule(config.rate, dict.fromkeys(config.drop_steps, 0.1))
    cosine = optax.cosine_decay_schedule(1, config.cosine_steps or 1, alpha=0.01 if config.cosine_steps else 1)
    return lambda step: warmup(step) * drops(step) * cosine(step)


def build_optimizer(config: OptimizerConfig) -> optax.GradientTransformation:
    def decayed(params: optax.Params) -> optax.Params:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    rate = rate_schedule(config)
    if config.kind == "adamw":
        return optax.adamw(rate, config.momentum, weight_decay=config.weight_decay, mask=decayed)
    return optax.chain(optax.add_decayed_weights(config.weight_decay, decayed), optax.sgd(rate, config.momentum))
