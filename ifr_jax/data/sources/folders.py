"""A folder with one folder for each person, or with pictures that have no names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ifr_jax.data.images import PictureError, is_image_name, is_junk, walk_images
from ifr_jax.data.manifest import MANIFEST
from ifr_jax.data.sources.source import Source
from ifr_jax.errors import UserError

_Folders = dict[tuple[str, ...], list[str]]  # the pictures in each folder, by the names that lead to it


def read_folders(root: Path, levels: Sequence[int] = (), named: bool = True) -> Source:
    """The names of a picture's folders at `levels`, counted from 1 below `root`, are its person's.

    Pictures that all lie in `root` itself have no names.
    """
    folders: _Folders = defaultdict(list)
    start = len(os.path.join(root, ""))  # noqa: PTH118 (a million Path objects take seconds)
    for path in _pictures(root):
        folders[tuple(path[start:].split(os.sep)[:-1])].append(path)  # noqa: PTH206
    if not folders:
        raise UserError(f"{root} holds no pictures: check the path")
    if not named or (not levels and list(folders) == [()]):
        own_classes = {_encodable(path[start:]): [path] for paths in folders.values() for path in paths}
        return Source(own_classes, f"the pictures in {root}", named=False)
    if not levels:
        _check_first_level(root, folders)
    return _by_levels(root, folders, sorted(set(levels)) or [1])


def _pictures(root: Path) -> Iterator[str]:
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        if is_junk(entry.name):
            continue
        if not entry.is_dir():
            if is_image_name(entry.name):
                yield entry.path
        elif not Path(entry.path, MANIFEST).exists():
            yield from walk_images(entry.path)


def _check_first_level(root: Path, folders: _Folders) -> None:
    """GROUP/PERSON/x.jpg and PERSON/VIDEO/x.jpg look alike, so neither is guessed."""
    loose = len(folders.get((), ()))
    if 2 * loose > sum(map(len, folders.values())):
        raise UserError(
            f"{root} has {loose:,} pictures of its own, and fewer in folders: give --no-names to take them all "
            "without names, or --person-level 1 to take only the folders, as people"
        )
    inner = defaultdict(list)
    for names in folders:
        if len(names) > 1:
            inner[names[0]].append(names)
    for top, below in inner.items():
        if len(below) > 1 and sum(len(folders[names]) for names in below) > len(folders.get((top,), ())):
            choices = [f"--person-level {level} if it is {name!r}" for level, name in enumerate(below[0], 1)]
            raise UserError(f"which folder of {folders[below[0]][0]} is the person? Give {', or '.join(choices)}")


def _by_levels(root: Path, folders: _Folders, levels: list[int]) -> Source:
    people: dict[str, list[str]] = defaultdict(list)
    homes, strays = defaultdict(set), []
    for names, paths in folders.items():
        if len(names) < levels[-1]:
            strays += [PictureError(path, "in no person's folder", "move it into one") for path in paths]
            continue
        person = unicodedata.normalize("NFC", _encodable("/".join(names[level - 1] for level in levels)))
        people[person] += paths
        homes[person].add(names[: levels[-1] - 1])
    if not people:
        raise UserError(f"{root} has no pictures in folders at level {levels[-1]}: lower --person-level")
    for paths in people.values():
        paths.sort(key=lambda path: path.split(os.sep))  # noqa: PTH206
    notes = []
    if shared := [person for person, places in homes.items() if len(places) > 1]:
        notes.append(
            f"{len(shared):,} names, such as {shared[0]!r}, occur in several folders and count as one person each. "
            "If they are different people, give --person-level for the folder above as well."
        )
    layout = "/".join("PERSON" if level in levels else "*" for level in range(1, levels[-1] + 1))
    return Source(people, f"the folders {root / layout}", strays=strays, notes=notes)


def _encodable(name: str) -> str:
    """Old archives unpack to names that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()
