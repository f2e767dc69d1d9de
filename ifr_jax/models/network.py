"""The hypercolumn network: any backbone's stages, side by side, under K filters. A dense head is its baseline."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from pydantic import Field

from ifr_jax.errors import UserError
from ifr_jax.geometry.resample import resize
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.kernels.precision import unit, widen
from ifr_jax.losses.magnitude import lmf, pool
from ifr_jax.models.casianet import CasiaNet
from ifr_jax.models.graph import Graph, ImportedBackbone, Layers
from ifr_jax.models.iresnet import BLOCKS, WIDTHS, IResNet
from ifr_jax.models.layers import BatchNorm, Conv, ConvNorm, Mode
from ifr_jax.models.parts import PartsHead, Split
from ifr_jax.models.windows import Tracker, apply_windows
from ifr_jax.schema import Section

MAX_FILTERS = 8192
_TABLE_1 = ((32, 64), (64, 64, 128), (128, 96, 192), (192, 128, 256), (256, 160))

Stage = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=64)]
Filled = Annotated[Stage, Field(min_length=1)]


class ModelConfig(Section):
    backbone: Literal["casianet", "iresnet18", "iresnet34", "iresnet50", "iresnet100", "imported"] = "casianet"
    head: Literal["hypercolumn", "dense", "imported"] = "hypercolumn"
    # casianet's channels. All stages but the first begin with stride 2; the last gets a layer of K more.
    stages: tuple[Stage, Filled, Filled, Filled, Stage] = _TABLE_1
    width: float = Field(default=1.0, gt=0, le=16)  # multiplies the backbone's channels
    filters: int = Field(default=320, ge=2, le=MAX_FILTERS)  # K, the embedding's size
    crop: int = Field(default=96, ge=16, le=FACE_SIZE, multiple_of=2)  # the side of the square cut from a stored face
    input_size: int = Field(default=96, ge=16, le=448)  # what that square is resized to
    keep: int | None = Field(default=24, ge=1)  # responses that LMF keeps in each map; null for no LMF
    # Beyond the paper:
    window: float | None = Field(default=None, ge=1)  # fades each map around its filter's anchor, over so many pixels
    track: bool = False  # the windows move with the face
    context: float = Field(default=1.0, ge=0)  # the weight of the coarser stages, which see the whole face
    parts: bool = False  # a converted model: the head reads each part of the face by itself
    graph: Graph | None = Field(default=None, repr=False)  # the imported layers; `train.init_from` brings them

    @pydantic.field_validator("stages", mode="before")
    @classmethod
    def _null_for_table_1(cls, stages: Any) -> Any:
        return _TABLE_1 if stages is None else stages

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.backbone != "casianet" and self.stages != _TABLE_1:
            raise ValueError(f"{self.backbone} has its own stages: set model.stages=null, and size it by model.width")
        off = {"keep": "null", "window": "null", "track": "false"}
        wrong = [f"model.{key}={off[key]}" for key in off if getattr(self, key) and (key != "keep" or not self.parts)]
        if wrong and not self.has_maps:
            raise ValueError(f"a dense head has no response maps: set {' '.join(wrong)}, or model.head=hypercolumn")
        if self.head == "imported" and (self.backbone, self.crop, self.input_size) != ("imported", 112, 112):
            raise ValueError("an imported head needs model.backbone=imported, model.crop=112 and model.input_size=112")
        return self

    @property
    def has_maps(self) -> bool:
        """Whether each dimension of the embedding is the mean of one response map."""
        return self.head == "hypercolumn"

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of what the network reads of a stored face."""
        width = self.graph.width if self.graph and self.head == "imported" else self.crop
        left, top = (FACE_SIZE - width) // 2, (FACE_SIZE - self.crop) // 2
        return left, top, FACE_SIZE - left, FACE_SIZE - top

    @property
    def lean(self) -> float:
        """How far a map's cells are centred off their middles, in cells: each strided layer leans by its padding."""
        if self.graph and not self.has_maps:
            return self.graph.lean
        return -3 / 8 if self.has_maps else -15 / 32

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
        return self._head(mode)(self._stages(images, mode), mode)

    @nn.nowrap
    def _stages(self, images: jax.Array, mode: Mode) -> Sequence[jax.Array]:
        margin = self.config.box[0] - self.config.box[1]
        images = images[:, :, margin:-margin] if margin else images
        return jax.lax.stop_gradient(self.backbone(images, Mode())) if mode.frozen else self.backbone(images, mode)

    @nn.nowrap
    def _head(self, mode: Mode) -> nn.Module:
        head = {"hypercolumn": _Head, "dense": _DenseHead, "imported": _ImportedHead}[self.config.head]
        return (nn.remat(head) if mode.remat else head)(self.config, name="head")


class PartsNetwork(HypercolumnNetwork):
    """A converted model. Returns the last maps that are linear in the embedding, before LMF, and their `Split`."""

    @nn.compact
    def __call__(  # type: ignore[override]
        self, images: jax.Array, mode: Mode = Mode(), keep: Any = None, probe: jax.Array | None = None
    ) -> tuple[jax.Array, Split]:
        stages, head = self._stages(images, mode), self._head(mode)
        psi = head(stages, mode) if self.config.has_maps else stages[-1]
        read = pool if self.config.has_maps else lambda maps: head([maps], mode)[:, 0, 0]
        maps = psi if keep is None else lmf(psi, keep)
        return psi, PartsHead(name="parts")(stages, maps, read, self.config.box, self.config.lean, mode, probe)


class _Head(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, stages: Sequence[jax.Array], mode: Mode) -> jax.Array:
        finest, *coarser = stages
        config, parts = self.config, [unit(finest)]
        for number, maps in enumerate(coarser if config.context else (), 1):
            # A 1 x 1 convolution commutes with upsampling, and is cheaper before it.
            narrow = Conv(finest.shape[-1], size=1, name=f"project{number}")(maps, mode)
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


class _ImportedHead(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, stages: Sequence[jax.Array], mode: Mode) -> jax.Array:
        layers = Layers(_graph(self.config).head)
        nn.share_scope(self, layers)
        return layers(widen(stages[-1]), mode)[-1]


def build_network(config: ModelConfig, backbone: Backbone | None = None) -> HypercolumnNetwork:
    if backbone is None and config.backbone == "imported":
        backbone = ImportedBackbone(_graph(config).backbone)
    named = CasiaNet if config.backbone == "casianet" else IResNet
    return (PartsNetwork if config.parts else HypercolumnNetwork)(backbone or named(config.channels), config)


def _graph(config: ModelConfig) -> Graph:
    if config.graph is None:
        raise UserError("model.backbone=imported takes its layers from a model: set train.init_from")
    return config.graph


def psi_kernel(params: dict) -> jax.Array | None:
    """The K filters F, (3, 3, channels of the hypercolumn, K). A dense head has none."""
    return params["head"]["psi"]["conv"]["kernel"] if "psi" in params.get("head", {}) else None


def compute_dtype(name: str = "auto", platform: str | None = None) -> jnp.dtype:
    """`auto` is float32 on a CPU and bfloat16 on accelerators."""
    if name == "auto":
        name = "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"
    return jnp.dtype(name)
