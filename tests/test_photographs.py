"""The real detector on real photographs. A pretrained model judges whether two crops show a face alike."""

import numpy as np
import pytest
from PIL import Image

from ifr_jax.data.faces import Alignment, read_every_face, read_faces
from ifr_jax.data.images import NoFaceError, find_images


@pytest.fixture(scope="module")
def detecting(shared):
    return Alignment(detector=shared / "models/face_detection_yunet_2026may.onnx")


@pytest.fixture(scope="module")
def embed(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        session = pytest.importorskip("onnxruntime").InferenceSession(shared / "models/mobilefacenet.onnx")

    def embed(faces):
        images = np.float32([face.image for face in faces]).transpose(0, 3, 1, 2)
        (features,) = session.run(None, {session.get_inputs()[0].name: images})
        return features / np.linalg.norm(features, axis=1, keepdims=True)

    return embed


@pytest.fixture(scope="module")
def folder(unpacked):
    (folder,) = unpacked("lfw_photos").iterdir()
    return folder


@pytest.fixture(scope="module")
def photographs(folder):
    return [Image.open(path) for path in find_images(folder / "images")[::8]]


@pytest.fixture(scope="module")
def plain(photographs, detecting, embed):
    return embed(read_faces(photographs, detecting))


def on_canvas(photograph):
    canvas = Image.new("RGB", (4000, 3000), "grey")
    canvas.paste(photograph, (2817, 431))
    return canvas


def test_the_detector_aligns_as_the_reference_landmarks_do(photographs, folder, plain, embed):
    cosines = (embed(read_faces(photographs, Alignment(folder / "landmarks_xy.txt"))) * plain).sum(1)
    assert cosines.min() > 0.85 and cosines.mean() > 0.95


CHANGES = {
    **{f"turned {a}": lambda image, a=a: image.rotate(a, Image.BICUBIC, expand=True) for a in (45, 90, 180, 300)},
    "112 pixels": lambda image: image.resize((112, 112)),
    "close-up": lambda image: image.crop((50, 50, 200, 200)).resize((1000, 1000)),
    "on a canvas": on_canvas,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_photograph_gives_the_same_face(change, photographs, detecting, plain, embed):
    cosines = (embed(read_faces(map(CHANGES[change], photographs), detecting)) * plain).sum(1)
    assert cosines.min() > 0.85 and cosines.mean() > 0.93


@pytest.mark.parametrize("turned", [None, 180])
def test_each_face_of_a_group_is_found_in_its_place(turned, photographs, detecting, plain, embed):
    row = [image.rotate(turned) if turned and number == 3 else image for number, image in enumerate(photographs)]
    (faces,) = read_every_face(np.hstack(row), detecting)
    cosines = plain @ embed(faces).T
    assert cosines.max(1).min() > 0.9
    for number, best in enumerate(cosines.argmax(1)):
        left, top, width, height = faces[best].box
        assert left < 250 * number + 125 < left + width < left + 130 and top < 125 < top + height


def test_aligned_crops_stay_as_they_are(photographs, folder, detecting):
    crops = [face.image for face in read_faces(photographs, Alignment(folder / "landmarks_xy.txt"))]
    assert all(face.image is crop for face, crop in zip(read_faces(crops, detecting), crops, strict=True))


def test_most_masked_crops_stay_as_they_are(unpacked, detecting):
    found = list(read_every_face(find_images(unpacked("masked")), detecting))
    assert np.mean([isinstance(faces, list) and faces[0].aligned_by == "aligned" for faces in found]) > 0.9


def test_no_face_is_found_in_noise_and_opencv_is_silent(detecting, tmp_path, capfd):
    (tmp_path / "fresh.onnx").symlink_to(detecting.detector)
    noise = np.random.default_rng(0).integers(0, 256, (3, 9, 12, 3), np.uint8)
    walls = (Image.fromarray(cells).resize((400, 300)) for cells in noise)
    faults = list(read_every_face(walls, Alignment(detector=tmp_path / "fresh.onnx")))
    assert [type(fault) for fault in faults] == [NoFaceError] * 3
    assert capfd.readouterr() == ("", "")


def test_a_file_that_declares_one_input_size_gives_the_same_faces(photographs, detecting, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(detecting.detector)
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 640
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_value = (640 // int(output.name.split("_")[1])) ** 2
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "fixed.onnx")
    fixed = read_faces(photographs, Alignment(detector=tmp_path / "fixed.onnx"))
    np.testing.assert_allclose([f.box for f in fixed], [f.box for f in read_faces(photographs, detecting)], atol=2)
