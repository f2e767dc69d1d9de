"""Who is who in a benchmark, as far as that can be known."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

_AGREEMENT = 0.99  # of the labels of each kind: published lists have a few wrong ones
# LFW's Name_0001, MLFW's Name_0001_0000, and AgeDB's 7_Name_35_f.
_STEMS = (re.compile(r"(.+)_\d+"), re.compile(r"(.+)_\d+_\d+"), re.compile(r"\d+_(.+)_\d+_[mf]"))


class People(NamedTuple):
    of: np.ndarray  # the person of each face or template, from 0
    known: bool = True  # if not, one person may have several numbers
    names: frozenset[str] = frozenset()  # where the benchmark has any

    @classmethod
    def joined(cls, count: int, first: np.ndarray, second: np.ndarray, same: np.ndarray) -> Self:
        """Faces that a chain of matching pairs connects are one person."""
        from scipy.sparse import coo_array, csgraph

        links = coo_array((np.ones(same.sum(), bool), (first[same], second[same])), (count, count))
        return cls(csgraph.connected_components(links, directed=False)[1], known=False)


def name_people(files: Sequence[str], first: np.ndarray, second: np.ndarray, same: np.ndarray) -> People | None:
    """The people by the folder, or the start of the file's name, that is equal in just the matching pairs.

    None if no part of the paths is, or if two are that group the faces differently.
    """
    found = []
    for names in _namings(files):
        distinct, person = np.unique(names, return_inverse=True)
        equal = person[first] == person[second]
        if min(equal[same].mean(), (~equal[~same]).mean()) >= _AGREEMENT:
            found.append(People(person, names=frozenset(distinct.tolist())))
    if not found or len({len(people.names) for people in found}) > 1:
        return None
    return found[0]


def _namings(files: Sequence[str]) -> Iterator[list[str]]:
    paths = [file.replace("\\", "/").split("/") for file in files]
    depths = set(map(len, paths))
    for level in range(min(depths) - 1):
        yield [path[level] for path in paths]
        if len(depths) > 1:
            yield [path[-2 - level] for path in paths]
    for pattern in _STEMS:
        names = [match[1] for path in paths if (match := pattern.fullmatch(path[-1].rpartition(".")[0]))]
        if len(names) == len(paths):
            yield names
