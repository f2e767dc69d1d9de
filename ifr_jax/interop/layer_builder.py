"""The layers of an import as they are collected, with what is linear folded into the convolutions."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.models.graph import Graph, Layer


class Unsupported(ValueError):
    """What a graph does that the layers cannot."""


@dataclasses.dataclass(frozen=True)
class Maps:
    """A tensor of one face: a layer's output, and how ONNX sees it."""

    layer: int
    size: tuple[int, int, int]  # height, width, channels
    channels_first: bool
    flat: bool = False
    shared: bool = False  # several nodes read it, so nothing may be folded into its layer
    role: str | None = None  # a step of the final scaling to length 1: "squares", "length" or "unit"

    @property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self.size
        return (
            (1, math.prod(self.size))
            if self.flat
            else (1, channels, height, width)
            if self.channels_first
            else (1, *self.size)
        )

    @property
    def channel_axis(self) -> int:
        return 1 if self.flat or self.channels_first else 3


class Imported(NamedTuple):
    graph: Graph
    params: dict  # of "backbone" and "head"
    size: int  # of the embedding


class Builder:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.weights: list[dict[str, np.ndarray]] = []
        self.heights = [FACE_SIZE]

    def add(self, kind: str, *inputs: Maps, size: tuple[int, int, int] | None = None, **fields: Any) -> Maps:
        """A new layer with an output of this `size`. Arrays among the `fields` are its weights."""
        require(not any(x.role for x in inputs), "layers after the features are scaled to length 1")
        weights = {name: np.float64(fields.pop(name)) for name in list(fields) if isinstance(fields[name], np.ndarray)}
        fields["size"] = fields.pop("window", (1, 1))
        self.layers.append(Layer.model_validate({"kind": kind, "inputs": [x.layer for x in inputs], **fields}))
        self.weights.append(weights)  # type: ignore[arg-type]
        result = dataclasses.replace(inputs[0], layer=len(self.layers), size=size or inputs[0].size, shared=False)
        self.heights.append(result.size[0])
        return result

    def affine(self, x: Maps, scale: Any = 1.0, bias: Any = 0.0) -> Maps:
        """`x * scale + bias`, each for all channels or for each."""
        require(not x.flat or x.size[:2] == (1, 1), "scaling a flattened map")
        scale, bias = (np.broadcast_to(np.float64(value), x.size[2:]) for value in (scale, bias))
        if x.shared or x.role or not x.layer or self.layers[x.layer - 1].kind not in ("conv", "affine"):
            return self.add("affine", x, scale=scale, bias=bias)
        weights = self.weights[x.layer - 1]
        for name in weights:
            weights[name] = weights[name] * scale + (bias if name == "bias" else 0)
        return x

    def finish(self, output: Maps, width: int) -> Imported:
        """The layers that lead to `output`, cut after the last that gives a map."""
        needed = {output.layer}
        for number in range(output.layer, 0, -1):
            needed.update(self.layers[number - 1].inputs if number in needed else ())
        last_map = max(number for number in needed if self.heights[number] > 1)
        sections: dict[str, list[Layer]] = {"backbone": [], "head": []}
        params: dict[str, dict] = {"backbone": {}, "head": {}}
        for name, first, last in (("backbone", 0, last_map), ("head", last_map, output.layer)):
            numbers = [number for number in sorted(needed) if first <= number <= last]
            for new, old in enumerate(numbers[1:], 1):
                layer = self.layers[old - 1]
                require(min(layer.inputs) >= first, "a head that reads more than the last map")
                sections[name].append(layer.model_copy(update={"inputs": tuple(map(numbers.index, layer.inputs))}))
                if weights := self.weights[old - 1]:
                    params[name][f"layer{new}"] = {key: value.astype(np.float32) for key, value in weights.items()}
        graph = Graph.model_validate(sections | {"width": width, "normalised": output.role == "unit"})
        return Imported(graph, params, output.size[2])


def require(supported: object, what: str) -> None:
    if not supported:
        raise Unsupported(what)
