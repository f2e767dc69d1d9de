"""The cosine of two faces, split into evidence by part and by place.

Each face's features are a sum of one vector for each part, so `cos(a, b) = sum over p of a_p . b / (|a| |b|)`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ifr_jax.files import AnyPath
from ifr_jax.geometry.parts import HIDDEN_BELOW, MIRRORED, PARTS
from ifr_jax.similarity import unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ifr_jax.data.faces import Face
    from ifr_jax.decisions.verdict import Verdict


class Trace(NamedTuple):
    """Some faces' features, part by part."""

    vectors: np.ndarray  # (N, 7, K)
    # For slopes (N, 7, K), terms (N, height, width, channels) that sum to each face's `sum(vectors * slopes)`.
    locate: Callable[[np.ndarray], np.ndarray]
    box: tuple[int, int, int, int]  # left, top, right and bottom of those terms on the stored face
    visibility: np.ndarray | None = None  # (N, 7)
    passes: int = 1  # through the network, for each of the faces
    terms_by_part: bool = True  # whether the terms' channels are the parts, or else filters


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Each split sums to `score`, and positive evidence speaks for a match. It draws itself, in a notebook too."""

    score: float
    by_part_a: dict[str, float]  # what each part of the first face finds in the whole of the second
    by_part_b: dict[str, float]
    by_filter: np.ndarray  # (K,): by the dimensions of the embedding, before any projection
    terms_a: np.ndarray  # (height, width, channels) over `box`: a hypercolumn's filters, or else the parts
    terms_b: np.ndarray
    box: tuple[int, int, int, int]
    method: Literal["exact", "perturbation"]
    passes: int  # through the network, for each face
    visibility_a: dict[str, float] | None = None  # if the model knows
    visibility_b: dict[str, float] | None = None
    excluded: tuple[str, ...] = ()  # by `using_parts`
    faces: Sequence["Face"] = dataclasses.field(default=(), repr=False)
    model: str = ""
    verdict: "Verdict | None" = None

    @property
    def by_part(self) -> dict[str, float]:
        """The mean of the two faces' splits."""
        return {part: (self.by_part_a[part] + self.by_part_b[part]) / 2 for part in PARTS}

    @property
    def map_a(self) -> np.ndarray:
        return self.terms_a.sum(2)

    @property
    def map_b(self) -> np.ndarray:
        return self.terms_b.sum(2)

    @property
    def hidden_a(self) -> list[str]:
        return [part for part, seen in (self.visibility_a or {}).items() if seen < HIDDEN_BELOW]

    @property
    def hidden_b(self) -> list[str]:
        return [part for part, seen in (self.visibility_b or {}).items() if seen < HIDDEN_BELOW]

    @property
    def visibility(self) -> np.ndarray | None:
        """Both faces', (2, 7)."""
        if self.visibility_a is None or self.visibility_b is None:
            return None
        return np.array([[*self.visibility_a.values()], [*self.visibility_b.values()]])

    def figure(self) -> "Figure":
        from ifr_jax.interpret.picture import explanation_figure

        return explanation_figure(self)

    def save(self, path: AnyPath) -> None:
        """Draws it into a .png, .svg or .pdf, which only its owner can read."""
        from ifr_jax.figures import check_figure, save_figure

        check_figure(path, inputs=[face.name for face in self.faces])
        save_figure(self.figure(), path, private=True)

    def _repr_png_(self) -> bytes:
        from ifr_jax.figures import render

        return render(self.figure(), "png", dpi=90)


def join_views(by_view: np.ndarray) -> np.ndarray:
    """Values (faces, views, 7, ...) by part, summed over the views. A mirror image shows the left eye on the right."""
    return by_view[:, 0] + (by_view[:, 1, MIRRORED] if by_view.shape[1] > 1 else 0)


def score_slopes(features: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    """For two faces' `features` (2, K): the vectors (2, K) whose product with each is their score."""
    projected = features if projection is None else features @ projection
    slopes = unit(projected)[::-1] / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-30)
    return slopes if projection is None else slopes @ projection.T


def decompose(trace: Trace, used: np.ndarray, projection: np.ndarray | None = None, **about: Any) -> Explanation:
    """`trace` holds two faces, each followed by its mirror image if `used` (views, 7) has two rows of parts."""
    views = len(used)
    vectors = join_views(trace.vectors.astype(np.float64).reshape(2, views, *trace.vectors.shape[1:]) * used[..., None])
    features = vectors.sum(1)
    slopes = score_slopes(features, projection)
    by_part = np.einsum("fpk,fk->fp", vectors, slopes)
    terms = trace.locate((slopes[:, None, None] * used[..., None]).reshape(trace.vectors.shape))
    terms = np.array(terms, np.float64).reshape(2, views, *terms.shape[1:])
    terms[:, 1:] = terms[:, 1:, :, ::-1][..., MIRRORED if trace.terms_by_part else slice(None)]  # back onto the face
    if trace.visibility is not None:
        seen = join_views(trace.visibility.reshape(2, views, -1)) / views
        about |= {"visibility_a": _named(seen[0]), "visibility_b": _named(seen[1])}
    return Explanation(
        float(by_part[0].sum()),
        _named(by_part[0]),
        _named(by_part[1]),
        (features * slopes).mean(0),
        terms[0].sum(0),
        terms[1].sum(0),
        trace.box,
        "exact" if trace.passes == 1 else "perturbation",
        trace.passes * views,
        excluded=tuple(part for part, counted in zip(PARTS, used[0], strict=True) if not counted),
        **about,
    )


def _named(values: np.ndarray) -> dict[str, float]:
    return dict(zip(PARTS, values.tolist(), strict=True))
