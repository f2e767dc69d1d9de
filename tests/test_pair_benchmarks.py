import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from benchmark_fakes import COLOURS, ColourModel, picture, write
from typer.testing import CliRunner

from ifr_jax.cli import app
from ifr_jax.data.detector import Detection
from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation import features
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.evaluation.describing import describe
from ifr_jax.geometry.template import FIVE_POINTS

MATCHES = [(p, i, p, j) for p in range(4) for i, j in [(1, 2), (1, 3), (2, 3)]]
MISMATCHES = [(p, i, (p + 1) % 4, i) for p in range(4) for i in (1, 2, 3)]
PAIRS = MATCHES + MISMATCHES
LINES = [f"P_{p}\t{i}\t{j}" if p == q else f"P_{p}\t{i}\tP_{q}\t{j}" for p, i, q, j in PAIRS]


def file_of(person, number):
    return f"P_{person}/P_{person}_{number:04}.png"


FILES = [(file_of(p, i), file_of(q, j), p == q) for p, i, q, j in PAIRS]
CSV = [f"{a},{b},{same:d}" for a, b, same in FILES]


@pytest.fixture
def pairs(tmp_path):
    for person, number in np.ndindex(4, 3):
        write(tmp_path / "images" / file_of(person, number + 1), picture(person, number))
    return write(tmp_path / "pairs.txt", ["12", *LINES])


def figures_of(path, model=None, **options):
    return evaluate(model or ColourModel(), open_benchmark(path), **options).figures


def test_a_pair_list_is_scored_and_training_people_are_counted(pairs):
    figures = figures_of(pairs, ColourModel(people=["p 1", "P_2", "Q"]))
    expected = {"pairs": 24, "faces": 12, "accuracy": 1, "eer": 0, "people": 4, "people_in_training": 2}
    assert expected.items() <= json.loads(json.dumps(figures)).items()


@pytest.mark.parametrize(
    "lines",
    [
        LINES,
        ["1 12", "", *(line.replace("\t", " ") + "\r" for line in LINES)],
        ["\ufeffname,imagenum1,imagenum2,", *(line.replace("\t", ",") for line in LINES)],
        [line.replace("\t", ",") + ".0," for line in LINES],
        ["Pairs for testing", "12", *LINES],
        [f"{file_of(p, i)} {file_of(q, j)} {int(p == q)}" for p, i, q, j in PAIRS],
        [f"{file_of(*face)} {3 * (pair[0] == pair[2])}" for pair in PAIRS for face in (pair[:2], pair[2:])],
        [file_of(*face) for pair in PAIRS for face in (pair[:2], pair[2:])],
        [",name,imagenum1,imagenum2,", *(f"{n},{line}".replace("\t", ",") for n, line in enumerate(LINES))],
        ["fold,name1,name2,num1,num2,note", *(f"3,P_{p},P_{q},{i},{j},ok" for p, i, q, j in PAIRS)],
        [f"{int(same)} {a} {b}" for a, b, same in FILES],
        ["24 pairs of 4 people", *(f"{a}\t{b}\t{2 * same - 1}" for a, b, same in FILES)],
        [",first,second,same", *(f"{99 - n},{a},{b},{same}" for n, (a, b, same) in enumerate(FILES))],
        ["0,1,2", *(f"{a},{b},{same:.1f}" for a, b, same in FILES)],
        ["masked;b;Label;a", *(f"{n % 2};{a};{same:d};{b}" for n, (a, b, same) in enumerate(FILES))],
        ["image1,image2,same", *(f"{a},{b},{'same' if same else 'different'}" for a, b, same in FILES)],
        ["same,second,first", *(f"{same},{b},{a}" for a, b, same in FILES)],
    ],
    ids=range(17),
)
def test_other_ways_to_write_a_list_give_the_same_figures(pairs, lines):
    expected = figures_of(pairs)
    assert figures_of(write(pairs, lines)) == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["12", *LINES[:-1]], "announces 24 pairs.* 23"),
        ([*LINES[:3], "P_0 one 2", *LINES[3:]], "line 4"),
        (["P_0 1 x", *LINES], "line 1"),
        (LINES[:12], "both kinds"),
        ([], "no pairs"),
        ([*LINES, "P_0 1 9"], "P_0_0009"),
        ([*LINES, "\t1\tP_1\t2"], "line 25"),
        (["x,y,True", *CSV], "line 1"),
        (["Q 1 x", *LINES], "line 1"),
        (["a.png,b.png,", "a.png,c.png,?", *CSV], "line 1"),
        (["Pairs", "first,second,same", "P_0/1,P_0/2,1", *CSV], "line 3"),
        ([*CSV[:5], "a.png,b,1", *CSV[5:]], "line 6"),
        ([*CSV, "a.png,b.png,-1"], "line 25: the labels 0 and -1"),
        ([f"{line},{n % 2}" for n, line in enumerate(CSV)], "column 3 .* and column 4 .* could both"),
        (["a,b,is_different", *CSV], "seems to mark two people"),
        ([f"{a} {b}" for a, b, _ in FILES], "no labels"),
        ([file_of(p, n + 1) for p, n in np.ndindex(4, 3)], "not in SLLFW's blocks"),
    ],
)
def test_a_faulty_list_is_refused_on_opening(pairs, lines, message):
    with pytest.raises(UserError, match=message):
        open_benchmark(write(pairs, lines))


@pytest.mark.parametrize("name", ["label_first.txt", "minus_one.txt", "pandas.csv", "plain.txt"])
def test_pair_lists_that_users_bring(shared, name):
    benchmark = open_benchmark(str(shared / f"cases/lists/pairs_{name}"))
    assert (benchmark.pairs.same.tolist(), benchmark.who.names) == ([True] * 12 + [False] * 12, set("abcd"))


@pytest.mark.parametrize(
    ("pattern", "people", "seen"),
    [
        ("{name}/video{n}/1.png", 4, 1),
        ("all/group{group}/{name}/{n}.png", 4, 1),
        ("{name}_000{n}_0000.png", 4, 1),
        ("{n}_{name}_3{n}_f.png", 4, 1),
        ("{p}/{n}.png", 4, None),
        ("n00{p}/{n}.png", 4, None),
        ("take{n}/{p}{n}.png", None, None),
    ],
)
def test_people_are_named_by_the_part_of_the_path_that_agrees_with_the_labels(tmp_path, pattern, people, seen):
    def file(p, n):
        name = pattern.format(name=["Ada_L", "Bo", "Cy", "Di"][p], p=p, n=n, group=p // 2)
        return write(tmp_path / name, picture(p, n)).relative_to(tmp_path)

    pairs = write(tmp_path / "pairs.txt", [f"{file(p, i)} {file(q, j)} {p == q}" for p, i, q, j in PAIRS])
    figures = figures_of(pairs, ColourModel(people=["ada l", "Eve"]))
    assert (figures["people"], figures["people_in_training"]) == (people, seen)
    assert ("unknown" in describe(figures)) == (seen is None)
    assert figures_of(pairs, ColourModel(people=None))["people_in_training"] is None


def test_cplfw_s_aligned_faces_are_read_unless_its_landmarks_are_given(pairs, tmp_path):
    shutil.copytree(tmp_path / "images", tmp_path / "aligned images")
    assert open_benchmark(pairs, alignment=Alignment(crops=True)).reading.endswith("/aligned images")
    for p, n in np.ndindex(4, 3):
        write(tmp_path / f"marks/P_{p}_{n + 1:04}_5loc_attri.txt", [f"{x} {y}" for x, y in FIVE_POINTS + 5])
    benchmark = open_benchmark(pairs, alignment=Alignment(tmp_path / "marks"))
    assert benchmark.reading.endswith("/images")
    assert evaluate(ColourModel(), benchmark).figures["aligned_by"] == {"landmarks": 12}


def test_a_picture_without_a_face_makes_its_pairs_rejections(pairs, tmp_path, monkeypatch):
    class MissesOnePicture:
        def __init__(self, model):
            pass

        def find(self, image):
            return [] if tuple(image[0, 0]) == COLOURS[0] else [Detection(FIVE_POINTS, True)]

    def figures(**options):
        benchmark = open_benchmark(pairs, alignment=Alignment(detect=True, **options))
        return evaluate(ColourModel(), benchmark, cache=str(tmp_path / "cache")).figures

    monkeypatch.setattr("ifr_jax.data.faces.Detector", MissesOnePicture)
    faceless = [str(tmp_path / "images" / file_of(0, 1))]
    for found in figures(), figures():  # the second from the cache
        assert (found["pairs"], found["without_face"], found["pairs_without_face"]) == (24, faceless, 4)
        assert found["tar_at_far_1e-1"] == 10 / 12 and "4 pairs count as rejections" in describe(found)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("cache/*/*")} == {0o600}
    assert (figures(crops=True)["fallbacks"], figures(crops=True)["pairs_without_face"]) == (faceless, 0)


def test_a_broken_image_is_named(pairs):
    write(pairs.parent / "images" / file_of(2, 2), b"not an image")
    with pytest.raises(UserError, match="P_2_0002"):
        figures_of(pairs)


def test_photographs_are_not_taken_for_aligned_faces(pairs):
    write(pairs.parent / "images" / file_of(0, 1), picture(0, size=250))
    with pytest.raises(UserError, match="P_0_0001"):
        figures_of(pairs)
    assert evaluate(ColourModel(), open_benchmark(pairs, alignment=Alignment(crops=True))).figures["eer"] == 0


def test_the_model_is_shown_rgb_even_from_a_png_named_jpg(pairs):
    for path in list(pairs.parent.rglob("*.png")):
        path.rename(path.with_suffix(".JPG"))
    model = ColourModel()
    figures_of(pairs, model)
    assert [tuple(face[0, 0]) for face in model.seen[::3]] == COLOURS[:4]


@pytest.mark.parametrize("occluder", [None, "rectangle"])
def test_the_batch_size_changes_nothing_and_the_last_batch_counts(pairs, monkeypatch, occluder):
    whole, chunked = ColourModel(), ColourModel()
    expected = figures_of(pairs, whole, occluder=occluder)
    monkeypatch.setattr(features, "CHUNK", 5)
    assert figures_of(pairs, chunked, occluder=occluder) == expected
    np.testing.assert_array_equal(chunked.seen, whole.seen)


def test_an_occluder_covers_the_second_face_of_each_pair(pairs):
    model = ColourModel()
    figures_of(write(pairs, ["P_0 1 2", "P_0 1 P_1 1"]), model, occluder="mask")
    assert [(face[0, 0, 2], face[-1, 0, 2]) for face in model.seen] == [(40, 40), (41, 128), (216, 128)]
    model.seen.clear()
    assert figures_of(pairs, model, occluder="mask", cover_both=True)["covered"] == "both"
    assert [face[-1, 0, 2] for face in model.seen] == [128] * 3


def test_features_that_are_not_finite_are_refused(pairs):
    model = ColourModel()
    model.features = lambda faces, mirror: np.full((len(faces), 3), np.nan)
    with pytest.raises(UserError, match="not finite"):
        figures_of(pairs, model)


def test_the_cache_serves_other_lists_and_never_stale_values(pairs, tmp_path):
    def embedded(fingerprint="a", **options):
        model = ColourModel(fingerprint)
        assert figures_of(pairs, model, cache=tmp_path / "cache", **options) == figures_of(pairs, **options)
        return len(model.seen)

    assert [embedded(), embedded(), embedded("b")] == [12, 0, 12]
    assert [embedded(mirror=False), embedded(mirror=False)] == [12, 0]
    assert [embedded(occluder=name) for name in ("mask", "mask", "sunglasses")] == [12, 0, 12]
    write(pairs, LINES[:5:-1])
    assert embedded() == 0
    changed = write(pairs.parent / "images" / file_of(3, 1), picture(7))
    os.utime(changed, (1, 1))
    assert embedded() == 1
    for path in (tmp_path / "cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert [embedded(), embedded()] == [12, 0]


def test_a_cache_that_cannot_be_written_names_the_remedy(pairs):
    with pytest.raises(UserError, match="--no-cache"):
        figures_of(pairs, cache=pairs)


def test_changed_landmarks_are_embedded_again(pairs, tmp_path):
    def embedded(shift):
        points = f"{38 + shift} 52 73 52 56 72 42 92 71 92"
        marks = write(tmp_path / "marks.txt", [f"{file_of(p, n + 1)} {points}" for p, n in np.ndindex(4, 3)])
        model = ColourModel()
        evaluate(model, open_benchmark(pairs, alignment=Alignment(landmarks=marks)), cache=tmp_path / "cache")
        return len(model.seen)

    assert [embedded(0), embedded(0), embedded(1)] == [12, 0, 12]


def test_the_official_lfw_lists_open(unpacked):
    folder = next(unpacked("lfw112").rglob("pairs.txt")).parent
    for name, count in [("pairs.txt", 6000), ("pairsDevTest.txt", 1000)]:
        same = open_benchmark(folder / name).pairs.same
        assert (len(same), same.sum()) == (count, count // 2)


@pytest.mark.parametrize("name", ["python2.bin", "numpy1_arrays.bin"])
def test_real_bin_files(shared, name):
    expected = json.loads((shared / "cases/verification/bin_expected.json").read_text())
    benchmark, model = open_benchmark(shared / "cases/verification" / name), ColourModel()
    assert evaluate(model, benchmark).figures["pairs"] == 20
    order = np.stack(benchmark.pairs[:2], 1).ravel()
    np.testing.assert_allclose(np.array(model.seen)[order, 50, 50], expected["rgb"], atol=3)
    assert benchmark.pairs.same.tolist() == expected["same"]


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    ("image", "flags"),
    [
        (bytes, list),
        (bytearray, lambda flags: list(np.array(flags))),
        (lambda data: np.frombuffer(data, np.uint8)[:, None], lambda flags: np.array(flags, ">i4")),
    ],
)
def test_bin_files_of_every_kind(tmp_path, protocol, image, flags):
    images = [image(picture(*face)) for pair in PAIRS for face in (pair[:2], pair[2:])]
    content = pickle.dumps((images, flags([pair[0] == pair[2] for pair in PAIRS])), protocol)
    figures = figures_of(write(tmp_path / "set.bin", content))
    assert (figures["faces"], figures["genuine_pairs"], figures["accuracy"]) == (12, 12, 1)
    assert (figures["people"], figures["people_in_training"]) == (None, None) and "matching" in figures["resampled"]


@pytest.mark.parametrize("protocol", [4, 5])
def test_an_array_that_a_bin_file_names_again_and_again_is_read_once(tmp_path, protocol):
    images = [np.zeros(1_000_000, np.uint8) for _ in range(2)] * 50_000
    path = write(tmp_path / "set.bin", pickle.dumps((images, [True, False] * 25_000), protocol))
    start = time.process_time()
    assert len(open_benchmark(path).faces) == 1
    assert time.process_time() - start < 5  # copying each would take a minute


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_bin_file_cannot_run_code(tmp_path):
    path = write(tmp_path / "set.bin", pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran"))))
    with pytest.raises(UserError, match=r"mkdir.*not allowed"):
        open_benchmark(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        pickle.dumps(([picture(0)] * 4, [True, False]))[:-20],
        pickle.dumps(([picture(0)] * 3, [True, False])),
        pickle.dumps(([picture(0)] * 4, ["yes", "no"])),
        pickle.dumps(([1, 2, 3, 4], [True, False])),
        pickle.dumps((np.array([picture(0)] * 4, object), [True, False])),
        pickle.dumps(([Calls(bytearray, 10**6)] * 4, [True, False])),
        pickle.dumps({"weights": 1}),
    ],
    ids=range(8),
)
def test_other_bin_files_are_refused(tmp_path, content):
    with pytest.raises(UserError, match=r"set\.bin"):
        open_benchmark(write(tmp_path / "set.bin", content))


def test_cfp_has_its_own_folds(tmp_path):
    for view, shade in [("frontal", 0), ("profile", 9)]:
        files = [f"Data/Images/{person + 1:03}/{view}/01.jpg" for person in range(4)]
        for person, file in enumerate(files):
            write(tmp_path / file, picture(person, shade))
        lines = [f"{number} ../{file}" for number, file in enumerate(files, 1)]
        write(tmp_path / f"Protocol/Pair_list_{view[0].upper()}.txt", lines)
    write(tmp_path / "Data/list_name.txt", ["P 0", "P 1", "P 2", "P 3", "P 4"])
    for kind, fold in [(kind, fold) for kind in ("FP", "FF") for fold in range(10)]:
        write(tmp_path / f"Protocol/Split/{kind}/{fold + 1:02}/same.txt", [f"{fold % 4 + 1},{fold % 4 + 1}"])
        write(tmp_path / f"Protocol/Split/{kind}/{fold + 1:02}/diff.txt", ["1,2", "3,4"][: 1 + fold % 2])
    assert np.bincount(open_benchmark(tmp_path).pairs.folds).tolist() == [2, 3] * 5
    figures = figures_of(tmp_path, ColourModel(people=["P_3", "P_4"]))
    assert [figures[name] for name in ("faces", "accuracy", "people", "people_in_training")] == [8, 1, 4, 1]
    assert figures_of(tmp_path / "Protocol/Split/FF")["faces"] == 4
    shutil.move(tmp_path / "Data/Images", tmp_path / "aligned")
    assert len(open_benchmark(tmp_path, images=tmp_path / "aligned").faces) == 8
    with pytest.raises(UserError, match=r"01\.jpg"):
        open_benchmark(tmp_path)


def test_ar_pairs_the_occluded_faces_of_the_first_sitting(tmp_path):
    names = [["m-001-1", "m-001-8", "M-01-13", "m-1-21"], ["w-001-08", "W-001-26", "w-001-14"]]
    for person, stems in enumerate(names):
        for stem in stems:
            write(tmp_path / "disc" / f"{stem}.bmp", picture(person))
    figures = figures_of(tmp_path)
    assert [figures[name] for name in ("faces", "pairs", "genuine_pairs", "eer")] == [3, 3, 1, 0]
    assert (figures["people"], figures["people_in_training"]) == (2, None)


def test_what_is_no_benchmark_is_refused(pairs, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        open_benchmark(tmp_path / "absent.txt")
    with pytest.raises(UserError, match=r"pairs\.txt"):
        open_benchmark(tmp_path)
    with pytest.raises(UserError, match="IJB"):
        open_benchmark(pairs, natural_occlusion=True)


def test_the_command(pairs, tmp_path, monkeypatch):
    model, restricted = ColourModel(), ColourModel("parts")
    model.using_parts = lambda parts: {("eyes", "nose"): restricted}[tuple(parts)]
    model.input = restricted.input = None
    monkeypatch.setattr("ifr_jax.recognizer.load", lambda run: model)
    command = ["eval", "model.onnx", str(pairs), "--no-cache"]
    assert "accuracy         100.00%" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    options = ["--json", "--part", "eyes", "--part", "nose", "--occluder", "mask", "--plot", tmp_path / "a.png"]
    figures = json.loads(CliRunner().invoke(app, [*command, *map(str, options)], catch_exceptions=False).stdout)
    assert (figures["pairs"], figures["parts"], figures["occluder"]) == (24, ["eyes", "nose"], "mask")
    assert restricted.seen and (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert figures["read"].endswith("images") and restricted.mirrored
    CliRunner().invoke(app, [*command, "--no-mirror"], catch_exceptions=False)
    assert not model.mirrored
    face = tmp_path / "images" / file_of(0, 1)
    with pytest.raises(UserError, match="one of the inputs"):
        CliRunner().invoke(app, [*command, "--plot", str(face)], catch_exceptions=False)
    assert face.read_bytes() == picture(0)


def test_only_the_rectangle_needs_jax(pairs):
    code = f"""
import sys
from benchmark_fakes import ColourModel
from ifr_jax.evaluation import benchmarks, describing
benchmarks.evaluate(ColourModel(), benchmarks.open_benchmark({str(pairs)!r}), occluder="mask")
assert not {{"jax", "tensorflow_datasets"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)
