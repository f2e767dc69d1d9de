"""InsightFace's RecordIO files, with a header record or flat, without MXNet."""

import struct
from array import array
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from ifr_jax.data.sources.source import Picture, Source
from ifr_jax.data.tables import iter_rows
from ifr_jax.errors import UserError

_MAGIC = struct.pack("<I", 0xCED7230A)
_CHUNK = struct.Struct("<4sI")  # the magic; a flag in 3 bits and a length in 29
_HEADER = struct.Struct("<If16x")  # the length of a label array that follows; the label if there is none
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def read_recordio(path: Path) -> Source:
    """Walks the whole file first, so that damage shows before any work is done."""
    people: dict[str, array[int]] = defaultdict(lambda: array("q"))
    offsets, size = array("q"), path.stat().st_size
    progress = tqdm(desc="index", total=size, unit="B", unit_scale=True, delay=2, disable=None)
    with path.open("rb") as file, progress:
        while (offset := file.tell()) < size:
            offsets.append(offset)
            label, encoded = _read_record(file)
            progress.update(file.tell() - offset)
            if not encoded:  # ranges of keys, which are inexact in large files
                continue
            if not (label >= 0 and label.is_integer()):
                raise UserError(f"{path}: the picture at byte {offset} has the label {label}, not a person's")
            people[str(int(label))].append(offset)
    if (index := path.with_suffix(".idx")).exists():
        _check_index(index, path, np.asarray(offsets))

    def load(offset: int) -> Picture:
        with path.open("rb") as file:
            file.seek(offset)
            return Picture(f"{path} at byte {offset}", _read_record(file)[1])

    return Source(people, f"the RecordIO file {path}", load)


def _read_record(file: BinaryIO) -> tuple[float, bytes]:
    """The label and the encoded picture at the file's position."""
    pieces: list[bytes] = []
    flag = _FIRST
    while flag in (_FIRST, _MIDDLE):
        magic, word = _CHUNK.unpack(_read_exactly(file, _CHUNK.size))
        flag, length = divmod(word, 1 << 29)
        if magic != _MAGIC or flag not in ((_MIDDLE, _LAST) if pieces else (_WHOLE, _FIRST)):
            raise _damaged(file)
        pieces.append(_read_exactly(file, length + -length % 4)[:length])
    record = _MAGIC.join(pieces)  # the writer cut the record wherever it held the magic
    try:
        count, label = _HEADER.unpack_from(record)
        if count:
            (label,) = struct.unpack_from("<f", record, _HEADER.size)
    except struct.error:
        raise _damaged(file) from None
    return label, record[_HEADER.size + 4 * count :]


def _read_exactly(file: BinaryIO, length: int) -> bytes:
    data = file.read(length)
    if len(data) < length:
        raise UserError(f"{file.name} is truncated: it ends inside a record; download or copy it again")
    return data


def _damaged(file: BinaryIO) -> UserError:
    return UserError(f"{file.name} is damaged before byte {file.tell()}, or is not RecordIO: copy it again")


def _check_index(index: Path, path: Path, offsets: np.ndarray) -> None:
    try:
        listed = np.sort(np.fromiter((int(offset) for _, (_, offset) in iter_rows(index)), np.int64))
    except (ValueError, OverflowError) as error:
        raise UserError(f"{index} is damaged: each line needs a key and an offset; copy it again") from error
    if np.array_equal(listed, offsets):
        return
    counts = f"{index} lists {len(listed):,} records and {path} holds {len(offsets):,}"
    if np.array_equal(listed[: len(offsets)], offsets):
        raise UserError(f"{path} is truncated: {counts}; download or copy it again")
    raise UserError(f"the index does not match: {counts}, at other offsets; use two files of one download")
