"""What every reader gives to `prepare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ifr_jax.data.images import PictureError, read_file


class Picture(NamedTuple):
    name: str  # for messages, and for the lookup in a landmark list
    encoded: bytes
    landmarks: np.ndarray | None = None


def load_file(path: str) -> Picture:
    return Picture(path, read_file(path))


@dataclass(frozen=True)
class Source:
    """An index small enough for memory, and the way from its keys to pictures, which threads may share."""

    people: Mapping[str, Sequence[Any]]  # each person's keys
    origin: str  # what was read, in words
    load: Callable[[Any], Picture] = load_file
    strays: Sequence[PictureError] = ()  # pictures that belong to nobody
    notes: Sequence[str] = ()  # for the summary
    named: bool = True  # if not, each picture stands for a person of its own

    def __len__(self) -> int:
        return sum(map(len, self.people.values()))


class Layout(NamedTuple):
    """What the user says about a folder or a list."""

    images: Path | None = None  # where a list's relative paths start
    person_column: str | int | None = None
    person_levels: Sequence[int] = ()
    named: bool = True


@dataclass(frozen=True)
class TfdsFields:
    """Where a tfds data set keeps things. A nested feature is `outer/inner`; None is the usual name."""

    split: str = "train"
    image: str = "image"
    identity: str | None = None
    landmarks: str | None = None  # one tensor, or several features separated by commas
