"""Parts for any model, by blanking them: Shapley values of the feature vector, from 32 passes in place of 128.

What stands in for a missing part leaves its own mark on the values, so they are the mean of two estimates, one with a
drawing of nobody and one with flat skin.
"""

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
_SINGLES = tuple((part,) for part in range(7))
_TRIPLES = tuple((part, (part + 1) % 7, (part + 3) % 7) for part in range(7))  # the Fano plane: each two meet once

# The blank face, of which the right half mirrors the left. Shadows have a centre, two radii and a depth.
_SKIN, _BACKGROUND = np.array([190, 145, 120]), np.array([105, 98, 88])
_SHADOWS = [
    (17.5, 52, 7, 2.6, 0.5),  # eye
    (16, 49, 14, 7.5, 0.4),  # its socket, and the brow
    (0, 76.5, 11, 3.8, 0.36),  # nostrils
    (0, 91, 17, 3.2, 0.33),  # mouth
    (0, 100, 13, 3.5, 0.18),  # under the lip
    (19, 86, 6, 12, 0.15),  # the fold beside the mouth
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


def only_parts(face: np.ndarray, places: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The face with the `blank_face` in place of the parts that are not `used` (7,)."""
    return _replace(face, blank_face(places), part_masks(places), ~used[None])[0]


def trace_by_perturbation(
    encode: Encode, faces: np.ndarray, landmarks: Sequence[np.ndarray | None], used: np.ndarray
) -> Trace:
    """Splits the features of `only_parts` of each face among its `used` parts (faces, 7)."""
    images, solvers, areas = [], [], []
    for face, points, own in zip(faces, landmarks, used, strict=True):
        places = places_on(points)
        masks, drawing, skin = part_masks(places), blank_face(places), np.median(face[40:100, 25:87], (0, 1))
        whole = _replace(face, drawing, masks, ~own[None])[0]
        designs = [_design(tuple(own.tolist()), small) for small in (_SINGLES, _TRIPLES)]
        images += [
            _replace(whole, filler, masks, own - sets)
            for filler, (sets, _) in zip((drawing, skin), designs, strict=True)
        ]
        solvers.append(np.hstack([solver for _, solver in designs]) / 2)
        # The method knows nothing finer than a part, so each one's evidence is drawn over its whole core.
        areas.append(cv2.resize(masks * core_weights(part_distances(places) / 1.5), (_MAP, _MAP)) + np.float64(1e-12))
    passes = [solver.shape[1] for solver in solvers]
    features = np.split(encode(np.concatenate(images)), np.cumsum(passes)[:-1])
    vectors = np.stack([solver @ rows for solver, rows in zip(solvers, features, strict=True)])
    shares = np.stack(areas) / np.sum(areas, (1, 2), keepdims=True)
    box = 0, 0, FACE_SIZE, FACE_SIZE
    return Trace(vectors, lambda slopes: shares * (vectors * slopes).sum(-1)[:, None, None], box, passes=max(passes))


def _replace(face: np.ndarray, filler: np.ndarray, masks: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """A copy of the face for each row of parts `removed` (copies, 7)."""
    share = np.matmul(removed, masks.reshape(-1, len(PARTS)).T, dtype=np.float32).reshape(-1, FACE_SIZE, FACE_SIZE, 1)
    return (share * (filler - face).astype(np.float32) + (face + np.float32(0.5))).astype(np.uint8)


@functools.cache
def _design(used: tuple[bool, ...], small: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, np.ndarray]:
    """The sets of parts (S, 7) to run, and the matrix (7, S) from their features to each part's share.

    The sets are none, the `small` ones, and the complement of each; or all, if they are as few. The shares solve
    KernelSHAP's regression, and the blank face's features are spread evenly. They are exact Shapley values for four
    parts or fewer, and for a model in which no more than two parts interact at a time.
    """
    chosen, count = np.flatnonzero(used), sum(used)
    few = np.array([np.isin(range(count), members) for members in ((), *small)], int)
    every = 2**count <= 2 * len(few)
    sets = (
        np.array(list(itertools.product((0, 1), repeat=count)))
        if every
        else np.unique(np.vstack([few, 1 - few]), axis=0)
    )
    inner, sizes = sets[1:-1], sets[1:-1].sum(1)
    weights = 1 / (sizes * (count - sizes) * np.bincount(sizes)[sizes])  # the Shapley kernel's, shared within a size
    gains = np.eye(len(sets)) - np.eye(len(sets))[0]  # each set's features over the blank face's
    system = np.block([[inner.T * weights @ inner, np.ones((count, 1))], [np.ones((1, count)), np.zeros((1, 1))]])
    shares = np.linalg.solve(system, np.vstack([inner.T * weights @ gains[1:-1], gains[-1]]))[:count]
    all_sets, solver = np.zeros((len(sets), len(PARTS)), np.float32), np.zeros((len(PARTS), len(sets)))
    all_sets[:, chosen], solver[chosen] = sets, shares + np.eye(len(sets))[0] / count
    return all_sets, solver


@functools.cache
def _mesh() -> Mesh:
    return triangulate(symmetric(FIVE_POINTS))
