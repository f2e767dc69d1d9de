"""Verification over all pairs of a prepared data set: many more pairs than a list has, so a steadier TAR."""

from collections.abc import Iterator

import numpy as np

from ifr_jax.data.batch import Batch
from ifr_jax.data.prepared import Prepared
from ifr_jax.evaluation.metrics import Roc, roc
from ifr_jax.evaluation.occluders import Occluder, occlude
from ifr_jax.similarity import cosine

_FACES_EACH, _MAX_FACES, _BATCH = 5, 3000, 256


class AllPairs:
    """The first five faces of each person, up to 3,000 faces. `people` (classes,) may mark whom to take."""

    def __init__(self, data: Prepared, people: np.ndarray | None = None, most: int = _MAX_FACES) -> None:
        self.data = data
        chosen = True if people is None else people[data.labels]
        self.faces = np.flatnonzero((data.ranks < _FACES_EACH) & chosen)[:most]
        self.labels = data.labels[self.faces]
        self.first, self.second = np.triu_indices(len(self.faces), 1)
        self.same = self.labels[self.first] == self.labels[self.second]

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.same.any() and not self.same.all())

    def batches(self, occluder: Occluder | None = None) -> Iterator[Batch]:
        for start in range(0, len(self.faces), _BATCH):
            batch = self.data.read(self.faces[start : start + _BATCH])
            yield batch._replace(images=occlude(batch.images, batch.landmarks, occluder, start)) if occluder else batch

    def matching(self, count: int) -> list[np.ndarray]:
        """The images (2, 112, 112, 3) of the first two faces of up to so many people."""
        seconds = self.faces[self.data.ranks[self.faces] == 1][:count]
        return [self.data.read([second - 1, second]).images for second in seconds]

    def scores(self, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """Each pair takes one face's features from `firsts` and the other's from `seconds`."""
        return cosine(firsts, seconds)[self.first, self.second]

    def roc(self, firsts: np.ndarray, seconds: np.ndarray) -> Roc:
        return roc(self.scores(firsts, seconds), self.same)
