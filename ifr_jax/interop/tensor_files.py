"""Reads what `torch.save` and safetensors write, without PyTorch and without running a pickle's code."""

import contextlib
import functools
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors

from ifr_jax.errors import UserError
from ifr_jax.unpickling import unpickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")  # in the first pickle, before PyTorch 1.6
_STORAGES = {
    "torch.DoubleStorage": "float64",
    "torch.FloatStorage": "float32",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.LongStorage": "int64",
    "torch.IntStorage": "int32",
    "torch.ShortStorage": "int16",
    "torch.CharStorage": "int8",
    "torch.ByteStorage": "uint8",
    "torch.BoolStorage": "bool",
}


class Tensor(NamedTuple):
    """Read only on demand, so that a checkpoint's classifier and momenta, or an absurd shape, cost nothing."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


class _Record(dict):
    """Stands for an OrderedDict, a Counter or a Namespace. Their attributes are dropped."""

    def __setstate__(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    """The file's content, told by its first bytes: plain containers, with a `Tensor` for each tensor."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"PK\x03\x04"):
        opened = _zipped(path)
    elif _LEGACY_MAGIC in start:
        opened = _legacy(path)
    elif start[8:9] == b"{":
        opened = _safetensors(path)
    elif start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a Git LFS pointer: fetch the weights with `git lfs pull`")
    else:
        raise UserError(f"{path} is neither from torch.save nor safetensors: give arcface_torch's model.pt")
    with contextlib.ExitStack() as stack:
        with reading(path):
            content = stack.enter_context(opened)
        yield content


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pickle documents no limit to what a damaged file raises
        raise UserError(
            f"{path} cannot be read: {str(error)[:300]}. Get it again from its makers, or save only the weights, "
            "with torch.save(backbone.state_dict(), ...)"
        ) from error


@contextlib.contextmanager
def _safetensors(path: Path) -> Iterator[Any]:
    with safetensors.safe_open(path, "numpy") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118 (no dict)
        yield {name: Tensor(shape, functools.partial(file.get_tensor, name)) for name, shape in shapes.items()}


@contextlib.contextmanager
def _zipped(path: Path) -> Iterator[Any]:
    """One folder with `data.pkl`, and a file under `data/` for each storage."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

        @functools.lru_cache(maxsize=1)  # all tensors may be views of one storage
        def read(name: str) -> bytes:
            if name not in members:
                raise ValueError(f"this zip archive has no {name}")
            if members[name].file_size > 2 * path.stat().st_size:
                raise ValueError(f"its {name} unpacks to far more than the whole archive")
            return archive.read(members[name])

        if "constants.pkl" in members:
            raise ValueError("it is a TorchScript program")
        if "byteorder" in members and read("byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")
        yield _unpickle_tensors(io.BytesIO(read("data.pkl")), lambda key: read(f"data/{key}"))[0]


@contextlib.contextmanager
def _legacy(path: Path) -> Iterator[Any]:
    """Five pickles (magic, version, machine, content, keys), then each storage as a count and its values."""
    stream, data = io.BytesIO(path.read_bytes()), dict[str, bytes]()
    for _ in range(3):
        unpickle(stream)
    content, dtypes = _unpickle_tensors(stream, data.__getitem__)
    for key in unpickle(stream):
        data[key] = stream.read(int.from_bytes(stream.read(8), "little") * dtypes[key].itemsize)
    yield content


def _unpickle_tensors(stream: io.BytesIO, read: Callable[[str], bytes]) -> tuple[Any, dict[str, np.dtype]]:
    """The content, and the type of each storage that it refers to."""
    dtypes = {}

    def storage(reference: tuple) -> str:
        _, kind, key, *_ = reference
        dtypes[key] = jnp.dtype(_STORAGES[kind])
        return key

    def tensor(key: str, offset: int, shape: Sequence[int], strides: Sequence[int], *_: Any) -> Tensor:
        offset, shape, strides = int(offset), tuple(map(int, shape)), tuple(map(int, strides))
        return Tensor(shape, lambda: _view(np.frombuffer(read(key), dtypes[key]), offset, shape, strides))

    stand_ins: dict[str, Any] = {kind: kind for kind in _STORAGES} | {
        "torch._utils._rebuild_tensor_v2": tensor,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        **dict.fromkeys(("collections.OrderedDict", "collections.Counter", "argparse.Namespace"), _Record),
    }
    return unpickle(stream, stand_ins, storage), dtypes


def _view(storage: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, *strides, 0) < 0 or last >= len(storage):
        raise ValueError("a tensor reaches past its data")
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, [storage.itemsize * step for step in strides])
