"""People by name: lists of them, and who among them a model was trained on."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import zip_longest
from pathlib import Path

from ifr_jax.data.columns import HEADINGS, Column, means, plain, whole
from ifr_jax.data.tables import read_rows, separator_of
from ifr_jax.errors import UserError


def count_in_training(names: Iterable[str] | None, trained_on: Iterable[str] | None) -> int | None:
    """How many of `names` are among a model's `people`, or None if that cannot be known.

    Letter case, spaces and punctuation do not count. Bare numbers say nothing, as every set numbers its own
    people; nor does it that codes such as `n000123` differ from names.
    """
    asked, known = ({plain(_composed(name)) for name in side or ()} for side in (names, trained_on))
    if any(2 * sum(name.isdecimal() for name in side) >= len(side) for side in (asked, known)):
        return None
    if count := len(asked & known):
        return count
    codes = [[re.sub(r"\d+", "0", name) for name in side if re.search(r"\d", name)] for side in (asked, known)]
    coded = 2 * len(codes[0]) > len(asked) or 2 * len(codes[1]) > len(known)
    return None if coded and set(codes[0]).isdisjoint(codes[1]) else 0


def read_people(path: Path, known: Collection[str]) -> tuple[set[str], list[str]]:
    """The `known` people that a list names, and its other names, which may include a title.

    A line has a bare name, a name and a count as in LFW's `peopleDevTrain.txt`, or the columns of a table.
    """
    rows = [[_composed(cell) for cell in row.cells] for row in read_rows(path)]
    # Where names have counts, a lone number counts the names below it and is nobody's name.
    if 2 * sum(len(cells) > 1 and whole(cells[-1]).isdecimal() for cells in rows) >= len(rows):
        rows = [cells for cells in rows if len(cells) > 1 or not cells[0].isdecimal()]
    headers = (at for at, cells in enumerate(rows[:10]) if _is_header(cells, known))
    start = next(headers, -1) + 1
    header, rows = rows[start - 1] if start else [], rows[start:]
    cells_by_place = enumerate(zip_longest(*rows, fillvalue=""))
    columns = [Column(place, "".join(header[place : place + 1]), cells) for place, cells in cells_by_place]
    readings = [column for column in columns if means(column.heading, "person")]
    if not readings:
        # A data frame leaves the heading of its row numbers empty.
        readings = [c for c in columns if not means(c.heading, "other") and (c.heading or not header)] or columns
        if separator_of(path) == " ":
            readings.insert(0, Column(0, "", [_spaced_name(cells, known) for cells in rows]))
    # Counts can look like numbered people too, so the first column that names some is taken.
    counts = [len({cell for cell in column.cells if cell in known}) for column in readings]
    best = next((column for column, count in zip(readings, counts, strict=True) if 2 * count > max(counts)), None)
    listed = [name for name in best.cells if name] if best else []
    if not (found := {name for name in listed if name in known}):
        raise UserError(f"{path} names nobody in the source: give one name a line, such as {min(known)}")
    return found, [name for name in listed if name not in known]


def _is_header(cells: list[str], known: Collection[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(means(cell, *HEADINGS) for cell in filled) >= len(filled) and not any(c in known for c in filled)


def _spaced_name(cells: list[str], known: Collection[str]) -> str:
    name = " ".join(cells)
    return " ".join(cells[:-1]) if name not in known and len(cells) > 1 and cells[-1].isdecimal() else name


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
