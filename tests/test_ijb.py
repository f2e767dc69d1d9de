import csv

import numpy as np
import pytest
from benchmark_fakes import COLOURS, ColourModel, picture, write
from PIL import Image

from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.evaluation.describing import describe
from ifr_jax.evaluation.plots import curves_figure
from ifr_jax.evaluation.scoring import compare_templates
from ifr_jax.geometry.template import FIVE_POINTS

HEADER = (
    "TEMPLATE_ID,SUBJECT_ID,FILE,MEDIA_ID,SIGHTING_ID,FRAME,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT,"
    "FOREHEAD_VISIBLE,EYES_VISIBLE,NOSE_MOUTH_VISIBLE"
)


def coordinates(shift):
    return " ".join(map(str, (FIVE_POINTS + shift).ravel()))


@pytest.fixture
def ijba(tmp_path):
    """Three group photographs of four people. Person 3 is never occluded, and is in no gallery."""
    (tmp_path / "img").mkdir()
    for photo in range(3):
        group = np.uint8([COLOURS[:4]]).repeat(120, 0).repeat(120, 1) + photo
        Image.fromarray(group).save(tmp_path / f"img/{photo}.PNG")

    def rows(photos, first, people=4):
        return [
            f"{first + p},{p},img/{n}.png,{n},{4 * n + p},,{120 * p + 10},10,90,100,1,{'1' * (p == 3)},1"
            for p in range(people)
            for n in photos
        ]

    for k in range(1, 11):
        verify, search = (tmp_path / f"IJB-A_{kind}_sets/split{k}" for kind in ("11", "1N"))
        write(verify / f"verify_metadata_{k}.csv", [HEADER, *rows([0], 10), *rows([1, 2], 20)])
        gallery = rows([0], 10, 3)
        if k == 1:  # person 0 is enrolled with person 3's face, which costs one of three probes
            gallery[0] = "10,0,img/0.png,0,3,,370,10,90,100,1,0,1"
        write(verify / f"verify_comparisons_{k}.csv", [f"{10 + a},{20 + b}" for a, b in np.ndindex(4, 4)])
        write(search / f"search_gallery_{k}.csv", [HEADER, *gallery])
        write(search / f"search_probe_{k}.csv", [HEADER, *rows([1, 2], 10)])
    return tmp_path


@pytest.mark.parametrize(("option", "scoring"), [(None, "nearest"), ("insightface", "insightface")])
def test_ijba_over_ten_splits(ijba, option, scoring):
    figures = evaluate(ColourModel(), open_benchmark(ijba, scoring=option)).figures
    expected = {"faces": 12, "pairs": 160, "genuine_pairs": 40, "probes": 30, "eer": 0, "rank_5": 1}
    assert (expected | {"scoring": scoring, "aligned_by": {"box": 12}}).items() <= figures.items()
    assert (figures["rank_1"], figures["rank_1_deviation"]) == pytest.approx((29 / 30, 0.1))
    assert "12 by box" in describe(figures) and "96.67% +- 10.00" in describe(figures)
    low, high = figures["intervals"]["rank_1"]
    assert low < 29 / 30 < high and figures["thresholds"].keys() == {
        "accuracy",
        "eer",
        "tar_at_far_1e-1",
        "tar_at_far_1e-2",
    }


def test_ijba_protocols_share_the_cache(ijba, tmp_path):
    first, second = ColourModel(), ColourModel()
    evaluate(first, open_benchmark(ijba / "IJB-A_11_sets/split2"), cache=tmp_path / "cache")
    result = evaluate(second, open_benchmark(ijba / "IJB-A_1N_sets"), cache=tmp_path / "cache")
    assert (len(first.seen), len(second.seen), result.figures["aligned_by"]) == (12, 0, {"box": 12})


def test_ijba_occlusion(ijba):
    model = ColourModel()
    figures = evaluate(model, open_benchmark(ijba, natural_occlusion=True), occluder="rectangle").figures
    assert (figures["pairs"], figures["subset"]) == (90, "natural occlusion")
    assert all((face == 0).any() for face in model.seen)


def test_ijba_takes_landmarks_then_the_detector_then_the_box(ijba, monkeypatch):
    class FindsOnlyTheLastPerson:
        def __init__(self, model):
            pass

        def detect(self, image, box):
            return FIVE_POINTS + np.array([364, 4]) if box[0] > 360 else None

    monkeypatch.setattr("ifr_jax.data.faces.Detector", FindsOnlyTheLastPerson)
    marks = write(ijba / "marks.txt", [f"img/1.png {coordinates((120 * p + 4, 4))}" for p in (3, 1)])
    benchmark = open_benchmark(ijba / "IJB-A_11_sets", alignment=Alignment(marks, detect=True))
    figures = evaluate(ColourModel(), benchmark).figures
    assert (figures["aligned_by"], figures["eer"]) == ({"landmarks": 2, "detector": 2, "box": 8}, 0)


def test_ijba_faults_are_named(ijba):
    (ijba / "img/2.PNG").unlink()
    with pytest.raises(UserError, match=r"img/2\.png is missing"):
        open_benchmark(ijba)
    write(ijba / "IJB-A_11_sets/split4/verify_comparisons_4.csv", ["10,99"])
    with pytest.raises(UserError, match=r"comparisons_4.*template 99"):
        open_benchmark(ijba)


def test_the_real_ijba_lists(unpacked, monkeypatch):
    monkeypatch.setattr("ifr_jax.evaluation.readers.ijba.find_files", lambda names, folders: names)
    folder = unpacked("ijba_split1")
    with next(folder.rglob("verify_metadata_1.csv")).open() as file:
        rows = list(csv.DictReader(file))
    (split,) = (benchmark := open_benchmark(folder)).splits
    templates, (pairs,) = split.templates, split.tasks
    counts = templates.face_counts()
    assert (len(templates.face), templates.size, len(pairs.same), pairs.same.sum()) == (17997, 1970, 11787, 1803)
    assert (np.minimum(counts[pairs.first], counts[pairs.second]) == 1).sum() == 6646

    # One direction for each person, except that one person looks like another: only their pairs go wrong.
    people = np.unique([row["SUBJECT_ID"] for row in rows], return_inverse=True)[1]
    person_of = np.zeros(templates.size, int)
    person_of[templates.template] = people
    a, b = person_of[pairs.first], person_of[pairs.second]
    looks = np.where(np.arange(167) == a[~pairs.same][0], b[~pairs.same][0], np.arange(167))
    features = np.zeros((len(benchmark.faces), 167), np.float32)
    features[templates.face, looks[people]] = 1
    far = (looks[a] == looks[b])[~pairs.same].mean()
    for scoring in ("nearest", "insightface"):
        curve = pairs.score(compare_templates(features, templates, scoring)).roc
        assert far > 0 and curve.tar_at([0, far]).tolist() == [0, 1]

    (occluded,) = open_benchmark(folder, natural_occlusion=True).splits
    assert (len(occluded.templates.face), len(occluded.tasks[0].same)) == (17997 - 9461, 6014)


def pack(root, prefix="ijbc", galleries=("G1", "G2")):
    """Person p has gallery template p and probe template 10 + p.

    A probe's first crop is the person's, occluded unless p is 3. Its other two are doubtful detections of
    someone else, in one video: InsightFace's pooling discounts them, and a plain mean does not.
    """
    crops = [(p, p, p, 1.0) for p in range(4)]
    crops += [(10 + p, p, *crop) for p in range(4) for crop in [(p, 0.9), (3 - p, 0.2), (3 - p, 0.2)]]
    meta, lists, labels = root / "meta", {}, []
    for n, (template, person, shown, _) in enumerate(crops):
        write(root / f"loose_crop/{n + 1}.jpg", picture(shown, size=130))
        name = "probe_mixed" if template >= 10 else f"gallery_{galleries[person % 2]}"
        lists.setdefault(name, ["TEMPLATE_ID,SUBJECT_ID,FILENAME"]).append(f"{template},{person},img/{n}.jpg")
        occluded = shown == person and template != 13
        labels.append(f"{person},img/{n}.jpg,NaN," + "0," * 16 + str(int(occluded)))
    for name, lines in lists.items():
        write(meta / f"{prefix}_1N_{name}.csv", lines)
    zones = ",".join(f"OCC{zone + 1}" for zone in range(18))
    write(meta / f"{prefix}_metadata.csv", [f"SUBJECT_ID,FILENAME,{zones}", *reversed(labels)])
    numbered = list(enumerate(crops, 1))
    write(meta / f"{prefix}_face_tid_mid.txt", [f"{n}.jpg {crop[0]} {crop[2]}" for n, crop in numbered])
    write(meta / f"{prefix}_name_5pts_score.txt", [f"{n}.jpg {coordinates(9)} {c[3]}" for n, c in numbered])
    pairs = [f"{a} {10 + b} {int(a == b)}" for a, b in np.ndindex(4, 4)]
    write(meta / f"{prefix}_template_pair_label.txt", pairs)
    return root


@pytest.mark.parametrize(("prefix", "galleries"), [("ijbb", ("S1", "S2")), ("ijbc", ("G1", "G2"))])
def test_ijbb_and_ijbc(tmp_path, prefix, galleries):
    root, model, cache = pack(tmp_path / "set", prefix, galleries), ColourModel(), tmp_path / "cache"
    result = evaluate(model, open_benchmark(root), cache=cache)
    expected = {"benchmark": f"IJB-{prefix[3].upper()}", "pairs": 16, "probes": 4, "eer": 0, "rank_1": 1}
    assert (expected | {"scoring": "insightface"}).items() <= result.figures.items()
    plain = evaluate(model, open_benchmark(root, scoring="paper"), cache=cache).figures
    assert (plain["scoring"], plain["rank_1"], plain["rank_5"], len(model.seen)) == ("mean", 0, 1, 16)


def test_ijbc_natural_occlusion_drops_an_emptied_gallery_template_with_its_probes(tmp_path):
    labels = pack(tmp_path) / "meta/ijbc_metadata.csv"
    write(labels, [line[:-1] + "0" if ",img/0.jpg" in line else line for line in labels.read_text().splitlines()])
    figures = evaluate(ColourModel(), open_benchmark(tmp_path, natural_occlusion=True)).figures
    assert [figures[name] for name in ("scoring", "pairs", "probes", "rank_1")] == ["mean", 9, 2, 1]
    assert (figures["people"], figures["people_in_training"], figures["resampled"]) == (4, None, "people")


def test_ijbc_natural_occlusion_and_its_curves(tmp_path):
    result = evaluate(ColourModel(), open_benchmark(pack(tmp_path), scoring="paper", natural_occlusion=True))
    assert [result.figures[name] for name in ("faces", "pairs", "probes", "rank_1")] == [7, 12, 3, 1]
    curves_figure(result).savefig(tmp_path / "curves.svg")
    assert all(title in (tmp_path / "curves.svg").read_text() for title in ("ROC", "CMC"))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("loose_crop/7.jpg", None, r"7\.jpg is missing"),
        ("meta/ijbc_metadata.csv", None, "copy NIST's"),
        ("meta/ijbc_metadata.csv", lambda lines: lines[:-1], "lacks the face"),
        ("meta/ijbc_1N_gallery_G2.csv", None, "needs two"),
        ("meta/ijbc_1N_probe_mixed.csv", lambda lines: lines[:-1], "a row for each crop"),
        ("meta/ijbc_name_5pts_score.txt", lambda lines: ["1.jpg" + " nan" * 11, *lines[1:]], r"for 1\.jpg"),
        ("meta/ijbc_name_5pts_score.txt", reversed, "same order"),
        ("meta/ijbc_template_pair_label.txt", lambda lines: [*lines, "1 77 0"], "template 77"),
        ("meta/ijbc_template_pair_label.txt", lambda lines: [*lines, "1 1"], "pair_label"),
    ],
)
def test_ijbc_faults_are_named(tmp_path, file, change, message):
    path = pack(tmp_path) / file
    write(path, change(path.read_text().splitlines())) if change else path.unlink()
    with pytest.raises(UserError, match=message):
        open_benchmark(tmp_path, natural_occlusion=True)
