"""A run's whole configuration."""

import math
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from flax.traverse_util import flatten_dict
from pydantic import Field, PositiveInt

from ifr_jax.geometry.occlusion import Occluder
from ifr_jax.losses.identity import ClassifierConfig
from ifr_jax.losses.projection import ProjectionConfig
from ifr_jax.models import ModelConfig
from ifr_jax.schema import Section
from ifr_jax.training.curriculum import Curriculum
from ifr_jax.training.objectives.metric import TERMS, MetricConfig
from ifr_jax.training.objectives.weights import LossConfig
from ifr_jax.training.optimizer import OptimizerConfig
from ifr_jax.training.views import VariedConfig


class ValidationSet(Section):
    """A benchmark with the options of `ifr eval`. A bare path stands for one without options."""

    path: Path
    images: Path | None = None
    landmarks: Path | None = None
    crops: bool = False
    detect: bool = False
    detector: Path | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class TrainConfig(Section):
    steps: int = Field(default=1000, ge=0, lt=2**31)
    batch_size: PositiveInt = 64  # faces of the global batch, without their twins
    accumulate: PositiveInt = 1  # parts of the batch that go through the network one after another
    norm_group: int | None = Field(default=None, ge=2)  # faces that share batch statistics; null for all
    faces_per_person: PositiveInt = 1  # above 1, a batch is runs of so many faces of one person
    min_faces: PositiveInt = 1  # people with fewer are never shown
    held_out: float = Field(default=0.0, ge=0, le=0.5)  # the share of the people who are never shown, up to 1,000
    seed: int = Field(default=0, ge=0, lt=2**32)
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    init_from: str | None = None  # a run whose weights to start from
    fork_from: str | None = None  # a run that stopped in this config's baseline phase, to carry on from
    log_every: PositiveInt = 50
    checkpoint_every: PositiveInt = 1000
    keep_checkpoints: int = Field(default=3, ge=2)
    workers: int = Field(default=0, ge=0, le=256)  # processes that read data; 0 for one thread
    copy_data: bool = True  # data in a bucket is copied to each host's disk
    remat: bool = False
    validation: tuple[ValidationSet, ...] = ()  # benchmarks to measure at each checkpoint


class RunConfig(Section):
    model: ModelConfig = ModelConfig()
    occluder: Occluder | Literal["varied"] | None = "gaud"
    varied: VariedConfig = VariedConfig()
    loss: LossConfig = LossConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    metric: MetricConfig = MetricConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    curriculum: Curriculum = Curriculum()
    projection: ProjectionConfig = ProjectionConfig()
    teacher: ModelConfig | None = None  # under `loss.distill`, the job fills it in from `train.init_from`
    train: TrainConfig = TrainConfig()

    @property
    def neighbours(self) -> int:
        """The faces in a row that stay together: those of one person, and two that swap parts."""
        return math.lcm(self.train.faces_per_person, 2 if self.occluder == "varied" else 1)

    @property
    def norm_group(self) -> int | None:
        """`train.norm_group`, unless one group would hold all the faces that go through the network together."""
        group = self.train.norm_group
        return group if group and group * self.train.accumulate < self.train.batch_size else None

    @property
    def least_share(self) -> int:
        """What a device's share of the batch must be a multiple of."""
        if self.train.accumulate > 1:
            return self.train.accumulate * self.neighbours
        return 2 if self.occluder == "varied" else 1

    @property
    def device_multiple(self) -> int:
        """The same, if each device is to hold whole groups of `train.norm_group`."""
        return math.lcm(self.least_share, self.train.accumulate * (self.norm_group or 1))

    @property
    def needs_names(self) -> bool:
        return bool(self.loss.identity or self.projection.kind) or any(getattr(self.metric, name) for name in TERMS)

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        loss = self.loss
        if loss.fad and self.occluder is None:
            raise ValueError("loss.fad needs occluded faces: choose an occluder, or set loss.fad=0")
        if loss.fad and loss.fad_by == "count" and loss.fad_keep > self.model.filters:
            raise ValueError(
                f"loss.fad_keep is {loss.fad_keep}: lower it to model.filters ({self.model.filters}) or less"
            )
        if loss.fad and loss.fad_by == "place" and not (loss.anchor or self.model.window):
            raise ValueError("loss.fad_by=place needs anchored filters: set loss.anchor or model.window")
        if loss.silence and not (self.occluder and (loss.anchor or self.model.window)):
            raise ValueError("loss.silence needs an occluder and anchored filters: set them, or loss.silence=0")
        if self.occluder == "varied" and (loss.silence or loss.anchor or (loss.fad and loss.fad_by == "place")):
            raise ValueError("loss.anchor, loss.silence and loss.fad_by=place need a rectangle: set occluder=paint")
        if self.model.parts and not (self.occluder == "varied" and loss.distill):
            raise ValueError("model.parts is for `ifr convert`: it needs occluder=varied and loss.distill")
        if loss.fad and loss.fad_by == "part" and not self.model.parts:
            raise ValueError("loss.fad_by=part needs model.parts: set it, or choose another loss.fad_by")
        if self.model.track and not self.model.window:
            raise ValueError("model.track moves the windows: set model.window, or model.track=false")
        if not (self.model.has_maps or self.model.parts) and (loss.sad_filter or loss.sad_response or loss.anchor):
            raise ValueError(
                f"model.head={self.model.head} has no maps: set loss.sad_filter, loss.sad_response and loss.anchor to 0"
            )
        if self.metric.needs_pairs and self.train.faces_per_person == 1:
            raise ValueError("the `metric` terms chosen compare faces of one person: set train.faces_per_person=4")
        if (group := self.norm_group) and self.train.batch_size % (group * self.train.accumulate):
            raise ValueError(
                f"train.batch_size is {self.train.batch_size}: make it a multiple of train.norm_group ({group}) times "
                "train.accumulate, or set train.norm_group=null"
            )
        if self.train.init_from and self.train.fork_from:
            raise ValueError("train.init_from and train.fork_from exclude each other: set one")
        return self


# Keys that leave the mathematics alone, and so may change when a run resumes.
FREE_KEYS = frozenset(
    {f"train.{key}" for key in ("steps", "log_every", "checkpoint_every", "keep_checkpoints", "validation")}
    | {"train.workers", "train.copy_data", "train.remat"}
    | {f"projection.{key}" for key in ProjectionConfig.model_fields}
)
# Keys that the baseline phase does not depend on.
LATER_KEYS = frozenset(
    {"model.keep", "occluder", "curriculum.ramp_steps", "train.fork_from", "train.init_from"}
    | {f"varied.{key}" for key in VariedConfig.model_fields}
    | {f"loss.{key}" for key in LossConfig.model_fields if key != "identity"}
)
_WHOLE = (("model", "graph"), ("teacher",))  # they come from a model, not from a user


def flat_values(config: RunConfig) -> dict[str, Any]:
    """Every value, under its dotted key."""
    return flatten_dict(config.model_dump(mode="json"), is_leaf=lambda path, _: path in _WHOLE, sep=".")
