"""The layers that each ONNX operator becomes. A rule takes the builder, the node's inputs and its attributes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ifr_jax.interop.layer_builder import Builder, Maps, require


def _by_channel(x: Maps, constant: np.ndarray) -> np.ndarray:
    """A constant that ONNX broadcasts against `x`, as one value for each channel or for all."""
    shape = (1,) * (len(x.shape) - constant.ndim) + constant.shape
    require(constant.size == shape[x.channel_axis], "a constant that differs from place to place")
    return constant.ravel().astype(np.float64)


def _window(
    x: Maps, window: Any, strides: Any = (1, 1), dilations: Any = (1, 1), pads: Any = (0,) * 4, **attributes: Any
) -> dict[str, Any]:
    """The fields of a layer that moves a window over `x`, with the height and width of its output as "size"."""
    require(x.channels_first and not x.flat and len(window) == 2, "a window that is not over height and width")
    require(len(set(strides)) == len(set(dilations)) == 1, "strides or dilations that differ between the axes")
    stride, automatic = strides[0], attributes.get("auto_pad", b"")
    padding, sizes = [], []
    for length, size, before, after in zip(x.size[:2], window, pads[:2], pads[2:], strict=True):
        reach = (size - 1) * dilations[0] + 1
        if automatic.startswith(b"SAME"):
            total = max((length - 1) // stride * stride + reach - length, 0)
            before = (total + (automatic == b"SAME_LOWER")) // 2
            after = total - before
        require(not attributes.get("ceil_mode") or (length + before + after - reach) % stride == 0, "ceil_mode")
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
    require(x.flat and matrix.ndim == 2 and not attributes.get("transA"), "a product that is not a dense layer")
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
    require(x.channel_axis == 1 and not attributes.get("training_mode"), "batch norm in training mode")
    scale, bias, mean, variance = (array.astype(np.float64) for array in arrays)
    gain = scale / np.sqrt(variance + epsilon)
    return builder.affine(x, gain, bias - mean * gain)


def _join(builder: Builder, kind: str, a: Maps, b: Maps) -> Maps:
    larger, smaller = sorted((a, b), key=lambda x: x.size, reverse=True)
    require(a.channel_axis == b.channel_axis and a.flat == b.flat, "tensors whose axes differ")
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
    require(not isinstance(b, Maps) or b.role == "length", "a divisor that depends on the face")
    return _multiply(builder, a, b if isinstance(b, Maps) else 1 / np.float64(b))


def _length(role: str | None) -> Callable[..., Maps]:
    """A step from features to their length. The final comparison with onnxruntime catches any other use."""

    def rule(_: Builder, x: Maps, *__: Any, **___: Any) -> Maps:
        require(x.size[:2] == (1, 1) and x.role == role, "a use other than scaling the features to length 1")
        return dataclasses.replace(x, role="length")

    return rule


def _power(builder: Builder, x: Maps, exponent: np.ndarray) -> Maps:
    require(x.size[:2] == (1, 1) and exponent.item() == (0.5 if x.role else 2), "a power that is not part of a length")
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
    require(not uneven and fields["dilation"] == 1, "pooling that leaves out its padding, or is dilated")
    fields["size"] += (x.size[2],)
    pooled = builder.add(kind, x, **fields)
    return builder.affine(pooled, 1 / math.prod(kernel_shape)) if kind == "sum_pool" else pooled


def _mean(builder: Builder, x: Maps, axes: Any = (2, 3), keepdims: int = 1, **_: Any) -> Maps:
    require({int(axis) % 4 for axis in axes} == {1, 2, 3} - {x.channel_axis}, "a mean that is not over a map")
    return dataclasses.replace(builder.add("mean", x, size=(1, 1, x.size[2])), flat=not keepdims)


def _pad(builder: Builder, x: Maps, pads: Any, value: Any = 0, mode: bytes = b"constant") -> Maps:
    sides = np.reshape(pads, (2, 4)).T
    padding = np.delete(sides, [0, x.channel_axis], 0)
    require(mode == b"constant" and not value and sides.sum() == padding.sum(), "padding other than zeros around a map")
    height, width = (x.size[:2] + padding.sum(1)).tolist()
    return builder.add("pad", x, size=(height, width, x.size[2]), padding=padding.tolist())


def _concatenate(builder: Builder, *maps: Maps, axis: int) -> Maps:
    require(axis % len(maps[0].shape) == maps[0].channel_axis, "joining along another axis than the channels")
    return builder.add("concatenate", *maps, size=(*maps[0].size[:2], sum(x.size[2] for x in maps)))


def _transpose(_: Builder, x: Maps, perm: list[int]) -> Maps:
    require(perm == ([0, 2, 3, 1] if x.channels_first else [0, 3, 1, 2]), "moving other axes than the channels")
    return dataclasses.replace(x, channels_first=not x.channels_first)


def _viewed(x: Maps, shape: tuple[int, ...]) -> Maps:
    """`x` in another shape: flattened, or a single cell with its channels elsewhere."""
    views = [dataclasses.replace(x, flat=True), dataclasses.replace(x, flat=False)]
    if x.size[:2] == (1, 1):
        views.append(dataclasses.replace(x, flat=False, channels_first=not x.channels_first))
        shape = views[0].shape if len(shape) in (1, 3) else shape  # squeezed one axis at a time
    matching = [view for view in views if view.shape == shape]
    require(matching, f"reshaping {x.shape} to {shape}")
    return matching[0]


def _reshape(_: Builder, x: Maps, shape: np.ndarray, **__: Any) -> Maps:
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape.tolist())]
    return _viewed(x, np.empty(x.shape, bool).reshape(sizes).shape)


def _unchanged(_: Builder, x: Maps, *__: Any, **___: Any) -> Maps:
    return x


def _simple(kind: str) -> Callable[..., Maps]:
    return lambda builder, x, **_: builder.add(kind, x)


RULES: dict[str, Callable[..., Maps]] = {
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
