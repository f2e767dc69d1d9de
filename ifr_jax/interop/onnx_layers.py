"""Reads an ONNX graph, node by node, into `models.graph`'s layers, folding what is linear into the convolutions."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ifr_jax.encoders.convention import Convention
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.models.graph import Graph, Layer

_LARGEST_CONSTANT = 2**28  # numbers that one node may make of others
_CONSTANT_OPERATORS = {
    *("Constant", "Identity", "Cast", "Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Reciprocal", "Pow", "Equal", "Where", "ReduceProd"),
    "ConstantOfShape",
}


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
        _require(not any(x.role for x in inputs), "layers after the features are scaled to length 1")
        weights = {name: np.float64(fields.pop(name)) for name in list(fields) if isinstance(fields[name], np.ndarray)}
        fields["size"] = fields.pop("window", (1, 1))
        self.layers.append(Layer.model_validate({"kind": kind, "inputs": [x.layer for x in inputs], **fields}))
        self.weights.append(weights)  # type: ignore[arg-type]
        result = dataclasses.replace(inputs[0], layer=len(self.layers), size=size or inputs[0].size, shared=False)
        self.heights.append(result.size[0])
        return result

    def affine(self, x: Maps, scale: Any = 1.0, bias: Any = 0.0) -> Maps:
        """`x * scale + bias`, each for all channels or for each."""
        _require(not x.flat or x.size[:2] == (1, 1), "scaling a flattened map")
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
                _require(min(layer.inputs) >= first, "a head that reads more than the last map")
                sections[name].append(layer.model_copy(update={"inputs": tuple(map(numbers.index, layer.inputs))}))
                if weights := self.weights[old - 1]:
                    params[name][f"layer{new}"] = {key: value.astype(np.float32) for key, value in weights.items()}
        graph = Graph.model_validate(sections | {"width": width, "normalised": output.role == "unit"})
        return Imported(graph, params, output.size[2])


def read_layers(model: onnx.ModelProto, source: str, output: str, convention: Convention) -> Imported:
    """The layers from a stored face in [-1, 1] to the tensor `output`, whose input `source` has this `convention`."""
    builder, nodes = Builder(), _leading_to(model.graph, output)
    if unknown := {node.op_type for node in nodes} - _RULES.keys() - _CONSTANT_OPERATORS - {"Shape"}:
        raise Unsupported(f"the operation {', '.join(sorted(unknown))}")
    readers = Counter(name for node in nodes if node.op_type != "Shape" for name in node.input)
    image = Maps(0, (FACE_SIZE, convention.width, 3), not convention.channels_last)
    mean, deviation = np.array(convention.mean), np.array(convention.deviation)
    image = builder.affine(
        builder.add("reverse", image) if convention.bgr else image, 127.5 / deviation, (127.5 - mean) / deviation
    )
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values |= {source: dataclasses.replace(image, shared=readers[source] > 1), "": None}
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for node in nodes:
        arguments = [values[name] for name in node.input]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        result: Any
        try:
            if node.op_type == "Shape":
                result = np.array(arguments[0].shape[attributes.get("start") : attributes.get("end")], np.int64)
            elif any(isinstance(argument, Maps) for argument in arguments):
                _require(node.op_type in _RULES, "this use of it")
                result = _RULES[node.op_type](builder, *arguments, **attributes)
                result = dataclasses.replace(result, shared=result.shared or readers[node.output[0]] > 1)
            else:
                result = _constant(node, arguments, versions)
        except (ValueError, TypeError, AttributeError) as error:
            cause = str(error) if isinstance(error, Unsupported) else "this use of it"
            raise Unsupported(f"the operation {node.op_type} at {node.name or node.output[0]!r}: {cause}") from error
        values[node.output[0]] = result
    _require(values[output].size[:2] == (1, 1), "features that are a whole map")
    return builder.finish(values[output], convention.width)


def _leading_to(graph: onnx.GraphProto, output: str) -> list[onnx.NodeProto]:
    """In an order in which they can run, which converters do not always keep."""
    makers = {name: number for number, node in enumerate(graph.node) for name in node.output}
    needs: dict[int, list[int]] = {}
    waiting = [makers[output]]
    while waiting:
        if (number := waiting.pop()) not in needs:
            needs[number] = [makers[name] for name in graph.node[number].input if name and name in makers]
            waiting += needs[number]
    in_order = all(earlier < number for number, before in needs.items() for earlier in before)
    return [graph.node[number] for number in (sorted(needs) if in_order else TopologicalSorter(needs).static_order())]


def _constant(node: onnx.NodeProto, arguments: list, versions: dict[str, int]) -> np.ndarray:
    _require(node.op_type in _CONSTANT_OPERATORS, "this use of it")
    _require(node.op_type != "ConstantOfShape" or math.prod(arguments[0].tolist()) < _LARGEST_CONSTANT, "its size")
    results: Any = ReferenceEvaluator(node, opsets=versions).run(None, dict(zip(node.input, arguments, strict=True)))
    return np.asarray(results[0])


def _require(supported: object, what: str) -> None:
    if not supported:
        raise Unsupported(what)


def _by_channel(x: Maps, constant: np.ndarray) -> np.ndarray:
    """A constant that ONNX broadcasts against `x`, as one value for each channel or for all."""
    shape = (1,) * (len(x.shape) - constant.ndim) + constant.shape
    _require(constant.size == shape[x.channel_axis], "a constant that differs from place to place")
    return constant.ravel().astype(np.float64)


def _window(
    x: Maps, window: Any, strides: Any = (1, 1), dilations: Any = (1, 1), pads: Any = (0,) * 4, **attributes: Any
) -> dict[str, Any]:
    """The fields of a layer that moves a window over `x`, with the height and width of its output as "size"."""
    _require(x.channels_first and not x.flat and len(window) == 2, "a window that is not over height and width")
    _require(len(set(strides)) == len(set(dilations)) == 1, "strides or dilations that differ between the axes")
    stride, automatic = strides[0], attributes.get("auto_pad", b"")
    padding, sizes = [], []
    for length, size, before, after in zip(x.size[:2], window, pads[:2], pads[2:], strict=True):
        reach = (size - 1) * dilations[0] + 1
        if automatic.startswith(b"SAME"):
            total = max((length - 1) // stride * stride + reach - length, 0)
            before = (total + (automatic == b"SAME_LOWER")) // 2
            after = total - before
        _require(not attributes.get("ceil_mode") or (length + before + after - reach) % stride == 0, "ceil_mode")
        padding.append((before, after))
        sizes.append((length + before + after - reach) // stride + 1)
    return {"window": window, "stride": stride, "dilation": dilations[0], "padding": padding, "size": tuple(sizes)}


def _conv(builder: Builder, x: Maps, kernel: np.ndarray, bias: Any = None, group: int = 1, **attributes: Any) -> Maps:
    fields, features = _window(x, kernel.shape[2:], **attributes), len(kernel)
    fields["size"] += (features,)
    bias = np.zeros(features) if bias is None else bias
    return builder.add(
        "conv", x, features=features, groups=group, kernel=kernel.transpose(2, 3, 1, 0), bias=bias, **fields
    )


def _dense(builder: Builder, x: Maps, matrix: np.ndarray, bias: Any = None, **attributes: Any) -> Maps:
    _require(x.flat and matrix.ndim == 2 and not attributes.get("transA"), "a product that is not a dense layer")
    matrix = np.float64(matrix.T if attributes.get("transB") else matrix) * attributes.get("alpha", 1)
    height, width, channels = x.size
    features = matrix.shape[1]
    kernel = (
        np.moveaxis(matrix.reshape(channels, height, width, -1), 0, 2)
        if x.channels_first
        else matrix.reshape(*x.size, -1)
    )
    bias = np.zeros(features) + (0 if bias is None else bias.ravel() * attributes.get("beta", 1))
    return builder.add(
        "conv", x, size=(1, 1, features), window=(height, width), features=features, kernel=kernel, bias=bias
    )


def _batch_norm(builder: Builder, x: Maps, *arrays: np.ndarray, epsilon: float = 1e-5, **attributes: Any) -> Maps:
    _require(x.channel_axis == 1 and not attributes.get("training_mode"), "batch norm in training mode")
    scale, bias, mean, variance = (array.astype(np.float64) for array in arrays)
    gain = scale / np.sqrt(variance + epsilon)
    return builder.affine(x, gain, bias - mean * gain)


def _join(builder: Builder, kind: str, a: Maps, b: Maps) -> Maps:
    larger, smaller = sorted((a, b), key=lambda x: x.size, reverse=True)
    _require(a.channel_axis == b.channel_axis and a.flat == b.flat, "tensors whose axes differ")
    return builder.add(kind, larger, smaller)


def _add(builder: Builder, a: Any, b: Any) -> Maps:
    a, b = (a, b) if isinstance(a, Maps) else (b, a)
    if a.role == "length":  # an epsilon
        return a
    return _join(builder, "add", a, b) if isinstance(b, Maps) else builder.affine(a, bias=_by_channel(a, b))


def _subtract(builder: Builder, a: Any, b: Any) -> Maps:
    return _add(builder, a, builder.affine(b, -1) if isinstance(b, Maps) else -np.float64(b))


def _multiply(builder: Builder, a: Any, b: Any) -> Maps:
    a, b = (a, b) if isinstance(a, Maps) else (b, a)
    if not isinstance(b, Maps):
        return builder.affine(a, _by_channel(a, b))
    if a.layer == b.layer and "length" in (a.role, b.role):
        return dataclasses.replace(a, role="unit")
    return dataclasses.replace(a, role="squares") if a == b and a.flat else _join(builder, "multiply", a, b)


def _divide(builder: Builder, a: Any, b: Any) -> Maps:
    _require(not isinstance(b, Maps) or b.role == "length", "a divisor that depends on the face")
    return _multiply(builder, a, b if isinstance(b, Maps) else 1 / np.float64(b))


def _length(role: str | None) -> Callable[..., Maps]:
    """A step from features to their length. The final comparison with onnxruntime catches any other use."""

    def rule(_: Builder, x: Maps, *__: Any, **___: Any) -> Maps:
        _require(x.size[:2] == (1, 1) and x.role == role, "a use other than scaling the features to length 1")
        return dataclasses.replace(x, role="length")

    return rule


def _power(builder: Builder, x: Maps, exponent: np.ndarray) -> Maps:
    _require(x.size[:2] == (1, 1) and exponent.item() == (0.5 if x.role else 2), "a power that is not part of a length")
    return dataclasses.replace(x, role="length" if x.role else "squares")


def _clip(builder: Builder, x: Maps, low: Any = None, high: Any = None, **attributes: Any) -> Maps:
    bounds = attributes.get("min", low), attributes.get("max", high)
    finite = [None if bound is None or np.abs(bound) > 1e30 else float(np.squeeze(bound)) for bound in bounds]
    return x if x.role == "length" else builder.add("clip", x, bounds=finite)


def _prelu(builder: Builder, x: Maps, slope: np.ndarray) -> Maps:
    slopes = slope if slope.shape == x.size[2:] else _by_channel(x, slope)  # opset 6 has them so
    return builder.add("prelu", x, slope=np.broadcast_to(slopes, x.size[2:]))


def _hard_sigmoid(builder: Builder, x: Maps, alpha: float = 0.2, beta: float = 0.5) -> Maps:
    return builder.add("clip", builder.affine(x, alpha, beta), bounds=(0, 1))


def _hard_swish(builder: Builder, x: Maps) -> Maps:
    return builder.add("multiply", x, _hard_sigmoid(builder, dataclasses.replace(x, shared=True), 1 / 6))


def _pool(builder: Builder, kind: str, x: Maps, kernel_shape: Any, **attributes: Any) -> Maps:
    fields = _window(x, kernel_shape, **attributes)
    uneven = kind == "sum_pool" and np.any(fields["padding"]) and not attributes.get("count_include_pad")
    _require(not uneven and fields["dilation"] == 1, "pooling that leaves out its padding, or is dilated")
    fields["size"] += (x.size[2],)
    pooled = builder.add(kind, x, **fields)
    return builder.affine(pooled, 1 / math.prod(kernel_shape)) if kind == "sum_pool" else pooled


def _mean(builder: Builder, x: Maps, axes: Any = (2, 3), keepdims: int = 1, **_: Any) -> Maps:
    _require({int(axis) % 4 for axis in axes} == {1, 2, 3} - {x.channel_axis}, "a mean that is not over a map")
    return dataclasses.replace(builder.add("mean", x, size=(1, 1, x.size[2])), flat=not keepdims)


def _pad(builder: Builder, x: Maps, pads: Any, value: Any = 0, mode: bytes = b"constant") -> Maps:
    sides = np.reshape(pads, (2, 4)).T
    padding = np.delete(sides, [0, x.channel_axis], 0)
    _require(
        mode == b"constant" and not value and sides.sum() == padding.sum(), "padding other than zeros around a map"
    )
    height, width = (x.size[:2] + padding.sum(1)).tolist()
    return builder.add("pad", x, size=(height, width, x.size[2]), padding=padding.tolist())


def _concatenate(builder: Builder, *maps: Maps, axis: int) -> Maps:
    _require(axis % len(maps[0].shape) == maps[0].channel_axis, "joining along another axis than the channels")
    return builder.add("concatenate", *maps, size=(*maps[0].size[:2], sum(x.size[2] for x in maps)))


def _transpose(_: Builder, x: Maps, perm: list[int]) -> Maps:
    _require(perm == ([0, 2, 3, 1] if x.channels_first else [0, 3, 1, 2]), "moving other axes than the channels")
    return dataclasses.replace(x, channels_first=not x.channels_first)


def _viewed(x: Maps, shape: tuple[int, ...]) -> Maps:
    """`x` in another shape: flattened, or a single cell with its channels elsewhere."""
    views = [dataclasses.replace(x, flat=True), dataclasses.replace(x, flat=False)]
    if x.size[:2] == (1, 1):
        views.append(dataclasses.replace(x, flat=False, channels_first=not x.channels_first))
        shape = views[0].shape if len(shape) in (1, 3) else shape  # squeezed one axis at a time
    matching = [view for view in views if view.shape == shape]
    _require(matching, f"reshaping {x.shape} to {shape}")
    return matching[0]


def _reshape(_: Builder, x: Maps, shape: np.ndarray, **__: Any) -> Maps:
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape.tolist())]
    return _viewed(x, np.empty(x.shape, bool).reshape(sizes).shape)


def _unchanged(_: Builder, x: Maps, *__: Any, **___: Any) -> Maps:
    return x


def _simple(kind: str) -> Callable[..., Maps]:
    return lambda builder, x, **_: builder.add(kind, x)


_RULES: dict[str, Callable[..., Maps]] = {
    **dict.fromkeys(("Identity", "Dropout", "Cast", "Expand"), _unchanged),
    **{name: _simple(name.lower()) for name in ("Sigmoid", "Tanh", "Erf", "Elu")},
    "Abs": lambda _, x: _viewed(x, (1, x.size[2])),  # of features, on the way to their length
    "Add": _add,
    "AveragePool": lambda builder, x, **attributes: _pool(builder, "sum_pool", x, **attributes),
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Concat": _concatenate,
    "Conv": _conv,
    "Div": _divide,
    "Flatten": lambda _, x, axis=1: _viewed(x, (1, math.prod(x.shape[axis:]))),
    "Gemm": _dense,
    "GlobalAveragePool": _mean,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LeakyRelu": lambda builder, x, alpha=0.01: _prelu(builder, x, np.array(alpha)),
    "LpNormalization": lambda _, x, **__: dataclasses.replace(x, role="unit"),
    "MatMul": _dense,
    "Max": _clip,
    "MaxPool": lambda builder, x, **attributes: _pool(builder, "max_pool", x, **attributes),
    "Mul": _multiply,
    "Neg": lambda builder, x: builder.affine(x, -1),
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": _power,
    "Reciprocal": _length("length"),
    "ReduceL2": _length(None),
    "ReduceMean": _mean,
    "ReduceSum": _length("squares"),
    "Relu": lambda builder, x: _clip(builder, x, 0),
    "Reshape": _reshape,
    "Sqrt": _length("length"),
    "Squeeze": lambda _, x, *__, **___: _viewed(x, (1, x.size[2])),
    "Sub": _subtract,
    "Transpose": _transpose,
    "Unsqueeze": lambda _, x, *__, **___: _viewed(x, (1, x.size[2], 1, 1)),
}
