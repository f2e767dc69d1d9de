"""Everything about a run that the step is compiled for."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.geometry.mesh import Mesh, triangulate
from ifr_jax.models import Backbone, HypercolumnNetwork, Mode, build_network
from ifr_jax.models.network import compute_dtype
from ifr_jax.training.config import RunConfig
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.objective import AXIS, ExtraLosses, Forward, Loss, Objective
from ifr_jax.training.objectives.classifier import Classifier
from ifr_jax.training.objectives.conversion import Distillation, Locating
from ifr_jax.training.objectives.diversity import Diversity
from ifr_jax.training.objectives.metric import MetricTerms

_LOGGED = {"step", "loss", "identity", "identity_occluded", "rate", "gradient_norm", "faces_per_second", "data_wait"}


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    config: RunConfig
    network: HypercolumnNetwork
    mesh: Mesh
    classes: int
    dtype: jnp.dtype
    extra_losses: ExtraLosses = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        """The terms of the loss."""
        config = self.config
        diversity = Diversity(config.loss, config.classifier.angular or bool(config.teacher))
        chosen: list[Objective] = []
        if config.loss.identity:
            size = config.model.filters
            chosen.append(Classifier(config.classifier, config.loss.identity, self.classes, size, diversity.branches))
        chosen += [MetricTerms(config.metric, self.classes, config.model.filters, diversity.branches), diversity]
        if config.teacher:
            chosen.append(Distillation(config.loss, build_network(config.teacher, self.network.backbone)))
        if config.model.parts:
            chosen.append(Locating())
        return chosen + [_Extra(name, given) for name, given in self.extra_losses.items()]

    @property
    def mode(self) -> Mode:
        """A converted model keeps its source's batch statistics."""
        config = self.config
        frozen = not config.optimizer.backbone_rate
        return Mode(not config.model.parts, AXIS, config.train.remat, frozen, reverse_only=True)

    def blank_images(self) -> jax.Array:
        size = self.config.model.input_size
        return jnp.zeros((1, size, size, 3), self.dtype)

    @functools.cached_property
    def _traced(self) -> tuple[Any, dict]:
        run = functools.partial(self.network.init_with_output, mutable=True, capture_intermediates=True)
        return jax.eval_shape(lambda: run(jax.random.key(0), self.blank_images()))

    @property
    def positions(self) -> int:
        """In each response map."""
        psi = jax.tree.leaves(self._traced[0])[0]
        return psi.shape[1] * psi.shape[2]

    @functools.cached_property
    def frozen_layers(self) -> frozenset[str]:
        """The backbone's modules that stay out of the optimiser."""
        optimizer, variables = self.config.optimizer, self._traced[1]
        names = variables["params"].get("backbone", {})
        if not optimizer.backbone_rate or not optimizer.freeze_early:
            return frozenset(() if optimizer.backbone_rate else names)
        heights = {name: jax.tree.leaves(variables["intermediates"]["backbone"].get(name, ())) for name in names}
        least = self.config.model.input_size / 4
        return frozenset(
            name for name, maps in heights.items() if any(x.ndim == 4 and x.shape[1] >= least for x in maps)
        )

    @property
    def final_keep(self) -> int:
        return self.config.model.keep or self.positions

    def keep_at(self, step: int | jax.Array) -> jax.Array:
        """LMF's count. A teacher that has one sets it from the start."""
        teacher = self.config.teacher
        return self.config.curriculum.keep(step, self.final_keep, (teacher and teacher.keep) or self.positions)

    def keep_in(self, phase: Phase, step: jax.Array) -> int | jax.Array:
        """`keep_at`, as a plain number in a phase that does not change it."""
        first = (self.config.teacher and self.config.teacher.keep) or self.positions
        if phase is Phase.RAMP and first != self.final_keep:
            return self.keep_at(step)
        return first if phase is Phase.BASELINE else self.final_keep

    def check(self, devices: int) -> None:
        """Refuses what could not train on so many devices. Nothing compiles."""
        if (batch := self.config.train.batch_size) % devices:
            raise UserError(f"train.batch_size is {batch}: make it a multiple of the {devices} devices")
        if batch % (whole := devices * self.config.least_share):
            raise UserError(
                f"train.batch_size is {batch}: make it a multiple of {whole}, which is the {devices} devices times "
                f"train.accumulate times the {self.config.neighbours} faces that stay together"
            )
        group, faces = self.config.norm_group, batch // devices // self.config.train.accumulate
        if group and faces % group and group % faces:
            raise UserError(
                f"train.norm_group is {group}, and each of the {devices} devices takes {faces} faces at once: one must "
                "be a multiple of the other. Change it, train.batch_size or the number of devices"
            )
        if self.classes < 2 and self.config.needs_names:
            raise UserError("the data holds only one person: prepare a folder with one folder for each person")
        if self.final_keep > self.positions:
            raise UserError(f"model.keep is {self.final_keep}: a map has only {self.positions} positions")


@dataclasses.dataclass(frozen=True)
class _Extra(Objective):
    """A user's objective or function, under its name."""

    name: str
    given: Objective | Callable[[Forward], jax.Array]

    def init(self, key: jax.Array) -> dict[str, Any]:
        return self.given.init(key) if isinstance(self.given, Objective) else {}

    def memory(self) -> dict[str, Any]:
        return self.given.memory() if isinstance(self.given, Objective) else {}

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss:
        value = self.given.loss(own, forward) if isinstance(self.given, Objective) else self.given(forward)
        result = value if isinstance(value, Loss) else Loss(value, {self.name: value})
        for term in (result.total, *result.terms.values()):
            if not isinstance(term, jax.Array | float | int | np.number) or np.shape(term) != ():
                found = f"has the shape {term.shape}" if hasattr(term, "shape") else f"is a {type(term).__name__}"
                raise UserError(f"the extra loss {self.name!r} {found}: return one number, such as its mean")
        return result


def build_task(
    config: RunConfig,
    template: np.ndarray,
    classes: int,
    backbone: Backbone | None = None,
    extra_losses: ExtraLosses | None = None,
    platform: str | None = None,
) -> Task:
    logged = _LOGGED | {name for name, weight in (*config.loss, *config.metric) if weight}
    if taken := sorted(logged.intersection(extra_losses or ())):
        raise UserError(f"the extra loss {taken[0]!r} would hide the figure of that name in the log: rename it")
    network, dtype = build_network(config.model, backbone), compute_dtype(config.train.dtype, platform)
    return Task(config, network, triangulate(template), classes, dtype, extra_losses or {})
