"""Which face stands where in the global batch of each step."""

import grain
import numpy as np

from ifr_jax.data.prepared import Prepared
from ifr_jax.errors import UserError

_MOST_HELD_OUT = 1000  # people


def held_out_people(data: Prepared, share: float) -> np.ndarray:
    """Whether each person is kept from training. It does not depend on the seed, so runs can be compared."""
    ranks = np.random.default_rng(0).permutation(len(data.people))
    return ranks < min(round(share * len(ranks)), _MOST_HELD_OUT)


class FaceSampler:
    """Each epoch shows every face once."""

    def __init__(self, data: Prepared, batch_size: int, seed: int, min_faces: int, shown: np.ndarray) -> None:
        self._pool = np.flatnonzero((np.bincount(data.labels) * shown)[data.labels] >= min_faces)
        if len(self._pool) < batch_size:
            whose = f" of people with train.min_faces={min_faces}" if min_faces > 1 else ""
            raise UserError(
                f"{data.path} has {len(self._pool)} faces{whose}, fewer than one batch of {batch_size}: "
                "lower train.batch_size, or prepare more faces"
            )
        self._epochs = _Epochs(len(self._pool), batch_size, seed)

    def indices(self, step: int, positions: range) -> list[int]:
        return [self._pool[self._epochs.at(step, position)] for position in positions]


class PersonSampler:
    """Each epoch shows every person once, as a run of `faces` different faces. People with fewer are left out."""

    def __init__(
        self, data: Prepared, batch_size: int, seed: int, min_faces: int, shown: np.ndarray, faces: int
    ) -> None:
        if batch_size % faces or batch_size == faces:
            raise UserError(
                f"train.batch_size is {batch_size}: make it a multiple of train.faces_per_person ({faces}) "
                "that holds two people or more"
            )
        counts, least = np.bincount(data.labels), max(faces, min_faces)
        self._firsts, self._counts = (
            (np.cumsum(counts) - counts)[counts * shown >= least],
            counts[counts * shown >= least],
        )
        if len(self._counts) < batch_size // faces:
            key = "train.min_faces" if min_faces > faces else "train.faces_per_person"
            raise UserError(
                f"{data.path} has {len(self._counts)} people with {least} faces or more, and a batch needs "
                f"{batch_size // faces}: lower train.batch_size, change {key}, or prepare more faces"
            )
        self._faces = faces
        self._epochs = _Epochs(len(self._counts), batch_size // faces, seed)

    def indices(self, step: int, positions: range) -> list[int]:
        first, skipped = divmod(positions.start, self._faces)
        slots = range(first, -(-positions.stop // self._faces))
        return [face for slot in slots for face in self._run(step, slot)][skipped : skipped + len(positions)]

    def _run(self, step: int, slot: int) -> np.ndarray:
        person, rng = self._epochs.at(step, slot), np.random.default_rng([self._epochs.seed, step, slot])
        return self._firsts[person] + rng.choice(self._counts[person], self._faces, replace=False)


class _Epochs:
    """Each epoch is a new shuffle of `range(size)`, less its last partial batch. No shuffle is ever stored."""

    def __init__(self, size: int, per_batch: int, seed: int) -> None:
        self._size, self._per_batch = size, per_batch
        # Grain adds the epoch to its seed, so neighbouring seeds would share their epochs.
        self.seed = int(np.random.SeedSequence(seed % 2**64).generate_state(1)[0])
        self._order = grain.MapDataset.range(size).shuffle(self.seed).repeat()

    def at(self, step: int, slot: int) -> int:
        epoch, batch = divmod(step, self._size // self._per_batch)
        return self._order[epoch * self._size + batch * self._per_batch + slot]
