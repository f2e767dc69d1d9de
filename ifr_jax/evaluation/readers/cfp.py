"""Celebrities in Frontal-Profile: ten folds of pairs of numbers, which point into two lists of images."""

from pathlib import Path

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.data.tables import read_rows
from ifr_jax.errors import UserError
from ifr_jax.evaluation.metrics import FOLDS
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.protocols import PairBenchmark, Pairs
from ifr_jax.evaluation.readers.lists import find_files, likeliest_folder, positions, read_index_pairs
from ifr_jax.evaluation.sources import ImageFiles


def find_cfp(folder: Path) -> Path | None:
    """The folder of folds that `folder` stands for."""
    places = (folder / inner for inner in (".", "FP", "Split/FP", "Protocol/Split/FP"))
    return next((place.resolve() for place in places if any(place.glob("*/same.txt"))), None)


def read_cfp(folds: Path, images: Path | None, alignment: Alignment) -> PairBenchmark:
    protocol, views = folds.parents[1], "FF" if folds.name == "FF" else "FP"
    lists = [_read_image_list(protocol / f"Pair_list_{view}.txt") for view in views]
    sides: tuple[list[str], list[str]] = [], []
    same, fold_of_pair = [], []
    for fold, matching in np.ndindex(FOLDS, 2):
        path = folds / f"{fold + 1:02}" / ("same.txt" if matching else "diff.txt")
        pairs = read_index_pairs(path)
        for side, (known, files), wanted in zip(sides, lists, pairs.T, strict=True):
            side.extend(files[positions(wanted, known, path, "image")])
        same += [bool(matching)] * len(pairs)
        fold_of_pair += [fold] * len(pairs)
    names, faces = np.unique(sides, return_inverse=True)
    data = protocol.parent / "Data"
    folders = [images, images / "Images", images / "Data/Images"] if images else [data / "Images"]
    folder = likeliest_folder(names.tolist(), folders)
    return PairBenchmark(
        f"CFP-{views}",
        ImageFiles(find_files(names.tolist(), [folder]), alignment),
        Pairs(faces[0], faces[1], np.array(same, bool), np.array(fold_of_pair)),
        _read_people(data / "list_name.txt", names.tolist()),
        f"the folds in {folds}; pictures from {folder}",
    )


def _read_image_list(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images' numbers, ascending, and their files within `Data/Images`."""
    files = {}
    for line, cells in read_rows(path):
        if len(cells) != 2 or not cells[0].isdecimal():
            raise UserError(f"{path}, line {line}: expected a number and an image.")
        files[int(cells[0])] = cells[1].removeprefix("../Data/Images/")
    return np.array(sorted(files)), np.array([files[number] for number in sorted(files)])


def _read_people(path: Path, files: list[str]) -> People:
    """The folder `001` is the person on the first line."""
    folders, person = np.unique([file.partition("/")[0] for file in files], return_inverse=True)
    listed = {f"{n:03}": " ".join(row.cells) for n, row in enumerate(read_rows(path), 1)} if path.is_file() else {}
    names = [listed[folder] for folder in folders if folder in listed]
    return People(person, names=frozenset(names if len(names) == len(folders) else ()))
