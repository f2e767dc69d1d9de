"""An ONNX graph under construction, whose tensors remember the order that their axes are stored in.

ONNX convolves with the channels first and JAX with the channels last. A transposition is therefore only noted, and
carried out once an operation needs another order. None is left between the layers of a backbone.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ifr_jax.errors import UserError

_OPSET, _IR_VERSION = 17, 8  # of ONNX 1.12, which old runtimes read too
_MAX_BYTES = 2_000_000_000  # protobuf ends at 2 GiB
_INPUT = "images"

Order = tuple[int, ...]  # which of JAX's axes is stored first, second ...
Shape = Sequence[Any]  # of numbers, and of multiples of the symbolic batch


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    order: Order


Value = Tensor | np.ndarray


def plain(rank: int) -> Order:
    return tuple(range(rank))


class Graph:
    """Of one float32 input of this `shape`, whose first axis is the symbolic batch."""

    def __init__(self, shape: Shape) -> None:
        self.input, self._shape = Tensor(_INPUT, plain(len(shape))), shape
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._bytes = 0

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """The name of the result. Arrays among the `inputs` become constants."""
        return self.nodes(operator, 1, *inputs, **attributes)[0]

    def nodes(self, operator: str, results: int, *inputs: str | np.ndarray, **attributes: Any) -> list[str]:
        # InsightFace feeds pixels of 0 to 255 to a graph whose first names begin with Sub and Mul. These never do.
        name = f"n{len(self._nodes)}_{operator}"
        outputs = [f"{name}_{index}" for index in range(results)]
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
        return outputs

    def stored(self, x: Value, order: Order | None = None) -> str | np.ndarray:
        """`x` with its axes in `order`, or as JAX has them. Scalars need no order."""
        if not isinstance(x, Tensor):
            return x.transpose(order) if order and x.ndim else x
        steps = [x.order.index(axis) for axis in order or plain(len(x.order))] if x.order else []
        return x.name if steps == sorted(steps) else self.node("Transpose", x.name, perm=steps)

    def reshaped(self, x: str | np.ndarray, old: Shape, new: Shape) -> str | np.ndarray:
        if tuple(old) == tuple(new):
            return x
        if not isinstance(x, str):
            return x.reshape(new)
        fixed = [size if isinstance(size, int) else -1 for size in new]
        return self.node("Reshape", x, self.sizes(fixed if fixed.count(-1) < 2 else new))

    def sizes(self, sizes: Shape) -> str | np.ndarray:
        """A vector of integers, computed from the input's shape if they depend on the batch."""
        batch = self._shape[0]
        times, rest = zip(*((0, n) if isinstance(n, int) else divmod(n, batch) for n in sizes), strict=True)
        if not all(isinstance(n, int) for n in times + rest):
            raise UserError(f"ONNX export cannot size an axis as {sizes}: export to .stablehlo, which can")
        if not any(times):
            return integers(rest)
        faces = self.node("Shape", _INPUT, end=1)
        return self.node("Add", self.node("Mul", faces, integers(times)), integers(rest))

    def serialise(self, results: Mapping[str, tuple[Value, Shape]], title: str) -> bytes:
        def declared(name: str, shape: Shape) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape[1:]])

        for name, (value, _) in results.items():
            self.node("Identity", self.stored(value))
            self._nodes[-1].output[0] = name
        outputs = [declared(name, shape) for name, (_, shape) in results.items()]
        graph = helper.make_graph(self._nodes, title, [declared(_INPUT, self._shape)], outputs, self._constants)
        versions = {"opset_imports": [helper.make_opsetid("", _OPSET)], "ir_version": _IR_VERSION}
        return helper.make_model(graph, producer_name="ifr_jax", **versions).SerializeToString()

    def _constant(self, array: np.ndarray) -> str:
        self._bytes += array.nbytes
        if self._bytes > _MAX_BYTES:
            raise UserError("an ONNX file holds 2 GB at most: export a narrower network")
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name


def integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)
