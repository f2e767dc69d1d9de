"""A run's network as an `Encoder`."""

import functools
import os
from collections.abc import Sequence

import jax
import numpy as np

from ifr_jax.encoders.encoder import Encoded, Encoder, fingerprint_of
from ifr_jax.errors import UserError
from ifr_jax.geometry.crop import cell_centres, centre_corner
from ifr_jax.geometry.parts import PARTS, part_at
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interpret.explanation import Trace
from ifr_jax.models import Backbone, HypercolumnNetwork, ModelConfig, build_network, inference
from ifr_jax.models.network import compute_dtype
from ifr_jax.runs.checkpoints import Weights, read_weights
from ifr_jax.runs.filters import read_parts
from ifr_jax.runs.folder import Run
from ifr_jax.runs.projection import read_projection

# The keys that change what given weights compute. Sizes show in the weights themselves.
_IDENTIFYING = {"backbone", "head", "crop", "input_size", "window", "track", "context", "parts", "graph"}


class NetworkEncoder(Encoder):
    def __init__(
        self,
        network: HypercolumnNetwork,
        weights: Weights,
        dtype: str = "auto",
        filter_parts: Sequence[str] | None = None,
    ) -> None:
        config = network.config
        self.network, self.config, self.weights, self.filter_parts = network, config, weights, filter_parts
        self.name, self.size, self.box = "the network", config.filters, config.box
        self.splits, self.sees = config.has_maps or config.parts, config.parts
        self.has_filters = config.has_maps and not config.parts
        self.step, self.keep = weights.step, weights.keep if config.keep else None
        self._program = inference.Program(network, compute_dtype(dtype), weights.variables, self.keep)

    @functools.cached_property
    def fingerprint(self) -> str:
        fields = self.config.model_dump(mode="json", include=_IDENTIFYING) | {"keep": self.keep}
        return fingerprint_of(fields, *jax.tree.leaves(self.weights.variables))

    def encode(self, faces: np.ndarray, by_part: bool = False) -> Encoded:
        if self.config.parts:
            vectors, visibility = self._program.run(faces, "vectors", "visibility")
            return Encoded(vectors.sum(1), vectors if by_part else None, visibility)
        if by_part and self.splits and self.filter_parts is None:
            vectors = np.concatenate([self.trace(some).vectors for some in np.array_split(faces, len(faces) // 64 + 1)])
            return Encoded(vectors.sum(1), vectors)
        (features,) = self._program.run(faces, "embeddings")
        return Encoded(features, features[:, None] * self._members()[:, 0, 0] if by_part and self.splits else None)

    def responses(self, faces: np.ndarray) -> np.ndarray:
        return self._program.run(faces, "psi")[0] if self.has_filters else super().responses(faces)

    def trace(self, faces: np.ndarray) -> Trace:
        if self.config.parts:
            vectors, visibility, locate = self._program.trace_parts(faces)
            return Trace(vectors, locate, self.box, visibility)
        (kept,) = self._program.run(faces, "kept")
        shares, members = kept.astype(np.float64) / (kept.shape[1] * kept.shape[2]), self._members(kept.shape[1])
        vectors = np.stack([(shares * member).sum((1, 2)) for member in members], 1)
        return Trace(
            vectors, lambda slopes: shares * (slopes[:, :, None, None] * members).sum(1), self.box, terms_by_part=False
        )

    def gradient(self, faces: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
        if self.config.parts:
            return self._program.gradient(faces, "vectors", slopes)
        if (slopes == slopes[:, :1]).all():
            return self._program.gradient(faces, "embeddings", slopes[:, 0])
        if self.filter_parts is None:
            return None
        return self._program.gradient(faces, "embeddings", (slopes * self._members()[:, 0, 0]).sum(1))

    def _members(self, side: int = 1) -> np.ndarray:
        """Which responses belong to each part: (7, 1, 1, K) by their filter, or else (7, side, side, 1) by place."""
        if self.filter_parts is not None:
            return np.equal.outer(PARTS, self.filter_parts)[:, None, None]
        cells = np.asarray(cell_centres(centre_corner(self.config.crop), self.config.crop, side))
        return np.equal.outer(PARTS, part_at(np.clip(cells, 0, FACE_SIZE)))[..., None]


def open_run(path: str | os.PathLike, backbone: Backbone | None = None, dtype: str = "auto") -> NetworkEncoder:
    """The newest checkpoint."""
    run = Run(path)
    manifest, weights = run.manifest(), read_weights(run)
    if manifest.backbone and backbone is None:
        raise UserError(f"{path} was trained with a {manifest.backbone}: pass one to ifr_jax.load as `backbone`")
    config = run.config(ModelConfig, "model")
    encoder = NetworkEncoder(build_network(config, backbone), weights, dtype, read_parts(run, weights.step))
    stored = read_projection(run, weights.step, config.filters)
    encoder.name, encoder.run, encoder.projection = run.name, run, stored.matrix if stored else None
    encoder.people, encoder.known_people, encoder.sources = manifest.trained_on, manifest.known_people, manifest.sources
    return encoder
