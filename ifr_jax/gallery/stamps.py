"""What an entry remembers of its picture, by which it is known again, or found to be stale."""

import hashlib
import os
from pathlib import Path

import numpy as np

from ifr_jax.data.faces import Face
from ifr_jax.files import AnyPath

STAMP = np.dtype([("size", "<i8"), ("modified", "<i8"), ("digest", "<u8")])  # zeros where they are not known


def absolute(path: AnyPath) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (`resolve` would make two links to one picture one entry)


def stamp_of(face: Face) -> tuple[bytes, tuple[int, int, int]]:
    """The absolute path of its file and that file's `STAMP`; without a file, the digest of its pixels."""
    if not _is_file(face.name):
        return b"", (0, 0, _digest(face.image.tobytes()))
    path = Path(face.name)
    status = path.stat()
    return os.fsencode(absolute(path)), (status.st_size, status.st_mtime_ns, _digest(path.read_bytes()))


def staleness(file: str, given: str, stamp: np.void) -> str | None:
    """Whether it is "gone" or "changed". The path as it was `given` finds a picture that moved with its project."""
    present = [Path(path) for path in (file, given) if _is_file(path)]
    if not file or any(_is_unchanged(path, stamp) for path in present):
        return None
    return "changed" if present else "gone"


def _is_unchanged(path: Path, stamp: np.void) -> bool:
    (size, modified, digest), status = stamp.tolist(), path.stat()
    if not digest:
        return not modified or status.st_mtime_ns <= modified
    if status.st_size != size or status.st_mtime_ns == modified:
        return status.st_size == size
    return os.access(path, os.R_OK) and _digest(path.read_bytes()) == digest


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (`is_file` raises in a folder that may not be read)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
