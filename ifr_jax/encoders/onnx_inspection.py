"""What an ONNX file says before it runs: which other files it needs, and what range of pixels it expects."""

import functools
import importlib.machinery
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.encoders.convention import Convention
from ifr_jax.errors import UserError

_MAX_BYTES = 2**31  # protobuf's own limit
_NUMBERS = {1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8", 10: "<f2", 11: "<f8"}  # by ONNX's type
_MOVING = {
    *("Identity", "Cast", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "Split"),
    *("Concat", "Pad", "Resize", "SpaceToDepth", "DequantizeLinear"),
}

_PIXELS, _FRACTIONS, _SIGNED = (
    Convention(False, (m,) * 3, (d,) * 3) for m, d in ((0.0, 1.0), (0.0, 255.0), (127.5, 127.5))
)


def parse(path: Path) -> Any:
    """The `ModelProto`, without any weights that lie in other files."""
    from google.protobuf.message import DecodeError

    if path.stat().st_size >= _MAX_BYTES:
        raise UserError(f"{path} is over 2 GiB, which no ONNX file is: check the path")
    try:
        model = _messages().ModelProto.FromString(path.read_bytes())
    except DecodeError:
        model = None
    if model is None or not model.graph.node:
        raise UserError(f"{path} is not an ONNX model, or is cut short: download or export it again")
    return model


@functools.cache
def _messages() -> Any:
    """onnx's protobuf classes alone. The whole package takes longer to import than a verification takes."""
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = importlib.machinery.PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def external_names(model: Any, path: Path) -> list[str]:
    """The files, beside the model's own, that hold some of its weights."""
    names = {entry.value for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"}
    for name in names:
        if not isinstance(name, str) or "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise _outside(path, name)
    return sorted(names)


def external_files(model: Any, path: Path) -> list[Path]:
    """Those files. A link must stay in the model's folder, or where the model's own leads, as in the hub's cache."""
    files = [path.parent / name for name in external_names(model, path)]
    for file in files:
        if not any(file.resolve().is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
            raise _outside(path, file.name)
        if not file.is_file():
            raise UserError(f"{path} keeps its weights in {file.name!r}: put that file beside it")
    return files


def _outside(path: Path, name: object) -> UserError:
    return UserError(f"{path} asks for {name!r}, which lies outside its folder and was not read")


def _tensors(message: Any) -> Iterator[Any]:
    """Anywhere: in attributes, subgraphs and functions too."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(inner)


def expected_range(model: Any, source: str, folder: Path) -> Convention:
    """Follows the input to the first layer, to see where the graph takes mid-grey to be: at 128, at 0.5 or at 0."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    readers: dict[str, Any] = {}
    for node in model.graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t if node.attribute[0].HasField("t") else node.attribute[0]
        elif node.op_type in _MOVING and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type != "Shape":
            readers.update({name: node for name in node.input if name not in readers})

    def constant(name: str) -> np.ndarray | None:
        return _values(constants.get(name), folder)

    gain, offset, name = 1.0, 0.0, source
    for _ in model.graph.node:
        if (node := readers.get(name)) is None:
            break
        values = [constant(other) for other in node.input if other != name]
        if node.op_type == "QuantizeLinear" and values[0] is not None:
            zero = constants.get(node.input[2]) if len(node.input) > 2 else None
            return _by_scaling(gain, offset) or _by_quantiser(values, _NUMBERS.get(zero.data_type if zero else 2, "u1"))
        if node.op_type == "Conv" and not _by_scaling(gain, offset) and values[0] is not None:
            return _by_first_layer(values, readers.get(node.output[0]), constant, gain, offset)
        if node.op_type not in _MOVING:
            if (step := _affine(node, values)) is None:
                break
            gain, offset = gain * step[0].mean(), offset * step[0].mean() + step[1].mean()
        name = node.output[0]
    return _by_scaling(gain, offset) or _SIGNED


def _by_scaling(gain: float, offset: float) -> Convention | None:
    grey = -offset / (gain or 1)
    if abs(gain) < 0.05 or grey > 40:
        return _PIXELS
    return _FRACTIONS if 0.3 < grey < 0.7 and gain > 1.5 else None


def _by_quantiser(values: list, dtype: str) -> Convention:
    """Its steps span the range that it was calibrated on."""
    steps, zero = np.iinfo(dtype), values[1].mean() if len(values) > 1 and values[1] is not None else 0
    low, high = (np.array([steps.min, steps.max]) - zero) * values[0].mean()
    return _PIXELS if high > 40 else _FRACTIONS if low > -0.1 else _SIGNED


def _by_first_layer(values: list, following: Any, constant: Callable, gain: float, offset: float) -> Convention:
    """Scaling may be folded into the layer. Its biases then cancel what its filters give for mid-grey."""
    sums = values[0].reshape(len(values[0]), -1).sum(1)
    biases = sums * offset + (values[1] if len(values) > 1 and values[1] is not None else 0)
    step = following and _affine(following, [x for x in map(constant, following.input) if x is not None])
    if step and all(part.size in (1, len(sums)) for part in step):
        sums, biases = sums * step[0], biases * step[0] + step[1]
    grey = -(sums @ biases) / (gain * (sums @ sums) + 1e-30)
    explained = 1 - np.square(biases + grey * gain * sums).sum() / (biases @ biases + 1e-30)
    return _PIXELS if 40 < grey < 255 and explained > 0.25 else _SIGNED


def _affine(node: Any, values: list) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and the bias of a node that has only those."""
    if not values or any(value is None for value in values):
        return None
    first, one, zero = values[0].ravel(), np.ones(1), np.zeros(1)
    if node.op_type == "BatchNormalization" and len(values) == 4:
        scale = first / np.sqrt(np.abs(values[3]) + 1e-5)
        return scale, values[1] - values[2] * scale
    with np.errstate(divide="ignore"):
        return {"Add": (one, first), "Sub": (one, -first), "Mul": (first, zero), "Div": (1 / first, zero)}.get(
            node.op_type
        )


def _values(tensor: Any, folder: Path) -> np.ndarray | None:
    if tensor is None or tensor.DESCRIPTOR.name != "TensorProto":
        return None if tensor is None else np.array(tensor.floats or [tensor.f])
    if tensor.data_type not in _NUMBERS:
        return None
    if where := {entry.key: entry.value for entry in tensor.external_data}:
        place = _NUMBERS[tensor.data_type], int(np.prod(tensor.dims)), "", int(where.get("offset", 0))
        return np.fromfile(folder / where["location"], *place).astype(np.float64).reshape(tensor.dims)
    listed = np.array(tensor.float_data or tensor.double_data or tensor.int64_data or tensor.int32_data)
    if tensor.data_type == 10:
        listed = listed.astype(np.uint16).view(np.float16)
    values = np.frombuffer(tensor.raw_data, _NUMBERS[tensor.data_type]) if tensor.raw_data else listed
    return values.astype(np.float64).reshape(tensor.dims)
