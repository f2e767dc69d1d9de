"""Everything about a run that the step is compiled for."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.geometry.mesh import Mesh, triangulate
from ifr_jax.models import Backbone, HypercolumnNetwork, build_network
from ifr_jax.models.network import compute_dtype
from ifr_jax.training.config import RunConfig
from ifr_jax.training.objective import ExtraLosses


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    config: RunConfig
    network: HypercolumnNetwork
    mesh: Mesh
    classes: int
    dtype: jnp.dtype
    extra_losses: ExtraLosses = dataclasses.field(default_factory=dict)

    def blank_images(self) -> jax.Array:
        size = self.config.model.input_size
        return jnp.zeros((1, size, size, 3), self.dtype)

    @functools.cached_property
    def map_size(self) -> int:
        """The side of the response maps."""
        return jax.eval_shape(lambda: self.network.init_with_output(jax.random.key(0), self.blank_images()))[0].shape[1]

    @property
    def final_keep(self) -> int:
        return self.config.model.keep or self.map_size**2

    def keep_at(self, step: int | jax.Array) -> jax.Array:
        return self.config.curriculum.keep(step, self.final_keep, self.map_size**2)

    def check(self, devices: int) -> None:
        """Refuses what could not train on so many devices. Nothing compiles."""
        settings = self.config.train
        if (batch := settings.batch_size) % devices:
            raise UserError(f"train.batch_size is {batch}: make it a multiple of the {devices} devices")
        if batch % (whole := devices * settings.device_multiple):
            raise UserError(
                f"train.batch_size is {batch}: make it a multiple of {whole}, which is the {devices} devices "
                "times train.accumulate times train.faces_per_person"
            )
        if self.classes < 2:
            raise UserError("the data holds only one person: prepare a folder with one folder for each person")
        if self.final_keep > self.map_size**2:
            raise UserError(f"model.keep is {self.final_keep}: a map has only {self.map_size**2} positions")


def build_task(
    config: RunConfig,
    template: np.ndarray,
    classes: int,
    backbone: Backbone | None = None,
    extra_losses: ExtraLosses | None = None,
    platform: str | None = None,
) -> Task:
    logged = {"step", "loss", "identity", "identity_occluded", "rate", "gradient_norm", "faces_per_second", "data_wait"}
    logged |= {name for name, weight in (*config.loss, *config.metric) if weight}
    if taken := sorted(logged.intersection(extra_losses or ())):
        raise UserError(f"the extra loss {taken[0]!r} would hide the figure of that name in the log: rename it")
    network, dtype = build_network(config.model, backbone), compute_dtype(config.train.dtype, platform)
    return Task(config, network, triangulate(template), classes, dtype, extra_losses or {})
