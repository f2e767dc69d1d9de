import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from ifr_jax.data.batch import Batch
from ifr_jax.encoders.encoder import Encoded, Encoder
from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import PARTS, choose_parts, part_at
from ifr_jax.geometry.template import FIVE_POINTS, symmetric
from ifr_jax.interpret.analysis import analyse, locality
from ifr_jax.interpret.deletion import deletion_test
from ifr_jax.interpret.explanation import Trace
from ifr_jax.interpret.peaks import PeakTally
from ifr_jax.recognizer import Recognizer

TEMPLATE = symmetric(FIVE_POINTS)


class Cells(Encoder):
    """Filter k answers colour channel k, cell by cell; or, if `stuck`, the frame's corner."""

    name, size, fingerprint, splits, has_filters = "cells", 3, "", True, True

    def __init__(self, box, side, stuck=False):
        self.box, self.side, self.stuck = box, side, stuck

    def responses(self, faces):
        low, _, high, _ = self.box
        cell = (high - low) // self.side
        cells = (faces[:, low:high, low:high] - 128.0).reshape(-1, self.side, cell, self.side, cell, 3).mean((2, 4))
        cells[:, 0, :2] += self.stuck * np.array([[999], [-999]])
        return cells

    def encode(self, faces, by_part=False):
        return Encoded(self.responses(faces).sum((1, 2)))

    def trace(self, faces):
        maps = self.responses(faces)
        return Trace(
            np.stack([maps.sum((1, 2)) / 7] * 7, 1),
            lambda slopes: maps * slopes[:, :1, None],
            self.box,
            terms_by_part=False,
        )


def spots(stuck=False):
    return Recognizer(Cells((8, 8, 104, 104), 16, stuck))


def spotted_faces(shifts):
    """A bright cell above a dark one in each colour, at the eyes and the nose, with their landmarks."""
    images = np.full((len(shifts), 112, 112, 3), 128, np.uint8)
    for image, shift in zip(images, shifts, strict=True):
        for k, (x, y) in enumerate([(38, 50), (68, 50), (56, 68)]):
            image[y : y + 6, x + shift : x + shift + 6, k] = 255
            image[y + 6 : y + 12, x + shift : x + shift + 6, k] = 100
    return Batch(images, np.zeros(len(shifts), np.int32), TEMPLATE + np.outer(shifts, [1, 0])[:, None])


def test_filters_that_track_the_face_are_told_from_those_that_track_the_frame():
    batches = [spotted_faces([-6, 0]), spotted_faces([6])]
    tracking, stuck = (analyse(spots(stuck), batches, TEMPLATE) for stuck in (False, True))
    assert (tracking.measures["follow"], tracking.measures["border"]) == (1, 0)
    assert (stuck.measures["follow"], stuck.measures["border"]) == (0, 1)
    assert tracking.measures["deviation"] < 0.5  # 4 pixels without the mesh
    assert_allclose(tracking.peaks[0], [(40.5, 52.5), (70.5, 52.5), (58.5, 70.5)], atol=0.5)
    assert part_at(tracking.locations).tolist() == ["left eye", "right eye", "nose"]


def test_places_are_right_when_the_crop_is_the_whole_face():
    """The maps of an IResNet: 28 x 28 cells over all 112 pixels."""
    model, faces = Recognizer(Cells((0, 0, 112, 112), 28)), np.full((2, 112, 112, 3), 128, np.uint8)
    for k, (x, y) in enumerate([(36, 48), (52, 0), (4, 104)]):  # the last two lie outside a crop of 96
        faces[:, y : y + 4, x : x + 4, k], faces[:, y + 4 : y + 8, x : x + 4, k] = 255, 100
    result = analyse(model, [Batch(faces, np.zeros(2), np.stack([TEMPLATE] * 2))], TEMPLATE)
    assert_allclose(result.peaks[0], [(37.5, 49.5), (53.5, 1.5), (5.5, 105.5)], atol=0.01)
    assert result.measures["follow"] == 1 and result.measures["border"] == pytest.approx(2 / 6)

    drawn = model.explain(*faces, mirror=False).figure().axes[2].images[1]
    assert tuple(drawn.get_extent()) == (-0.5, 111.5, 111.5, -0.5)
    assert np.unravel_index(drawn.get_array()[:10].argmax(), (10, 28)) == (0, 13)
    assert deletion_test(model, [faces])["decomposition"]["score_left"] < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_streamed_spread_and_deviation_equal_their_definitions(seed):
    rng, tally = np.random.default_rng(seed), PeakTally(5)
    points = rng.uniform(20, 90, (2, 5, 2)) + rng.normal(0, 5, (300, 2, 5, 2))
    weights = rng.uniform(0, 3, (300, 2, 5))
    for part in np.array_split(np.arange(300), 7):
        tally.add(points[part], weights[part])
    spreads, deviations = [], []
    for sign in range(2):
        means = np.array([np.average(points[:, sign, k], 0, weights[:, sign, k]) for k in range(5)])
        spreads.append(np.linalg.norm(means - means.mean(0), axis=1).mean())
        distances = np.linalg.norm(points[:, sign] - means, axis=-1)
        deviations.append(np.average(distances, 0, weights[:, sign]).mean())
    assert_allclose(tally.spread(96), np.mean(spreads))
    assert_allclose(tally.deviation(96), deviations, atol=0.05)


def test_locality_compares_the_nearest_fifth_with_the_rest():
    locations = np.c_[np.arange(10.0), np.zeros(10)]
    assert locality(np.array([1, 1, 1, 1, 1, 1, 1, 1, 5, 3.0]), locations, np.array([20, 0])) == 4


def test_deletion_prefers_a_true_ranking_to_a_random_one():
    rng = np.random.default_rng(0)
    faces = np.full((4, 112, 112, 3), 128, np.uint8)
    faces[:, 26:50, 56:80] = gaussian_filter(rng.uniform(150, 255, (4, 24, 24, 3)), (0, 2, 2, 0))
    left = {name: result["score_left"] for name, result in deletion_test(spots(), [faces[:2], faces[2:]]).items()}
    assert left["decomposition"] < 0.3 and left["random"] > 0.8


@pytest.mark.parametrize(
    ("phrases", "parts"),
    [
        ("Eyes", {"left eye", "right eye"}),
        ("all but the mouth", set(PARTS) - {"mouth"}),
        ("all-but-eyes and nose", {"forehead", "left cheek", "right cheek", "mouth"}),
        (["left_eye,nose", "mouth"], {"left eye", "nose", "mouth"}),
        (["upper face", "all but left-eye"], {"forehead", "right eye"}),
    ],
)
def test_phrases_name_parts(phrases, parts):
    assert choose_parts(phrases) == parts


def test_an_unknown_part_lists_the_known():
    with pytest.raises(UserError, match=r"'ears' is not a face part.*forehead"):
        choose_parts("ears")
