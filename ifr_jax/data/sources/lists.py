"""A list with a picture's path and its person on each line."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ifr_jax.data.columns import Column, Table, folder_of, is_number, means, plain, whole
from ifr_jax.data.sources.source import Source
from ifr_jax.errors import UserError

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "gallery", "probe", "query"}
_NOBODY = re.compile(r"|nan|NaN|NA|[nN]/[aA]|null|NULL|None|[-?]|-1(\.0+)?|-?inf|#N/A|#\S+[!?]")  # a missing value
_REMEDY = "give --person-column, or head the person's column with `person`"


def read_list(path: Path, images: Path | None = None, person_column: str | int | None = None) -> Source:
    """Relative paths start at `images`, or else beside the list. `person_column` is a heading, or a number from 1."""
    root = images or path.parent
    table = Table(path, root)
    if not table.pictures:
        raise UserError(f"{path} lists no pictures: each line needs a picture's path, with its suffix, and a person")
    lines, columns = table.columns()
    pictures = _picture_column(table, [columns[place] for place in table.pictures], root)
    others = [column for column in columns if any(column.cells) or means(column.heading, "person")]
    others = [column for column in others if column.place not in table.pictures]
    if person_column is not None:
        persons = _chosen_column(path, others, str(person_column))
    else:
        persons = _person_column(path, _with_whole_names(table, others, pictures), pictures)

    owners: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, name, cell in zip(lines, pictures.cells, persons.cells, strict=True):
        if _NOBODY.fullmatch(cell):
            raise table.fault(
                line, f"column {persons.place + 1} has {cell!r} for the person; name one, or drop the line"
            )
        picture, person = _locate(root, name), unicodedata.normalize("NFC", whole(cell))
        if is_number(cell) and spellings.setdefault(person, cell) != cell:  # 1,000 may be one or a thousand
            raise table.fault(line, f"is {cell} the person {spellings[person]}? Write each person in one way")
        if owners.setdefault(picture, person) != person:
            raise table.fault(line, f"{picture} is also listed as {owners[picture]}; keep one")
    if not any(map(os.path.exists, owners)):
        raise UserError(f"{path}: no listed picture exists, such as {next(iter(owners))}; give --images DIR")
    people = defaultdict(list)
    for picture in sorted(owners):
        people[owners[picture]].append(picture)
    return Source(people, f"the list {path}, with the person from {persons} and pictures from {root}")


def _locate(root: Path, name: str) -> str:
    return os.path.normpath(os.path.join(root, name.replace("\\", "/")))  # noqa: PTH118 (millions of rows)


def _picture_column(table: Table, columns: list[Column], root: Path) -> Column:
    found = [column for column in columns if any(Path(_locate(root, name)).exists() for name in column.cells[:20])]
    if len(found) > 1 and found[0].cells != found[1].cells:
        raise UserError(f"{table.path}: {found[0]} and {found[1]} both name pictures; keep one")
    return (found or columns)[0]


def _chosen_column(path: Path, columns: list[Column], wanted: str) -> Column:
    for column in columns:
        if plain(wanted) in (plain(column.heading), str(column.place + 1)):
            return column
    raise UserError(f"--person-column {wanted} is not in {path}: choose from {', '.join(map(str, columns))}")


def _with_whole_names(table: Table, columns: list[Column], pictures: Column) -> list[Column]:
    """In a list that is separated by spaces and has no header, the words after the path may be one name."""
    after = [column for column in columns if column.place > pictures.place]
    if not table.spaced or table.headings or len(after) < 2:
        return columns
    ragged = not all(after[-1].cells)
    numeric = [all(map(is_number, filter(None, column.cells))) for column in after]
    if all(numeric) or (not ragged and (any(numeric) or any(map(_names_splits, after)))):
        return columns
    names = [" ".join(filter(None, words)) for words in zip(*(column.cells for column in after), strict=True)]
    joined, folders = Column(after[0].place, "", names), _folders(pictures)
    if not joined.groups_like(folders) and len(set(folders)) > 1 and any(word.groups_like(folders) for word in after):
        return columns
    return [*columns[: -len(after)], joined]


def _person_column(path: Path, columns: list[Column], pictures: Column) -> Column:
    headed = [column for column in columns if plain(column.heading) == "person"]
    headed = headed or [column for column in columns if means(column.heading, "person")]
    candidates = headed or _likely(columns, pictures)
    if not candidates:
        seen = f", and {' and '.join(map(str, columns[:3]))} can hardly be" if columns else ""
        raise UserError(f"{path} has no column for the person{seen}: {_REMEDY}")
    first = min(candidates, key=lambda column: is_number(column.cells[0]))  # a name says more than its number
    if rivals := [column for column in candidates if not column.groups_like(first.cells)]:
        raise UserError(f"{path}: {first} and {rivals[0]} could both be the person; {_REMEDY}")
    return first


def _likely(columns: list[Column], pictures: Column) -> list[Column]:
    """The columns that could be the person, where no heading says so outright."""
    possible = [column for column in columns if not (means(column.heading, "other") or column.numbers_the_rows())]
    if len(columns) == 1:
        return possible
    sizes = {column.place: len(set(column.cells)) for column in possible}
    hinted = [column for column in possible if means(column.heading, "perhaps person")]
    possible = [
        column
        for column in possible
        if column in hinted or not (sizes[column.place] == 1 or _names_splits(column) or _measures(column.cells))
    ]
    # A column in which nothing recurs is a key, if one that is headed no worse has people with several pictures.
    grouping = [column for column in possible if 1 < sizes[column.place] < len(column.cells)]
    if any(column in hinted for column in grouping):
        folders = _folders(pictures)
        return [column for column in grouping if column in hinted or column.groups_like(folders)]
    if grouping:
        return [column for column in possible if column in grouping or column in hinted or _words(column)]
    return hinted or possible


def _folders(pictures: Column) -> list[str]:
    return list(map(folder_of, pictures.cells))


def _words(column: Column) -> bool:
    return not is_number(column.cells[0])


def _names_splits(column: Column) -> bool:
    return all(cell.lower() in _SPLITS for cell in column.cells)


def _measures(cells: Sequence[str]) -> bool:
    """Numbers with fractions, such as scores or coordinates."""
    return all(map(is_number, cells)) and not all(whole(cell).lstrip("-").isdecimal() for cell in cells)
