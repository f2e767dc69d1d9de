"""Parts for any model, by blanking them: Shapley values of the feature vector, from 30 of the 128 sets of parts."""

import functools
import itertools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ifr_jax.geometry.mesh import Mesh, to_template, triangulate
from ifr_jax.geometry.parts import PARTS, core_weights, part_distances
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, PIXELS, five_points, symmetric
from ifr_jax.interpret.explanation import Trace

_MAP = 28  # cells a side
_MOST_SETS = 32
# The lines of the Fano plane: seven triples, in which each two parts meet once.
_TRIPLES = [(first, (first + 1) % 7, (first + 3) % 7) for first in range(7)]
# The blank face, of which the right half mirrors the left. Shadows have a centre, two radii and a depth.
_SKIN, _BACKGROUND = np.array([190, 145, 120]), np.array([105, 98, 88])
_SHADOWS = [
    (17.5, 52, 7, 2.6, 0.33),  # eye
    (16, 49, 14, 7.5, 0.27),  # its socket, and the brow
    (0, 76.5, 11, 3.8, 0.24),  # nostrils
    (0, 91, 17, 3.2, 0.22),  # mouth
    (0, 100, 13, 3.5, 0.12),  # under the lip
    (19, 86, 6, 12, 0.1),  # the fold beside the mouth
]

Encode = Callable[[np.ndarray], np.ndarray]  # faces to features


def places_on(landmarks: np.ndarray | None) -> np.ndarray:
    """The point of the template (112, 112, 2) that each pixel of a face shows."""
    if landmarks is None:
        return PIXELS
    coarse = cv2.resize(PIXELS, (_MAP, _MAP), interpolation=cv2.INTER_AREA).reshape(-1, 2)
    shifts = to_template(_mesh(), coarse, five_points(landmarks)) - coarse
    return PIXELS + cv2.resize(np.asarray(shifts, np.float32).reshape(_MAP, _MAP, 2), (FACE_SIZE, FACE_SIZE))


def part_masks(places: np.ndarray) -> np.ndarray:
    """Each part's share (112, 112, 7) of each pixel, with edges blurred 3 x 3."""
    return cv2.blur(np.eye(len(PARTS), dtype=np.float32)[part_distances(places).argmin(-1)], (3, 3))


def blank_face(places: np.ndarray) -> np.ndarray:
    """What stands in for a missing part: a soft drawing of nobody, which a network still takes for a face."""
    x, y = np.abs(places[..., 0] - (FACE_SIZE - 1) / 2), places[..., 1]
    on_head = 1 / (1 + np.exp(np.minimum(12 * (np.hypot(x / 44, (y - 60) / 58) - 1), 30)))
    shade = sum(depth * np.exp(-(((x - a) / w) ** 2) - ((y - b) / h) ** 2) for a, b, w, h, depth in _SHADOWS)
    return (_BACKGROUND + on_head[..., None] * (_SKIN * (1 - np.expand_dims(shade, -1)) - _BACKGROUND)).astype(
        np.float32
    )


def keeping(face: np.ndarray, places: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """The face (sets, 112, 112, 3) with only the parts of each of the `sets` (sets, 7)."""
    shown = (sets.astype(np.float32) @ part_masks(places).reshape(-1, len(PARTS)).T).reshape(
        -1, FACE_SIZE, FACE_SIZE, 1
    )
    blank = blank_face(places)
    return (blank + shown * (face - blank) + 0.5).astype(np.uint8)


def trace_by_perturbation(
    encode: Encode, faces: np.ndarray, landmarks: Sequence[np.ndarray | None], used: np.ndarray
) -> Trace:
    """Splits the features of each face, blanked but for its `used` parts (faces, 7), among those parts."""
    places, designs = [places_on(points) for points in landmarks], [_design(tuple(row)) for row in used.tolist()]
    sets, solvers = zip(*designs, strict=True)
    blanked = np.concatenate([keeping(*view) for view in zip(faces, places, sets, strict=True)])
    features = np.split(encode(blanked).astype(np.float64), np.cumsum([len(rows) for rows in sets])[:-1])
    vectors = np.stack([solver @ rows for solver, rows in zip(solvers, features, strict=True)])

    def locate(slopes: np.ndarray) -> np.ndarray:
        """The method knows nothing finer than a part, so each one's evidence is drawn over its whole core."""
        areas = np.stack([part_masks(each) * core_weights(part_distances(each) / 1.5) for each in places])
        areas = areas.reshape(len(faces), _MAP, FACE_SIZE // _MAP, _MAP, -1, len(PARTS)).sum((2, 4), np.float64) + 1e-12
        return areas / areas.sum((1, 2), keepdims=True) * (vectors * slopes).sum(-1)[:, None, None]

    return Trace(vectors, locate, (0, 0, FACE_SIZE, FACE_SIZE), passes=max(map(len, sets)))


@functools.cache
def _design(used: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The sets of parts (S, 7) to run, and the matrix (7, S) from their features to each part's share.

    The shares solve KernelSHAP's regression, and the blank face's features are spread evenly. They are exact Shapley
    values for five parts or fewer, and for a model in which no more than two parts interact at a time.
    """
    chosen, count = np.flatnonzero(used), sum(used)
    if 2**count <= _MOST_SETS:
        sets = np.array(list(itertools.product((0, 1), repeat=count)))
    else:
        few = np.array([np.isin(range(7), members) for members in ((), *range(7), *_TRIPLES)], int)[:, :count]
        sets = np.unique(np.concatenate([few, 1 - few]), axis=0)
    sizes, inner = sets.sum(1), sets[1:-1]
    # Each size gets the weight that the Shapley kernel gives it. A size that is left out gives its own to the next.
    nearest = [min(set(sizes[1:-1]), key=lambda size: (abs(size - s), abs(2 * size - count))) for s in range(1, count)]
    mass = np.bincount(nearest, [1 / (s * (count - s)) for s in range(1, count)], count + 1) if count > 1 else sizes * 0
    weights = (mass / np.maximum(np.bincount(sizes), 1))[sizes[1:-1]]
    gains = np.eye(len(sets)) - np.eye(len(sets))[0]  # each set's features over the blank face's
    system = np.block([[inner.T * weights @ inner, np.ones((count, 1))], [np.ones((1, count)), np.zeros((1, 1))]])
    shares = np.linalg.solve(system, np.vstack([inner.T * weights @ gains[1:-1], gains[-1]]))[:count]
    all_sets, solver = np.zeros((len(sets), len(PARTS))), np.zeros((len(PARTS), len(sets)))
    all_sets[:, chosen], solver[chosen] = sets, shares + np.eye(len(sets))[0] / count
    return all_sets, solver


@functools.cache
def _mesh() -> Mesh:
    return triangulate(symmetric(FIVE_POINTS))
