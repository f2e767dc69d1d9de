"""What conversion does to each face: a new pose and quality, then a twin that is covered or has another's parts.

Faces are (112, 112, 3) in [-1, 1]. Shapes are drawn on the template, so each pixel comes with its `places` there.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from ifr_jax.geometry.parts import PARTS, part_distances
from ifr_jax.geometry.resample import resize
from ifr_jax.geometry.template import FACE_SIZE

_MIDDLE = (FACE_SIZE - 1) / 2
_SWAPPED_SHARE = 0.15  # of the parts

# An occluder is a rounded, bent and tilted shape, or a pair of them. Each kind has its share of the draws, and
# ranges for its centre (x, y), its radii (x, y), and the distance from the centre to each of the pair.
_KINDS = {
    "anywhere": (0.27, [(5, 15, 10, 7, 0), (106, 105, 48, 40, 0)]),
    "over the mouth": (0.33, [(48, 90, 34, 20, 0), (63, 110, 75, 42, 0)]),
    "over the eyes": (0.33, [(53, 47, 13, 7, 13), (58, 56, 29, 17, 20)]),
    "over the forehead": (0.05, [(45, 0, 45, 25, 0), (66, 20, 70, 38, 0)]),
    "over everything": (0.02, [(45, 45, 70, 70, 0), (66, 66, 150, 150, 0)]),
}


def draw_pose(key: jax.Array, points: jax.Array) -> jax.Array:
    """Where each of `points` (..., 2) is taken from, for a head that has turned, nodded and moved a little."""
    turn, nod, tilt, zoom, *shift = jax.random.uniform(key, (6,), minval=-1)
    x, y = jnp.moveaxis(points - _MIDDLE, -1, 0)
    depth = jnp.exp(-jnp.square(x / 34) - jnp.square((y - 14) / 50))  # the nose moves most
    x, y = x * (1 - 0.2 * turn**2) - 24 * turn * depth, y - 6 * nod * depth
    turned = jnp.stack([x + 0.12 * tilt * y, y - 0.12 * tilt * x], -1)
    return turned * (1 + 0.07 * zoom) + 4 * jnp.stack(shift) + _MIDDLE


def sample(face: jax.Array, points: jax.Array) -> jax.Array:
    """The face's colours at `points` (..., 2), bilinearly."""
    where = [points[..., 1], points[..., 0]]
    return jax.vmap(lambda plane: map_coordinates(plane, where, 1, "nearest"), -1, -1)(face)


def degrade(key: jax.Array, face: jax.Array) -> jax.Array:
    """The face under other light, and perhaps blurred, as if enlarged from a few pixels, or grey."""
    blur, grey, contrast, brightness, *tint = jax.random.uniform(key, (7,), minval=-1)
    small = resize(resize(face, FACE_SIZE // 4, FACE_SIZE // 4), FACE_SIZE, FACE_SIZE)
    face += jnp.clip(1.5 * blur, 0, 1) * (small - face) + 0.08 * jnp.stack(tint)
    face = jnp.where(grey > 0.7, face.mean(-1, keepdims=True), face)
    return jnp.clip(face * (1 + 0.3 * contrast) + 0.2 * brightness, -1, 1)


def draw_cover(key: jax.Array, places: jax.Array, kind: str | None = None) -> jax.Array:
    """How much (...) of each pixel a random shape covers, of one kind or of any."""
    shares, ranges = (np.array(column, np.float32) for column in zip(*_KINDS.values(), strict=True))
    kind_key, size_key, shape_key = jax.random.split(key, 3)
    low, high = jax.random.choice(kind_key, ranges, p=shares) if kind is None else np.array(_KINDS[kind][1])
    centre_x, centre_y, radius_x, radius_y, gap = jax.random.uniform(size_key, (5,), minval=low, maxval=high)
    tilt, bend, corners = jax.random.uniform(shape_key, (3,), minval=-1)
    x, y = places[..., 0] - centre_x, places[..., 1] - centre_y
    x, y = x + 0.15 * tilt * y, y - 0.15 * tilt * x - 0.15 * bend * radius_y * jnp.square(x / (radius_x + gap))
    across, down = jnp.abs(jnp.abs(x) - gap) / radius_x, jnp.abs(y) / radius_y
    round_, square = jnp.hypot(across, down), jnp.maximum(across, down)
    outside = round_ + (corners + 1) / 2 * (square - round_) - 1
    return jnp.clip(0.5 - outside * jnp.minimum(radius_x, radius_y), 0, 1)


def draw_texture(key: jax.Array, places: jax.Array, picture: jax.Array) -> jax.Array:
    """Any colour, with any mix of shading, folds, grain, and a `picture` turned on its side."""
    colour_key, amount_key, fold_key, shade_key, grain_key = jax.random.split(key, 5)
    lightness, *hue = jax.random.uniform(colour_key, (4,), minval=-1)
    amounts = jnp.maximum(jax.random.uniform(amount_key, (5,), minval=jnp.array([-0.4, -0.4, -1, -1.5, -4])), 0)
    folds = jnp.sin(places @ (jax.random.normal(fold_key, (2,)) * jnp.array([0.15, 0.4])))[..., None]
    shading = resize(jax.random.normal(shade_key, (6, 6, 1)), FACE_SIZE, FACE_SIZE)
    grain = resize(jax.random.normal(grain_key, (FACE_SIZE // 3, FACE_SIZE // 3, 3)), FACE_SIZE, FACE_SIZE)
    cloth = 1.15 * lightness + 0.5 * amounts[0] * jnp.stack(hue)
    cloth = cloth + 0.25 * amounts[1] * shading + 0.2 * amounts[2] * folds + 0.6 * amounts[3] * grain
    return jnp.clip(jnp.where(amounts[4] > 0, picture.swapaxes(0, 1), cloth), -1, 1)


def draw_swap(key: jax.Array, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which parts (7,) to take from another face, one at least, and how much (...) of each pixel that is."""
    draws = jax.random.uniform(key, (len(PARTS),))
    chosen = draws <= jnp.maximum(draws.min(), _SWAPPED_SHARE)
    distances = part_distances(places)
    margin = jnp.where(chosen, 1e3, distances).min(-1) - jnp.where(chosen, distances, 1e3).min(-1)
    return chosen, jnp.clip(0.5 + margin / 5, 0, 1)
