"""A list with a picture's path and its person on each line."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from ifr_jax.data.images import image_column
from ifr_jax.data.sources.source import Source
from ifr_jax.data.tables import iter_rows, separator_of
from ifr_jax.errors import UserError

_PERSON_HEADINGS = ("person", "identity", "subject", "subject_id", "label", "class", "name", "id")


def read_list(path: Path, images: Path | None = None) -> Source:
    """Relative paths start at `images`, or else beside the list."""
    root, spaced = images or path.parent, separator_of(path) == " "
    header: list[str] = []
    owners: dict[str, str] = {}
    for line, cells in iter_rows(path):
        if not owners and image_column(cells) is None:
            header = [] if spaced else [cell.lower() for cell in cells]  # spaces may also stand in a cell
            continue
        picture, person = _picture_and_person(cells, header, spaced)
        if not person:
            raise UserError(
                f"{path}, line {line}: expected a picture's path and a person; "
                "with more columns, use commas or tabs and head the person's with `person`"
            )
        picture = os.path.normpath(root / picture.replace("\\", "/"))
        person = unicodedata.normalize("NFC", person)
        if owners.setdefault(picture, person) != person:
            raise UserError(f"{path}, line {line}: {picture} is also listed as {owners[picture]}; keep one")
    if not owners:
        raise UserError(f"{path} lists no pictures: each line needs a picture's path and a person")
    if not any(map(os.path.exists, owners)):
        raise UserError(f"{path}: no listed picture exists, such as {next(iter(owners))}; give --images DIR")
    people = defaultdict(list)
    for picture in sorted(owners):
        people[owners[picture]].append(picture)
    return Source(people, f"the list {path}")


def _picture_and_person(cells: list[str], header: list[str], spaced: bool) -> tuple[str, str]:
    column = image_column(cells)
    if column is None:
        return "", ""
    others = [cell for place, cell in enumerate(cells) if cell and place != column]
    for heading in _PERSON_HEADINGS:
        if len(header) > 2 and heading in header and (place := header.index(heading)) != column:
            return cells[column], cells[place] if place < len(cells) else ""
    if len(others) == 1:
        return cells[column], others[0]
    after = cells[column + 1 :]
    if spaced and (len(after) == 1 or any(word[:1].isalpha() for word in after)):  # names with spaces
        return " ".join(cells[: column + 1]), " ".join(after)
    return "", ""
