"""Pair lists: LFW's, which give names and numbers, and those that give pictures."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ifr_jax.data.columns import FLAGS, Column, Table, means, plain, whole
from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation.people import People, name_people
from ifr_jax.evaluation.protocols import PairBenchmark, Pairs
from ifr_jax.evaluation.readers.lists import find_files, likeliest_folder
from ifr_jax.evaluation.sources import ImageFiles

_ALIGNED, _FOLDERS = "aligned images", ("images", "lfw", ".")
_LFW_HEADING = re.compile(
    r"(?!fold).*(name|person|subject|identity|num|image|img|pic|first|second|other).*|(id|i|j|n)\d?"
)
_NEGATED = re.compile(r"(is)?(diff|mismatch|impost|not|non).*")
_SLLFW_PAIRS, _SLLFW_RUN = 6000, 300


class _Listed(NamedTuple):
    firsts: Sequence[str]
    seconds: Sequence[str]
    same: Sequence[bool]
    reading: str  # in words


def read_pair_list(path: Path, images: Path | None, alignment: Alignment) -> PairBenchmark:
    # CALFW and CPLFW ship aligned faces beside the photographs, which their landmarks belong to.
    aligns_itself = alignment.landmarks or alignment.detect or alignment.detector
    order = (*_FOLDERS, _ALIGNED) if aligns_itself else (_ALIGNED, *_FOLDERS)
    listed = _read_pairs(Table(path, images))
    names, faces = np.unique([listed.firsts, listed.seconds], return_inverse=True)
    folder = likeliest_folder(names.tolist(), [images] if images else [path.parent / name for name in order])
    pairs = Pairs(faces[0], faces[1], np.array(listed.same))
    pairs.check(path.name)
    people = name_people(names.tolist(), *pairs[:3]) or People.joined(len(names), *pairs[:3])
    files = ImageFiles(find_files(names.tolist(), [folder]), alignment)
    return PairBenchmark(path.name, files, pairs, people, f"{listed.reading}; pictures from {folder}")


def _read_pairs(table: Table) -> _Listed:
    if not table.sample:
        raise UserError(f"{table.path} holds no pairs. A pair list has lines like `name 1 2` or `a.jpg b.jpg 0`.")
    lines, columns = table.columns()
    pictures = [columns[place] for place in table.pictures]
    others = [column for column in columns if column not in pictures and any(column.cells)]
    if others and others[0].place == 0 and _is_index(others[0], cannot_be_people=bool(pictures) or len(others) > 4):
        others = others[1:]
    match pictures:
        case []:
            listed = _read_numbered(table, lines, others)
        case [single]:
            listed = _read_halves(table, lines, single.cells, others)
        case [first, second]:
            if _heads_second(first.heading) and not _heads_second(second.heading):
                first, second = second, first
            label = _label_column(table, lines, others)
            same = _read_labels(table, lines, label)
            listed = _Listed(first.cells, second.cells, same, f"two pictures a line, and the label from {label}")
        case _:
            raise UserError(f"{table.path} names {len(pictures)} pictures on a line: keep the two of each pair.")
    for _, cells in table.preamble:
        counts = [whole(cell) for cell in cells if cell]
        if len(counts) <= 2 and all(count.isdecimal() for count in counts) and counts != ["0", "1"]:
            announced = math.prod(map(int, counts))  # LFW counts the pairs of each kind
            if len(listed.same) not in (2 * announced, announced if pictures else None):
                raise UserError(
                    f"{table.path} announces {2 * announced} pairs in its header and holds {len(listed.same)}. "
                    "Use the whole list, or remove the header."
                )
    return listed


def _heads_second(heading: str) -> bool:
    """The second picture is the one that an occluder covers."""
    return bool(re.search("second|2$", plain(heading)))


def _is_index(column: Column, cannot_be_people: bool) -> bool:
    """Row numbers, also those of a data frame that was shuffled or filtered."""
    distinct = len(set(column.cells)) == len(column.cells) > 3 and all(cell.isdecimal() for cell in column.cells)
    return distinct and (cannot_be_people or column.numbers_the_rows())


def _read_numbered(table: Table, lines: Sequence[int], columns: list[Column]) -> _Listed:
    known = [bool(_LFW_HEADING.fullmatch(plain(column.heading))) for column in columns]
    if sum(known) >= 3:
        columns = [column for column, is_known in zip(columns, known, strict=True) if is_known or not column.heading]
    pairs = []
    for line, *row in zip(lines, *(column.cells for column in columns), strict=True):
        cells = [whole(cell) for cell in row if cell]
        if len(cells) in (3, 4) and not (cells[1].isdecimal() and cells[-1].isdecimal()):  # columns in another order
            words, numbers = ([cell for cell in cells if cell.isdecimal() == kind] for kind in (False, True))
            cells = [*words[:1], *numbers[:1], *words[1:], *numbers[1:]] if len(numbers) == 2 and row[0] else []
        match cells:
            case [name, i, j]:
                pairs.append((_lfw_file(name, i), _lfw_file(name, j), True))
            case [name, i, other, j]:
                pairs.append((_lfw_file(name, i), _lfw_file(other, j), name == other))
            case _:
                raise table.fault(line, "expected `name 1 2`, `name 1 other 2` or `a.jpg b.jpg 0`.")
    firsts, seconds, same = zip(*pairs, strict=True)
    return _Listed(firsts, seconds, same, "names and picture numbers, as in LFW")


def _lfw_file(name: str, number: str) -> str:
    return f"{name}/{name}_{int(number):04}.jpg"


def _label_column(table: Table, lines: Sequence[int], columns: list[Column]) -> Column:
    flags = [column for column in columns if 2 * sum(_flag(cell) is not None for cell in column.cells) > len(lines)]
    flags = [column for column in flags if not means(column.heading, "other")]
    varied = [column for column in flags if len(set(map(_flag, column.cells)) - {None}) > 1]
    headed = [column for column in columns if means(column.heading, "same")]
    candidates = [column for column in headed if column in flags] or headed or varied or flags or columns[:1]
    if not candidates:
        raise UserError(f"{table.path} has no labels: end each line in 1 for one person, or 0 for two people.")
    label = candidates[0]
    for rival in candidates[1:]:
        if list(map(_flag, rival.cells)) != list(map(_flag, label.cells)):
            raise UserError(f"{table.path}: {label} and {rival} could both be the label; head only that one `same`.")
    if _NEGATED.fullmatch(plain(label.heading)):
        raise UserError(f"{table.path}: {label} seems to mark two people. Give 1 for one person, headed `same`.")
    return label


def _flag(cell: str) -> bool | None:
    return FLAGS.get(whole(cell).lower())


def _read_labels(table: Table, lines: Sequence[int], column: Column) -> list[bool]:
    cells = [whole(cell) for cell in column.cells]
    for line, cell in zip(lines, cells, strict=True):
        if _flag(cell) is None:
            raise table.fault(line, f"the label is {cell!r}; give 1 for one person, or 0 for two people.")
    if {"0", "-1"} <= set(cells):
        raise table.fault(lines[cells.index("-1")], "the labels 0 and -1 both occur; keep one, for two people.")
    return [bool(_flag(cell)) for cell in cells]


def _read_halves(table: Table, lines: Sequence[int], names: Sequence[str], others: list[Column]) -> _Listed:
    """Each picture has a line. CALFW and CPLFW add the fold of a match, or 0; SLLFW adds nothing."""
    if len(names) % 2:
        raise table.fault(lines[-1], "this list has a picture on each line, two lines a pair, and one is left over.")
    firsts, seconds = names[::2], names[1::2]
    if not others:
        return _Listed(firsts, seconds, _labels_by_blocks(table, firsts, seconds), "two lines a pair, as in SLLFW")
    numbers = [column for column in others if whole(column.cells[0]).isdecimal() and not means(column.heading, "other")]
    label = numbers[0] if len(numbers) == 1 else _label_column(table, lines, others)
    folds = ["1" if cell.isdecimal() and int(cell) else cell for cell in map(whole, label.cells)]
    same = _read_labels(table, lines, Column(label.place, label.heading, folds))
    for line, first, second in zip(lines[::2], same[::2], same[1::2], strict=True):
        if first != second:
            raise table.fault(line, "this image's partner is missing from the next line.")
    return _Listed(firsts, seconds, same[::2], f"two lines a pair, and the label from {label}")


def _labels_by_blocks(table: Table, firsts: Sequence[str], seconds: Sequence[str]) -> list[bool]:
    """Equal blocks of matches and of mismatches take turns. The pictures' names tell how long they are."""
    count = len(firsts)
    if count == _SLLFW_PAIRS:
        lengths = [_SLLFW_RUN]
    else:
        lengths = [length for length in range(2, count // 2 + 1) if count % (2 * length) == 0]
    for length in lengths:
        same = np.arange(count) // length % 2 == 0
        if name_people([*firsts, *seconds], np.arange(count), count + np.arange(count), same):
            return same.tolist()
    raise UserError(
        f"{table.path} has pictures but no labels, and is not in SLLFW's blocks of matches and mismatches. "
        "Give lines like `a.jpg b.jpg 0`, with 1 for one person."
    )
