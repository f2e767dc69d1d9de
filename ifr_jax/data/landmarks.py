"""Landmark lists: a picture's name, and 5 or 68 points in either order."""

import filecmp
import logging
import os
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ifr_jax.data.columns import Table, is_number, means, plain
from ifr_jax.data.images import PictureError, is_image_name, is_junk
from ifr_jax.data.tables import iter_rows
from ifr_jax.errors import UserError
from ifr_jax.geometry.alignment import misfit

_MAX_EXTRA = 6  # numbers beside the points: a label, a box, a score
_MAX_MISFIT = 13.0  # on LFW the median is 3 pixels in the right order, and 17 to 21 in the wrong one
_AMBIGUOUS = -1
_AXIS = re.compile(r"([xy])(.*)|(.*?)([xy])(\d*)")
_NAMED_POINTS = (
    r"l.*eye.*|eye.*l(eft)?|le",
    r"r.*eye.*|eye.*r(ight)?|re",
    r"nose.*|nt?",
    r"l.*mouth.*|mouth.*l(eft)?|lc?m|ml",
    r"r.*mouth.*|mouth.*r(ight)?|rc?m|mr",
)

_log = logging.getLogger(__name__)


class Landmarks:
    """A list's `names` and `points` (N, 5 or 68, 2), and the lookup by a picture's path. The list lies in `folder`."""

    def __init__(self, names: Sequence[str], points: np.ndarray, folder: Path = Path()) -> None:
        self.names, self.points, self._folder = names, points, folder
        keys = [_key(name) for name in names]
        # The list may come from another machine: drop the root that its names share, but no person's folder.
        root = os.path.commonprefix([key.removesuffix("/".join(key.split("/")[-2:])) for key in keys])  # noqa: RUF071
        start = root.rfind("/") + 1
        self._rows: dict[str, int] = {}
        self._taken: dict[int, str] = {}  # the picture that each row has served
        for row, key in enumerate(keys):
            first = self._rows.setdefault(key[start:], row)
            if first != row and not np.array_equal(points[first], points[row], equal_nan=True):
                self._rows[key[start:]] = _AMBIGUOUS

    def find(self, path: str | Path) -> np.ndarray | None:
        """The points of the longest listed name that `path` ends with. A name may lack the file's suffix.

        A name that leads to a file, from the list's folder or the current one, stands for that file only.
        """
        picture = os.path.abspath(path)  # noqa: PTH100 (links keep their own names)
        parts = _key(picture).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            row = self._rows.get(tail, self._rows.get(tail.rpartition(".")[0]))
            if row == _AMBIGUOUS:
                raise PictureError(str(path), "listed twice", "with different landmarks; keep one line")
            if row is None or self._names_another_file(row, picture):
                continue
            other = self._taken.setdefault(row, picture)
            if other != picture and Path(other).exists() and not _same_picture(other, picture):
                detail = f"{self.names[row]} also fits {other}; list each picture with its folders"
                raise PictureError(str(path), "not told apart by the landmark list", detail)
            return self.points[row] if np.isfinite(self.points[row]).all() else None
        return None

    def _names_another_file(self, row: int, picture: str) -> bool:
        name = self.names[row].replace("\\", "/")
        name += "" if is_image_name(name) else Path(picture).suffix
        file = next(filter(os.path.isfile, (str(self._folder / name), name)), None)
        return file is not None and not _same_picture(file, picture)


def _same_picture(first: str, second: str) -> bool:
    """One file, or copies of it."""
    try:
        return first == second or Path(first).samefile(second) or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def read_landmarks(path: str | Path) -> Landmarks:
    """Reads a list with a line for each picture, or a folder with a file for each, as CALFW and CPLFW have."""
    path = Path(path)
    names, points = _read_folder(path) if path.is_dir() else _read_list(Table(path))
    _log.info("Read %d landmarks for each of %s pictures from %s", points.shape[1], f"{len(names):,}", path)
    return Landmarks(names, points, path if path.is_dir() else path.parent)


def _read_folder(folder: Path) -> tuple[list[str], np.ndarray]:
    files = [file for file in sorted(folder.rglob("*.[tT][xX][tT]")) if not is_junk(file.name)]
    files = [file for file in files if "_5loc_attri" in file.name] or files
    if not files:
        raise UserError(
            f"{folder} has no landmark files: each picture needs a NAME.txt with a line `x y` for each point"
        )
    rows = [[number for row in iter_rows(file) for number in _numbers(row.cells)] for file in files]
    width = max(10, int(np.median([len(numbers) for numbers in rows])))
    for file, numbers in zip(files, rows, strict=True):
        if len(numbers) != width:
            raise UserError(f"{file} has {len(numbers)} numbers, and should have {width}: mend or remove it")
    names = [str(file.relative_to(folder).with_suffix("")).removesuffix("_5loc_attri") for file in files]
    return names, as_points(np.array(rows, np.float32), str(folder))


def _read_list(table: Table) -> tuple[list[str], np.ndarray]:
    if not table.sample:
        raise UserError(f"{table.path} has no landmarks: each line needs a picture's name, then 5 or 68 points")
    place, headed = _name_place(table), _places_of_points(table.headings)
    ahead = len(_numbers(table.sample[0][place + 1 :])) < 10 <= len(_numbers(table.sample[0][:place]))
    names: list[str] = []
    values, width = array("f"), len(headed)
    for line, cells in table.rows():
        if headed:  # a data frame leaves a missing number empty
            cells = cells if table.spaced else cells + [""] * (len(table.headings) - len(cells))
            numbers = _numbers([cells[at] or "nan" for at in headed if at < len(cells)])
        else:
            numbers = _numbers(cells[:place] if ahead else cells[place + 1 :])
        width = width or max(len(numbers), 10)
        if len(numbers) != width or not "".join(cells[place : place + 1]):
            raise table.fault(line, f"expected a name and {width} numbers, not {len(numbers)}")
        names.append(cells[place])
        values.extend(numbers)
    rows = np.frombuffer(values, np.float32).reshape(-1, width)
    if len(headed) == 10:  # some detectors name left and right as the person would
        points = rows.reshape(-1, 5, 2)
        for reading in points, points[:, [1, 0, 2, 4, 3]]:
            if _usual_misfit(reading) <= _MAX_MISFIT:
                return names, reading
    return names, as_points(rows, str(table.path))


def _name_place(table: Table) -> int:
    """The column of the pictures' names, which may lack suffixes and be numbers."""
    first = table.sample[0]
    headed = (at for at, heading in enumerate(table.headings) if means(heading, "picture") or heading.lower() == "name")
    words = (at for at, cell in enumerate(first) if cell and not _numbers([cell]) and len(_numbers(first[at:])) >= 10)
    return [*table.pictures, *headed, *words, 0][0]


def _places_of_points(headings: list[str]) -> list[int]:
    """The columns x1 y1 x2 y2 ..., if headings such as `x1` or `left_eye_x` tell them."""
    axes: dict[str, dict[str, int]] = defaultdict(dict)
    for place, heading in enumerate(headings):
        if match := _AXIS.fullmatch(plain(heading)):
            axes[match[2] if match[1] else match[3] + match[5]][match[1] or match[4]] = place
    points = [point for point in axes if len(axes[point]) == 2]
    families = defaultdict(list)
    for point in sorted(points, key=lambda point: (len(point), point)):
        families[re.sub(r"\d+", "0", point)].append(point)
    named = [point for pattern in _NAMED_POINTS for point in points if re.fullmatch(pattern, point)]
    chosen = next((family for family in (*families.values(), named) if len(family) in (5, 68)), [])
    return [axes[point][axis] for point in chosen for axis in "xy"]


def _numbers(cells: Sequence[str]) -> list[float]:
    return [float(word.replace(",", ".")) for word in " ".join(cells).split() if is_number(word)]


def as_points(values: np.ndarray, name: str) -> np.ndarray:
    """Rows of numbers (N, M) as points (N, 5 or 68, 2), in the reading that looks most like faces."""
    width = values.shape[1]
    count = 68 if width >= 136 else 5
    if not 0 <= width - 2 * count <= _MAX_EXTRA:
        raise UserError(f"{name} has {width} numbers for each face: give 5 or 68 points, 10 or 136 numbers")
    readings = []
    for first in range(width - 2 * count + 1):
        block = values[:, first : first + 2 * count]
        readings += [block.reshape(-1, count, 2), block.reshape(-1, 2, count).mT]
    misfits = [_usual_misfit(points) for points in readings]
    if not min(misfits) <= _MAX_MISFIT:
        raise UserError(
            f"{name}: the points do not form faces, as x1 y1 x2 y2 ... or as x1 x2 ... y1 y2 ... Five points "
            "go left eye, right eye, nose, left and right mouth corner, as seen in the picture"
        )
    return readings[np.argmin(misfits)]


def _usual_misfit(points: np.ndarray) -> float:
    sample = points[:: max(1, len(points) // 1000)]
    sample = sample[np.isfinite(sample).all((1, 2))]
    return float(np.median(misfit(sample))) if len(sample) else np.inf


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(name.replace("\\", "/"))).casefold()
