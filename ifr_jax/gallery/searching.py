"""The nearest entries to each query, and whether any of them is the same person."""

import dataclasses
import itertools
import logging
import numbers
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.data.faces import Alignment, Face
from ifr_jax.data.given import split
from ifr_jax.data.images import NoFaceError, PictureError, is_image_name
from ifr_jax.decisions.calibration import Calibration, Visibility
from ifr_jax.decisions.verdict import DEFAULT_FAR, check_rate, too_little_seen
from ifr_jax.errors import UserError
from ifr_jax.gallery.compatibility import check_model, searchable
from ifr_jax.gallery.embedding import BlankError, account, embed_files, listed, pictures_in, read_pictures
from ifr_jax.gallery.stored import Gallery
from ifr_jax.recognizer import Recognizer
from ifr_jax.similarity import unit

_QUERIES_AT_ONCE = 16  # their scores take a small share of the memory that the embeddings do
_ENTRIES_AT_ONCE = 8192  # whose thresholds stay in the processor's cache
_MOST_CHECKED = 10_000  # entries; of a larger gallery, only the files of those in the answers are looked at
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """An entry, which is face `number` of the `count` in its picture. Format 1 has no boxes or numbers."""

    path: str
    person: str | None
    box: list[int] | None
    number: int | None
    count: int | None
    aligned_by: str | None
    row: int  # in the gallery
    score: float
    threshold: float | None  # None without a calibration
    match: bool | None  # None without one, or if too little is in view in both faces
    stale: str | None  # "gone" or "changed", of its file


@dataclasses.dataclass(frozen=True)
class Answer:
    query: str
    answer: str  # "match", "unknown", "cannot tell" or "not calibrated"
    person: str | None = None  # of a match; None too if that entry has no name
    best: Candidate | None = None  # the match
    matches: list[Candidate] = dataclasses.field(default_factory=list)  # the nearest, whether they match or not
    cannot_tell: str | None = None
    face: dict[str, Any] | None = None  # the query's `box`, `number`, `count` and `aligned_by`

    def __bool__(self) -> bool:
        """So that `if answer:` accepts nobody by mistake."""
        return self.best is not None


@dataclasses.dataclass(frozen=True)
class Search:
    answers: list[Answer]  # in the order of the queries
    entries: int
    far: float | None  # the share of strangers' queries that match anyone; None without a calibration
    far_per_entry: float | None
    extrapolated: bool  # whether that is finer than the calibration's pairs support
    stale: dict[str, str]  # "gone" or "changed", by path
    skipped: list[dict[str, str]]  # of the pictures that were given as the gallery
    fallbacks: list[str]  # the entries that were taken as crops for want of a face
    notes: list[str]  # what to know before relying on the answers


def identify(
    model: Recognizer,
    queries: Any,
    gallery: Any,
    alignment: Alignment | None = None,
    *,
    far: float = DEFAULT_FAR,
    top: int = 10,
    every_face: bool = False,
) -> Search:
    """Who each query is, such that a share `far` of strangers' queries matches anyone in the gallery.

    Args:
        queries: pictures, or folders of them. A faulty one gets "cannot tell"; if none can be read, that is an error.
        gallery: a `Gallery`, its file, or pictures and folders to embed now.
        top: how many of the nearest to list. A person counts once, with their nearest face.
        every_face: an answer for each face of a query, not only for its main one.
    """
    check_rate(far, None)
    pictures, known = _opened(model, queries, gallery, alignment, top)
    calibration, entries = model.calibration if known.mirror else None, len(known.paths)
    # The chance of any false match is at most the sum of the entries' chances, however alike these are.
    each = far / max(entries, 1)
    ranker = _Ranker(model, known, calibration, each, top, by_person=True)
    answers = list(ranker.answers(_queries(pictures, alignment, every_face)))
    if ranker.unreadable and len(ranker.unreadable) == len(answers):
        raise ranker.unreadable[0]
    made = account(known)
    return Search(
        answers,
        entries,
        far=far if calibration else None,
        far_per_entry=each if calibration else None,
        extrapolated=bool(calibration and each < calibration.finest_rate),
        stale=_stale(known, answers),
        skipped=made["skipped"],
        fallbacks=made["fallbacks"],
        notes=_notes(model, known, calibration, each),
    )


def search(model: Recognizer, query: Any, gallery: Any, alignment: Alignment | None = None, top: int = 10) -> list:
    """The paths and cosines of the `top` nearest entries; for several queries, such a list for each.

    It takes what `identify` does. One faulty query among several is logged, and has an empty list.
    """
    pictures, known = _opened(model, query, gallery, alignment, top)
    single = isinstance(query, Face) or (split(query)[1] and not (_is_path(query) and Path(query).is_dir()))
    found: Iterable[Face | PictureError] = _queries(pictures, alignment, False)
    if single and isinstance(first := (found := list(found))[0], PictureError):
        raise first
    answers = list(_Ranker(model, known, None, 0, top, by_person=False).answers(found))
    lines = listed("Skipped", [str(answer.cannot_tell) for answer in answers if answer.face is None])
    for line in lines + stale_lines(_stale(known, answers)):
        _log.warning("%s", line)
    nearest = [[(entry.path, entry.score) for entry in answer.matches] for answer in answers]
    return nearest[0] if single else nearest


def stale_lines(stale: dict[str, str]) -> list[str]:
    title = "Stale entries, which still hold the faces as they were"
    return listed(title, [f"{path}: {state}" for path, state in stale.items()])


@dataclasses.dataclass
class _Ranker:
    model: Recognizer
    gallery: Gallery
    calibration: Calibration | None
    far: float  # for each entry
    top: int
    by_person: bool
    unreadable: list[PictureError] = dataclasses.field(default_factory=list)

    def answers(self, queries: Iterable[Face | PictureError]) -> Iterator[Answer]:
        remaining = iter(queries)
        while batch := list(itertools.islice(remaining, _QUERIES_AT_ONCE)):
            ranked = self._ranked([query for query in batch if isinstance(query, Face)])
            for query in batch:
                if isinstance(query, Face):
                    yield next(ranked)
                    continue
                if not isinstance(query, NoFaceError | BlankError):
                    self.unreadable.append(query)
                yield Answer(query.name, "cannot tell", cannot_tell=str(query))

    def _ranked(self, faces: list[Face]) -> Iterator[Answer]:
        features, _, seen = self.model.encode(faces, self.gallery.mirror)
        scores = unit(features) @ self.gallery.embeddings.T
        passing = np.zeros(scores.shape, bool)
        for start in range(0, scores.shape[1] if self.calibration else 0, _ENTRIES_AT_ONCE):
            rows = slice(start, start + _ENTRIES_AT_ONCE)
            thresholds, unclear = self._conditions(seen, rows)
            passing[:, rows] = (scores[:, rows] > thresholds) & ~unclear
        for index, face in enumerate(faces):
            yield self._answer(face, None if seen is None else seen[index : index + 1], scores[index], passing[index])

    def _conditions(self, seen: Visibility, rows: slice) -> tuple[Any, np.ndarray]:
        """For some queries and entries: any thresholds, and whether too little is in view in both faces."""
        stored = None if self.gallery.visibility is None else self.gallery.visibility[rows]
        unclear, stored = too_little_seen(seen, stored, self.model.used), stored if self.model.encoder.sees else None
        return self.calibration and self.calibration.threshold(self.far, seen, stored), unclear

    def _answer(self, face: Face, seen: Visibility, scores: np.ndarray, passing: np.ndarray) -> Answer:
        def candidate(row: int) -> Candidate:
            threshold, unclear = self._conditions(seen, slice(row, row + 1))
            return Candidate(
                **self.gallery.describe(row),
                row=row,
                score=scores[row].item(),
                threshold=None if threshold is None else threshold.item(),
                match=None if threshold is None or unclear.item() else passing[row].item(),
                stale=self.gallery.stale([row]).get(row),
            )

        nearest = self._nearest(scores)
        where = {name: getattr(face, name) for name in ("box", "number", "count", "aligned_by")}
        answer = Answer(face.name, "not calibrated", matches=[candidate(row) for row in nearest], face=where)
        if len(rows := np.flatnonzero(passing)):
            best = candidate(int(rows[scores[rows].argmax()]))
            return dataclasses.replace(answer, answer="match", person=best.person, best=best)
        if nearest and self._conditions(seen, slice(nearest[0], nearest[0] + 1))[1].item():
            reason = "too little of the face is in view in both the query and its nearest entry"
            return dataclasses.replace(answer, answer="cannot tell", cannot_tell=reason)
        return dataclasses.replace(answer, answer="unknown") if self.calibration else answer

    def _nearest(self, scores: np.ndarray) -> list[int]:
        """The best rows in order. Only as many are sorted as it takes to find so many people."""
        best: dict[object, int] = {}
        count = self.top
        while len(best) < self.top and count < 8 * max(len(scores), self.top):
            least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
            rows = np.flatnonzero(scores >= least)
            for row in rows[np.argsort(-scores[rows], kind="stable")].tolist():
                best.setdefault((self.by_person and self.gallery.names[row]) or row, row)
                if len(best) == self.top:
                    break
            count *= 8
        return list(best.values())


def _opened(
    model: Recognizer, queries: Any, gallery: Any, alignment: Alignment | None, top: int
) -> tuple[Any, Gallery]:
    check_model(model)
    if not isinstance(top, numbers.Integral) or top < 1:
        raise UserError(f"`top` is {top!r}: give how many to list, 1 or more")
    pictures = pictures_in(queries)
    if isinstance(gallery, Gallery):
        return pictures, searchable(gallery, model, "the gallery")
    if _is_path(gallery) and not Path(gallery).is_dir() and not is_image_name(Path(gallery).name):
        return pictures, searchable(Gallery.open(gallery), model, os.fspath(gallery))
    return pictures, embed_files(model, gallery, alignment, by_part=False)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _queries(pictures: Iterable[Any], alignment: Alignment | None, every_face: bool) -> Iterator[Face | PictureError]:
    for found in read_pictures(pictures, alignment):
        if isinstance(found, PictureError):
            yield found
        else:
            yield from found if every_face else [max(found, key=lambda face: face.main)]


def _stale(gallery: Gallery, answers: list[Answer]) -> dict[str, str]:
    if len(gallery.paths) <= _MOST_CHECKED:
        return {str(gallery.paths[row]): state for row, state in gallery.stale().items()}
    shown = (entry for answer in answers for entry in (*answer.matches, answer.best))
    return {entry.path: entry.stale for entry in shown if entry and entry.stale}


def _notes(model: Recognizer, gallery: Gallery, calibration: Calibration | None, far_per_entry: float) -> list[str]:
    if not gallery.mirror:
        return ["No decision: thresholds are learned with mirror images, and this gallery was made without them."]
    if calibration is None:
        parts = " for these parts" * (not model.used.all())
        command = "ifr calibrate MODEL --data DATA" + " --part ..." * bool(parts)
        return [f"No decision: this model has no threshold{parts}. `{command}` learns one."]
    notes = []
    if far_per_entry < calibration.finest_rate:
        notes.append(
            f"The threshold is extrapolated: this gallery needs a false-match rate of {far_per_entry:.2g} for each "
            f"entry, and the calibration measured rates down to {calibration.finest_rate:.2g}."
        )
    if gallery.model != model.fingerprint or (gallery.visibility is not None and not model.encoder.sees):
        notes.append(
            "The gallery has entries from this model's source or conversion. The threshold is this model's own, and "
            "takes a source's entries to be in full view."
        )
    if not model.encoder.sees and calibration.excess:
        times = max(calibration.excess.values())
        notes.append(f"This model cannot see covers. Two covered strangers match up to {times:.0f} times as often.")
    return notes
