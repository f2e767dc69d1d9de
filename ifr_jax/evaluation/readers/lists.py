"""What the readers share: the columns and numbers of lists, and finding the images that they name."""

import functools
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ifr_jax.data.columns import plain, whole
from ifr_jax.data.images import is_image_name
from ifr_jax.data.tables import iter_rows
from ifr_jax.errors import UserError


def read_columns(path: Path, names: Sequence[str]) -> dict[str, list[str]]:
    """The named columns of a table with a header."""
    rows = iter_rows(path)
    headers = ([plain(cell) for cell in row.cells] for row in rows)
    header = next((cells for cells in headers if plain(names[0]) in cells), [])
    if absent := [name for name in names if plain(name) not in header]:
        raise UserError(f"{path} has no column {absent[0]}. Use the list as it was distributed.")
    columns: dict[int, list[str]] = {header.index(plain(name)): [] for name in names}
    for _, cells in rows:
        for place, column in columns.items():
            column.append(cells[place] if place < len(cells) else "")
    return dict(zip(names, columns.values(), strict=True))


def numbers(path: Path, cells: Sequence[str], optional: bool = False) -> np.ndarray:
    """A column as floats. Only an `optional` one may have empty cells or NaN."""
    try:
        values = np.array([float(cell or "nan") for cell in cells])
    except ValueError as error:
        raise UserError(f"{path}: {error}. Use the list as it was distributed.") from error
    if not optional and len(lacking := np.flatnonzero(~np.isfinite(values))):
        raise UserError(f"{path}: entry {lacking[0] + 1} lacks a number. Use the list as it was distributed.")
    return values


def read_index_pairs(path: Path) -> np.ndarray:
    """Two whole numbers from each line (P, 2), after any title or header."""
    pairs: list[list[int]] = []
    for line, row in iter_rows(path):
        cells = [whole(cell) for cell in row if cell]
        if len(cells) == 2 and all(cell.isdecimal() for cell in cells):
            pairs.append([int(cell) for cell in cells])
        elif pairs or (len(cells) <= 3 and any(cell.isdecimal() for cell in cells[:2])):
            raise UserError(f"{path}, line {line}: expected two whole numbers.")
    return np.array(pairs, float).reshape(-1, 2)


def positions(wanted: np.ndarray, known: np.ndarray, path: Path, what: str) -> np.ndarray:
    """Where each of `wanted`, which `path` lists, stands in the ascending `known`."""
    if len(unknown := wanted[~np.isin(wanted, known)]):
        raise UserError(f"{path} names the unknown {what} {unknown[0]:.0f}. Use lists of one release, whole.")
    return np.searchsorted(known, wanted).astype(np.int32)


def likeliest_folder(names: Sequence[str], folders: Sequence[Path]) -> Path:
    """The first of `folders` that holds most of some of the images."""
    some = names[:: max(1, len(names) // 20)]
    return max(folders, key=lambda folder: sum(map(bool, map(_finder(folder), some))))


def find_files(names: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """The path of each image, in the likeliest of `folders`. Its extension and letter case may differ."""
    folder = likeliest_folder(names, folders) if len(folders) > 1 else folders[0]
    find = _finder(folder)
    paths = [path for name in names if (path := find(name))]
    if len(paths) < len(names):
        first = next(name for name in names if not find(name))
        raise UserError(
            f"The image {folder / first} is missing ({len(names) - len(paths):,} of {len(names):,} are). "
            "Restore it, or give the images' folder with --images."
        )
    return paths


def _finder(folder: Path) -> Callable[[str], str | None]:
    @functools.cache
    def listing(subfolder: str) -> dict[str, str]:
        place = (folder / subfolder).absolute()
        if not place.is_dir():
            return {}
        with os.scandir(place) as entries:
            files = dict(sorted((entry.name, entry.path) for entry in entries if entry.is_file()))
        return {_stem(name): path for name, path in files.items() if is_image_name(name)} | files

    def find(name: str) -> str | None:
        subfolder, _, file = name.replace("\\", "/").rpartition("/")
        # `name/name_0001.jpg` is unambiguous without its folder, and some copies of LFW have none.
        files = listing(subfolder) or (listing("") if file.startswith(f"{subfolder}_") else {})
        return files.get(file) or files.get(_stem(file))

    return find


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", name.rpartition(".")[0] or name).casefold()
