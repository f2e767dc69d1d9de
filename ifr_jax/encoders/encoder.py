"""What every kind of model is: a function from aligned faces to features, with a fingerprint."""

import abc
import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interpret.explanation import Trace

if TYPE_CHECKING:
    from ifr_jax.runs.folder import Run

_FINGERPRINT_VERSION = 1


class Encoded(NamedTuple):
    features: np.ndarray  # (N, K), not normalised
    by_part: np.ndarray | None = None  # (N, 7, K), which sum to them
    visibility: np.ndarray | None = None  # (N, 7), from 0 to 1


class Encoder(abc.ABC):
    """Faces are aligned uint8 RGB, (N, 112, 112, 3). Mirrors, parts and scores are the `Recognizer`'s business."""

    name: str
    size: int  # K
    splits = False  # whether its features are a sum over the parts, which one pass gives
    sees = False  # whether that pass also says how visible each part is
    has_filters = False  # whether each dimension is the mean of one response map, as in the paper
    filter_parts: Sequence[str] | None = (
        None  # the part that each of those lies on, once a finished run has located them
    )
    box = (0, 0, FACE_SIZE, FACE_SIZE)  # left, top, right and bottom of what its maps cover
    input: str | None = None  # the convention that a model file is fed by, in words
    run: "Run | None" = None
    step: int | None = None  # of the run's checkpoint
    projection: np.ndarray | None = None  # (K, K'): TPE's or TSE's, for unit vectors
    people: Sequence[str] | None = None  # everyone whom it was trained on, where that can be known
    known_people: Sequence[str] = ()  # those that are known, even if there may be others
    sources: Sequence[str] = ()  # the fingerprints of the models in whose space its features lie

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes with anything that changes the features by more than rounding."""

    @abc.abstractmethod
    def encode(self, faces: np.ndarray, by_part: bool = False) -> Encoded:
        """With `by_part`, one that `splits` gives the parts' features too."""

    def trace(self, faces: np.ndarray) -> Trace:
        """The parts' features of a few faces, with the way back to the places that they came from."""
        raise NotImplementedError

    def responses(self, faces: np.ndarray) -> np.ndarray:
        """The maps Psi (N, height, width, K) before LMF, if it `has_filters`."""
        raise UserError(f"{self.name} has no response map for each dimension: that needs model.head=hypercolumn")

    def gradient(self, faces: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
        """That of `sum(by_part * slopes)` in the pixels, if the model has one. `slopes` are (N, 7, K)."""
        return None


def fingerprint_of(fields: dict, *arrays: np.ndarray | bytes) -> str:
    digest = hashlib.sha256(json.dumps([_FINGERPRINT_VERSION, fields], sort_keys=True).encode())
    for array in arrays:
        digest.update(array if isinstance(array, bytes) else np.ascontiguousarray(array).data)
    return digest.hexdigest()
