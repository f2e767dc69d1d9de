"""The one way to write a file: checked before the work starts, then replaced whole."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ifr_jax.errors import UserError

AnyPath = str | os.PathLike


def as_path(given: object, name: str = "a path") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"{name} must be a str or a Path, not a {type(given).__name__}")
    return Path(given)


def check_output(
    out: AnyPath,
    suffixes: Sequence[str] = (),
    *,
    inputs: Iterable[AnyPath] = (),
    loss: Callable[[Path], str | None] = lambda _: None,
    force: bool = False,
) -> Path:
    """Refuses a file that could not be written, or must not be. It leaves nothing behind.

    Args:
        inputs: files that the command reads, which even `force` does not replace.
        loss: of an existing file, what replacing it would lose, as in "is someone else's model"; None for nothing.
    """
    path = as_path(out, "the output")
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(f"cannot write {path}: end its name in {' or '.join(suffixes)}")
    if path.is_dir():
        raise UserError(f"{path} is a folder: choose another name for the output")
    if path.exists():
        if any(Path(given).exists() and path.samefile(given) for given in inputs):
            raise UserError(f"{path} is one of the inputs: choose another name for the output")
        if not force and (lost := loss(path)):
            raise UserError(f"{path} {lost}: choose another name, or replace it with --force")
    check_writable(path.resolve().parent)
    return path


def check_writable(folder: Path) -> None:
    """Refuses a folder that cannot be made or written in."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"cannot write in {nearest} ({error.strerror}): choose another place") from None


@contextlib.contextmanager
def replacing(out: AnyPath, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `out` once it is whole and on disk. Only its owner can read a `private` one."""
    path = Path(out).resolve()  # a link keeps pointing at the file
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:8]}.draft")
    try:
        with os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666), "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(out: AnyPath, content: bytes, *, private: bool = False) -> None:
    with replacing(out, private=private) as file:
        file.write(content)
