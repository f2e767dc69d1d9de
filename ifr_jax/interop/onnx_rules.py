"""How each of JAX's primitives is written in ONNX. A rule takes the graph, the equation and its arguments."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from ifr_jax.errors import UserError
from ifr_jax.interop.onnx_graph import Graph, Order, Tensor, Value, integers, plain

Equation = Any  # a `JaxprEqn` whose atoms are all arrays
Rule = Callable[..., Value | list[Value]]


def _pointwise(graph: Graph, operator: str, *arguments: Value, **attributes: Any) -> Tensor:
    """In the order that the first of the tensors is stored in."""
    ranks = [len(x.order) if isinstance(x, Tensor) else x.ndim for x in arguments]
    orders = (x.order for x in arguments if isinstance(x, Tensor) and len(x.order) == max(ranks))
    order = next(orders, plain(max(ranks)))
    return Tensor(graph.node(operator, *(graph.stored(x, order) for x in arguments), **attributes), order)


def _chain(*operators: str) -> Rule:
    """The first of these pointwise operators, then each other one on its result."""

    def rule(graph: Graph, _: Equation, *arguments: Value) -> Value:
        for operator in operators:
            arguments = (_pointwise(graph, operator, *arguments),)
        return arguments[0]

    return rule


def _subtract(graph: Graph, _: Equation, x: Value, y: Value) -> Value:
    """Runtimes fold an added constant into the convolution before it, but not a subtracted one."""
    if isinstance(y, Tensor) or y.dtype.kind != "f":
        return _pointwise(graph, "Sub", x, y)
    return _pointwise(graph, "Add", x, np.asarray(-y))


def _convert(graph: Graph, equation: Equation, x: Value) -> Value:
    dtype = equation.outvars[0].aval.dtype
    if dtype == equation.invars[0].aval.dtype:
        return x
    _require(dtype.name != "bfloat16", "bfloat16")
    return _pointwise(graph, "Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def _select(graph: Graph, equation: Equation, which: Value, *cases: Value) -> Value:
    _require(equation.invars[0].aval.dtype == bool, "select_n among more than two cases")
    return _pointwise(graph, "Where", which, *cases[::-1])


def _prelu(graph: Graph, _: Equation, x: Tensor, slope: np.ndarray) -> Value:
    shape = [-1 if axis == len(x.order) - 1 else 1 for axis in x.order[1:]]
    return Tensor(graph.node("PRelu", x.name, slope.reshape(shape)), x.order)


def _plainly(graph: Graph, equation: Equation, operator: str, *inputs: Value | str, **attributes: Any) -> Tensor:
    """An operator on tensors whose axes are as JAX has them."""
    stored = (x if isinstance(x, str) else graph.stored(x) for x in inputs)
    return Tensor(graph.node(operator, *stored, **attributes), plain(equation.outvars[0].aval.ndim))


def _transpose(graph: Graph, equation: Equation, x: Tensor) -> Value:
    return Tensor(x.name, tuple(map(equation.params["permutation"].index, x.order)))


def _reshape(graph: Graph, equation: Equation, x: Tensor) -> Value:
    old, new = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    _require(equation.primitive.name == "squeeze" or not equation.params["dimensions"], "a transposing reshape")
    return _value(graph.reshaped(graph.stored(x), old, new), len(new))


def _broadcast(graph: Graph, equation: Equation, x: Value) -> Value:
    old, new = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    sizes = dict(zip(equation.params["broadcast_dimensions"], old, strict=True))
    ranked = tuple(sizes.get(axis, 1) for axis in range(len(new)))
    result = graph.reshaped(graph.stored(x), old, ranked)
    return _value(result if ranked == new else graph.node("Expand", result, graph.sizes(new)), len(new))


def _slice(graph: Graph, equation: Equation, x: Tensor) -> Value:
    starts, stops, strides = (equation.params[key] for key in ("start_indices", "limit_indices", "strides"))
    return _sliced(graph, equation, x, starts, stops, strides)


def _dynamic_slice(graph: Graph, equation: Equation, x: Tensor, *starts: Value) -> Value:
    wholes, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    _require(not any(isinstance(start, Tensor) for start in starts), "a slice at a computed place")
    bounds = zip(starts, wholes, sizes, strict=True)
    clamped = [
        0 if size == whole else int(np.clip(np.asarray(start), 0, whole - size)) for start, whole, size in bounds
    ]
    return _sliced(graph, equation, x, clamped, [start + size for start, size in zip(clamped, sizes, strict=True)])


def _gather(graph: Graph, equation: Equation, x: Tensor, indices: Value) -> Value:
    """With a symbolic batch, JAX writes all indexing this way. The places must be fixed, and alike in each face."""
    params, old, new = equation.params, equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    axes, sizes = params["dimension_numbers"].start_index_map, params["slice_sizes"]
    alike = 0 not in axes and sizes[0] == old[0] and params["dimension_numbers"].offset_dims[:1] == (0,)
    _require(alike and not isinstance(indices, Tensor), "indexing across faces, or at computed places")
    if len(old) == len(new) and equation.invars[1].aval.ndim == 1:
        starts = dict(zip(axes, np.asarray(indices), strict=True))
        return _dynamic_slice(graph, equation, x, *(starts.get(axis, np.array(0)) for axis in range(len(old))))
    count = math.prod(old[1:])
    one_face = params | {"slice_sizes": (1, *sizes[1:]), "fill_value": -1}
    places = equation.primitive.bind(np.arange(count, dtype=np.int32).reshape(1, *old[1:]), indices, **one_face)
    _require(bool(places.min() >= 0), "indexing out of bounds")
    rows = graph.reshaped(graph.stored(x), old, (old[0], count))
    return _plainly(graph, equation, "Gather", rows, np.asarray(places)[0], axis=1)


def _split(graph: Graph, equation: Equation, x: Tensor) -> list[Value]:
    sizes, axis = equation.params["sizes"], x.order.index(equation.params["axis"])
    sizes = graph.sizes([int(size) if isinstance(size, np.integer) else size for size in sizes])
    return [Tensor(name, x.order) for name in graph.nodes("Split", len(equation.outvars), x.name, sizes, axis=axis)]


def _reverse(graph: Graph, equation: Equation, x: Tensor) -> Value:
    axes = [x.order.index(axis) for axis in equation.params["dimensions"]]
    back, before_all = integers([-1] * len(axes)), integers([-(2**31)] * len(axes))
    return Tensor(graph.node("Slice", x.name, back, before_all, integers(axes), back), x.order)


def _sliced(graph: Graph, equation: Equation, x: Tensor, starts: Any, stops: Any, strides: Any = None) -> Value:
    wholes, sizes = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
    if not (cut := [axis for axis in x.order if sizes[axis] != wholes[axis]]):
        return x
    starts, stops, strides = (graph.sizes([v[axis] if v else 1 for axis in cut]) for v in (starts, stops, strides))
    axes = integers([x.order.index(axis) for axis in cut])
    return Tensor(graph.node("Slice", x.name, starts, stops, axes, strides), x.order)


def _concatenate(graph: Graph, equation: Equation, *parts: Value) -> Value:
    order = next(x.order for x in parts if isinstance(x, Tensor))
    stored = (graph.stored(x, order) for x in parts)
    return Tensor(graph.node("Concat", *stored, axis=order.index(equation.params["dimension"])), order)


def _stack(graph: Graph, equation: Equation, *parts: Value) -> Value:
    axis = equation.params["axis"]
    raised = (graph.node("Unsqueeze", graph.stored(x), integers([axis])) for x in parts)
    return _plainly(graph, equation, "Concat", *raised, axis=axis)


def _unstack(graph: Graph, equation: Equation, x: Tensor) -> list[Value]:
    whole, indices = _value(graph.stored(x), len(x.order)), map(np.array, range(len(equation.outvars)))
    return [_plainly(graph, equation, "Gather", whole, index, axis=equation.params["axis"]) for index in indices]


def _pad(graph: Graph, equation: Equation, x: Tensor, fill: Value) -> Value:
    before, after, between = zip(*(equation.params["padding_config"][axis] for axis in x.order), strict=True)
    _require(not any(between), "interior padding")
    return Tensor(graph.node("Pad", x.name, integers(before + after), graph.stored(fill)), x.order)


def _sum(graph: Graph, equation: Equation, x: Tensor) -> Value:
    axes = integers(equation.params["axes"])
    return _plainly(graph, equation, "ReduceSum", x, axes, keepdims=0, noop_with_empty_axes=1)


def _extreme(operator: str, graph: Graph, equation: Equation, x: Tensor) -> Value:
    return _plainly(graph, equation, operator, x, axes=equation.params["axes"], keepdims=0)


def _cumulative_sum(graph: Graph, equation: Equation, x: Tensor) -> Value:
    axis = np.array(x.order.index(equation.params["axis"]))
    return Tensor(graph.node("CumSum", x.name, axis, reverse=int(equation.params["reverse"])), x.order)


def _top_k(graph: Graph, equation: Equation, x: Tensor) -> list[Value]:
    axis = x.order.index(equation.params["axis"] % len(x.order))
    values, indices = graph.nodes("TopK", 2, x.name, integers([equation.params["k"]]), axis=axis)
    indices = graph.node("Cast", indices, to=helper.np_dtype_to_tensor_dtype(equation.outvars[1].aval.dtype))
    return [Tensor(values, x.order), Tensor(indices, x.order)]


def _product(graph: Graph, equation: Equation, *operands: Value) -> Value:
    """Any `dot_general` as (batch..., rows, summed) @ (batch..., summed, columns)."""
    matrices, shapes = [], []
    for side, (x, summed, batch) in enumerate(zip(operands, *equation.params["dimension_numbers"], strict=True)):
        shape = equation.invars[side].aval.shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *batch)]
        groups = [*([axis] for axis in batch), *((summed, free) if side else (free, summed))]
        order = tuple(int(axis) for group in groups for axis in group)
        shapes.append([math.prod(shape[axis] for axis in group) for group in groups])
        matrices.append(graph.reshaped(graph.stored(x, order), [shape[axis] for axis in order], shapes[-1]))
    new = equation.outvars[0].aval.shape
    return _value(graph.reshaped(graph.node("MatMul", *matrices), [*shapes[0][:-1], shapes[1][-1]], new), len(new))


def _convolve(graph: Graph, equation: Equation, x: Value, kernel: Value) -> Value:
    params = equation.params
    _require(set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1, "a transposed convolution")
    inputs, kernels, outputs = params["dimension_numbers"]  # each lists its axes in ONNX's order
    attributes = {"strides": params["window_strides"], "dilations": params["rhs_dilation"]}
    attributes |= {"pads": _pads(params["padding"]), "group": params["feature_group_count"]}
    return Tensor(graph.node("Conv", graph.stored(x, inputs), graph.stored(kernel, kernels), **attributes), outputs)


def _pool(operator: str, graph: Graph, equation: Equation, x: Tensor, **attributes: Any) -> Tensor:
    window, strides, padding = (equation.params[key] for key in ("window_dimensions", "window_strides", "padding"))
    dilations = {*equation.params["base_dilation"], *equation.params["window_dilation"]}
    spatial = len(window) == 4 and {*window[::3], *strides[::3]} == {1} and not any(_pads(padding[::3]))
    _require(spatial and dilations == {1}, "pooling other than over height and width")
    order: Order = (0, 3, 1, 2)
    attributes |= {"kernel_shape": window[1:3], "strides": strides[1:3], "pads": _pads(padding[1:3])}
    return Tensor(graph.node(operator, graph.stored(x, order), **attributes), order)


def _pool_sum(graph: Graph, equation: Equation, x: Tensor) -> Value:
    means = _pool("AveragePool", graph, equation, x, count_include_pad=1)
    return _pointwise(graph, "Mul", means, _scalar(equation, math.prod(equation.params["window_dimensions"])))


def _pads(padding: Any) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in padding]


def _scalar(equation: Equation, value: float) -> np.ndarray:
    return np.array(value, equation.outvars[0].aval.dtype)


def _value(stored: str | np.ndarray, rank: int) -> Value:
    return Tensor(stored, plain(rank)) if isinstance(stored, str) else stored


def _require(supported: bool, what: str) -> None:
    if not supported:
        raise UserError(f"ONNX export has no rule for {what}: avoid it, or export to .stablehlo")


_POINTWISE = {
    **{name: name.title() for name in ("abs", "add", "and", "div", "erf", "exp", "log", "max", "min", "mul")},
    **{name: name.title() for name in ("cos", "neg", "not", "or", "pow", "sign", "sin", "sqrt", "tanh")},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    **{"logistic": "Sigmoid", "ne": "Equal Not", "rsqrt": "Sqrt Reciprocal", "copy": "", "stop_gradient": ""},
}

# "jit NAME" stands for a whole function, here the two activations of `kernels.normalisation`.
RULES: dict[str, Rule] = {
    **{name: _chain(*operators.split()) for name, operators in _POINTWISE.items()},
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolve,
    "convert_element_type": _convert,
    "cumsum": _cumulative_sum,
    "dot_general": _product,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda graph, equation, x: _pointwise(graph, "Sub", _scalar(equation, 1), _pointwise(graph, "Erf", x)),
    "expm1": lambda graph, equation, x: _pointwise(graph, "Sub", _pointwise(graph, "Exp", x), _scalar(equation, 1)),
    "gather": _gather,
    "integer_pow": lambda graph, equation, x: _pointwise(graph, "Pow", x, _scalar(equation, equation.params["y"])),
    "jit elu_activation": _chain("Elu"),
    "jit prelu_activation": _prelu,
    "log1p": lambda graph, equation, x: _pointwise(graph, "Log", _pointwise(graph, "Add", x, _scalar(equation, 1))),
    "pad": _pad,
    "reduce_max": functools.partial(_extreme, "ReduceMax"),
    "reduce_min": functools.partial(_extreme, "ReduceMin"),
    "reduce_sum": _sum,
    "reduce_window_max": functools.partial(_pool, "MaxPool"),
    "reduce_window_sum": _pool_sum,
    "reshape": _reshape,
    "rev": _reverse,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda graph, _, x: _pointwise(graph, "Mul", x, x),
    "squeeze": _reshape,
    "stack": _stack,
    "sub": _subtract,
    "top_k": _top_k,
    "transpose": _transpose,
    "unstack": _unstack,
}
