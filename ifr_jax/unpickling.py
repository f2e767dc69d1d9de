"""Unpickling of lists, bytes and plain arrays. All that a file may call is a stand-in of ours."""

import functools
import io
import pickle
import pickletools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


class _DType:
    def __init__(self, code: Any, *_: Any) -> None:
        self.plain = np.dtype(code)
        if self.plain.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.plain}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array:
    """An array whose size is that of its bytes, whatever the file claims."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, dtype, _, data = state
        self.values = _from_buffer(data, dtype)


def array_values(item: Any) -> Any:
    """The flat NumPy array that an unpickled `item` stands for, or else the item."""
    return item.values if isinstance(item, _Array) else item


def buffer_of(item: Any) -> Any:
    """The bytes that an unpickled array or view shows whole, or else the item."""
    item = array_values(item)
    while (below := item.obj if isinstance(item, memoryview) else getattr(item, "base", None)) is not None:
        item = below
    return item


def _from_buffer(data: bytes, dtype: _DType, *_: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.plain)


def _to_bytes(data: str | bytes = b"", *_: Any) -> bytes:
    if not isinstance(data, str | bytes):
        raise pickle.UnpicklingError("it asks for bytes that it does not hold")
    return data.encode("latin-1") if isinstance(data, str) else data


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, stand_ins: Mapping[str, Any], resolve: Callable[[Any], Any] | None) -> None:
        super().__init__(stream, encoding="bytes")
        self.resolve = resolve
        to_bytes = functools.cache(_to_bytes)  # a string used twice is not copied twice
        self.allowed = {
            "_codecs.encode": to_bytes,
            "builtins.bytearray": to_bytes,
            "__builtin__.bytearray": to_bytes,
            "numpy.ndarray": _Array,
            "numpy.dtype": _DType,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype).item(),
            "numpy.core.numeric._frombuffer": _from_buffer,
            **stand_ins,
        }

    def persistent_load(self, reference: Any) -> Any:
        if self.resolve is None:
            raise pickle.UnpicklingError("it refers to data that it does not hold")
        return self.resolve(reference)

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if wanted not in self.allowed:
            raise pickle.UnpicklingError(f"it asks for {wanted!r}, which is not allowed and was not run")
        return self.allowed[wanted]


def unpickle(
    stream: io.BytesIO, stand_ins: Mapping[str, Any] | None = None, resolve: Callable[[Any], Any] | None = None
) -> Any:
    """The next pickle in `stream`. It may also ask for the `stand_ins`, and for references that `resolve` takes."""
    start, size = stream.tell(), len(stream.getvalue())
    # The unpickler allocates what a length or a memo index says, so both are checked first.
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name.endswith("PUT") and int(argument or 0) > size:
            raise pickle.UnpicklingError("it is damaged")
    stream.seek(start)
    return _Unpickler(stream, stand_ins or {}, resolve).load()
