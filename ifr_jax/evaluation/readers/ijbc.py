"""IJB-B and IJB-C as InsightFace packs them: `loose_crop/`, and the lists in `meta/`."""

from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.protocols import Pairs, Search, Split, TemplateBenchmark
from ifr_jax.evaluation.readers.lists import find_files, numbers, positions, read_columns
from ifr_jax.evaluation.scoring import Scoring, Templates
from ifr_jax.evaluation.sources import MarkedFaces

_FACES = "face_tid_mid.txt"
_OCCLUDED = [f"OCC{zone}" for zone in range(1, 19)]


def find_ijbc(folder: Path) -> Path | None:
    """The list of faces at or under `folder`."""
    return next((path for meta in (folder / "meta", folder) for path in meta.glob(f"ijb?_{_FACES}")), None)


def read_ijbc(face_list: Path, images: Path | None, scoring: Scoring, natural_occlusion: bool) -> TemplateBenchmark:
    meta, prefix = face_list.resolve().parent, face_list.name.removesuffix(_FACES)
    faces = _read_array(face_list, [("file", object), ("template", np.int32), ("media", np.int64)])
    point_list = meta / f"{prefix}name_5pts_score.txt"
    marks = _read_array(point_list, [("file", object), ("points", np.float32, (5, 2)), ("score", np.float32)])
    if not np.array_equal(faces["file"], marks["file"]):
        raise UserError(f"{point_list} must list the images of {face_list.name}, in the same order.")
    finite = np.isfinite(marks["points"]).all((1, 2)) & np.isfinite(marks["score"])
    if not finite.all():
        raise UserError(f"{point_list} lacks a number for {marks['file'][finite.argmin()]}. Mend that line.")
    root = images or meta.parent / "loose_crop"
    files = find_files(faces["file"].tolist(), [root])
    ids, template = np.unique(faces["template"], return_inverse=True)
    templates = Templates(len(ids), template, np.arange(len(faces)), faces["media"], marks["score"])

    tasks: list[Pairs | Search] = []
    if (pair_list := meta / f"{prefix}template_pair_label.txt").exists():
        pairs = _read_array(pair_list, [("templates", np.int32, 2), ("label", np.int8)])
        first, second = (positions(side, ids, pair_list, "template") for side in pairs["templates"].T)
        tasks.append(Pairs(first, second, pairs["label"] == 1))
    probe_list, galleries = (meta / f"{prefix}1N_probe_mixed.csv", sorted(meta.glob(f"{prefix}1N_gallery_*.csv")))
    if galleries or probe_list.exists():
        if len(galleries) != 2:
            raise UserError(f"1:N needs two {prefix}1N_gallery_*.csv, and {meta} holds {len(galleries)}.")
        tasks.append(Search(*_read_people([probe_list], ids), *_read_people(galleries, ids)))
    if not tasks:
        raise UserError(f"{meta} has neither {pair_list.name} nor {probe_list.name}. Restore one of them.")

    split = Split(str(meta), templates, tasks, _who(len(ids), tasks))
    if natural_occlusion:
        occluded = _occluded(meta / f"{prefix}metadata.csv", [*galleries, probe_list], faces["template"])
        split = split.only(occluded, drop_emptied=True)
    source = MarkedFaces(files, marks["points"])
    reading = f"the lists in {meta}; pictures from {root}"
    return TemplateBenchmark(f"IJB-{prefix[3].upper()}", source, [split], scoring, natural_occlusion, reading)


def _who(templates: int, tasks: list[Pairs | Search]) -> People:
    """Only the 1:N lists give each template's subject."""
    search, pairs = tasks[-1], tasks[0]
    subjects = np.full(templates, np.nan)
    if isinstance(search, Search):
        subjects[search.probes], subjects[search.gallery] = search.probe_people, search.gallery_people
    if isinstance(pairs, Pairs) and np.isnan(subjects).any():
        return People.joined(templates, *pairs[:3])
    return People(np.unique(subjects, return_inverse=True)[1])


def _read_array(path: Path, fields: list[Any]) -> np.ndarray:
    """A list that a program wrote, with up to 15.7 million lines: too many to read one by one."""
    try:
        return np.loadtxt(path, np.dtype(fields), encoding="utf-8-sig", ndmin=1)
    except ValueError as error:
        raise UserError(f"{path}: {error}. Use the list as it was distributed.") from error


def _read_people(paths: list[Path], ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The templates of 1:N lists, and the person of each."""
    people: dict[int, float] = {}
    for path in paths:
        columns = read_columns(path, ["TEMPLATE_ID", "SUBJECT_ID"])
        template, person = (numbers(path, cells) for cells in columns.values())
        people.update(zip(positions(template, ids, path, "template").tolist(), person, strict=True))
    return np.array(list(people), int), np.array(list(people.values()))


def _occluded(metadata: Path, lists: list[Path], template_of_crop: np.ndarray) -> np.ndarray:
    """Which crops NIST labels as occluded. Only the 1:N lists tell which file a crop was cut from."""
    if not metadata.exists():
        raise UserError(f"The occlusion labels are missing: copy NIST's {metadata.name} into {metadata.parent}.")
    labels = read_columns(metadata, ["SUBJECT_ID", "FILENAME", *_OCCLUDED])
    flags = np.any([numbers(metadata, labels[zone], optional=True) > 0 for zone in _OCCLUDED], 0)
    is_occluded = dict(zip(zip(labels["SUBJECT_ID"], labels["FILENAME"], strict=True), flags, strict=True))
    templates, listed = [], []
    for path in lists:
        columns = read_columns(path, ["TEMPLATE_ID", "SUBJECT_ID", "FILENAME"])
        templates.append(numbers(path, columns["TEMPLATE_ID"]))
        try:
            listed += [is_occluded[face] for face in zip(columns["SUBJECT_ID"], columns["FILENAME"], strict=True)]
        except KeyError as face:
            raise UserError(f"{metadata} lacks the face {face} of {path.name}. Use the whole list.") from face
    template_of_row = np.concatenate(templates)
    rows, crops = np.argsort(template_of_row, stable=True), np.argsort(template_of_crop, stable=True)
    if not np.array_equal(template_of_row[rows], template_of_crop[crops]):
        raise UserError(f"The 1:N lists in {metadata.parent} must have a row for each crop. Use them whole.")
    return np.array(listed)[rows][np.argsort(crops)]
