"""A trained model."""

import copy
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import choose_parts, mirror_part
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interpret.explanation import Explanation, decompose
from ifr_jax.interpret.maps import require_maps
from ifr_jax.models import Backbone, HypercolumnNetwork, ModelConfig, build_network, inference
from ifr_jax.models.network import compute_dtype
from ifr_jax.runs.checkpoints import Weights, read_weights
from ifr_jax.runs.filters import read_parts
from ifr_jax.runs.folder import Run
from ifr_jax.runs.projection import read_projection
from ifr_jax.similarity import unit


def load(run: str | os.PathLike, *, backbone: Backbone | None = None, dtype: str = "auto") -> "Recognizer":
    """The newest checkpoint of a run. One that was trained with your own `backbone` needs it again."""
    folder = Run(run)
    manifest, weights = folder.manifest(), read_weights(folder)
    if manifest.backbone and backbone is None:
        raise UserError(f"{run} was trained with a {manifest.backbone}: pass one to ifr_jax.load as `backbone`")
    config = folder.config(ModelConfig, "model")
    parts, stored = read_parts(folder, weights.step), read_projection(folder, weights.step, config.filters)
    projection = stored.matrix if stored else None
    return Recognizer(build_network(config, backbone), config, weights, manifest.people, parts, dtype, projection)


class Recognizer:
    """Faces are aligned uint8 RGB arrays, (N, 112, 112, 3). `ifr_jax.data.faces.read_faces` makes them."""

    def __init__(
        self,
        network: HypercolumnNetwork,
        config: ModelConfig,
        weights: Weights,
        people: Sequence[str] = (),
        parts: Sequence[str] | None = None,
        dtype: str = "auto",
        projection: np.ndarray | None = None,
    ) -> None:
        self.config, self.weights = config, weights
        self.people = people  # whom it was trained on
        self.parts = parts  # each filter's part of the face, once training has finished
        self.projection = projection  # TPE's or TSE's (K, K'), if the run has one
        self._program = inference.compiled(network, config, compute_dtype(dtype))
        self._arguments = inference.replicate((weights.variables, np.int32(weights.keep)))
        self._used = np.ones((2, config.filters), np.float32)  # the filters that count in a face and its mirror

    def embed(self, faces: ArrayLike, mirror: bool = True) -> np.ndarray:
        """Unit vectors (N, K), of each face plus its mirror image. One face (112, 112, 3) gives (K,).

        With a projection, they have its size.
        """
        return unit(self.features(faces, mirror))

    def features(self, faces: ArrayLike, mirror: bool = True) -> np.ndarray:
        """`embed` before it normalises."""
        if np.ndim(faces) == 3:
            return self.features(np.asarray(faces)[None], mirror)[0]
        used = self._used[: 1 + mirror]
        return self.project((self._run(faces, mirror, "embeddings").reshape(-1, *used.shape) * used).sum(1))

    def project(self, features: np.ndarray) -> np.ndarray:
        """This model's `features`, from those (..., K) that it gives `without_projection`."""
        return features if self.projection is None else unit(features) @ self.projection

    def responses(self, faces: ArrayLike) -> np.ndarray:
        """The maps Psi (N, height, width, K), before LMF."""
        return self._run(faces, False, "psi")

    def explain(self, a: ArrayLike, b: ArrayLike, mirror: bool = True) -> Explanation:
        """Splits `embed(a) @ embed(b)` exactly by filter, position and part."""
        require_maps(self.config, "explaining a match")
        kept = self._run(np.stack([a, b]), mirror, "kept")
        by_view = kept.reshape(2, -1, *kept.shape[1:]) * self._used[: 1 + mirror, None, None]
        return decompose(by_view, self.parts, self.projection)

    def score_gradient(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        """The gradient of `embed(a) @ embed(b)` in the pixels of `a`, to compare `explain` with."""
        slope = self.embed(b)  # of the score, in the unit vector of `a` before any projection
        if self.projection is not None:
            projected = self.features(a)
            slope = self.projection @ (slope - unit(projected) * (unit(projected) @ slope)) / np.linalg.norm(projected)
        return np.asarray(self._program.gradient(*self._arguments, self._used, np.asarray(a, "f4"), slope))

    def using_parts(self, parts: str | Sequence[str]) -> Self:
        """This model with only the filters of some parts, such as "eyes" or "all but the mouth"."""
        chosen = choose_parts(parts)
        require_maps(self.config, "matching by parts")
        if self.parts is None:
            raise UserError("this run has not located its filters: repeat its `ifr train` command to finish it")
        # In the mirror image, a filter of the left eye reads the right one.
        used = np.array([(part in chosen, mirror_part(part) in chosen) for part in self.parts]).T
        if not used[0].any():
            raise UserError(f"no filter lies on {parts}. This run has filters on: {', '.join(sorted(set(self.parts)))}")
        model = copy.copy(self)
        model._used = used.astype(np.float32)
        return model

    def without_projection(self) -> Self:
        """This model with one dimension for each filter, as the network was trained."""
        model = copy.copy(self)
        model.projection = None
        return model

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the embeddings."""
        projection = b"" if self.projection is None else self.projection.tobytes()
        return hashlib.sha256(self._weights_digest + self._used.tobytes() + projection).hexdigest()

    @functools.cached_property
    def _weights_digest(self) -> bytes:
        digest = hashlib.sha256(f"{self.config!r} {self.weights.keep} {self._program.dtype}".encode())
        for leaf in jax.tree.leaves(self.weights.variables):
            digest.update(np.asarray(leaf).tobytes())
        return digest.digest()

    def _run(self, faces: ArrayLike, mirror: bool, output: str) -> np.ndarray:
        """One of the network's outputs for each face, followed by that for its mirror image if asked."""
        faces = np.asarray(faces)
        if faces.dtype != np.uint8 or faces.shape[1:] != (FACE_SIZE, FACE_SIZE, 3):
            raise UserError(
                f"faces must be aligned uint8 RGB, {FACE_SIZE} x {FACE_SIZE} x 3 each, not {faces.dtype} "
                f"{faces.shape}: ifr_jax.data.faces.read_faces aligns pictures"
            )
        # Nothing waits for the device until every batch is on its way.
        results = [getattr(self._program.forward(*self._arguments, batch), output) for batch in _batches(faces, mirror)]
        return np.concatenate(jax.device_get(results), dtype=np.float32)[: len(faces) * (1 + mirror)]


def _batches(faces: np.ndarray, mirror: bool) -> Iterator[jax.Array]:
    """Batches of one size, the last padded."""
    size, views = inference.batch_size(len(faces) * (1 + mirror)), 1 + mirror
    for start in range(0, max(len(faces), 1), size // views):
        chunk = faces[start : start + size // views]
        batch = np.zeros((size // views, views, *faces.shape[1:]), np.uint8)
        batch[: len(chunk), 0] = chunk
        batch[: len(chunk), 1:] = chunk[:, None, :, ::-1]
        yield inference.spread(batch.reshape(size, *faces.shape[1:]))
