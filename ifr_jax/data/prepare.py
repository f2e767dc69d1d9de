"""From any source to aligned faces in one tfds format."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from tqdm import tqdm

from ifr_jax.data.contact_sheet import draw_contact_sheet
from ifr_jax.data.faces import Aligner, Alignment
from ifr_jax.data.images import PictureError, decode_image
from ifr_jax.data.parallel import parallel_map
from ifr_jax.data.people import read_people
from ifr_jax.data.prepared import open_prepared
from ifr_jax.data.sources.opening import asks_for_lfw, open_source
from ifr_jax.data.sources.source import Layout, Source, TfdsFields
from ifr_jax.data.staging import staged
from ifr_jax.data.summary import CONTACT_SHEET, DOUBTFUL_LIST, SKIPPED_LIST, Summary
from ifr_jax.data.tally import FALLBACK, SEVERAL, printable, way_of
from ifr_jax.data.writer import StoredFace, Writer
from ifr_jax.errors import UserError
from ifr_jax.files import AnyPath, as_path, check_writable
from ifr_jax.geometry.template import FACE_SIZE

_JPEG_QUALITY = 95
_DOUBTS = {
    FALLBACK: "{face.name}: no landmarks were found, so it was taken as a crop",
    SEVERAL: "{face.name}: face {face.number} of {face.count}, from the left, was taken",
}
_HOPELESS = 200  # faults before the first good picture


def prepare(
    source: AnyPath,
    out: AnyPath,
    *,
    alignment: Alignment = Alignment(),
    people: AnyPath | None = None,
    min_faces: int = 1,
    images: AnyPath | None = None,
    person_column: str | int | None = None,
    person_level: int | Sequence[int] = (),
    named: bool = True,
    fields: TfdsFields = TfdsFields(),  # noqa: B008
    max_skipped: float | None = None,
) -> Summary:
    """Aligns the faces of `source` and writes them to the folder `out`.

    Args:
        source: person folders, a folder of pictures without names, a list of path and person, RecordIO,
            CelebA's folder, a tfds folder, or the string "lfw", "celeb_a" or "tfds:NAME", which download.
        people: a list of the people to keep.
        min_faces: people with fewer good faces are left out.
        images: where a list's relative paths start, if not beside it.
        person_column: the heading, or the number from 1, of the list's column that names the person.
        person_level: which of a picture's folders names the person, counted from 1 below `source`; or several.
        named: if False, the folders in `source` are not people.
        fields: where a tfds source keeps what.
        max_skipped: the share of pictures that may be faulty. By default 5%, or a few in a small set.
    """
    if "://" in str(out):
        raise UserError(f"--out {out} is remote: prepare into a local folder, then copy that there")
    source = source if isinstance(source, str) else as_path(source, "the source")
    out = as_path(out, "the output")
    people, images = (None if given is None else as_path(given) for given in (people, images))
    levels = [person_level] if isinstance(person_level, int) else person_level
    check_writable(out.resolve().parent)
    if asks_for_lfw(source) and alignment == Alignment():
        alignment = Alignment(detect=True)
    with staged(out) as folder, closing(Writer(folder)) as writer:
        aligner = Aligner(alignment)
        everyone = open_source(source, out.parent, Layout(images, person_column, levels, named), fields)
        if not everyone.people:
            raise UserError(f"{source} holds no pictures: check the path")
        chosen = _choose(everyone, people, min_faces)
        faults = _write_faces(chosen, aligner, writer, min_faces, max_skipped)
        if not writer.counts:
            raise UserError(f"nobody in {source} has {min_faces} good faces: lower --min-faces")
        if alignment.landmarks and not writer.with_landmarks:
            raise UserError(f"{alignment.landmarks} names no picture of {source}: is it the right list?")
        counts = writer.finish(chosen.named).counts
        draw_contact_sheet(open_prepared(folder), folder / CONTACT_SHEET)
        skipped = [*everyone.strays, *faults]
        for name, lines in (SKIPPED_LIST, list(map(str, skipped))), (DOUBTFUL_LIST, writer.doubts):
            if lines:
                (folder / name).write_text("".join(printable(line) + "\n" for line in lines), "utf-8")
    return Summary(
        out=str(out),
        read=chosen.origin,
        named=chosen.named,
        faces=sum(counts),
        people=len(counts),
        faces_per_person={"min": min(counts), "median": float(np.median(counts)), "max": max(counts)},
        with_landmarks=writer.with_landmarks,
        aligned_by=dict(writer.ways),
        skipped=len(skipped),
        reasons=dict(Counter(fault.reason for fault in skipped).most_common()),
        left_out=len(everyone) - sum(counts) - len(faults),
        notes=list(chosen.notes),
    )


def _choose(source: Source, people: Path | None, min_faces: int) -> Source:
    """The people asked for, in the order of their classes: by name, with 9 before 10."""
    if not source.named and (people or min_faces > 1):
        raise UserError(f"{source.origin} have no names: leave out --people and --min-faces")
    names, notes = set(source.people), list(source.notes)
    if people:
        names, missing = read_people(people, source.people)
        if missing:
            notes.append(f"Names in {people} that the source lacks: {len(missing):,}, such as {missing[-1]!r}.")
    order = sorted(names, key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name))
    kept = {name: source.people[name] for name in order if len(source.people[name]) >= min_faces}
    return replace(source, people=kept, notes=notes)


def _write_faces(
    source: Source, aligner: Aligner, writer: Writer, min_faces: int, max_skipped: float | None
) -> list[PictureError]:
    """Returns the faults of the pictures that were skipped."""
    total = len(source)
    limit = max(0.05 * total, min(10, total // 3), 1) if max_skipped is None else max_skipped * total
    faults: list[PictureError] = []
    seen = 0

    def good_faces(count: int) -> Iterator[StoredFace]:
        nonlocal seen
        for result in islice(results, count):
            seen += 1
            progress.update()
            if isinstance(result, StoredFace):
                yield result
                continue
            faults.append(result)
            if len(faults) > limit or len(faults) == seen == (total if max_skipped else min(total, _HOPELESS)):
                raise _too_many(faults, seen)

    results = parallel_map(partial(_store, source, aligner), chain.from_iterable(source.people.values()))
    with closing(results), tqdm(desc="prepare", total=total, unit="face", delay=1, disable=None) as progress:
        for name, keys in source.people.items():
            faces = good_faces(len(keys))
            enough = list(islice(faces, max(min_faces, 1)))
            if len(enough) == max(min_faces, 1):
                writer.add_person(name, chain(enough, faces))
    return faults


def _too_many(faults: list[PictureError], seen: int) -> UserError:
    ((reason, _),) = Counter(fault.reason for fault in faults).most_common(1)
    example = next(fault for fault in faults if fault.reason == reason)
    remedy = "" if len(faults) == seen else ". To go on without them, raise --max-skipped"
    return UserError(f"{len(faults):,} of the first {seen:,} pictures are unusable, such as {example}{remedy}")


def _store(source: Source, aligner: Aligner, key: Any) -> StoredFace | PictureError:
    try:
        name, encoded, landmarks = source.load(key)
        plain = _decode_plain_crop(encoded)
        face = aligner.face(decode_image(encoded, name) if plain is None else plain, name, landmarks)
    except PictureError as fault:
        return fault.detached()
    if face.image is not plain:
        encoded = simplejpeg.encode_jpeg(face.image, _JPEG_QUALITY, colorsubsampling="420")
    way = way_of(face)
    return StoredFace(encoded, face.landmarks, way, _DOUBTS.get(way, "").format(face=face))


def _decode_plain_crop(encoded: bytes) -> np.ndarray | None:
    """The pixels of a JPEG that can be stored as it is: one that training's own decoder reads rightly."""
    with suppress(ValueError, KeyError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(encoded)
        rotatable = b"Exif\0\0" in encoded or b"tiff:Orientation" in encoded
        if height == width == FACE_SIZE and colours == "YCbCr" and not rotatable:
            return simplejpeg.decode_jpeg(encoded)
    return None
