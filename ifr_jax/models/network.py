"""The hypercolumn network: any backbone's stages, side by side, under K filters. A dense head is its baseline."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Protocol, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from pydantic import Field

from ifr_jax.geometry.resample import resize
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.kernels.precision import unit, widen
from ifr_jax.models.casianet import CasiaNet
from ifr_jax.models.iresnet import BLOCKS, WIDTHS, IResNet
from ifr_jax.models.layers import BatchNorm, Conv, ConvNorm, Mode
from ifr_jax.models.windows import Tracker, apply_windows
from ifr_jax.schema import Section

MAX_FILTERS = 8192
_TABLE_1 = ((32, 64), (64, 64, 128), (128, 96, 192), (192, 128, 256), (256, 160))

Stage = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=64)]
Layers = Annotated[Stage, Field(min_length=1)]


class ModelConfig(Section):
    backbone: Literal["casianet", "iresnet18", "iresnet34", "iresnet50", "iresnet100"] = "casianet"
    head: Literal["hypercolumn", "dense"] = "hypercolumn"
    # casianet's channels. All stages but the first begin with stride 2; the last gets a layer of K more.
    stages: tuple[Stage, Layers, Layers, Layers, Stage] = _TABLE_1
    width: float = Field(default=1.0, gt=0, le=16)  # multiplies the backbone's channels
    filters: int = Field(default=320, ge=2, le=MAX_FILTERS)  # K, the embedding's size
    crop: int = Field(default=96, ge=16, le=FACE_SIZE, multiple_of=2)  # the side of the square cut from a stored face
    input_size: int = Field(default=96, ge=16, le=448)  # what that square is resized to
    keep: int | None = Field(default=24, ge=1)  # responses that LMF keeps in each map; null for no LMF
    # Beyond the paper:
    window: float | None = Field(default=None, ge=1)  # fades each map around its filter's anchor, over so many pixels
    track: bool = False  # the windows move with the face
    context: float = Field(default=1.0, ge=0)  # the weight of the coarser stages, which see the whole face

    @pydantic.field_validator("stages", mode="before")
    @classmethod
    def _null_for_table_1(cls, stages: Any) -> Any:
        return _TABLE_1 if stages is None else stages

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.backbone != "casianet" and self.stages != _TABLE_1:
            raise ValueError(f"{self.backbone} has its own stages: set model.stages=null, and size it by model.width")
        off = {"keep": "null", "window": "null", "track": "false"}
        if self.head == "dense" and (wrong := [f"model.{key}={off[key]}" for key in off if getattr(self, key)]):
            raise ValueError(f"a dense head has no response maps: set {' '.join(wrong)}, or model.head=hypercolumn")
        return self

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Without the default head, because saved galleries hold a hash of this text from before that key."""
        return (item for item in super().__repr_args__() if item != ("head", "hypercolumn"))

    @property
    def channels(self) -> tuple[tuple[int, ...], ...]:
        """In each stage: of CASIA-Net's layers, or of an IResNet's blocks."""

        def scaled(count: int) -> int:
            return max(1, round(self.width * count))

        if self.backbone in BLOCKS:
            return tuple((scaled(count),) * blocks for count, blocks in zip(WIDTHS, BLOCKS[self.backbone], strict=True))
        *early, last = (tuple(map(scaled, stage)) for stage in self.stages)
        return (*early, (*last, self.filters))


class Backbone(Protocol):
    """A Linen module that returns feature maps of several stages, the finest first.

    The finest sets the size of the response maps, and the channels of each part of the hypercolumn.
    """

    def __call__(self, images: jax.Array, mode: Mode) -> Sequence[jax.Array]: ...


class HypercolumnNetwork(nn.Module):
    """Maps images (N, size, size, 3) in [-1, 1] to the response maps Psi (N, height, width, K).

    A dense head gives its embedding as maps of one cell, so that pooling them changes nothing.
    """

    backbone: Backbone
    config: ModelConfig = ModelConfig()

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        stages = jax.lax.stop_gradient(self.backbone(images, Mode())) if mode.frozen else self.backbone(images, mode)
        head = _DenseHead if self.config.head == "dense" else _Head
        return (nn.remat(head) if mode.remat else head)(self.config, name="head")(stages, mode)


class _Head(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, stages: Sequence[jax.Array], mode: Mode) -> jax.Array:
        finest, *coarser = stages
        config, parts = self.config, [unit(finest)]
        for number, maps in enumerate(coarser if config.context else (), 1):
            # A 1 x 1 convolution commutes with upsampling, and is cheaper before it.
            narrow = Conv(finest.shape[-1], size=1, name=f"project{number}")(maps)
            upsampled = resize(narrow, *finest.shape[1:3])
            parts.append(config.context * unit(BatchNorm(elu=True, name=f"norm{number}")(upsampled, mode)))
        hypercolumn = jnp.concatenate(parts, -1, dtype=finest.dtype)
        psi = ConvNorm(config.filters, elu=False, name="psi")(hypercolumn, mode)
        if config.window is None:
            return psi
        shift = Tracker(config.crop, name="tracker")(stages[-1]) if config.track else jnp.zeros((1, 2))
        return apply_windows(psi, shift, config.window, config.crop)


class _DenseHead(nn.Module):
    """arcface_torch's: batch norm, one dense layer over the whole last stage in float32, and batch norm again."""

    config: ModelConfig

    @nn.compact
    def __call__(self, stages: Sequence[jax.Array], mode: Mode) -> jax.Array:
        maps = widen(BatchNorm(name="maps_norm")(stages[-1], mode))
        features = nn.Dense(self.config.filters, name="dense")(maps.reshape(maps.shape[0], -1))
        return BatchNorm(fixed_scale=True, name="features_norm")(features, mode)[:, None, None]


def build_network(config: ModelConfig, backbone: Backbone | None = None) -> HypercolumnNetwork:
    named = CasiaNet if config.backbone == "casianet" else IResNet
    return HypercolumnNetwork(backbone or named(config.channels), config)


def psi_kernel(params: dict) -> jax.Array | None:
    """The K filters F, (3, 3, channels of the hypercolumn, K). A dense head has none."""
    return params["head"]["psi"]["conv"]["kernel"] if "psi" in params["head"] else None


def compute_dtype(name: str = "auto", platform: str | None = None) -> jnp.dtype:
    """`auto` is float32 on a CPU and bfloat16 on accelerators."""
    if name == "auto":
        name = "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"
    return jnp.dtype(name)
