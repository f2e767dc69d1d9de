"""The named parts of the frontal template. Left and right are as seen in the image."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ifr_jax.errors import UserError

# A place belongs to the part with the nearest point. The first is its centre.
_POINTS: dict[str, list[tuple[float, float]]] = {
    "forehead": [(55.5, 30), (36, 27), (75, 27)],
    "left eye": [(38, 51)],
    "right eye": [(73, 51)],
    "nose": [(55.5, 69), (55.5, 57)],
    "left cheek": [(29, 75)],
    "right cheek": [(82, 75)],
    "mouth": [(55.5, 92), (46, 92), (65, 92)],
}
_CORE = 7.0  # pixels
PARTS = tuple(_POINTS)
CENTRES = {part: np.array(points[0], np.float32) for part, points in _POINTS.items()}
MIRRORED = np.array([0, 2, 1, 3, 5, 4, 6])  # where a mirror image shows each of the parts
HIDDEN_BELOW = 0.5  # the visibility under which a part is called hidden
GROUPS = {
    "eyes": ("left eye", "right eye"),
    "cheeks": ("left cheek", "right cheek"),
    "upper face": ("forehead", "left eye", "right eye"),
    "lower face": ("nose", "left cheek", "right cheek", "mouth"),
}


def part_distances(points: Any) -> Any:
    """How far (..., 7) each of the template's `points` (..., 2) lies from each part. NumPy or JAX."""
    xp, x, y = points.__array_namespace__(), points[..., 0], points[..., 1]
    squares = [[(x - px) ** 2 + (y - py) ** 2 for px, py in own] for own in _POINTS.values()]
    return xp.sqrt(xp.stack([functools.reduce(xp.minimum, own) for own in squares], axis=-1))


def core_weights(distances: Any) -> Any:
    """From `part_distances`, 1 in the middle of a part, fading to nothing at its neighbours and off the face."""
    return distances.__array_namespace__().exp(-((distances / _CORE) ** 2) / 2)


def part_at(points: np.ndarray) -> np.ndarray:
    """The name of the part at each of the template's `points` (..., 2)."""
    return np.array(PARTS)[part_distances(np.asarray(points)).argmin(-1)]


def choose_parts(choices: str | Sequence[str]) -> set[str]:
    """The parts that phrases name, such as "eyes", "left-eye, nose" or "all but the mouth".

    What the phrases with "all but" name is taken away from what the others name, or from the whole face.
    """
    wanted: set[str] = set()
    unwanted: set[str] = set()
    for choice in [choices] if isinstance(choices, str) else choices:
        words = choice.lower().replace("-", " ").replace("_", " ").replace(",", " , ").split()
        phrase = " ".join("," if word == "and" else word for word in words if word != "the")
        for name in map(str.strip, phrase.removeprefix("all but").split(",")):
            if name not in (*PARTS, *GROUPS):
                known = ", ".join((*PARTS, *GROUPS))
                raise UserError(f"{choice!r} is not a face part. Choose from {known}, or 'all but' one of them")
            (unwanted if phrase.startswith("all but") else wanted).update(GROUPS.get(name, (name,)))
    return (wanted or set(PARTS)) - unwanted
