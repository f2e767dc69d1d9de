import numpy as np
import pytest
from pictures import encode, flat, has_spots_on_template, line, photograph, posed, save

from ifr_jax.data.faces import Alignment, read_faces
from ifr_jax.data.images import decode_image, find_images
from ifr_jax.data.landmarks import read_landmarks
from ifr_jax.errors import UserError
from ifr_jax.geometry.alignment import align, fit_similarity
from ifr_jax.geometry.template import FIVE_POINTS

POINTS = posed()
NAMES = ["mouth_right", "mouth_left", "nose", "right_eye", "left_eye"]


@pytest.mark.parametrize("seed", range(10))
def test_the_fit_is_the_least_squares_similarity(seed):
    random = np.random.default_rng(seed)
    points = posed(random.uniform(0.2, 9), random.uniform(-3, 3), random.normal(0, 500, 2))
    points += random.normal(0, 3, (5, 2))
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, c, d = np.linalg.lstsq(equations, FIVE_POINTS.ravel().astype(float))[0]
    np.testing.assert_allclose(fit_similarity(points), [[a, -b, c], [b, a, d]], atol=1e-6)


def test_68_points_align_by_their_five():
    shape = np.random.default_rng(0).uniform(0, 112, (68, 2))
    shape[[36, 42, 30, 48, 54]] = FIVE_POINTS
    shape[[36, 42]] -= (6, 0)
    shape[[39, 45]] = FIVE_POINTS[:2] + np.array([6, 0])
    face, landmarks = align(photograph(POINTS), posed(points=shape))
    assert has_spots_on_template(face)
    np.testing.assert_allclose(landmarks, shape, atol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        line("a b/1.jpg", POINTS),
        line("a b/1.jpg", POINTS.T),
        line("a b\\1.JPG", POINTS, ","),
        line("a b/1", POINTS, ";").replace(".", ","),
        line("/elsewhere/photos/a b/1.jpg", POINTS),
        line("./a b/1.jpg\t", [*POINTS.ravel(), 0.99]),
        line("a b/1.jpg", [4711, *POINTS.ravel()], "\t"),
        "\ufeff1\r\nname x1 y1 x2 y2 x3 y3 x4 y4 x5 y5\r\n\r\n" + line("1.jpg", POINTS),
        "7,," + line("a b/1.jpg,train", POINTS, ","),
        line("name", range(10), ",") + line("1.jpg", POINTS, ","),
        line("1.jpg", POINTS + 9) + line("a b/1.jpg", POINTS) + line("c/1.jpg", POINTS + 5),
        "y5,x5,score,x4,y4,file,x1,y1,x3,y3,x2,y2\n"
        + "{9},{8},1,{6},{7},1.jpg,{0},{1},{4},{5},{2},{3}".format(*POINTS.flat),
        "image_id,"
        + ",".join(f"{name}_{axis}" for name in NAMES for axis in "xy")
        + "\n"
        + line("1.jpg", POINTS[::-1], ","),
        "file x y w h x_re y_re x_le y_le x_nt y_nt x_rcm y_rcm x_lcm y_lcm\n"
        + line("1.jpg", [1, 2, 3, 4, *POINTS.flat]),
        ",name,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5\n0,11\n1," + line("1", POINTS, ","),
        line("0", POINTS, ",")[2:-1] + ",a b/1.jpg",
    ],
    ids=range(16),
)
def test_landmark_lists_in_their_usual_forms(tmp_path, text):
    listed = read_landmarks(save(tmp_path / "list", text))
    np.testing.assert_allclose(listed.find(tmp_path / "a b/1.jpg"), POINTS, atol=0.01)
    assert listed.find(tmp_path / "a b/11.jpg") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line("a/1.jpg", POINTS[[1, 0, 2, 4, 3]]), "do not form faces"),
        (line("a/1.jpg", POINTS) + line("a/2.jpg", POINTS[:4]), "line 2"),
        (line("a/1.jpg", np.ones(42)), "5 or 68 points"),
        ("a/1.jpg 1 2 n/a 4 5 6 7 8 9 10\n", "line 1"),
        ("name x y\n", "no landmarks"),
        (line("a/1.jpg", POINTS) + line("a/1.jpg", POINTS + 1), "listed twice"),
        (line("a/1.jpg", POINTS / 250), "in pixels"),
        (line("a/1.jpg", POINTS * 4), "in pixels"),
        (line("b/1.jpg", POINTS), "not in .*list"),
        ("a/0 1 2 3\n" + line("a/1.jpg", POINTS), "line 1"),
    ],
    ids=range(10),
)
def test_a_wrong_landmark_list_is_refused(tmp_path, text, message):
    picture = save(tmp_path / "a/1.jpg", encode(photograph(POINTS)))
    with pytest.raises(UserError, match=message):
        list(read_faces([picture], Alignment(save(tmp_path / "list", text))))


@pytest.mark.parametrize("name", ["{root}/enrol/Ada/1.jpg", "{root}/enrol/Ada/1", "enrol/Ada/1.jpg"])
def test_a_listed_file_that_exists_is_that_file_only(tmp_path, name):
    for folder, content in {"enrol": "one", "copy": "one", "probe": "two"}.items():
        save(tmp_path / folder / "Ada/1.jpg", content)
    listed = read_landmarks(save(tmp_path / "list", line(name.format(root=tmp_path), POINTS)))
    found = [listed.find(tmp_path / folder / "Ada/1.jpg") is not None for folder in ("probe", "enrol", "copy")]
    assert found == [False, True, True]


def test_one_line_does_not_serve_two_pictures(tmp_path):
    listed = read_landmarks(save(tmp_path / "list", line("1.jpg", POINTS)))
    assert listed.find(save(tmp_path / "Ada/1.jpg", "one")) is not None
    with pytest.raises(UserError, match=r"Bo/1\.jpg.*also fits.*Ada/1\.jpg"):
        listed.find(save(tmp_path / "Bo/1.jpg", "two"))


def test_a_folder_with_a_landmark_file_for_each_picture(tmp_path):
    lines = [f"{x} {y}\r\n" for x, y in POINTS]
    save(tmp_path / "marks/J._Ada_1_5loc_attri.txt", "".join(lines))
    np.testing.assert_allclose(read_landmarks(tmp_path / "marks").find("images/J._Ada_1.jpg"), POINTS, atol=0.01)
    save(tmp_path / "marks/Bo_1_5loc_attri.txt", "".join(lines[:4]))
    with pytest.raises(UserError, match=r"Bo_1_5loc_attri\.txt has 8"):
        read_landmarks(tmp_path / "marks")


def test_a_full_frame_is_warped_only_if_its_landmarks_ask_for_it(tmp_path):
    shapes = {"kept.png": FIVE_POINTS + 0.4, "warped.png": posed(0.9, 0.2, (15, -8))}
    paths = [save(tmp_path / name, encode(photograph(shape, 112), "PNG")) for name, shape in shapes.items()]
    listed = save(tmp_path / "list", "".join(map(line, shapes, shapes.values())))
    kept, warped = read_faces(paths, Alignment(listed))
    np.testing.assert_array_equal(kept.image, photograph(shapes["kept.png"], 112))
    np.testing.assert_allclose(kept.landmarks, shapes["kept.png"], atol=0.01)
    assert has_spots_on_template(warped.image)
    np.testing.assert_allclose(warped.landmarks, FIVE_POINTS, atol=0.02)


def test_other_sizes_are_crops_only_if_the_user_says_so(tmp_path):
    path = save(tmp_path / "a.png", flat((9, 9, 9), (184, 224), "PNG"))
    with pytest.raises(UserError, match=r"a\.png.*--landmarks.*--detect.*--crops"):
        list(read_faces([path]))
    (face,) = read_faces([path], Alignment(crops=True))
    assert face.landmarks is None
    np.testing.assert_array_equal(face.image[..., 0], [[0] * 10 + [9] * 92 + [0] * 10] * 112)


def test_faces_come_in_order_and_a_missing_one_is_named(tmp_path):
    paths = [save(tmp_path / f"{red}.png", flat((red, 0, 0), format="PNG")) for red in range(7)]
    assert [face.image[0, 0, 0] for face in read_faces(paths * 30)] == list(range(7)) * 30
    with pytest.raises(UserError, match=r"absent\.png"):
        list(read_faces([*paths, tmp_path / "absent.png"]))


def test_three_detectors_lists_give_the_same_real_faces(unpacked):
    (folder,) = unpacked("lfw_photos").iterdir()
    paths = find_images(folder / "images")[:15]
    xy, xxyy, dense = (
        np.array([face.image for face in read_faces(paths, Alignment(folder / f"landmarks_{kind}.txt"))], float)
        for kind in ["xy", "xxyy", "68"]
    )
    centres = np.array([decode_image(path.read_bytes(), "")[69:181, 69:181] for path in paths])
    assert max(np.abs(xy - xxyy).mean(), np.abs(xy - dense).mean()) < 0.6 * np.abs(xy - centres).mean()
