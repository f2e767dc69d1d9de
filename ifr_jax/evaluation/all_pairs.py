"""Verification over all pairs of a prepared data set: many more pairs than a list has, so a steadier TAR."""

import numpy as np

from ifr_jax.data.prepared import Prepared
from ifr_jax.errors import UserError
from ifr_jax.evaluation.features import Model
from ifr_jax.evaluation.metrics import Roc, roc
from ifr_jax.evaluation.occluders import Occluder, occlude
from ifr_jax.similarity import cosine

_FACES_EACH, _MAX_FACES, _BATCH = 5, 3000, 256


class AllPairs:
    """The first five faces of each person, up to 3,000 faces."""

    def __init__(self, data: Prepared) -> None:
        self._data = data
        self.faces = np.flatnonzero(data.ranks < _FACES_EACH)[:_MAX_FACES]
        self.first, self.second = np.triu_indices(len(self.faces), 1)
        self.same = data.labels[self.faces[self.first]] == data.labels[self.faces[self.second]]
        if self.same.all() or not self.same.any():
            raise UserError(f"{data.path} needs two people, one of them with two faces: prepare more faces")

    def embed(self, model: Model, occluder: Occluder | None = None) -> np.ndarray:
        parts = []
        for start in range(0, len(self.faces), _BATCH):
            images, _, landmarks = self._data.read(self.faces[start : start + _BATCH])
            parts.append(model.features(occlude(images, landmarks, occluder, start) if occluder else images))
        return np.concatenate(parts)

    def roc(self, firsts: np.ndarray, seconds: np.ndarray) -> Roc:
        """The curve of cosines, each pair taking one face from `firsts` and the other from `seconds`."""
        return roc(cosine(firsts, seconds)[self.first, self.second], self.same)
