import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from pictures import colours, encode, flat, has_spots_on_template, line, person_folders, photograph, posed, save
from PIL import Image
from typer.testing import CliRunner

from ifr_jax.cli import app
from ifr_jax.data import writer
from ifr_jax.data.detector import Detection
from ifr_jax.data.faces import Alignment, read_faces
from ifr_jax.data.images import find_images
from ifr_jax.data.prepare import prepare
from ifr_jax.data.prepared import open_prepared
from ifr_jax.data.staging import staged
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS, symmetric


@pytest.fixture
def folders(tmp_path):
    return person_folders(tmp_path / "in", {"Ada": 3, "Bo": 1, "Zoë C": 2})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_result_is_a_plain_tfds_data_set_made_offline(folders, out, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: attempts.append(address) or [])
    monkeypatch.setattr(writer, "_FACES_PER_SHARD", 4)
    prepare(folders, out)
    data = open_prepared(out)
    assert (data.people, data.labels.tolist()) == (["Ada", "Bo", "Zoë C"], [0, 0, 0, 1, 2, 2])
    batch = data.read([5, 0])
    assert [array.dtype for array in batch] == [np.uint8, np.int32, np.float32]
    np.testing.assert_allclose(batch.images[:, 9, 9], [(40, 20, 200), (0, 0, 200)], atol=3)
    np.testing.assert_array_equal(batch.landmarks, [symmetric(FIVE_POINTS)] * 2)
    examples = list(tfds.builder_from_directory(out).as_data_source("train"))
    assert [example["label"] for example in examples] == data.labels.tolist()
    np.testing.assert_array_equal(examples[5]["image"], batch.images[0])
    assert Image.open(out / "contact_sheet.png").width == 6 * 112
    assert not attempts


def test_aligned_jpegs_are_kept_and_training_sees_what_evaluation_sees(folders, out):
    noise = encode(np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8))
    save(folders / "Bo/noise.jpg", noise)
    prepare(folders, out)
    assert noise in next(out.glob("*.array_record-*")).read_bytes()
    evaluated = [face.image for face in read_faces(find_images(folders))]
    np.testing.assert_array_equal(open_prepared(out).read(range(7)).images, evaluated)


def test_other_encodings_are_stored_as_upright_rgb(tmp_path, out):
    halves = np.zeros((112, 112, 3), np.uint8)
    halves[:32] = 200, 100, 30
    exif = Image.Exif()
    exif[0x0112] = 3
    save(tmp_path / "in/a/turned.JPG", encode(halves[::-1], exif=exif))
    save(tmp_path / "in/a/png.jpg", encode(halves, "PNG"))
    save(tmp_path / "in/a/cmyk.jpg", encode(Image.fromarray(halves).convert("CMYK")))
    prepare(tmp_path / "in", out)
    np.testing.assert_allclose(open_prepared(out).read(range(3)).images[:, 5, 5], [(200, 100, 30)] * 3, atol=3)


def test_photographs_are_aligned_and_give_the_template(folders, out):
    shape = FIVE_POINTS + np.array([(0, 0), (0, 0), (0, 2), (0, 0), (0, 0)])
    save(folders / "Bo/photo.jpg", encode(photograph(posed(points=shape))))
    listed = save(folders / "landmarks.txt", line("Bo/photo.jpg", posed(points=shape)))
    assert prepare(folders, out, alignment=Alignment(listed, crops=True)).with_landmarks == 1
    data = open_prepared(out)
    batch = data.read([4, 0])
    assert has_spots_on_template(batch.images[0])
    np.testing.assert_allclose(batch.landmarks[0], shape, atol=0.6)
    np.testing.assert_allclose(batch.landmarks[1], symmetric(batch.landmarks[0]), atol=1e-4)
    np.testing.assert_array_equal(batch.landmarks[1], data.template)


def test_fallbacks_and_group_photographs_are_counted_and_listed(tmp_path, out, monkeypatch):
    class FindsAsManyFacesAsTheRedSays:
        def __init__(self, model):
            pass

        def find(self, image):
            return [Detection(posed(shift=(60 - 20 * n, 10)), True) for n in range(image[0, 0, 0])]

    monkeypatch.setattr("ifr_jax.data.faces.Detector", FindsAsManyFacesAsTheRedSays)
    for faces in range(3):
        save(tmp_path / f"in/Ada/{faces}.png", flat((faces, 0, 0), (250, 250), "PNG"))
    summary = prepare(tmp_path / "in", out, alignment=Alignment(crops=True, detect=True))
    assert summary.aligned_by == {"fallback": 1, "detector": 1, "several": 1} and "doubtful.txt" in str(summary)
    crop, group = (out / "doubtful.txt").read_text().splitlines()
    assert "0.png: no landmarks" in crop and "2.png: face 2 of 2" in group


def test_a_landmark_list_of_other_pictures_is_refused(folders, out):
    with pytest.raises(UserError, match="names no picture"):
        prepare(folders, out, alignment=Alignment(save(folders / "list", line("x.jpg", FIVE_POINTS)), crops=True))


def test_numeric_names_junk_and_empty_folders_make_no_classes(tmp_path, out):
    root = person_folders(tmp_path / "in", {"69000000": 1, "10": 1, "9": 1})
    (root / "empty").mkdir()
    for junk in [".DS_Store", "9/._000.jpg", "9/Thumbs.db", "junk/Thumbs.db", "__MACOSX/9/1.jpg"]:
        save(root / junk, "junk")
    assert prepare(root, out).skipped == 0
    data = open_prepared(out)
    assert (data.people, data.labels.tolist()) == (["9", "10", "69000000"], [0, 1, 2])


def test_broken_pictures_are_skipped_and_listed_and_leave_no_empty_class(folders, out):
    save(folders / "Bo/000.jpg", flat((1, 2, 3))[:-60])
    save(folders / "loose.jpg", flat((1, 2, 3)))
    summary = prepare(folders, out)
    assert (summary.faces, summary.people, summary.skipped) == (5, 2, 2)
    assert summary.reasons == {"broken picture": 1, "in no person's folder": 1}
    assert "Bo/000.jpg: broken" in (out / "skipped.txt").read_text()
    assert open_prepared(out).read(range(5)).labels.tolist() == [0, 0, 0, 1, 1]


def test_control_characters_in_names_stay_text(folders, out):
    save(folders / "Bo/\x1b[2J\nZoë.jpg", "<html>")
    prepare(folders, out)
    (listed,) = (out / "skipped.txt").read_text().splitlines()
    assert r"Bo/\x1b[2J\nZoë.jpg" in listed


def test_many_broken_pictures_stop_it_unless_allowed(folders, out):
    for number in range(6):
        save(folders / f"Bo/bad{number}.jpg", "<html>")
    with pytest.raises(UserError, match=r"bad0\.jpg: broken.*--max-skipped"):
        prepare(folders, out)
    assert [path.name for path in out.parent.iterdir()] == ["in"]
    assert prepare(folders, out, max_skipped=0.5).skipped == 6


def test_people_are_chosen_by_list_and_by_their_good_faces(folders, out):
    save(folders / "Bo/bad.jpg", "")
    summary = prepare(folders, out, people=save(folders / "list", "3\nBo\t2\nZoë C\t2\nDi\t1\n"), min_faces=2)
    assert (open_prepared(out).people, summary.left_out, summary.skipped) == (["Zoë C"], 4, 1)
    assert "'Di'" in str(summary)
    with pytest.raises(UserError, match="lower --min-faces"):
        prepare(folders, out / "none", min_faces=4)
    with pytest.raises(UserError, match="names nobody"):
        prepare(folders, out / "none", people=save(folders / "list", "Di\n"))


def test_the_fingerprint_is_of_the_content_and_nothing_is_overwritten(folders, out, tmp_path):
    prepare(folders, out)
    first = open_prepared(out).fingerprint
    prepare(shutil.copytree(folders, tmp_path / "copy"), tmp_path / "other")
    assert open_prepared(tmp_path / "other").fingerprint == first
    assert prepare(folders, out).faces == 6
    save(folders / "Bo/000.jpg", flat((9, 9, 9)))
    with pytest.raises(UserError, match="other prepared data"):
        prepare(folders, out)
    assert open_prepared(out).fingerprint == first
    np.testing.assert_allclose(colours(open_prepared(out))[3], (20, 0, 200), atol=3)
    with pytest.raises(UserError, match="is not prepared data"):
        prepare(folders, tmp_path / "copy")


def test_a_killed_prepare_leaves_nothing_that_looks_complete(folders, out):
    code = f"""
import os, pathlib
from ifr_jax.data.staging import staged
with staged(pathlib.Path({str(out)!r})) as folder:
    (folder / "ifr_faces-train.array_record-00007").write_text("half")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert not out.exists()
    prepare(folders, out)
    assert sorted(path.name for path in out.parent.iterdir()) == ["in", "out"]
    assert len(list(out.glob("*.array_record-*"))) == 1


def test_two_prepares_do_not_share_a_folder(folders, out):
    with staged(out), pytest.raises(UserError, match="another `ifr prepare`"):
        prepare(folders, out)


def test_damaged_or_newer_data_is_refused(folders, out):
    with pytest.raises(UserError, match="ifr prepare"):
        open_prepared(folders)
    prepare(folders, out)
    manifest = json.loads((out / "faces.json").read_text())
    save(out / "faces.json", json.dumps(manifest | {"counts": [1, 1, 4]}))
    with pytest.raises(UserError, match="records and the list of people differ"):
        open_prepared(out).read([1])
    (shard,) = out.glob("*.array_record-*")
    save(shard, bytes(shard.stat().st_size))
    with pytest.raises(UserError, match="damaged"):
        open_prepared(out).read([0])
    save(shard, b"cut")
    with pytest.raises(UserError, match="cut short"):
        open_prepared(out)
    save(out / "faces.json", json.dumps(manifest | {"format": 2}))
    with pytest.raises(UserError, match="format 2"):
        open_prepared(out)


def test_the_command_prints_its_summary(folders, out):
    result = CliRunner().invoke(app, ["prepare", str(folders), "--out", str(out), "--min-faces", "2", "--json"])
    figures = json.loads(result.stdout)
    assert (figures["faces"], figures["people"], figures["skipped"]) == (5, 2, 0)
    assert figures["faces_per_person"] == {"min": 2, "median": 2.5, "max": 3}


def test_orl_needs_the_word_that_it_is_crops(unpacked, out):
    (orl,) = unpacked("orl").iterdir()
    with pytest.raises(UserError, match="--crops"):
        prepare(orl, out)
    summary = prepare(orl, out, alignment=Alignment(crops=True))
    assert (summary.faces, summary.people, summary.skipped) == (400, 40, 0)
