"""An imported network: a list of layers, with batch norm folded into them."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic
from pydantic import Field

from ifr_jax.kernels.convolution import Window, convolve
from ifr_jax.kernels.normalisation import elu_activation, prelu_activation
from ifr_jax.models.layers import Mode
from ifr_jax.schema import Section

MAX_LAYERS = 4096
_FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    "add": jnp.add,
    "multiply": jnp.multiply,
    "concatenate": lambda *maps: jnp.concatenate(maps, -1),
    "mean": lambda x: x.mean((1, 2), keepdims=True),
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
    "elu": elu_activation,
}

Kind = Literal[
    "conv", "affine", "prelu", "clip", "pad", "max_pool", "sum_pool", "reverse",
    "add", "multiply", "concatenate", "mean", "sigmoid", "tanh", "erf", "elu",
]  # fmt: skip
Size = Annotated[int, Field(ge=1, le=448)]
Margin = Annotated[int, Field(ge=0, le=448)]


class Layer(Section):
    """Maps (N, height, width, channels) in and out. A dense layer is a convolution as large as its input."""

    kind: Kind
    inputs: tuple[int, ...]  # earlier layers, counted from 1; 0 is the image
    features: int = Field(default=1, ge=1, le=65536)
    groups: int = Field(default=1, ge=1)
    size: tuple[Size, Size] = (1, 1)
    stride: Size = 1
    dilation: Size = 1
    padding: tuple[tuple[Margin, Margin], tuple[Margin, Margin]] = ((0, 0), (0, 0))
    bounds: tuple[float | None, float | None] = (None, None)  # of a clip

    @pydantic.model_serializer(mode="wrap")
    def _without_defaults(self, serialise: Callable[[Self], dict]) -> dict[str, Any]:
        fields = type(self).model_fields
        return {key: value for key, value in serialise(self).items() if getattr(self, key) != fields[key].default}


class Graph(Section):
    """The backbone's layers end in its last map. The head's count from that map, and end in one cell."""

    backbone: tuple[Layer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    head: tuple[Layer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    width: Literal[96, 112] = 112  # the middle columns of a stored face that the head expects
    normalised: bool = False  # the features are scaled to length 1

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> Self:
        for layers in (self.backbone, self.head):
            if any(not 0 <= source <= number for number, layer in enumerate(layers) for source in layer.inputs):
                raise ValueError("a layer reads one that does not come before it")
        return self

    @property
    def lean(self) -> float:
        """How far the first cell of the last map is centred off its middle, in cells."""
        centres, steps = [0.5], [1]
        for layer in self.backbone:
            source, reach = layer.inputs[0], (layer.size[0] - 1) * layer.dilation
            centres.append(centres[source] + (reach / 2 - layer.padding[0][0]) * steps[source])
            steps.append(steps[source] * layer.stride)
        return centres[-1] / steps[-1] - 0.5


class Layers(nn.Module):
    """Returns its input, then every layer's output."""

    layers: tuple[Layer, ...]

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> list[jax.Array]:
        maps = [x]
        for number, layer in enumerate(self.layers, 1):
            maps.append(_Layer(layer, name=f"layer{number}")([maps[source] for source in layer.inputs], mode))
        return maps


class ImportedBackbone(Layers):
    """Returns the maps of its last three sizes: the last residual sum of each, and its very last map."""

    def __call__(self, images: jax.Array, mode: Mode) -> list[jax.Array]:
        maps = super().__call__(images, mode)[1:]
        order = sorted(range(len(maps)), key=lambda index: self.layers[index].kind == "add")
        by_height = {maps[index].shape[1]: maps[index] for index in order}
        finer = sorted(height for height in by_height if height >= 1.5 * maps[-1].shape[1])
        heights = [height for height in finer if not any(other < height < 1.5 * other for other in finer)]  # padded
        return [*(by_height[height] for height in heights[1::-1]), maps[-1]]


class _Layer(nn.Module):
    layer: Layer

    @nn.compact
    def __call__(self, inputs: list[jax.Array], mode: Mode) -> jax.Array:
        layer, x = self.layer, inputs[0]
        channels = x.shape[-1]

        def vector(name: str, value: float, size: int = channels) -> jax.Array:
            return self.param(name, nn.initializers.constant(value), (size,)).astype(x.dtype)

        match layer.kind:
            case "conv":
                shape = (*layer.size, channels // layer.groups, layer.features)
                kernel = self.param("kernel", nn.initializers.lecun_normal(), shape).astype(x.dtype)
                window = Window(layer.stride, layer.padding, layer.dilation)
                return convolve(x, kernel, window, mode.reverse_only) + vector("bias", 0, layer.features)
            case "affine":
                return x * vector("scale", 1) + vector("bias", 0)
            case "prelu":
                return prelu_activation(x, vector("slope", 0.25))
            case "clip":
                return jnp.clip(x, *layer.bounds)
            case "pad":
                return jnp.pad(x, [(0, 0), *layer.padding, (0, 0)])
            case "reverse":
                return jnp.flip(x, -1)
            case "max_pool" | "sum_pool":
                start, combine = (-jnp.inf, jax.lax.max) if layer.kind == "max_pool" else (0.0, jax.lax.add)
                pool = functools.partial(jax.lax.reduce_window, x, start, combine)
                return pool((1, *layer.size, 1), (1, layer.stride, layer.stride, 1), [(0, 0), *layer.padding, (0, 0)])
        return _FUNCTIONS[layer.kind](*inputs)
