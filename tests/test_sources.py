import hashlib
import json
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import tensorflow_datasets as tfds
from pictures import (
    colours,
    encode,
    flat,
    has_spots_on_template,
    line,
    person_folders,
    photograph,
    posed,
    save,
    write_recordio,
)

from ifr_jax.data.faces import Alignment
from ifr_jax.data.prepare import prepare
from ifr_jax.data.prepared import open_prepared
from ifr_jax.data.sources import lfw
from ifr_jax.data.sources.folders import read_folders
from ifr_jax.data.sources.lists import read_list
from ifr_jax.data.sources.source import TfdsFields
from ifr_jax.errors import UserError


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("layout", ["with_header", "flat"])
def test_recordio_written_by_mxnet(shared, out, layout):
    folder = shared / "cases/recordio" / layout
    expected = sorted(json.loads((folder / "expected.json").read_text()), key=lambda face: face["label"])
    assert prepare(folder, out).skipped == 0
    data = open_prepared(out)
    assert data.labels.tolist() == [face["label"] for face in expected]
    np.testing.assert_allclose(colours(data), [face["rgb"] for face in expected], atol=3)


@pytest.fixture
def rec(tmp_path):
    pictures = [(label, flat((red, 0, 0))) for label, red in [(5000, 10), (3, 90), (5000, 170)]]
    return write_recordio(tmp_path / "in", [(4, b""), *pictures, (1, b"")])


def test_metadata_is_no_picture_and_labels_beyond_the_class_count_become_classes(rec, out):
    save(rec.with_name("property"), "2,112,112")
    assert prepare(rec, out).skipped == 0
    data = open_prepared(out)
    assert (data.people, data.labels.tolist()) == (["3", "5000"], [0, 1, 1])
    np.testing.assert_allclose(colours(data)[:, 0], [90, 10, 170], atol=3)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".rec", lambda data: data[:-100], "truncated"),
        (".rec", lambda data: data[:-30], "truncated"),
        (".rec", lambda data: data[:-32], "truncated"),  # between two records
        (".rec", lambda data: data[:32] + bytes(8) + data[40:], "damaged"),
        (".rec", lambda data: data[:44] + struct.pack("<f", np.nan) + data[48:], "label nan"),
        (".idx", lambda data: data.replace(b"\t32\n", b"\t36\n"), "does not match"),
        (".idx", lambda data: data.partition(b"\n")[2], "does not match"),
        (".idx", lambda data: b"<html>", "damaged"),
    ],
)
def test_damaged_recordio_stops_it_with_the_cause(rec, out, suffix, damage, message):
    save(rec.with_suffix(suffix), damage(rec.with_suffix(suffix).read_bytes()))
    with pytest.raises(UserError, match=message):
        prepare(rec.parent, out)
    assert not out.exists()


@pytest.mark.parametrize(
    "text",
    [
        "a b/1.jpg Ada L\nc/2.PNG 7\n",
        "\ufeffpath,person\r\n\r\na b/1.jpg,Ada L\r\nc/2.PNG,7\r\nc/2.PNG,7\r\n",
        "Ada L\ta b\\1.jpg\n7\tc\\2.PNG\n",
        "My faces\nID;File;Age;Person\n1;a b/1.jpg;30;Ada L\n2;c/2.PNG;40;7\n",
    ],
)
def test_lists_of_path_and_person(tmp_path, text):
    paths = [str(save(tmp_path / name, "")) for name in ["a b/1.jpg", "c/2.PNG"]]
    assert read_list(save(tmp_path / "list", text)).people == {"Ada L": paths[:1], "7": paths[1:]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.jpg a\n2.jpg\n", "line 2"),
        ("path,age,person\n1.jpg,30,\n", "line 2"),
        ("1.jpg,3,4\n", "head the person's"),
        ("1.jpg a\n1.jpg b\n", "also listed"),
        ("1.jpg a\n", "--images"),
        ("\n", "lists no pictures"),
        ("1.jpg,3\n2.jpg,NaN\n", "line 2"),
        ("1.jpg;1\n2.jpg;1,000\n", "line 2: is 1,000 the person 1"),
        ("a/1.jpg Ada bare\na/2.jpg Ada masked\nb/1.jpg Bo bare\n", "could both"),
        ("x/1,a\nx/2.jpg,a\n", "line 1"),
        ("path,person\nimg1,Ada\nimg2.jpg,Bo\n", "line 2"),
        ("000001 2880\n000002.jpg 2937\n", "line 1"),
        ("first,Ada\nsecond.jpg,Ada\n", "line 1"),
        (",path\n0,a/1.jpg\n1,a/2.jpg\n2,b/1.jpg\n", "no column for the person"),
        ("1.jpg,a,x\n2.jpg,a,y\n3.jpg,b,y\n", r"column 2 \(such as a\) and column 3 \(such as x\) could both"),
        ("file,label,name\n1.jpg,0,x\n2.jpg,0,y\n3.jpg,1,y\n", r"\(name\) and column 2 \(label\)"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_list(save(tmp_path / "list", text))


def test_a_first_row_that_names_a_picture_but_for_its_suffix_is_no_header(tmp_path):
    tree(tmp_path, "ada.jpg bo.jpg")
    with pytest.raises(UserError, match="line 1"):
        read_list(save(tmp_path / "list", "ada,Ada\nbo.jpg,Bo\n"))
    assert list(read_list(save(tmp_path / "list", "Datei,Wer\nbo.jpg,Bo\n")).people) == ["Bo"]


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("id,image,person_id", "{n},{path},{who}", 3),
        ("id,image,who is it", "{n},{path},{who}", 3),
        (",path,label,age", "{key},{path},{who}.0,3{odd}", 3),
        ("name,class,file", "x{n},{who},{path}", 2),
        ("Subject;Label;Path", "{who};{odd};{path}", 1),
        ("", "{key}\t{who}.000000\t{path}", 2),
        ("", "{path} {who}.000000e+00", 2),
        ("", "1\t{path}\t{who}", 3),
        ("", "{n} {path} {who}", 3),
        ("", "{path} {who} 0.9{odd}", 2),
        ("", "{path},{split},{who}", 3),
        ("path person", "{key} {path} {who}", 3),
    ],
)
def test_the_person_s_column_is_found_among_others(tmp_path, header, row, column):
    paths = [f"{n // 3}/{n}.jpg" for n in range(6)]
    cells = [
        {"n": n, "key": n * 5 % 7, "who": n // 3, "odd": n % 2, "split": ["train", "val"][n % 2]} for n in range(6)
    ]
    lines = [row.format(path=path, **values) for path, values in zip(paths, cells, strict=True)]
    source = read_list(save(tree(tmp_path, " ".join(paths)) / "list", "\n".join([header, *lines])))
    assert {name: len(found) for name, found in source.people.items()} == {"0": 3, "1": 3}
    assert f"column {column}" in source.origin


def test_the_user_can_choose_the_column(tmp_path):
    listed = save(tree(tmp_path, "1.jpg 2.jpg") / "list", "file,label,name\n1.jpg,0,x\n2.jpg,0,y\n")
    assert [list(read_list(listed, None, column).people) for column in ("Name", 2)] == [["x", "y"], ["0"]]
    with pytest.raises(UserError, match="choose from column 2"):
        read_list(listed, None, "age")


@pytest.mark.parametrize("name", ["row_number.csv", "im2rec.lst", "insightface.lst"])
def test_lists_that_users_bring(shared, name):
    assert list(map(len, read_list(shared / f"cases/lists/people_{name}").people.values())) == [3] * 4


def test_celeba_s_own_files(tmp_path, out):
    root, marks = tmp_path / "CelebA", "3\n" + " ".join(TinyFaces.POINTS) + "\n"
    for n in range(3):
        save(root / f"Img/img_align_celeba/{n:06}.jpg", encode(photograph(posed(angle=0.1 * n))))
        marks += line(f"{n:06}.jpg", posed(angle=0.1 * n), "  ")
    save(root / "Anno/identity_CelebA.txt", "000000.jpg 700\n000001.jpg 12\n000002.jpg 700\n")
    with pytest.raises(UserError, match="lacks list_landmarks_align_celeba"):
        prepare(root, out)
    save(root / "Anno/list_landmarks_align_celeba.txt", marks)
    prepare(root, out)
    check_tiny_faces(out, ["12", "700"])


def test_a_list_finds_its_pictures_elsewhere_and_reports_the_missing(tmp_path, out):
    root = person_folders(tmp_path / "in", {"a": 2})
    summary = prepare(save(tmp_path / "list", "a/000.jpg 0\na/001.jpg 8\na/gone.jpg 8\n"), out, images=root)
    assert (summary.faces, summary.people, summary.reasons) == (2, 2, {"cannot be read": 1})


def test_a_flat_folder_gives_faces_without_names(tmp_path, out):
    root = person_folders(tmp_path / "in", {"a": 3, "b": 1})
    save(root / "a/broken.jpg", "<html>")
    summary = prepare(str(root / "a"), str(out))
    data = open_prepared(out)
    assert (data.named, data.people, data.labels.tolist()) == (False, ["000.jpg", "001.jpg", "002.jpg"], [0, 1, 2])
    assert "3 faces without names" in str(summary) and "calibrating" in str(summary) and summary.skipped == 1
    prepare(root, tmp_path / "all", named=False)
    assert open_prepared(tmp_path / "all").people == ["a/000.jpg", "a/001.jpg", "a/002.jpg", "b/000.jpg"]
    with pytest.raises(UserError, match="no names"):
        prepare(root / "a", tmp_path / "none", min_faces=2)
    prepare(root, tmp_path / "named")
    assert open_prepared(tmp_path / "named").named and "named" not in (tmp_path / "named/faces.json").read_text()


def tree(root, names):
    for name in names.split():
        save(root / name, "")
    return root


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("g/a/1.jpg g/b/1.jpg h/c/1.jpg", r"--person-level 1 if it is 'g', or --person-level 2 if it is 'a'"),
        ("g/cover.jpg g/a/1.jpg g/b/1.jpg", "--person-level 2"),
        ("g/images/a/1.jpg g/images/b/1.jpg", "--person-level 3 if it is 'a'"),
        ("1.jpg 2.jpg thumbnails/1.jpg", "--no-names"),
        ("notes.txt", "no pictures"),
    ],
)
def test_folders_that_could_be_read_two_ways_are_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read_folders(tree(tmp_path, names))


@pytest.mark.parametrize(
    ("names", "levels", "counts"),
    [
        ("a/1.jpg a/2.jpg a/old/1.jpg a/new/1.jpg b/frames/1.jpg", [], {"a": 4, "b": 1}),
        ("g/a/1.jpg g/b/1.jpg h/a/1.jpg", [1], {"g": 2, "h": 1}),
        ("g/a/1.jpg g/b/1.jpg h/a/1.jpg g/cover.jpg", [2], {"a": 2, "b": 1}),
        ("g/a/1.jpg g/b/1.jpg h/a/1.jpg", [1, 2], {"g/a": 1, "g/b": 1, "h/a": 1}),
    ],
)
def test_the_level_of_the_person(tmp_path, names, levels, counts):
    source = read_folders(tree(tmp_path, names), levels)
    assert {name: len(paths) for name, paths in source.people.items()} == counts
    assert bool(source.notes) == bool(source.strays) == (levels == [2])


class TinyFaces(tfds.core.GeneratorBasedBuilder):
    """`celeb_a`'s features, and the same facts under other names."""

    VERSION = tfds.core.Version("1.0.0")
    POINTS = tuple(
        f"{part}_{axis}" for part in ["lefteye", "righteye", "nose", "leftmouth", "rightmouth"] for axis in "xy"
    )

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(250, 250, 3), encoding_format="jpeg"),
            "landmarks": dict.fromkeys(self.POINTS, np.int64),
            "identity": {"Identity_No": np.int64},
            "who": tfds.features.Text(),
            "class": tfds.features.ClassLabel(names=["Bo", "Ada"]),
            "xxyy": tfds.features.Tensor(shape=(10,), dtype=np.float32),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for key, number in enumerate([700, 12, 700]):
            points = posed(angle=0.1 * key).round().astype(int)
            name = "Ada" if number == 12 else "Bo"
            yield (
                key,
                {
                    "image": encode(photograph(points)),
                    "landmarks": dict(zip(self.POINTS, points.ravel(), strict=True)),
                    "identity": {"Identity_No": number},
                    "who": name,
                    "class": name,
                    "xxyy": points.T.ravel().astype(np.float32),
                },
            )


@pytest.fixture
def tfds_home(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


def check_tiny_faces(out, people):
    data = open_prepared(out)
    assert (data.people, data.labels.tolist()) == (people, [0, 1, 1])
    assert all(map(has_spots_on_template, data.read(range(3)).images))


def test_a_tfds_set_by_name_and_by_folder(tfds_home, tmp_path, out):
    prepare("tfds:tiny_faces", out)
    check_tiny_faces(out, ["12", "700"])
    folder = tfds_home / "tiny_faces/1.0.0"
    for identity in ["who", "class"]:
        prepare(folder, tmp_path / identity, fields=TfdsFields(identity=identity, landmarks="xxyy"))
        check_tiny_faces(tmp_path / identity, ["Ada", "Bo"])
    for fields, message in [(TfdsFields(identity="x"), "--identity-feature.*who"), (TfdsFields("x"), "--split")]:
        with pytest.raises(UserError, match=message):
            prepare(folder, tmp_path / "none", fields=fields)


def test_what_would_fail_after_a_download_is_refused_before(tfds_home, out, monkeypatch):
    monkeypatch.setattr(TinyFaces, "download_and_prepare", lambda *_, **__: pytest.fail("it would download"))
    with pytest.raises(UserError, match="--identity-feature"):
        prepare("tfds:tiny_faces", out, fields=TfdsFields(identity="x"))
    builder = TinyFaces()
    monkeypatch.setattr(TinyFaces, "name", "celeb_a")
    monkeypatch.setattr(tfds, "builder", lambda name: builder)
    monkeypatch.setattr("ifr_jax.data.sources.tfds_sets.find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"bs4.*nothing was downloaded.*identity_CelebA"):
        prepare("celeb_a", out)


def test_a_tfds_set_in_tfrecord_form(tfds_home, tmp_path, out):
    prepare("tfds:tiny_faces", tmp_path / "first")
    folder = tfds_home / "tiny_faces/1.0.0"
    records = tfds.builder_from_directory(folder).as_data_source("train").data_source
    framed = b"".join(struct.pack("<Q4x", len(record)) + record + bytes(4) for record in records)
    shard = save(folder / "tiny_faces-train.tfrecord-00000-of-00001", framed)
    info = folder / "dataset_info.json"
    save(info, info.read_text().replace("array_record", "tfrecord"))
    prepare(folder, out)
    check_tiny_faces(out, ["12", "700"])
    save(shard, framed[:-9])
    with pytest.raises(UserError, match="truncated"):
        prepare(folder, tmp_path / "none")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A small LFW on a local server."""
    served = tmp_path / "served"
    for name in ["pairs.txt", "pairsDevTrain.txt", "pairsDevTest.txt"]:
        save(served / name, "1\nBo\t1\t2\nBo\t1\tCy\t1\n")
    with tarfile.open(served / "lfw.tgz", "w:gz") as archive:
        archive.add(person_folders(tmp_path / "photos", {"Ada": 2, "Bo": 2, "Cy": 1, "Di": 1}), "lfw")
    files = {name: (name, hashlib.sha256((served / name).read_bytes()).hexdigest()) for name in lfw.FILES}
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(lfw, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(lfw, "FILES", files)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield served
        server.shutdown()


def test_lfw_is_downloaded_once_and_its_test_people_are_held_out(mirror, tmp_path, out):
    prepare("lfw", out, alignment=Alignment(crops=True))
    assert open_prepared(out).people == ["Ada", "Di"]
    assert (tmp_path / "lfw-download/lfw/Bo/001.jpg").exists()
    (mirror / "lfw.tgz").unlink()
    assert prepare("lfw", tmp_path / "again", alignment=Alignment(crops=True)).faces == 3


def test_a_bad_download_is_discarded(mirror, tmp_path, out):
    save(mirror / "lfw.tgz", "<html>")
    with pytest.raises(UserError, match=r"checksum of lfw\.tgz"):
        prepare("lfw", out, alignment=Alignment(crops=True))
    assert not (tmp_path / "lfw-download/lfw.tgz").exists()
    (mirror / "lfw.tgz").unlink()
    with pytest.raises(UserError, match=r"save it as .*lfw\.tgz"):
        prepare("lfw", out, alignment=Alignment(crops=True))


def test_the_checksums_are_those_of_the_real_lists(shared):
    with tarfile.open(shared / "data/lfw112.tar.gz") as archive:
        for name in ["pairs.txt", "pairsDevTest.txt", "pairsDevTrain.txt"]:
            digest = hashlib.sha256(archive.extractfile(f"lfw112/{name}").read()).hexdigest()
            assert digest == lfw.FILES[name][1]
