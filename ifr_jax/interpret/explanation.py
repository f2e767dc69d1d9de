"""The cosine of two faces, split exactly into one term for each filter and position.

An embedding is the mean of its kept maps, so `cos(a, b) = sum over p, k of kept_a[p, k] b[k] / (P |a| |b|)`.
A projection W is linear, so `W W' b` takes the place of `b`, and the lengths are those after W.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ifr_jax.geometry.parts import PARTS, mirror_part


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Every array, and `by_part`, sums to `score`. Positive terms speak for a match."""

    score: float
    terms_a: np.ndarray  # (height, width, K), over the first face's centre crop
    terms_b: np.ndarray
    by_part: dict[str, float]  # empty if the run has not located its filters

    @property
    def by_filter(self) -> np.ndarray:
        """The mean of the two faces' terms, which differ only under a projection."""
        return (self.terms_a + self.terms_b).sum((0, 1)) / 2

    @property
    def map_a(self) -> np.ndarray:
        return self.terms_a.sum(2)

    @property
    def map_b(self) -> np.ndarray:
        return self.terms_b.sum(2)


def decompose(kept: np.ndarray, parts: Sequence[str] | None, projection: np.ndarray | None = None) -> Explanation:
    """`kept` is (2 faces, views, height, width, K) after LMF; a second view is the mirror image's."""
    shares = kept.astype(np.float64) / (kept.shape[2] * kept.shape[3])
    matrix = np.eye(kept.shape[-1]) if projection is None else projection
    features = shares.sum((1, 2, 3)) @ matrix
    lengths = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    embeddings = features / lengths
    terms = shares * (embeddings[::-1] @ matrix.T / lengths)[:, None, None, None]
    terms[:, 1:] = terms[:, 1:, :, ::-1]  # back onto the face as given

    by_part = {}
    if parts is not None:
        # In the mirror image, a filter of the left eye reads the right one.
        read = np.array([parts, [mirror_part(part) for part in parts]])[: kept.shape[1]]
        by_view = terms.sum((2, 3)).mean(0)
        by_part = {part: float(by_view[read == part].sum()) for part in PARTS}
    terms_a, terms_b = terms.sum(1)
    return Explanation(float(embeddings[0] @ embeddings[1]), terms_a, terms_b, by_part)
