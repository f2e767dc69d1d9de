"""Everything around YuNet. A stand-in for the network finds coloured squares, and answers in its format."""

import cv2
import numpy as np
import pytest
from pictures import SquareFinder, encode, flat, line, points_of, save, squares
from PIL import Image

from ifr_jax.data.detector import Detector
from ifr_jax.data.faces import Alignment, as_faces, read_every_face, read_faces
from ifr_jax.data.images import NoFaceError
from ifr_jax.errors import UserError

UPRIGHT = squares((112, 112), (0, 0, 112))


@pytest.fixture
def detecting(monkeypatch, tmp_path):
    monkeypatch.setattr(cv2, "FaceDetectorYN", SquareFinder)
    return Alignment(detector=save(tmp_path / "yunet.onnx", ""))


@pytest.fixture
def detector(detecting):
    return Detector(detecting.detector)


def is_upright_square(face):
    return np.abs(face.image.astype(int) - UPRIGHT).mean() < 8


def test_every_face_is_numbered_from_the_left_and_the_large_central_one_is_main(detecting):
    places = [(20, 20, 300), (500, 300, 240), (900, 380, 40)]
    image = squares((1280, 800), *places)
    (faces,) = read_every_face(image, detecting)
    assert [(face.number, face.count, face.main) for face in faces] == [(1, 3, False), (2, 3, True), (3, 3, False)]
    for face, (left, top, side) in zip(faces, places, strict=True):
        assert face.aligned_by == "detector" and is_upright_square(face)
        np.testing.assert_allclose(face.box, np.array([17, 9, 78, 102]) * side / 112 + (left, top, 0, 0), atol=5)
    (main,) = read_faces(image, detecting)
    assert (main.number, main.count, main.box) == (2, 3, faces[1].box)


@pytest.mark.parametrize("seed", range(12))
def test_a_face_of_any_size_is_found_once_anywhere(detector, seed):
    random = np.random.default_rng(seed)
    size = random.integers(300, 3000, 2)
    side = int(np.geomspace(24, 0.7 * size.min(), 12)[seed])
    left, top = random.integers(side // 5, size - side - side // 5)
    (face,) = detector.find(squares(size, (left, top, side)))
    np.testing.assert_allclose(face.landmarks, points_of(left, top, side), atol=1 + 0.02 * side)


@pytest.mark.parametrize("degrees", [20, 45, 90, 135, 180, 250, 315])
def test_a_turned_face_is_set_upright(detecting, degrees):
    turned = Image.fromarray(squares((300, 250), (90, 60, 112))).rotate(degrees, Image.BILINEAR, expand=True)
    (face,) = read_faces(turned, detecting)
    assert is_upright_square(face)


def test_a_box_chooses_the_face(detector):
    image = squares((500, 300), (190, 100, 100), (320, 120, 60))
    np.testing.assert_allclose(detector.detect(image, (310, 110, 80, 80)), points_of(320, 120, 60), atol=1.5)
    for empty in [(110, 100, 70, 100), (900, 900, 50, 50), (10, 10, 0, 0)]:
        assert detector.detect(image, empty) is None


def test_the_list_comes_before_the_detector(detecting, tmp_path):
    image = encode(squares((250, 250), (60, 60, 120)), "PNG")
    paths = [save(tmp_path / name, image) for name in ["listed.png", "unlisted.png"]]
    listed = save(tmp_path / "list", line("listed.png", points_of(0, 0, 50)))
    faces = list(read_faces(paths, Alignment(listed, detector=detecting.detector)))
    assert [(face.aligned_by, is_upright_square(face)) for face in faces] == [("landmarks", False), ("detector", True)]


def test_the_detector_tells_a_small_photograph_from_an_aligned_crop(detecting):
    photograph, crop = squares((112, 112), (30, 20, 56)), squares((112, 112), (3, 3, 106))
    found, kept = read_faces([photograph, crop], detecting)
    assert (found.aligned_by, kept.aligned_by) == ("detector", "aligned")
    assert is_upright_square(found) and kept.image is crop


@pytest.mark.parametrize("size", [(112, 112), (200, 150), (1, 1), (3000, 2)])
def test_a_faceless_picture_is_a_fault_or_a_marked_fallback(detecting, tmp_path, size):
    wall = save(tmp_path / "wall.jpg", flat((0, 0, 90), size))
    with pytest.raises(NoFaceError, match=r"wall\.jpg: no face found"):
        as_faces(wall, detecting)
    (face,) = read_faces(wall, Alignment(crops=True, detector=detecting.detector))
    assert (face.name, face.aligned_by, face.box) == (str(wall), "fallback", (0, 0, *size))


def test_an_engine_that_holds_the_file_to_its_declared_size_gets_that_size(monkeypatch, tmp_path):
    class Strict(SquareFinder):
        def detect(self, bgr):
            if bgr.shape != (640, 640, 3):
                raise cv2.error
            return super().detect(bgr)

    monkeypatch.setattr(cv2, "FaceDetectorYN", Strict)
    (face,) = Detector(tmp_path / "yunet.onnx").find(squares((250, 250), (60, 60, 120)))
    np.testing.assert_allclose(face.landmarks, points_of(60, 60, 120), atol=2)


def test_the_network_is_loaded_again_only_when_its_file_changes(detecting, monkeypatch):
    loads = []
    monkeypatch.setattr(SquareFinder, "create", lambda *settings: loads.append(settings) or SquareFinder())
    counts = []
    for content in [None, None, "new weights", None]:
        if content:
            save(detecting.detector, content)
        as_faces(squares((250, 250), (60, 60, 120)), detecting)
        counts.append(len(loads))
    assert 0 < counts[0] == counts[1] < counts[2] == counts[3]


def test_a_wrong_model_file_is_named(tmp_path):
    for file in [save(tmp_path / "page.onnx", "<html>"), tmp_path / "absent.onnx"]:
        with pytest.raises(UserError, match=file.name):
            Detector(file)
