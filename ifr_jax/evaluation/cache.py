"""Features on disk, face by face, so that protocols share them and an interrupted evaluation resumes."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.files import replacing

# Raise this when decoding, alignment or an occluder changes what the model is shown.
FORMAT = 2


class Embedded(NamedTuple):
    features: np.ndarray  # (N, K)
    aligned_by: np.ndarray  # (N,) text


def digest(*parts: object) -> str:
    """A name for values that have an exact `repr`."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class FeatureCache:
    """One model's features, in files that are written once and never changed."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder = folder / f"v{FORMAT}-{digest(fingerprint)}"

    def load(self, keys: Sequence[str]) -> Iterator[tuple[np.ndarray, Embedded]]:
        """What is stored under `keys`, a file at a time, with its positions among them."""
        positions = {key.encode(): position for position, key in enumerate(keys)}
        for path in sorted(self.folder.glob("*.npz")):
            try:
                with path.open("rb") as file, np.load(file) as stored:
                    found = np.array([positions.get(key, -1) for key in stored["keys"].tolist()])
                    wanted = found >= 0
                    if wanted.any():
                        yield found[wanted], Embedded(*(stored[name][wanted] for name in Embedded._fields))
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                path.unlink(missing_ok=True)  # damaged, so its faces are embedded again

    def store(self, keys: Sequence[str], embedded: Embedded) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # embeddings identify people
            with replacing(self.folder / f"{digest(keys)}.npz", private=True) as file:
                np.savez(file, keys=np.array(keys, "S"), **embedded._asdict())
        except OSError as error:
            remedy = "Set XDG_CACHE_HOME to another folder, or use --no-cache."
            raise UserError(f"Cannot write the cache {self.folder}: {error.strerror}. {remedy}") from error
