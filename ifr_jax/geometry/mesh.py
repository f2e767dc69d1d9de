"""A triangle mesh that carries points between the frontal template and any face. NumPy or JAX, as they are."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from ifr_jax.geometry.template import FACE_SIZE

_BORDER_CLEARANCE = 8.0


class Mesh(NamedTuple):
    template: np.ndarray  # (landmarks, 2)
    border: np.ndarray  # (8, 2), the same for every face
    triangles: np.ndarray  # (triangles, 3), indices into the landmarks followed by the border


def triangulate(template: np.ndarray) -> Mesh:
    """The Delaunay mesh of a template's landmarks and 8 border points: 142 triangles for 68, 16 for 5."""
    # A chin may lie below the frame; the border has to enclose it all the same.
    low = np.minimum(template.min(0) - _BORDER_CLEARANCE, -0.5)
    high = np.maximum(template.max(0) + _BORDER_CLEARANCE, FACE_SIZE - 0.5)
    ring = np.array([(x, y) for y in (0, 0.5, 1) for x in (0, 0.5, 1) if (x, y) != (0.5, 0.5)])
    border = low + ring * (high - low)
    triangles = Delaunay(np.concatenate([template, border])).simplices
    return Mesh(template.astype(np.float32), border.astype(np.float32), triangles)


def to_face(mesh: Mesh, points: Any, landmarks: Any) -> Any:
    """Where the template's `points` (P, 2) lie on the face with these `landmarks` (L, 2)."""
    return _carry(mesh, points, mesh.template, landmarks)


def to_template(mesh: Mesh, points: Any, landmarks: Any) -> Any:
    """Where `points` (P, 2) of the face with these `landmarks` (L, 2) lie on the template."""
    return _carry(mesh, points, landmarks, mesh.template)


def _carry(mesh: Mesh, points: Any, start: Any, end: Any) -> Any:
    """Barycentric coordinates in each point's triangle among the `start` landmarks, applied to the `end` ones."""
    spaces = {x.__array_namespace__() for x in (*mesh, points, start, end) if hasattr(x, "__array_namespace__")}
    xp = next(iter(spaces - {np}), np)
    source, target = (xp.concatenate([xp.asarray(shape), mesh.border])[mesh.triangles] for shape in (start, end))
    spokes = source - xp.asarray(points)[:, None, None]
    after, before = xp.roll(spokes, -1, axis=2), xp.roll(spokes, 1, axis=2)
    areas = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]
    total = areas.sum(-1, keepdims=True)
    collapsed = xp.abs(total) < 1e-2
    weights = areas / xp.where(collapsed, 1, total)
    # The triangle that holds the point is the one whose least weight is largest.
    home = xp.where(collapsed, -xp.inf, weights).min(-1).argmax(-1)
    return (weights[xp.arange(len(points)), home, :, None] * target[home]).sum(1)
