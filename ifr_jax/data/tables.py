"""The rows and cells of a text list, however it was saved."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ifr_jax.errors import UserError

_QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]


def read_rows(path: str | Path) -> list[Row]:
    """The rows of a UTF-8 list separated by tabs, semicolons, commas or spaces.

    Cells are unquoted and stripped. Empty rows, `# comments` and empty cells at the end of a row are dropped.
    Titles and headers stay: `columns.Table` tells them from data.
    """
    return list(iter_rows(path))


def iter_rows(path: str | Path) -> Iterator[Row]:
    """As `read_rows`, one at a time."""
    separator = separator_of(path)
    for number, line in _lines(path):
        try:
            cells = _split(line, separator if separator in line else " ")
        except csv.Error as error:
            raise UserError(f"{path}, line {number}: {error}; check its quotes") from error
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(number, cells)


def separator_of(path: str | Path) -> str:
    """The separator that most rows hold, judged away from the top, where titles stand."""
    lines = [_QUOTED.sub("", line) for _, line in islice(_lines(path), 200)]
    body = lines[len(lines) // 2 :]
    return next((mark for mark in "\t;," if 2 * sum(mark in line for line in body) > len(body)), " ")


def _lines(path: str | Path) -> Iterator[tuple[int, str]]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip() and not line.startswith(("# ", "sep=", "```")):
                    yield number, line.rstrip("\n ")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: if it is a list, save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from error


def _split(line: str, separator: str) -> list[str]:
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]
