"""IJB-A as NIST distributed it: ten splits of 1:1 lists and ten of 1:N lists."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.protocols import Pairs, Search, Split, TemplateBenchmark
from ifr_jax.evaluation.readers.lists import (
    find_files,
    likeliest_folder,
    numbers,
    positions,
    read_columns,
    read_index_pairs,
)
from ifr_jax.evaluation.scoring import Scoring, Templates
from ifr_jax.evaluation.sources import BoxedFaces

_IDS = ("TEMPLATE_ID", "SUBJECT_ID", "MEDIA_ID")
_BOX = ("FACE_X", "FACE_Y", "FACE_WIDTH", "FACE_HEIGHT")
_VISIBLE = ("FOREHEAD_VISIBLE", "EYES_VISIBLE", "NOSE_MOUTH_VISIBLE")


class _Entries(NamedTuple):
    """The rows of a metadata list."""

    template: np.ndarray
    person: np.ndarray
    media: np.ndarray
    face: np.ndarray
    occluded: np.ndarray


class _Faces:
    """Numbers the faces across all lists. A file can show several people, so a face is file plus sighting."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, str], int] = {}
        self.boxes: dict[int, np.ndarray] = {}
        self.people: dict[float, int] = {}  # from 0, and the same in every split

    def read(self, path: Path) -> _Entries:
        columns = read_columns(path, [*_IDS, "FILE", "SIGHTING_ID", *_BOX, *_VISIBLE])
        sightings = zip(columns["FILE"], columns["SIGHTING_ID"], strict=True)
        faces = [self.numbers.setdefault(sighting, len(self.numbers)) for sighting in sightings]
        self.boxes.update(zip(faces, np.stack([numbers(path, columns[name]) for name in _BOX], 1), strict=True))
        visible = np.all([numbers(path, columns[name], optional=True) == 1 for name in _VISIBLE], 0)
        template, subjects, media = (numbers(path, columns[name]) for name in _IDS)
        person = np.array([self.people.setdefault(subject, len(self.people)) for subject in subjects.tolist()], int)
        return _Entries(template, person, media, np.array(faces, int), ~visible)


def find_ijba(folder: Path) -> list[Path]:
    """The folders of the splits at or under `folder`."""
    depths, lists = ("", "split*/", "*/split*/"), ("verify_*.csv", "search_*.csv")
    return sorted({path.parent for depth in depths for name in lists for path in folder.glob(depth + name)})


def read_ijba(
    folders: list[Path], images: Path | None, alignment: Alignment, scoring: Scoring, natural_occlusion: bool
) -> TemplateBenchmark:
    faces, splits = _Faces(), []
    for folder in folders:
        for pattern, read in ("verify_*.csv", _read_verification), ("search_*.csv", _read_search):
            if any(folder.glob(pattern)):
                entries, task = read(folder, faces)
                ids, rows, template = np.unique(entries.template, return_index=True, return_inverse=True)
                templates = Templates(len(ids), template, entries.face, entries.media, np.ones(len(template)))
                split = Split(str(folder), templates, [task], People(entries.person[rows]))
                splits.append(split.only(entries.occluded) if natural_occlusion else split)
    near = [place / inner for place in folders[0].resolve().parents[:3] for inner in (".", "images")]
    names = [file for file, _ in faces.numbers]
    root = images or likeliest_folder(names, near)
    source = BoxedFaces(find_files(names, [root]), np.array(list(faces.boxes.values())), alignment)
    return TemplateBenchmark("IJB-A", source, splits, scoring, natural_occlusion, f"pictures from {root}")


def _read_verification(folder: Path, faces: _Faces) -> tuple[_Entries, Pairs | Search]:
    entries, path = faces.read(_list(folder, "verify_metadata")), _list(folder, "verify_comparisons")
    ids, rows = np.unique(entries.template, return_index=True)
    first, second = positions(read_index_pairs(path), ids, path, "template").T
    return entries, Pairs(first, second, entries.person[rows][first] == entries.person[rows][second])


def _read_search(folder: Path, faces: _Faces) -> tuple[_Entries, Pairs | Search]:
    probes, gallery = (faces.read(_list(folder, name)) for name in ("search_probe", "search_gallery"))
    # The two lists number their templates independently.
    gallery = gallery._replace(template=gallery.template + probes.template.max(initial=0) + 1)
    entries = _Entries(*map(np.concatenate, zip(probes, gallery, strict=True)))
    people = entries.person[np.unique(entries.template, return_index=True)[1]]
    probe, enrolled = np.split(np.arange(len(people)), [len(np.unique(probes.template))])
    return entries, Search(probe, people[probe], enrolled, people[enrolled])


def _list(folder: Path, name: str) -> Path:
    found = list(folder.glob(f"{name}_*.csv"))
    if len(found) != 1:
        raise UserError(f"{folder} should hold one {name}_K.csv, and holds {len(found)}.")
    return found[0]
