"""Everything around YuNet. A stand-in for the network finds coloured squares, and answers in its format."""

import sys

import cv2
import numpy as np
import pytest
from pictures import encode, flat, line, save

from ifr_jax.data.detector import Detector
from ifr_jax.data.faces import Alignment, read_faces
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS


def points_of(left, top, side):
    return FIVE_POINTS * side / 112 + (left, top)


def squares(size, *places):
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for left, top, side in places:
        image[top : top + side, left : left + side, 0] = 255
    return image


class SquareFinder:
    @classmethod
    def create(cls, *settings):
        return cls()

    def detect(self, bgr):
        assert bgr.shape == (640, 640, 3)
        boxes = cv2.connectedComponentsWithStats((bgr[..., 2] > 127).astype(np.uint8))[2][1:, :4]
        faces = [[*box, *points_of(*box[:3]).ravel(), 0.9] for box in boxes if box[2] <= 320]
        return 1, np.array(faces, np.float32) if faces else None


@pytest.fixture
def detector(monkeypatch, tmp_path):
    monkeypatch.setattr(cv2, "FaceDetectorYN", SquareFinder)
    return Detector(tmp_path / "yunet.onnx")


def test_the_large_central_face_wins(detector):
    image = squares((1280, 800), (0, 0, 300), (500, 300, 240), (800, 380, 40))
    np.testing.assert_allclose(detector.detect(image), points_of(500, 300, 240), atol=1)


def test_a_close_up_is_found_at_half_size(detector):
    np.testing.assert_allclose(detector.detect(squares((640, 640), (40, 40, 560))), points_of(40, 40, 560))


def test_a_box_chooses_the_face(detector):
    image = squares((500, 300), (200, 100, 100), (320, 120, 60))
    np.testing.assert_allclose(detector.detect(image, (310, 110, 80, 80)), points_of(320, 120, 60), atol=1e-3)
    for empty in [(120, 100, 70, 100), (900, 900, 50, 50), (10, 10, 0, 0)]:
        assert detector.detect(image, empty) is None


def test_the_list_comes_before_the_detector(detector, tmp_path):
    image = encode(squares((250, 250), (60, 60, 120)), "PNG")
    paths = [save(tmp_path / name, image) for name in ["listed.png", "unlisted.png"]]
    listed = save(tmp_path / "list", line("listed.png", points_of(0, 0, 50)))
    alignment = Alignment(listed, detector=tmp_path / "yunet.onnx")
    assert [round(face.image[..., 0].mean() / 255) for face in read_faces(paths, alignment)] == [0, 1]
    with pytest.raises(UserError, match=r"wall\.jpg: no face found"):
        list(read_faces([save(tmp_path / "wall.jpg", flat((0, 0, 0), (200, 200)))], alignment))


def test_a_wrong_model_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"page\.onnx"):
        Detector(save(tmp_path / "page.onnx", "<html>"))


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"\[detect\].*yunet"):
        Detector()
