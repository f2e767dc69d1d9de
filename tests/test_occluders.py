import jax
import numpy as np
import pytest

from ifr_jax.evaluation.occluders import occlude
from ifr_jax.geometry.mesh import triangulate
from ifr_jax.geometry.occlusion import covered, draw_rectangle
from ifr_jax.geometry.template import FIVE_POINTS, PIXELS, symmetric

FACES = np.full((6, 112, 112, 3), 255, np.uint8)
LANDMARKS = FIVE_POINTS + np.random.default_rng(0).normal(0, 2, (6, 5, 2))


def test_the_mask_is_grey_from_each_nose_tip_down():
    for face, points in zip(occlude(FACES, LANDMARKS, "mask"), LANDMARKS, strict=True):
        top = int(np.ceil(points[2, 1]))
        assert (face[top:] == 128).all() and (face[:top] == 255).all()


def test_sunglasses_cover_the_eyes_and_not_the_mouth():
    for face, points in zip(occlude(FACES, LANDMARKS, "sunglasses"), LANDMARKS, strict=True):
        x, y = points[[0, 1, 3, 4]].round().astype(int).T
        assert face[y, x, 0].tolist() == [0, 0, 255, 255]


def test_the_rectangle_is_32_by_12_and_moves_from_face_to_face():
    black = occlude(FACES, None, "rectangle")[..., 0] == 0
    np.testing.assert_allclose(black.any(1).sum(1), 32, atol=1)
    np.testing.assert_allclose(black.any(2).sum(1), 12, atol=1)
    assert len(np.unique(black, axis=0)) == len(FACES)


@pytest.mark.parametrize("occluder", ["rectangle", "mask", "sunglasses"])
def test_batches_do_not_matter_and_the_input_stays(occluder):
    whole = occlude(FACES, LANDMARKS, occluder)
    np.testing.assert_array_equal(occlude(FACES[4:], LANDMARKS[4:], occluder, first_index=4), whole[4:])
    assert (FACES == 255).all()


def test_a_batch_of_rectangles_is_each_face_s_own():
    mesh, faces = triangulate(symmetric(FIVE_POINTS)), np.tile(FACES, (12, 1, 1, 1))
    landmarks = np.tile(LANDMARKS, (12, 1, 1)).astype(np.float32)
    black = occlude(faces, landmarks, "rectangle", first_index=5)[..., 0] == 0
    one = jax.jit(lambda index, points: covered(mesh, draw_rectangle(jax.random.key(index), "blas"), points, PIXELS))
    np.testing.assert_array_equal(black, [one(5 + row, points) for row, points in enumerate(landmarks)])
