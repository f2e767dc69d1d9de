"""From a benchmark's faces to a model's features, in chunks and through the cache."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from tqdm import tqdm

from ifr_jax.data.faces import Face
from ifr_jax.data.parallel import parallel_map
from ifr_jax.errors import UserError
from ifr_jax.evaluation.cache import Embedded, FeatureCache, digest
from ifr_jax.evaluation.occluders import Occluder, occlude_at
from ifr_jax.evaluation.sources import NO_FACE, FaceSource
from ifr_jax.geometry.template import FIVE_POINTS, five_points

CHUNK = 2048  # faces held at a time: 77 MB


class Model(Protocol):
    """What evaluation needs of a model."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever the features of some face would."""

    @property
    def people(self) -> Sequence[str] | None:
        """The people it was trained on, or None if that is unknown."""

    def features(self, faces: np.ndarray, mirror: bool = True) -> np.ndarray:
        """Features (N, K), not normalised, of uint8 RGB `faces` (N, 112, 112, 3) plus their mirrors."""


@dataclass
class Embedder:
    """Embeds the faces that a protocol asks for, and notes how each was aligned."""

    model: Model
    source: FaceSource
    occluder: Occluder | None = None
    cache: Path | None = None
    mirror: bool = True
    _aligned_by: dict[int, str] = field(default_factory=dict, init=False)

    def features(self, rows: np.ndarray, covered: bool = False) -> np.ndarray:
        """Features (all faces, K), zero but for `rows`, and NaN where no face was found. `covered`: by the occluder."""
        rows, features = np.unique(rows), np.empty((0, 0), np.float32)
        for positions, embedded in self._chunks(rows, self.occluder if covered else None):
            if not features.size:
                features = np.zeros((len(self.source), embedded.features.shape[1]), np.float32)
            features[rows[positions]] = embedded.features
            self._aligned_by.update(zip(rows[positions].tolist(), embedded.aligned_by.tolist(), strict=True))
        return features

    def alignments(self) -> Counter[str]:
        """How many of the faces embedded so far were aligned in each way."""
        return Counter(self._aligned_by.values())

    def names_of(self, way: str) -> list[str]:
        """The faces so far that were aligned in this `way`."""
        return [self.source.name(row) for row in sorted(row for row, one in self._aligned_by.items() if one == way)]

    def _chunks(self, rows: np.ndarray, occluder: Occluder | None) -> Iterator[tuple[np.ndarray, Embedded]]:
        missing = np.ones(len(rows), bool)
        cache = self.cache and FeatureCache(self.cache, self.model.fingerprint)
        if cache:
            keys = self._keys(rows.tolist(), occluder)
            for positions, embedded in cache.load(keys):
                missing[positions] = False
                yield positions, embedded
        remaining = np.flatnonzero(missing)
        if not len(remaining):
            return
        faces = parallel_map(self.source.read, rows[remaining].tolist())
        with tqdm(total=len(remaining), desc="embedding", unit=" faces", leave=False, disable=None) as bar:
            for positions in np.split(remaining, range(CHUNK, len(remaining), CHUNK)):
                chunk = list(itertools.islice(faces, len(positions)))
                embedded = self._embed(chunk, rows[positions].tolist(), occluder)
                if cache:
                    cache.store([keys[position] for position in positions], embedded)
                bar.update(len(positions))
                yield positions, embedded

    def _keys(self, rows: list[int], occluder: Occluder | None) -> list[str]:
        # Only the rectangle depends on a face's place in its benchmark.
        return [
            digest(self.source.identity(row), self.mirror, occluder, occluder == "rectangle" and row) for row in rows
        ]

    def _embed(self, chunk: list[tuple[Face, str]], rows: list[int], occluder: Occluder | None) -> Embedded:
        faces, aligned_by = zip(*chunk, strict=True)
        images = np.stack([face.image for face in faces])
        if occluder:
            points = [FIVE_POINTS if face.landmarks is None else five_points(face.landmarks) for face in faces]
            images = occlude_at(images, np.stack(points), occluder, rows)
        features = np.array(self.model.features(images, self.mirror), np.float32)
        found = np.array(aligned_by) != NO_FACE
        if not np.isfinite(features[found]).all():
            raise UserError("The model's features are not finite. Evaluate a run whose loss stayed finite.")
        features[~found] = np.nan
        return Embedded(features, np.array(aligned_by))
