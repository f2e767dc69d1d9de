"""A gallery and its file: one `.npz`, with a row of each array for each entry."""

import collections
import contextlib
import dataclasses
import glob
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic

from ifr_jax.data.images import PictureError
from ifr_jax.errors import UserError
from ifr_jax.files import AnyPath, as_path, check_output, replacing
from ifr_jax.gallery.migration import split_mirror
from ifr_jax.gallery.stamps import STAMP, absolute, staleness
from ifr_jax.geometry.parts import PARTS

FORMAT = 2
PLACE = np.dtype([("box", "<i4", 4), ("number", "<i4"), ("count", "<i4"), ("aligned_by", "S9")])  # as in a `Face`
_MOST_COMPRESSED = 100  # times; embeddings hardly shrink at all
# What an entry holds in each optional array where nothing is known.
_UNKNOWN: dict[str, Any] = {
    "names": np.array(""),
    "places": np.zeros((), PLACE),
    "files": np.array(b""),
    "stamps": np.zeros((), STAMP),
}
_COLUMNS = ("paths", "embeddings", *_UNKNOWN)


class Maker(pydantic.BaseModel, frozen=True):
    """What is known of a gallery's model beside its fingerprint, so that a refusal can name its cause."""

    name: str = ""
    input: str | None = None
    encoder: str = ""  # the fingerprint of its weights alone
    sources: tuple[str, ...] = ()
    filter_parts: tuple[str, ...] = ()  # which the gallery's `parts` were split by


@dataclasses.dataclass(frozen=True, eq=False)
class Gallery:
    """One entry for each face. It unpacks as `paths, embeddings, model`."""

    paths: np.ndarray  # (N,) strings, as they were given
    embeddings: np.ndarray  # (N, K) unit vectors
    model: str  # the fingerprint of the model in whose space they lie
    _: dataclasses.KW_ONLY
    mirror: bool = True
    maker: Maker = dataclasses.field(default_factory=Maker)
    names: np.ndarray = None  # type: ignore[assignment]  # (N,) people; empty strings for nobody
    places: np.ndarray = None  # type: ignore[assignment]  # (N,) `PLACE`s
    files: np.ndarray = None  # type: ignore[assignment]  # (N,) absolute paths, in bytes
    stamps: np.ndarray = None  # type: ignore[assignment]  # (N,) `STAMP`s
    visibility: np.ndarray | None = None  # (N, 7), from a model that knows it
    parts: Sequence[np.ndarray] | None = None  # seven float16 arrays (N, K), which sum to the embeddings
    skipped: Sequence[PictureError] = ()  # by the call that made it; these are not stored

    def __post_init__(self) -> None:
        paths, embeddings = np.asarray(self.paths, str), np.asarray(self.embeddings)
        if embeddings.ndim != 2 or embeddings.dtype.kind != "f":
            raise UserError(f"the embeddings are {embeddings.dtype} {embeddings.shape}, not a row of floats for a face")
        count = len(embeddings)
        columns = {"paths": paths, "embeddings": embeddings.astype(np.float32, copy=False)}
        for name, unknown in _UNKNOWN.items():
            given = getattr(self, name)
            columns[name] = column = np.broadcast_to(unknown, count) if given is None else np.asarray(given)
            if column.dtype.kind != unknown.dtype.kind or column.dtype.fields != unknown.dtype.fields:
                raise UserError(f"the {name} are of the wrong type, {column.dtype}")
        for name, column in columns.items():
            if name != "embeddings" and column.shape != (count,):
                raise UserError(f"there are {column.size:,} {name} for {count:,} embeddings")
            object.__setattr__(self, name, column)
        if (seen := self.visibility) is not None and (seen.shape, seen.dtype.kind) != ((count, len(PARTS)), "f"):
            raise UserError(f"the visibility is {seen.dtype} {seen.shape} for {count:,} embeddings")

    def __iter__(self) -> Iterator[Any]:
        return iter((self.paths, self.embeddings, self.model))

    @property
    def people(self) -> dict[str, int]:
        """How many faces each person has, by name."""
        return dict(sorted(collections.Counter(self.names[self.names != ""].tolist()).items()))

    def file(self, row: int) -> str:
        """Where an entry's picture was, if it had a file. Format 1 knows only the path that was given."""
        known = self.files[row] or self.stamps[row]["digest"]
        return os.fsdecode(self.files[row]) if known else absolute(self.paths[row])

    def picture(self, row: int) -> str:
        """What an entry's picture is known by: its file, or else its pixels' digest."""
        return self.file(row) or str(self.stamps[row]["digest"])

    def stale(self, rows: Iterable[int] | None = None) -> dict[int, str]:
        """The entries, among all or some `rows`, whose files are "gone" or "changed"."""
        rows = range(len(self.paths)) if rows is None else rows
        found = {row: staleness(self.file(row), str(self.paths[row]), self.stamps[row]) for row in rows}
        return {row: state for row, state in found.items() if state}

    def describe(self, row: int) -> dict[str, Any]:
        """An entry in plain values. It is face `number` of the `count` in its picture."""
        place, entry = self.places[row], {"path": str(self.paths[row]), "person": str(self.names[row]) or None}
        if not place["count"]:
            return entry | dict.fromkeys(PLACE.names or ())
        where = {name: place[name].tolist() for name in ("box", "number", "count")}
        return entry | where | {"aligned_by": place["aligned_by"].decode(errors="replace")}

    def select(self, rows: np.ndarray) -> Self:
        """The entries at these indices, or under this mask."""
        parts, columns = self.parts, {name: getattr(self, name)[rows] for name in _COLUMNS}
        return dataclasses.replace(
            self,
            **columns,
            visibility=None if self.visibility is None else self.visibility[rows],
            parts=None if parts is None else _OnDemand(lambda index: parts[index][rows]),
        )

    def extend(self, more: "Gallery") -> Self:
        """With `more` entries, which the caller knows to be comparable. Unknown visibility becomes full view."""
        both, parts, others = (self, more), self.parts, more.parts
        seen = [np.ones((len(g.paths), len(PARTS)), "f4") if g.visibility is None else g.visibility for g in both]
        columns: dict[str, Any] = {name: np.concatenate([getattr(g, name) for g in both]) for name in _COLUMNS}
        return dataclasses.replace(
            self,
            **columns,
            visibility=None if self.visibility is None and more.visibility is None else np.concatenate(seen),
            parts=_OnDemand(lambda index: np.concatenate([parts[index], others[index]])) if parts and others else None,
        )

    def save(self, path: AnyPath, *, force: bool = False) -> None:
        """Writes a private file. Without `force`, it replaces only a gallery all of whose entries it has again."""
        out = check_output(path)
        with locked(out):
            pictures = map(self.picture, range(len(self.paths)))
            check_output(out, loss=lambda old: loss_of(old, pictures, self.people), force=force)
            write(self, out)

    @classmethod
    def open(cls, path: AnyPath) -> Self:
        """Reads any format so far. The `parts` are read when they are used."""
        path = as_path(path, "the gallery")
        if not path.is_file():
            raise UserError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}: give a gallery's file")
        with _reading(path):
            with path.open("rb") as file:
                is_zip = file.read(2) == b"PK"
            arrays: Any = np.load(path, allow_pickle=False) if is_zip else {}
            found = arrays.get("format", np.array(1)).item() if {*_COLUMNS[:2], "model"} <= set(arrays) else None
        if found is None:
            raise UserError(f"{path} is not a gallery: give a file that `ifr embed` or `ifr enroll` wrote")
        if found not in range(1, FORMAT + 1):
            raise UserError(f"{path} has format {found!r}, and this version reads 1 to {FORMAT}: upgrade ifr_jax")
        with _reading(path):
            if sum(item.file_size for item in arrays.zip.filelist) > 2**30 + _MOST_COMPRESSED * path.stat().st_size:
                raise ValueError(f"it unpacks to over {_MOST_COMPRESSED} times its size")
            embeddings = arrays["embeddings"]
            rest = _format_1(arrays, path, len(embeddings)) if found == 1 else _format_2(arrays, path)
            gallery = cls(arrays["paths"], embeddings, **rest)
            if not (np.einsum("nk,nk->n", gallery.embeddings, gallery.embeddings) < 1.02).all():
                raise ValueError("its embeddings are not unit vectors")
        return gallery


class _OnDemand(Sequence[np.ndarray]):
    """The parts' arrays, one in memory at a time: together they are several times the embeddings."""

    def __init__(self, make: Callable[[int], np.ndarray]) -> None:
        self._make = make

    def __len__(self) -> int:
        return len(PARTS)

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(len(PARTS))[index])


def loss_of(path: Path, pictures: Iterable[str], people: Iterable[str] = ()) -> str | None:
    """What would be lost if a gallery of these `pictures` (absolute paths) and `people` replaced the one at `path`."""
    if not path.stat().st_size:
        return None
    try:
        old = Gallery.open(path)
    except UserError:
        return "is not a gallery that this version can read"
    if names := sorted(old.people.keys() - set(people)):
        return f"holds enrolled people, such as {names[0]!r}, whom `ifr enroll` would keep"
    again = set(pictures)
    if lost := [row for row in range(len(old.paths)) if old.picture(row) not in again]:
        return f"would lose {len(lost):,} of its {len(old.paths):,} entries, such as {str(old.paths[lost[0]])!r}"
    return None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes other writers wait, and deletes the drafts of killed ones, in which a removed person would live on."""
    import filelock

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = f".{path.name[:48]}"  # as `replacing` names its drafts
    with filelock.FileLock(path.with_name(f"{hidden}.lock")):
        for draft in path.parent.glob(f"{glob.escape(hidden)}.{'[0-9a-f]' * 8}.draft"):
            draft.unlink()
        yield


def write(gallery: Gallery, path: Path) -> None:
    """As `np.savez`, which would want all the parts in memory at once. The caller holds the lock."""
    arrays = {"format": FORMAT, "model": gallery.model, "mirror": gallery.mirror}
    arrays |= {"maker": gallery.maker.model_dump_json()}
    arrays |= {name: column for name in (*_COLUMNS, "visibility") if (column := getattr(gallery, name)) is not None}
    with replacing(path, private=True) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, array: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)

        for name, array in arrays.items():
            add(name, array)
        for index, array in enumerate(gallery.parts or ()):
            add(f"part_{index}", array)


def _format_1(arrays: Any, path: Path, count: int) -> dict[str, Any]:
    """It has no stamps, but a picture that is newer than the gallery has changed."""
    model, mirror = split_mirror(str(arrays["model"]))
    stamp = np.array((0, path.stat().st_mtime_ns, 0), STAMP)
    return {"model": model, "mirror": mirror, "stamps": np.broadcast_to(stamp, count)}


def _format_2(arrays: Any, path: Path) -> dict[str, Any]:
    def part(index: int) -> np.ndarray:
        with _reading(path):
            return arrays[f"part_{index}"]

    return {name: arrays[name] for name in (*_UNKNOWN, "visibility") if name in arrays} | {
        "model": str(arrays["model"]),
        "mirror": bool(arrays["mirror"]),
        "maker": Maker.model_validate_json(str(arrays["maker"])),
        "parts": _OnDemand(part) if "part_0" in arrays else None,
    }


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError) as error:
        raise UserError(f"{path} cannot be read here: {error}") from None
    except Exception as error:  # zipfile's and NumPy's readers raise errors of many classes
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged ({cause}): restore it, or make it again") from None
