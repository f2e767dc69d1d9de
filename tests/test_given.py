"""What Python's entry points take as faces."""

import pickle

import numpy as np
import pytest
from pictures import encode, has_spots_on_template, line, photograph, posed, save
from PIL import Image

from ifr_jax.data import faces as faces_module
from ifr_jax.data.faces import Alignment, Face, as_faces, read_every_face, read_faces
from ifr_jax.data.images import PictureError
from ifr_jax.errors import UserError

GREY = np.random.default_rng(0).integers(0, 256, (112, 112), np.uint8)
RGB = np.dstack([GREY] * 3)
RGBA = np.dstack([RGB, np.full_like(GREY, 255)])


@pytest.fixture
def file(tmp_path):
    return save(tmp_path / "face.png", encode(RGB, "PNG"))


@pytest.fixture
def listed(tmp_path):
    """A photograph and its landmark list."""
    picture = save(tmp_path / "photo.png", encode(photograph(posed()), "PNG"))
    return picture, save(tmp_path / "list.txt", line("photo.png", posed()))


def test_every_kind_of_picture_gives_the_same_face_alone_or_among_others(file):
    arrays = [RGB, GREY, GREY[..., None], RGBA, RGB[..., ::-1]]
    kinds = [file, str(file), Image.open(file), *map(Image.fromarray, [GREY, RGBA]), *arrays, Face(RGB, None)]
    for picture in kinds:
        (face,), single = as_faces(picture)
        assert single and (face.image == RGB).all()
    stacks = [np.stack([array] * 2) for array in arrays]
    for many, count in [(kinds, 11), (tuple(kinds), 11), (iter(kinds), 11), *((stack, 2) for stack in stacks)]:
        faces, single = as_faces(many)
        assert not single and len(faces) == count and all((face.image == RGB).all() for face in faces)
    assert [face.name for face in as_faces([RGB, *np.array([str(file)])])[0]] == ["picture 1", str(file)]


@pytest.mark.parametrize("nothing", [[], (), iter([]), np.array([]), np.zeros((0, 112, 112, 3), np.uint8)])
def test_no_pictures_give_no_faces(nothing):
    assert as_faces(nothing) == ([], False)


@pytest.mark.parametrize(
    "wrong",
    [None, 7, b"jpeg", {"a": RGB}, {"a.jpg"}, [RGB, None], [[RGB]], RGB.tolist(), RGB / 255, [RGB.astype(int)],
     RGB.transpose(2, 0, 1), RGB.transpose(2, 0, 1)[None], RGB[None, None], RGB[:0], RGB[:100], GREY[0],
     Image.fromarray(np.float32(GREY)), Face(RGB / 255, None)],
    ids=range(18),
)  # fmt: skip
def test_anything_else_is_refused_with_the_remedy(wrong):
    with pytest.raises(UserError, match="aligned uint8 RGB"):
        as_faces(wrong)


def test_a_wrong_alignment_is_refused():
    with pytest.raises(UserError, match=r"Alignment\(detect=True\)"):
        as_faces(RGB, "detect")
    with pytest.raises(UserError, match=r"`detector` is the path"):
        Alignment(detector=True)


def test_a_pil_image_is_turned_by_its_exif_and_may_be_closed_by_its_generator(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = save(tmp_path / "turned.png", encode(np.rot90(RGB), "PNG", exif=exif))

    def opened():
        for _ in range(3):
            with Image.open(turned) as image:
                yield image
                assert (np.array(image) == np.rot90(RGB)).all()

    assert [(face.image == RGB).all() for face in read_faces(opened())] == [True] * 3


def test_a_list_aligns_files_and_their_images_while_those_keep_their_size(listed):
    picture, marks = map(str, listed)
    image = Image.open(picture)
    for face in read_faces([picture, image], Alignment(landmarks=marks)):
        assert (face.name, face.aligned_by) == (picture, "landmarks") and has_spots_on_template(face.image)
    image.thumbnail((200, 200))
    with pytest.raises(UserError, match="applies only to files"):
        as_faces(image, Alignment(landmarks=marks))


def test_a_file_that_the_list_omits_is_no_crop_by_its_size_alone(file, listed):
    with pytest.raises(PictureError, match=r"face\.png.*not in .*list\.txt.*--crops"):
        as_faces(file, Alignment(listed[1]))
    (face,) = read_faces(file, Alignment(listed[1], crops=True))
    assert face.aligned_by == "fallback" and (face.image == RGB).all()
    assert [face.aligned_by for face in read_faces([file, listed[0]], Alignment(crops=True))] == ["aligned", "crop"]


def test_a_list_is_read_again_only_when_it_changes(listed, monkeypatch):
    picture, marks = listed
    reads, read = [], faces_module.read_landmarks
    monkeypatch.setattr(faces_module, "read_landmarks", lambda path: reads.append(path) or read(path))
    boxes = [next(read_faces(picture, Alignment(marks))).box for _ in range(3)]
    assert len(reads) == 1
    save(marks, line("photo.png", posed(shift=(70, 10))) + "\n")
    assert next(read_faces(picture, Alignment(marks))).box[0] == boxes[0][0] + 10


def test_faulty_pictures_are_yielded_in_their_place(file, tmp_path):
    broken = save(tmp_path / "broken.jpg", "<html>")
    first, fault, absent, last = read_every_face([file, broken, "absent.jpg", file])
    assert (fault.name, fault.reason, absent.reason) == (str(broken), "broken picture", "cannot be read")
    assert [face.name for face in first + last] == [str(file)] * 2


def test_a_face_unpacks_as_a_pair(file):
    face = pickle.loads(pickle.dumps(next(read_faces(file))))
    image, landmarks = face
    assert image is face.image is face[0] and landmarks is None and face.name == str(file)
