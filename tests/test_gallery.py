"""Galleries: embedding, enrolling and searching, on models whose scores are known."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import graphs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import SquareFinder, squares
from PIL import Image
from test_decisions import Barcode, barcodes, masked
from typer.testing import CliRunner

import ifr_jax
from ifr_jax.cli import app
from ifr_jax.data.faces import Alignment, read_faces
from ifr_jax.decisions import store
from ifr_jax.decisions.calibration import Calibration, Scores
from ifr_jax.errors import UserError
from ifr_jax.gallery import Gallery, embed_files, enroll, identify, remove, search, searching
from ifr_jax.recognizer import Recognizer
from ifr_jax.similarity import cosine

FACES = barcodes(0, 4, 3).reshape(4, 3, 112, 112, 3)  # the last person is never enrolled, nor anyone's last face
NAMES = ("Ada", "Bob", "Cyd")
GREY = np.full((112, 112, 3), 128, np.uint8)


def put(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def ifr(*arguments):
    out = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    return json.loads(out) if "--json" in arguments else out


def calibrated(model):
    """By strangers' own scores, which covers do not move."""
    scores = cosine(*(model.embed(barcodes(seed, 250, 1)) for seed in (1, 2))).ravel()
    rates = np.geomspace(1, 20 / scores.size, 40)
    strangers = Scores(np.zeros((8, 8)), np.zeros((8, 8)), rates, np.quantile(scores, 1 - rates))
    store.write(None, model.fingerprint, Calibration(strangers, strangers, 500, 500, scores.size, {}, {}))
    return model


@pytest.fixture(autouse=True)
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    for name, faces in zip(NAMES, FACES, strict=False):
        for number in range(2):
            put(f"people/{name}/{number}.png", faces[number])


@pytest.fixture
def model():
    return Recognizer(Barcode(True))


@pytest.fixture
def onnx_file():
    return graphs.recogniser(Path("model.onnx"))


@pytest.fixture
def detecting(monkeypatch):
    monkeypatch.setattr(cv2, "FaceDetectorYN", SquareFinder)
    Path("yunet.onnx").touch()
    group = squares((600, 400), (20, 20, 90), (220, 100, 200), (470, 200, 100))
    group[..., 2] = np.arange(600) % 100  # plain faces would be blank
    put("photos/group.png", group)
    put("photos/wall.png", np.random.default_rng(0).integers(0, 100, (200, 200, 3), np.uint8))
    return Alignment(detector="yunet.onnx")


def test_people_are_added_replaced_and_removed_without_a_trace(model):
    assert enroll(model, "people", "g.npz").gallery.people == {"Ada": 2, "Bob": 2, "Cyd": 2}
    assert len(enroll(model, ["people/Ada", "people/Bob/0.png"], "g.npz").removed.paths) == 3
    assert enroll(model, FACES[0, 2], "g.npz", name="Ada").gallery.people["Ada"] == 3
    assert enroll(model, {"Bob": FACES[1, 2:]}, "g.npz", replace=True).gallery.people == {"Ada": 3, "Bob": 1, "Cyd": 2}
    assert enroll(model, "people/Cyd", "g.npz", named=False).gallery.people["Cyd"] == 2
    with pytest.raises(UserError, match="'Eve' is not in the gallery"):
        remove("g.npz", ["Ada", "Eve"])

    shutil.copy("g.npz", ".g.npz.0123abcd.draft")  # as a killed writer leaves it
    gone = remove("g.npz", "Cyd").removed
    left = b"".join(file.read_bytes() for file in Path().glob("*g.npz*"))
    traces = [b"Cyd", "Cyd".encode("utf-32-le"), *gone.embeddings, *gone.stamps["digest"]]
    assert len(gone.paths) == 2 and not any(bytes(memoryview(trace)) in left for trace in traces)
    assert gone.parts[3][0].tobytes() not in left
    with np.load("g.npz") as stored:
        assert stored["names"].tolist() == ["Ada", "Ada", "Ada", "Bob"] and stored["format"] == 2
        assert_allclose(stored["embeddings"], model.embed([*FACES[0], FACES[1, 2]]), atol=1e-6)
    assert Path("g.npz").stat().st_mode & 0o077 == 0


def test_a_file_that_is_used_again_for_someone_else_loses_nobody(model):
    for name, faces in zip(NAMES, FACES, strict=False):
        enroll(model, put("camera.png", faces[0]), "g.npz", name=name)
    assert enroll(model, "camera.png", "g.npz", name="Dee").gallery.people == {"Ada": 1, "Bob": 1, "Dee": 1}
    with pytest.raises(UserError, match="no face"):
        enroll(model, GREY, "g.npz", name="Ada", replace=True)
    assert enroll(model, {"Ada": GREY, "Bob": FACES[1, 1]}, "g.npz", replace=True).gallery.people["Ada"] == 1


def test_writers_at_once_and_a_failed_write_lose_no_entry(model, monkeypatch):
    faces = barcodes(5, 8, 1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: enroll(model, faces[number], "g.npz", name=f"p{number}"), range(8)))
    monkeypatch.setattr(os, "fsync", lambda _: sys.exit())
    with pytest.raises(SystemExit):
        remove("g.npz", "p0")
    assert Gallery.open("g.npz").people == {f"p{number}": 1 for number in range(8)}


def test_answers_are_people_unknown_or_cannot_tell(model):
    enroll(model, "people", "g.npz")
    queries = [*FACES[:, 2], masked(FACES[0, 2], 40), GREY]
    before = identify(model, queries[0], "g.npz")
    (answer,) = before.answers
    assert (answer.answer, answer.matches[0].threshold, before.far) == ("not calibrated", None, None) and not answer
    assert answer.matches[0].person == "Ada" and "ifr calibrate" in before.notes[0]

    found = identify(calibrated(model), queries, "g.npz")
    assert [a.person or a.answer for a in found.answers] == [*NAMES, "unknown", "cannot tell", "cannot tell"]
    best = cosine(model.embed(queries[1]), model.embed(FACES[:3, :2].reshape(6, 112, 112, 3))).reshape(3, 2).max(1)
    assert {c.person: c.score for c in found.answers[1].matches} == pytest.approx(dict(zip(NAMES, best, strict=True)))
    assert found.extrapolated and "extrapolated" in found.notes[0]
    assert not identify(model, queries, "g.npz", far=0.1).extrapolated


def test_each_entry_has_the_threshold_of_what_it_shows(model, monkeypatch):
    monkeypatch.setattr(searching, "_ENTRIES_AT_ONCE", 3)
    known = calibrated(model).calibration
    raised = dataclasses.replace(
        known.strangers, centre=np.diag([0, 0, 0, 0, 0, 0, 0, 0.8])
    )  # if both mouths are hidden
    store.write(None, model.fingerprint, dataclasses.replace(known, strangers=raised))
    entries = np.concatenate([FACES[:, 0], masked(FACES[:, 1])])
    queries = np.concatenate([FACES[:, 2], masked(FACES[:, 2])])
    answers = identify(model, queries, embed_files(model, entries), far=0.08).answers
    found = [[c.match for c in sorted(answer.matches, key=lambda c: c.row)] for answer in answers]
    assert_array_equal(found, model.matches(queries, entries, 0.01))
    assert [answer.best.row for answer in answers[4:]] == [0, 1, 2, 3] != [a.matches[0].row for a in answers[4:]]


def test_the_rate_allows_for_the_size_of_the_gallery(model):
    strangers, model = barcodes(8, 600, 1), calibrated(model)
    for size in (5, 150):
        found = identify(model, strangers, embed_files(model, barcodes(9, size, 1)), far=0.1, top=1)
        assert 0.05 < np.mean([bool(answer) for answer in found.answers]) < 0.16


def test_the_nearest_people_are_those_of_a_full_sort(model):
    rng, faces = np.random.default_rng(0), barcodes(3, 5, 40)
    gallery = dataclasses.replace(embed_files(model, faces), names=np.repeat(["a", "b", "", "c", "d"], 40))
    for top in (1, 3, 43, 500):
        query = faces[rng.integers(len(faces))]
        order = np.argsort(-gallery.embeddings @ model.embed(query), kind="stable").tolist()
        firsts = {gallery.names[row] or row: row for row in reversed(order)}
        expected = sorted(firsts.values(), key=order.index)[:top]
        assert [c.row for c in identify(model, query, gallery, top=top).answers[0].matches] == expected
        assert [path for path, _ in search(model, query, gallery, top=top)] == gallery.paths[order[:top]].tolist()


@pytest.mark.parametrize("projected", [False, True])
def test_parts_are_chosen_in_the_search_and_only_then_read(model, projected, monkeypatch):
    model.projection = model.encoder.projection = np.random.default_rng(0).random((196, 9), "f4") if projected else None
    enroll(model, "people/Ada", "g.npz")
    enroll(model, ["people/Bob", "people/Cyd"], "g.npz")
    for parts in ("left eye", "all but the mouth"):
        some = model.using_parts(parts)
        expected = dict(search(some, FACES[0, 2], "people"))
        assert dict(search(some, FACES[0, 2], "g.npz")) == pytest.approx(expected, abs=5e-4)
    read, original = [], np.lib.npyio.NpzFile.__getitem__
    monkeypatch.setattr(np.lib.npyio.NpzFile, "__getitem__", lambda self, key: read.append(key) or original(self, key))
    assert identify(calibrated(model), FACES[0, 2], "g.npz").far and not [key for key in read if "part" in key]
    assert identify(some, FACES[0, 2], "g.npz").far is None


class Conversion(Barcode):
    name, sources = "converted", (Recognizer(Barcode(False)).fingerprint,)


def test_a_conversion_searches_and_extends_its_sources_gallery():
    source, converted = Recognizer(Barcode(False)), calibrated(Recognizer(Conversion(True)))
    enroll(source, ["people/Ada", "people/Bob"], "g.npz")
    assert enroll(converted, "people/Cyd", "g.npz").gallery.model == source.fingerprint
    found = identify(converted, FACES[:3, 2], "g.npz")
    assert tuple(answer.person for answer in found.answers) == NAMES and "source" in found.notes[-1]
    assert search(source, FACES[2, 2], "g.npz")[0][0].startswith("people/Cyd")
    with pytest.raises(UserError, match="source, and has whole faces only"):
        search(converted.using_parts("eyes"), FACES[0, 2], "g.npz")
    enroll(converted, "people", "g.npz")
    assert search(converted.using_parts("eyes"), FACES[0, 2], "g.npz")[0][0].startswith("people/Ada")
    with pytest.raises(UserError, match="made by converted, which comes from this model"):
        search(source, FACES[0, 2], "g.npz")


def test_a_refusal_names_its_one_cause(model, onnx_file):
    plain, projected = ifr_jax.load(onnx_file), Recognizer(Barcode(True))
    projected.projection = projected.encoder.projection = np.eye(196, 9, dtype="f4")
    for maker, searcher, cause in [
        (plain, model, "other weights, those of model.onnx"),
        (ifr_jax.load(onnx_file, bgr=True), plain, "fed .*BGR"),
        (plain, plain.using_parts("eyes"), "cannot split"),
        (model.using_parts("eyes"), model, 'give --part "left eye, right eye"'),
        (model, projected, "without the run's projection"),
        (projected, model, "projection that the run no longer has"),
    ]:
        embed_files(maker, "people").save("g.npz")
        with pytest.raises(UserError, match=cause):
            search(searcher, FACES[0, 2], "g.npz")
        with pytest.raises(UserError, match=cause):
            enroll(searcher, "people", "g.npz")


def test_a_gallery_without_mirrors_is_searched_and_extended_without_them(model):
    embed_files(model, "people/Ada", mirror=False).save("g.npz")
    enroll(model, "people/Bob", "g.npz")
    found = identify(calibrated(model), FACES[:2, 0], "g.npz")
    assert_allclose([answer.matches[0].score for answer in found.answers], 1, atol=1e-6)
    assert found.far is None and "without them" in found.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "format 99"),
        ({"paths": ["a.png"]}, "1 paths for 6 embeddings"),
        ({"names": np.zeros(6)}, "names are of the wrong type"),
        ({"embeddings": np.eye(6, 10)}, "have 10 numbers"),
        ({"embeddings": np.full((6, 196), np.nan)}, "not unit vectors"),
        ({"embeddings": np.zeros(6)}, "not a row of floats"),
        ({"paths": np.array([print] * 6)}, "damaged"),
        ({"maker": "{"}, "damaged"),
        ({"part_1": np.zeros(3)}, "damaged"),
    ],
)
def test_a_damaged_gallery_is_refused(model, change, message):
    embed_files(model, "people").save("g.npz")
    np.savez("bad.npz", **{**np.load("g.npz"), **change})
    with pytest.raises(UserError, match=message):
        search(model.using_parts("eyes") if "part_1" in change else model, FACES[0, 2], "bad.npz")


def test_cut_and_flipped_bytes_never_change_an_answer(model):
    embed_files(model, "people", by_part=False).save("g.npz")
    content, rng = Path("g.npz").read_bytes(), np.random.default_rng(0)
    expected = search(model, FACES[0, 2], "g.npz")
    for at in rng.integers(len(content), size=60):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :]):
            Path("bad.npz").write_bytes(damaged)
            try:
                assert search(model, FACES[0, 2], "bad.npz") == expected
            except UserError as error:
                assert "bad.npz" in str(error)


def test_stale_entries_are_named_but_not_those_that_moved_or_were_touched(model, monkeypatch):
    enroll(model, "people", "g.npz")
    put("people/Ada/0.png", FACES[3, 0])
    Path("people/Bob/1.png").unlink()
    os.utime("people/Cyd/0.png", (1, 1))
    stale = {"people/Ada/0.png": "changed", "people/Bob/1.png": "gone"}
    monkeypatch.chdir("people")
    found = identify(model, FACES[0, 0], "../g.npz")
    assert found.stale == stale and found.answers[0].matches[0].stale == "changed"
    monkeypatch.chdir("..")
    Path("moved").mkdir()
    shutil.move("people", "moved")
    monkeypatch.chdir("moved")
    assert remove("../g.npz", stale=True).removed.paths.tolist() == list(stale)


def test_entry_points_take_what_people_pass(model):
    files = ["people/Ada/0.png", "people/Ada/1.png"]
    gallery = embed_files(model, "people/Ada")
    for given in (files, map(Path, files), map(Image.open, files), FACES[0, :2], read_faces(files), gallery.paths):
        assert_array_equal(embed_files(model, given).embeddings, gallery.embeddings)
    for query in (files[1], Path(files[1]), Image.open(files[1]), FACES[0, 1], next(read_faces(files[1]))):
        assert search(model, query, gallery, top=1) == [(files[1], pytest.approx(1))]
    assert [nearest[0][0] for nearest in search(model, "people/Ada", Gallery(*gallery))] == files
    assert enroll(model, next(read_faces(files)), gallery, name="Ada").gallery.names.tolist() == ["", "Ada"]
    for _ in range(2):
        embed_files(model, FACES[0]).save("arrays.npz")
    embed_files(model, []).save("empty.npz")
    assert search(model, files[0], "empty.npz") == search(model, [], gallery) == []
    assert identify(calibrated(model), files[0], "empty.npz").answers[0].answer == "unknown"
    for wrong in (None, 3, [files[0], None], {"a": 1}, gallery, "nowhere", np.zeros((112, 112, 3))):
        for call in (embed_files, lambda m, x: search(m, x, gallery), lambda m, x: enroll(m, x, "g.npz", name="a")):
            with pytest.raises(UserError):
                call(model, wrong)
    for call in (
        lambda: search(model, files[0], None),
        lambda: search(model, files[0], gallery, top=0),
        lambda: search("model.onnx", files[0], gallery),
        lambda: identify(model, files[0], gallery, far=2),
        lambda: enroll(model, FACES[0], "g.npz"),
        lambda: enroll(model, files, "g.npz", name=" "),
        lambda: enroll(model, files, files[0]),
        lambda: remove(gallery, 3),
    ):
        with pytest.raises(UserError):
            call()
    assert not Path("g.npz").exists()


def test_groups_fallbacks_and_faceless_pictures_are_accounted_for(onnx_file, detecting):
    embed = ["embed", onnx_file, "photos", "--detector", "yunet.onnx", "--out", "g.npz", "--json"]
    made = ifr(*embed)
    assert made["faces"] == 3 and made["skipped"] == [{"path": "photos/wall.png", "reason": "no face found"}]
    for entry, (x, y) in zip(made["from_groups"], [(65, 65), (320, 200), (520, 250)], strict=True):
        left, top, width, height = entry["box"]
        assert left < x < left + width < x + 150 and top < y < top + height
    assert ifr(*embed, "--crops")["fallbacks"] == ["photos/wall.png"]
    with pytest.raises(UserError, match="would lose 1 of its 4 entries"):
        ifr(*embed)

    searching = ["search", onnx_file, "photos", "g.npz", "--detector", "yunet.onnx"]
    assert "group.png (face 2 of 3 from the left): not calibrated" in (text := ifr(*searching))
    assert "wall.png: cannot tell: no face found" in text
    assert len(ifr(*searching, "--every-face", "--json")["answers"]) == 4
    enrolling = ["enroll", onnx_file, "photos", "--name", "Ada", "--gallery", "p.npz", "--detector", "yunet.onnx"]
    assert "group.png: face 2 of 3" in (text := ifr(*enrolling)) and "1 skipped" in text
    assert "group.png: face 3 of 3" in ifr(*enrolling, "--face", 3)
    assert [entry["number"] for entry in ifr("enroll", "--gallery", "p.npz", "--list", "--json")["entries"]] == [3]


def test_embed_replaces_nothing_that_would_be_lost(onnx_file, monkeypatch):
    ifr("embed", onnx_file, "people/Ada", "--out", "g.npz")
    ifr("embed", onnx_file, "people", "--out", "g.npz")
    ifr("enroll", onnx_file, "people/Bob", "--gallery", "named.npz")
    np.savez("theirs.npz", x=[1])
    with monkeypatch.context() as patch:
        patch.delattr(Recognizer, "encode")  # it refuses before the work
        for out, cause in [("g.npz", "lose 2 of its 6"), ("theirs.npz", "not a gallery"), ("named.npz", "'Bob'")]:
            before = Path(out).read_bytes()
            with pytest.raises(UserError, match=f"{cause}.*--force"):
                ifr("embed", onnx_file, "people/Bob", "people/Cyd", "--out", out)
            assert Path(out).read_bytes() == before
        for out, cause in [("theirs.npz", "not a gallery"), ("g.npz/inner.npz", "cannot write")]:
            with pytest.raises(UserError, match=cause):
                ifr("enroll", onnx_file, "people", "--gallery", out)
    assert ifr("embed", onnx_file, "people/Bob", "--out", "g.npz", "--force", "--json")["faces"] == 2


def test_names_stay_text_in_the_terminal(onnx_file):
    name, file = "Eve\x1b[2J\nAda", put("odd\x1b[1m/\a.png", FACES[3, 0])
    texts = [
        ifr("enroll", onnx_file, file, "--name", name, "--gallery", "g.npz"),
        ifr("enroll", onnx_file, "--gallery", "g.npz", "--list"),
        ifr("search", onnx_file, file, "--gallery", "g.npz"),
        ifr("enroll", "--gallery", "g.npz", "--remove", name),
    ]
    assert all(r"Eve\x1b[2J\nAda" in text and text.replace("\n", "").isprintable() for text in texts)


def test_an_onnx_model_needs_no_jax(onnx_file):
    code = """
import sys
from ifr_jax.cli import app
for line in ("embed M people --out e.npz", "enroll M people --gallery g.npz", "search M people/Ada g.npz"):
    app(line.replace("M", "model.onnx").split(), standalone_mode=False)
assert "jax" not in sys.modules
"""
    path = os.pathsep.join([str(Path(ifr_jax.__file__).parents[1]), *sys.path])
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": path})
