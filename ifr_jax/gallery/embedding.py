"""From pictures to a gallery's entries, with an account of every picture that is skipped or doubtful."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ifr_jax.data.faces import Alignment, Face, read_every_face
from ifr_jax.data.given import split
from ifr_jax.data.images import PictureError, walk_images
from ifr_jax.data.tally import FALLBACK, printable
from ifr_jax.decisions.verdict import is_blank
from ifr_jax.errors import UserError
from ifr_jax.gallery.compatibility import check_model, maker_of
from ifr_jax.gallery.stamps import STAMP, stamp_of
from ifr_jax.gallery.stored import PLACE, Gallery
from ifr_jax.recognizer import Recognizer
from ifr_jax.similarity import unit

_FACES_AT_ONCE = 1024
_MOST_LISTED = 20
_log = logging.getLogger(__name__)


def embed_files(
    model: Recognizer, paths: Any, alignment: Alignment | None = None, mirror: bool = True, *, by_part: bool = True
) -> Gallery:
    """One entry for each face of some pictures, and of all the pictures in folders, in that order.

    A faulty picture is logged and listed in the result's `skipped`; if all are faulty, that is an error.
    With `by_part`, the entries of a model that splits by part can later be searched by any of its parts.
    """
    check_model(model)
    skipped: list[PictureError] = []

    def faces() -> Iterator[tuple[str, Face]]:
        for found in read_pictures(pictures_in(paths), alignment):
            if isinstance(found, PictureError):
                skipped.append(found)
            else:
                yield from (("", face) for face in found)

    gallery = embed_faces(model, faces(), mirror, by_part, skipped)
    log_faults(gallery)
    return gallery


def pictures_in(given: Any) -> Iterable[Any]:
    """The pictures one by one, with those in each folder in its place. Wrong paths in a list are refused at once."""
    items = [given] if isinstance(given, Face | Gallery) else split(given)[0]
    pictures = (picture for item in items for picture in _opened(item))
    return pictures if isinstance(items, Iterator) else list(pictures)


def read_pictures(pictures: Iterable[Any], alignment: Alignment | None) -> Iterator[list[Face] | PictureError]:
    """`read_every_face` with a progress bar. A blank picture is a fault: it would match every other blank one."""
    total = len(pictures) if isinstance(pictures, list) else None
    for number, found in enumerate(tqdm(read_every_face(pictures, alignment), total=total, unit="picture", delay=2), 1):
        if isinstance(found, PictureError):
            yield found
            continue
        named = [face if face.name else dataclasses.replace(face, name=f"picture {number}") for face in found]
        yield [face for face in named if not is_blank(face.image)] or BlankError(named[0].name)


class BlankError(PictureError):
    def __init__(self, name: str) -> None:
        super().__init__(name, "no face found", "it is all but one colour")


def embed_faces(
    model: Recognizer, faces: Iterable[tuple[str, Face]], mirror: bool, by_part: bool, skipped: Sequence[PictureError]
) -> Gallery:
    """The entries of faces, each with its person. `skipped` is complete once the `faces` are."""
    by_part = by_part and model.encoder.splits and bool(model.used.all())
    rows, remaining = [], iter(faces)
    embeddings: list[np.ndarray] = []
    parts, seen = [], []
    while (batch := list(itertools.islice(remaining, _FACES_AT_ONCE))) or not embeddings:
        features, vectors, visibility = model.encode([face for _, face in batch], mirror, by_part=by_part)
        embeddings.append(unit(features))
        seen.append(visibility)
        if vectors is not None:
            lengths = np.linalg.norm(features, axis=1).clip(np.finfo(np.float32).tiny)
            parts.append((vectors / lengths[:, None, None]).astype(np.float16))
        for person, face in batch:
            rows.append((face.name, person, (face.box, face.number, face.count, face.aligned_by), *stamp_of(face)))
    if skipped and not rows:
        raise skipped[0] if len(skipped) == 1 else UserError(f"all {len(skipped):,} pictures are faulty. {skipped[0]}")
    paths, names, places, files, stamps = ([row[column] for row in rows] for column in range(5))
    return Gallery(
        np.array(paths, str),
        np.concatenate(embeddings),
        model.fingerprint,
        mirror=mirror,
        maker=maker_of(model),
        names=np.array(names, str),
        places=np.array(places, PLACE),
        files=np.array(files, bytes),
        stamps=np.array(stamps, STAMP),
        visibility=np.concatenate(seen) if model.encoder.sees else None,  # type: ignore[arg-type]
        parts=list(np.concatenate(parts).swapaxes(0, 1)) if parts else None,
        skipped=tuple(skipped),
    )


def account(gallery: Gallery) -> dict[str, list]:
    """The pictures that were skipped, or taken as crops for want of a face, and the entries from groups."""
    return {
        "skipped": [{"path": fault.name, "reason": fault.reason} for fault in gallery.skipped],
        "fallbacks": gallery.paths[gallery.places["aligned_by"] == FALLBACK.encode()].tolist(),
        "from_groups": [gallery.describe(row) for row in np.flatnonzero(gallery.places["count"] > 1).tolist()],
    }


def log_faults(gallery: Gallery) -> None:
    lines = listed("Skipped", [str(fault) for fault in gallery.skipped])
    for line in lines + listed("Taken as crops, since no face was found", account(gallery)["fallbacks"]):
        _log.warning("%s", line)


def listed(title: str, items: Sequence[str]) -> list[str]:
    """Lines that count the items and show the first of them; none for none."""
    more = [f"  and {len(items) - _MOST_LISTED:,} more"] * (len(items) > _MOST_LISTED)
    return [f"{title}: {len(items):,}", *(f"  {printable(item)}" for item in items[:_MOST_LISTED]), *more] * bool(items)


def _opened(item: Any) -> list[Any]:
    if isinstance(item, Gallery):
        raise UserError("a Gallery is embedded already: give pictures here")
    if not isinstance(item, str | os.PathLike):
        return [item]
    if not (path := Path(item)).exists():
        raise UserError(f"{printable(str(path))} does not exist: check the path")
    found = [str(Path(file)) for file in walk_images(str(path))] if path.is_dir() else [str(path)]
    if not found:
        raise UserError(f"{printable(str(path))} holds no pictures: check the path")
    return found
