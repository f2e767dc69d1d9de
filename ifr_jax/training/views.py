"""What the network sees of a batch: each face cropped and perhaps mirrored, then its occluded twin."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field

from ifr_jax.data.batch import Batch
from ifr_jax.geometry import twins
from ifr_jax.geometry.crop import cell_centres, centre_corner, crop_face, crop_stored_face
from ifr_jax.geometry.mesh import Mesh, to_template
from ifr_jax.geometry.occlusion import Occluder, covered, draw_fill, draw_rectangle
from ifr_jax.geometry.parts import part_distances
from ifr_jax.geometry.resample import resize
from ifr_jax.geometry.template import FACE_SIZE, PIXELS, mirror_landmarks
from ifr_jax.models import ModelConfig
from ifr_jax.models.parts import GRID, visible_share
from ifr_jax.schema import Section


class VariedConfig(Section):
    """For `occluder=varied`: the share of the faces that get each treatment."""

    posed: float = Field(default=0.5, ge=0, le=1)
    degraded: float = Field(default=0.3, ge=0, le=1)
    swapped: float = Field(default=0.4, ge=0, le=1)  # these twins get parts of another face; the rest are covered


class Twins(NamedTuple):
    """The truth about each of n faces and its twin. The grid lies over what the network reads."""

    places: jax.Array  # (n, GRID, GRID, 2): the point of the template that each cell shows
    covered: jax.Array  # (n, GRID, GRID): the share of the twin's cell that is covered
    visibility: jax.Array  # (n, 7): of the twin's parts
    swapped: jax.Array  # (n, 7): which of them come from the face's partner


class Views(NamedTuple):
    images: jax.Array  # (n or 2n, size, size, 3) in [-1, 1]: the clean faces, then any occluded twins
    landmarks: jax.Array  # (n, L, 2) in the stored frame, after the mirror
    corners: jax.Array  # (n, 2), of the crops
    rectangle: jax.Array | None = None  # the paper's occluder, on the template
    twins: Twins | None = None


def draw_views(
    key: jax.Array, batch: Batch, positions: jax.Array, model: ModelConfig, mesh: Mesh, occluder: Occluder | None
) -> Views:
    """The paper's. A face's draws depend on `key` and its position in the global batch; the occluder on `key` alone."""
    face_key, rectangle_key, fill_key = jax.random.split(key, 3)

    def view(image: jax.Array, landmarks: jax.Array, position: jax.Array) -> tuple[jax.Array, ...]:
        draws = jax.random.uniform(jax.random.fold_in(face_key, position), (3,))
        corner = (draws[1:] * (FACE_SIZE - model.crop + 1)).astype(jnp.int32)
        image, landmarks = _mirror_if(draws[0] < 0.5, image, landmarks)
        return crop_stored_face(image, corner, model.crop, model.input_size), landmarks, corner

    clean, landmarks, corners = jax.vmap(view)(jnp.asarray(batch.images), jnp.asarray(batch.landmarks), positions)
    if occluder is None:
        return Views(clean, landmarks, corners)

    rectangle = draw_rectangle(rectangle_key, occluder)
    under = jax.vmap(
        lambda points, corner: covered(mesh, rectangle, points, cell_centres(corner, model.crop, model.input_size))
    )(landmarks, corners)
    occluded = jnp.where(under[..., None], draw_fill(fill_key, occluder, clean.shape[1:]), clean)
    return Views(jnp.concatenate([clean, occluded]), landmarks, corners, rectangle)


def draw_varied_views(
    key: jax.Array,
    batch: Batch,
    positions: jax.Array,
    model: ModelConfig,
    mesh: Mesh,
    config: VariedConfig,
    *,
    with_twins: bool = True,
    one_shape: bool = False,
) -> Views:
    """A conversion's, with an occluder for each face. The paper's FAD needs `one_shape` for the whole batch."""
    face_key, pair_key, shape_key = jax.random.split(key, 3)
    pixels, grid = jnp.asarray(PIXELS), cell_centres((0, 0), FACE_SIZE, GRID)

    def view(image: jax.Array, landmarks: jax.Array, position: jax.Array) -> tuple[jax.Array, ...]:
        draw_key = jax.random.fold_in(face_key, position)
        # Partners share a pose and a quality, so that their parts fit each other.
        chance_key, pose_key, quality_key = jax.random.split(jax.random.fold_in(pair_key, position // 2), 3)
        posed, degraded = jax.random.uniform(chance_key, (2,)) < jnp.array([config.posed, config.degraded])
        image, landmarks = _mirror_if(jax.random.bernoulli(draw_key), image / 127.5 - 1, landmarks)
        image = jnp.where(posed, twins.sample(image, twins.draw_pose(pose_key, pixels)), image)
        image = jnp.where(degraded, twins.degrade(quality_key, image), image)
        before = jnp.where(posed, twins.draw_pose(pose_key, grid), grid)
        return (
            image,
            landmarks,
            before - grid,
            to_template(mesh, before.reshape(-1, 2), landmarks).reshape(grid.shape) - grid,
        )

    def twin(image: jax.Array, other: jax.Array, pose: jax.Array, shifts: jax.Array, position: jax.Array) -> tuple:
        keys = jax.random.split(shape_key if one_shape else jax.random.fold_in(shape_key, position), 4)
        chance, fit = jax.random.uniform(keys[0], (2,))
        swapping = chance < config.swapped
        # A swapped region must suit two faces, so it follows this one's mesh only part of the way.
        places = pixels + resize(jnp.where(swapping, pose + fit**2 * (shifts - pose), shifts), FACE_SIZE, FACE_SIZE)
        chosen, region = twins.draw_swap(keys[1], places)
        cover = twins.draw_cover(keys[2], places) * ~swapping
        image += (region * swapping)[..., None] * (other - image)
        return image + cover[..., None] * (twins.draw_texture(keys[3], places, other) - image), cover, chosen & swapping

    clean, landmarks, poses, shifts = jax.vmap(view)(jnp.asarray(batch.images), jnp.asarray(batch.landmarks), positions)
    changed, cover, swapped = jax.vmap(twin)(clean, partners(clean), poses, shifts, positions)
    left, top, right, bottom = model.box
    places, cover = (
        resize(x[:, top:bottom, left:right], GRID, GRID)
        for x in (pixels + resize(shifts, FACE_SIZE, FACE_SIZE), cover[..., None])
    )
    truth = Twins(places, cover[..., 0], visible_share(part_distances(places), cover[..., 0]), swapped)
    corner = centre_corner(model.crop)
    crop = functools.partial(crop_face, corner=corner, crop=model.crop, size=model.input_size)
    images = jax.vmap(crop)(((jnp.concatenate([clean, changed]) if with_twins else clean) + 1) * 127.5)
    return Views(images, landmarks, jnp.tile(jnp.array(corner), (len(clean), 1)), twins=truth)


def partners(x: jax.Array) -> jax.Array:
    """Each row's neighbour: 1, 0, 3, 2 ... Neighbours are on one device, however many there are."""
    return x.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(x.shape)


def _mirror_if(mirrored: jax.Array, image: jax.Array, landmarks: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.where(mirrored, image[:, ::-1], image), jnp.where(mirrored, mirror_landmarks(landmarks), landmarks)
