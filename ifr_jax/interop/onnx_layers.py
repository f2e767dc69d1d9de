"""Reads an ONNX graph, node by node, into `models.graph`'s layers."""

import dataclasses
import math
from collections import Counter
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ifr_jax.encoders.convention import Convention
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interop.layer_builder import Builder, Imported, Maps, Unsupported, require
from ifr_jax.interop.layer_rules import RULES

_LARGEST_CONSTANT = 2**28  # numbers that one node may make of others
_CONSTANT_OPERATORS = {
    *("Constant", "Identity", "Cast", "Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Reciprocal", "Pow", "Equal", "Where", "ReduceProd"),
    "ConstantOfShape",
}


def read_layers(model: onnx.ModelProto, source: str, output: str, convention: Convention) -> Imported:
    """The layers from a stored face in [-1, 1] to the tensor `output`, whose input `source` has this `convention`."""
    builder, nodes = Builder(), _leading_to(model.graph, output)
    if unknown := {node.op_type for node in nodes} - RULES.keys() - _CONSTANT_OPERATORS - {"Shape"}:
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
                require(node.op_type in RULES, "this use of it")
                result = RULES[node.op_type](builder, *arguments, **attributes)
                result = dataclasses.replace(result, shared=result.shared or readers[node.output[0]] > 1)
            else:
                result = _constant(node, arguments, versions)
        except (ValueError, TypeError, AttributeError) as error:
            cause = str(error) if isinstance(error, Unsupported) else "this use of it"
            raise Unsupported(f"the operation {node.op_type} at {node.name or node.output[0]!r}: {cause}") from error
        values[node.output[0]] = result
    require(values[output].size[:2] == (1, 1), "features that are a whole map")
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
    require(node.op_type in _CONSTANT_OPERATORS, "this use of it")
    require(node.op_type != "ConstantOfShape" or math.prod(arguments[0].tolist()) < _LARGEST_CONSTANT, "its size")
    results: Any = ReferenceEvaluator(node, opsets=versions).run(None, dict(zip(node.input, arguments, strict=True)))
    return np.asarray(results[0])
