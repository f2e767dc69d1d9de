"""What a list's rows and columns are, from its header and its content. A row that looks like data is never dropped."""

import glob
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from ifr_jax.data.images import image_column, is_image_name
from ifr_jax.data.tables import Row, iter_rows, separator_of
from ifr_jax.errors import UserError

# What a heading may say, once it is reduced to small letters and digits.
HEADINGS = {
    "picture": re.compile(r"(?!.*(num|count|width|height|index)).*(path|file|image|img|picture|photo).*|first|second"),
    "person": re.compile(r"(person|identity|subject|individual|celeb|celebrity)(id|name|label|no|number)?|pid|who"),
    "perhaps person": re.compile(r"(label|class|name|fullname|id|target|user)(id|name|idx|index)?"),
    "same": re.compile(r"(is)?(same|match|genuine|mated|label|target)(person|identity|id)?|y|gt|groundtruth"),
    "other": re.compile(
        r"index|idx|row.*|no|nr|unnamed0|age|gender|sex|race|ethnicity|group|split|set|fold|score|count|faces|date|"
        r"notes?|comments?|width|height|pose|(video|camera|session|media|frame|image|img|file|photo)(id)?"
    ),
}
FLAGS = {
    **dict.fromkeys(("1", "+1", "true", "t", "yes", "y", "same", "match", "genuine"), True),
    **dict.fromkeys(("0", "-1", "false", "f", "no", "n", "different", "diff", "mismatch", "impostor"), False),
}
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan)", re.IGNORECASE)
_FLOAT = re.compile(r"-?\d{1,15}([.,]\d+(e[-+]\d\d?)?|e[-+]\d\d?)", re.IGNORECASE)
_SAMPLE = 1000  # rows that decide the layout


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def whole(cell: str) -> str:
    """`3.000000` as `3`: data frames, NumPy and im2rec write whole numbers so."""
    is_whole = _FLOAT.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer()
    return str(int(value)) if is_whole else cell


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def means(heading: str, *kinds: str) -> bool:
    return any(HEADINGS[kind].fullmatch(plain(heading)) for kind in kinds)


@dataclass(frozen=True, eq=False)
class Column:
    place: int
    heading: str
    cells: Sequence[str]

    def __str__(self) -> str:
        return f"column {self.place + 1} ({self.heading or f'such as {self.cells[0]}'})"

    def numbers_the_rows(self) -> bool:
        """Whole numbers that rise in steps of one."""
        start = whole(self.cells[0])
        rows = enumerate(self.cells, int(start)) if start.isdecimal() and len(self.cells) > 2 else None
        return rows is not None and all(whole(cell) == str(row) for row, cell in rows)

    def groups_like(self, other: Sequence[str]) -> bool:
        """Whether the two put the same rows together."""
        return len(set(self.cells)) == len(set(other)) == len(set(zip(self.cells, other, strict=True)))


class Table:
    """A list, with its title and header set apart. `folder` is where its pictures would lie, if not beside it."""

    def __init__(self, path: Path, folder: Path | None = None) -> None:
        self.path, self.spaced = path, separator_of(path) == " "
        head = list(islice(iter_rows(path), _SAMPLE))
        sure = _surely_data([row.cells for row in head])
        body = [row.cells for row, is_data in zip(head, sure, strict=True) if is_data]
        starts = (at for at, row in enumerate(head) if sure[at] or _resembles(row.cells, body, folder or path.parent))
        self.preamble = head[: next(starts, len(head))]  # titles, counts and the header
        self._header = _header([row.cells for row in self.preamble], body)
        # Where spaces separate the cells, they may also stand in a path.
        self._loose = self.spaced and {len(cells) for cells in body} != {len(self._header)}
        self._leading = min(map(_leading_values, body), default=0)
        self._ends_in_picture = all(image_column(cells) == len(cells) - 1 for cells in body)
        self.sample = [self._joined(cells) for cells in body]
        places = Counter(place for cells in self.sample for place, cell in enumerate(cells) if is_image_name(cell))
        self.pictures = sorted(place for place, count in places.items() if 2 * count > len(body))
        self.headings = self._headings()

    def rows(self) -> Iterator[Row]:
        """Every row of data, good or bad. Lists that were joined end to end repeat their header."""
        for line, cells in islice(iter_rows(self.path), len(self.preamble), None):
            if cells != self._header:
                yield Row(line, self._joined(cells))

    def columns(self) -> tuple[Sequence[int], list[Column]]:
        """Each row's line, and all columns. In a column of pictures, every cell names one."""
        lines = array("q")
        columns: list[list[str]] = [[] for _ in range(max(map(len, [self.headings, *self.sample])))]
        for line, cells in self.rows():
            columns += [[""] * len(lines) for _ in range(len(columns), len(cells))]
            for column, cell in zip_longest(columns, cells, fillvalue=""):
                column.append(cell)  # type: ignore[union-attr]
            lines.append(line)
            for place in self.pictures:
                if not is_image_name(name := columns[place][-1]):
                    raise self.fault(line, f"{name!r} should be a picture's path, with a suffix such as .jpg")
        return lines, [Column(place, self.heading(place), cells) for place, cells in enumerate(columns)]

    def heading(self, place: int) -> str:
        return self.headings[place] if place < len(self.headings) else ""

    def fault(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {cause}")

    def _headings(self) -> list[str]:
        widths, place = {len(cells) for cells in self.sample}, min(self.pictures, default=0)
        # R and CelebA give the first column no heading.
        if self._header and widths == {len(self._header) + 1} and self.pictures:
            over_pictures = self._header[place] if place < len(self._header) else ""
            if not means(over_pictures, "picture", "perhaps person"):
                return ["", *self._header]
        return self._header if not self.spaced or len(self._header) in widths else []

    def _joined(self, cells: list[str]) -> list[str]:
        """The row with each picture's path in one cell."""
        first = image_column(cells) if self._loose else None
        if first is None:
            return cells
        joined = cells[: self._leading]
        if self._ends_in_picture:  # what stands before it is a person's name
            return [*joined, *filter(None, [" ".join(cells[self._leading : first])]), *cells[first:]]
        start = self._leading
        for place in range(first, len(cells)):
            if is_image_name(cells[place]):
                values = _leading_values(cells[start:place]) if place > first else 0
                joined += [*cells[start : start + values], " ".join(cells[start + values : place + 1])]
                start = place + 1
        return joined + cells[start:]


def _leading_values(cells: list[str]) -> int:
    values = (is_number(cell) or (len(cell) > 1 and cell.lower() in FLAGS) for cell in cells)
    return next((place for place, is_value in enumerate(values) if not is_value), len(cells))


def _surely_data(rows: list[list[str]]) -> list[bool]:
    """Rows that name a picture; or, in lists that give no suffixes, rows that are rich in numbers."""
    pictured = [image_column(cells) is not None for cells in rows]
    if 2 * sum(pictured) > len(rows) or (pictured and pictured[-1]):
        return pictured
    patterns = [tuple(is_number(word) for cell in cells for word in cell.split()) for cells in rows]
    counts = Counter(patterns)

    def is_data(cells: list[str], pattern: tuple[bool, ...]) -> bool:
        recurs = counts[pattern] > 1
        if len(pattern) < 3 or sum(pattern) < 2 or (_numbers_the_columns(cells) and (len(cells) > 5 or not recurs)):
            return False
        return recurs or 2 * sum(pattern) >= len(pattern)

    return [named or is_data(*row) for named, *row in zip(pictured, rows, patterns, strict=True)]  # type: ignore[arg-type]


def _numbers_the_columns(cells: list[str]) -> bool:
    """The header that a data frame gets if it has none."""
    long = len(cells) > 10
    filled = cells[1:] if long else [cell for cell in cells if cell]
    numbers = [float(cell.replace(",", ".")) if is_number(cell) else None for cell in filled]
    return any(numbers == list(range(start, start + len(numbers))) for start in range(1 + 2 * long))


def _resembles(cells: list[str], body: list[list[str]], folder: Path) -> bool:
    """Whether a row above the first good one is faulty data, and no title or header."""
    if not body or _numbers_the_columns(cells):
        return False
    fits = len(cells) in map(len, body)
    counts_the_rows = len(cells) <= 2 and all(cell.isdecimal() for cell in cells)
    alike, headed = len(cells) > 4 and 2 * sum(map(is_number, cells)) > len(cells), False
    for place, cell in enumerate(cells):
        below = [row[place] for row in body if place < len(row)]
        if not cell or not below:
            continue
        if is_image_name(below[0]):
            if folder_of(cell) and (fits or folder_of(cell) in map(folder_of, below)):
                return True
            similar = fits and (_shape(cell) in map(_shape, below) or _is_stem(cell, folder))
        elif is_number(cell):
            if fits and not counts_the_rows and all(map(is_number, below)):
                return True
            similar = False
        elif (cell in below and cell.lower() not in FLAGS) or (fits and cell.lower() in ("true", "false", "yes")):
            return True
        else:
            similar = fits and _shape(cell) in map(_shape, below) and cell.lower() not in FLAGS
        alike |= similar
        headed |= not similar and means(cell, *HEADINGS)
    return alike and not headed


def folder_of(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"\.\w*$", "", name))


def _is_stem(name: str, folder: Path) -> bool:
    """Whether `name` is a picture in `folder`, but for its suffix."""
    stem = glob.escape(name.rpartition(".")[0] or name)
    return os.path.isfile(folder / name) or any(map(is_image_name, glob.iglob(f"{stem}.*", root_dir=folder)))  # noqa: PTH113, PTH207


def _header(preamble: list[list[str]], body: list[list[str]]) -> list[str]:
    """The last row above the data that is about as wide."""
    narrowest = min(map(len, body), default=0)
    wide = [cells for cells in preamble if len(cells) >= max(2, min(narrowest - 1, 3))]
    wide = [cells for cells in wide if not all(map(is_number, filter(None, cells)))]
    return next(
        (cells for cells in reversed(wide) if any(means(cell, *HEADINGS) for cell in cells)), (wide or [[]])[-1]
    )
