"""Cosine scores of pairs of faces, and of templates: sets of faces of one person. Arrays in, arrays out."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse

from ifr_jax.similarity import cosine, unit

Scoring = Literal["insightface", "mean", "nearest"]
# The scores (A, B) between two lists of templates.
Compare = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLOCK = 512  # the templates or faces that one product scores against all their partners
_TILE = 128  # without pooling: the templates along each side of one product


class Templates(NamedTuple):
    """One entry for each face in each template. Templates are numbered from 0, and may be empty."""

    size: int
    template: np.ndarray
    face: np.ndarray  # the row of its features
    media: np.ndarray  # the frames of one video share a number
    confidence: np.ndarray  # the detector's

    def only(self, entries: np.ndarray) -> "Templates":
        return Templates(self.size, *(column[entries] for column in self[1:]))

    def face_counts(self) -> np.ndarray:
        return np.bincount(self.template, minlength=self.size)


def cosines(first: np.ndarray, second: np.ndarray) -> Compare:
    return lambda rows, columns: cosine(first[rows], second[columns])


def compare_templates(features: np.ndarray, templates: Templates, scoring: Scoring) -> Compare:
    if scoring == "nearest":
        return _nearest_faces(features, templates)
    weights = np.ones(len(templates.face))
    if scoring == "insightface":
        media = np.unique(templates.media, return_inverse=True)[1] * templates.size + templates.template
        _, group, frames = np.unique(media, return_inverse=True, return_counts=True)
        weights = templates.confidence / frames[group]
    shape = templates.size, len(features)
    pool = scipy.sparse.csr_array((weights, (templates.template, templates.face)), shape, np.float32)
    pooled = pool @ features
    return cosines(pooled, pooled)


def score_pairs(compare: Compare, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The score of each pair. Matrix products, though most of each goes unused, beat gathering millions."""
    scores = np.empty(len(first), np.float32)
    rows, row_of_pair = _renumbered(first)
    for start in range(0, len(rows), _BLOCK):
        pairs = np.flatnonzero((start <= row_of_pair) & (row_of_pair < start + _BLOCK))
        columns, column_of_pair = _renumbered(second[pairs])
        scores[pairs] = compare(rows[start : start + _BLOCK], columns)[row_of_pair[pairs] - start, column_of_pair]
    return scores


def _renumbered(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without its sort."""
    present = np.bincount(indices) > 0
    return np.flatnonzero(present), (present.cumsum(dtype=np.int32) - 1)[indices]


def _nearest_faces(features: np.ndarray, templates: Templates) -> Compare:
    """The mean of each face's best score in the other template; the best of all if either has one face."""
    counts = templates.face_counts()
    members = np.split(templates.face[np.argsort(templates.template)], counts.cumsum()[:-1])

    def tile(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        a, b = (unit(features[np.concatenate([members[index] for index in side])]) for side in (rows, columns))
        starts_a, starts_b = (counts[side].cumsum() - counts[side] for side in (rows, columns))
        scores = a @ b.T
        best_of_a, best_of_b = np.maximum.reduceat(scores, starts_b, 1), np.maximum.reduceat(scores, starts_a)
        total = np.add.reduceat(best_of_a, starts_a) + np.add.reduceat(best_of_b, starts_b, 1)
        single = np.minimum.outer(counts[rows], counts[columns]) == 1
        mean = total / np.add.outer(counts[rows], counts[columns])
        return np.where(single, np.maximum.reduceat(best_of_a, starts_a), mean)

    def tiles(side: np.ndarray) -> list[np.ndarray]:
        return np.split(side, range(_TILE, len(side), _TILE))

    return lambda rows, columns: np.block([[tile(a, b) for b in tiles(columns)] for a in tiles(rows)])
