import shutil

import equations
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tiny import tiny_config

import ifr_jax
from ifr_jax.data.faces import read_faces
from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import UserError
from ifr_jax.report.page import write_report
from ifr_jax.report.study import open_pairs, study
from ifr_jax.training.job.loop import train


@pytest.fixture(scope="module")
def model(tiny_run):
    return ifr_jax.load(tiny_run)


@pytest.fixture(scope="module")
def faces(rendered):
    return open_prepared(rendered / "data").read(range(33)).images


def test_an_embedding_is_the_mean_of_the_kept_maps_of_face_and_mirror(model, faces):
    plain, mirrored = (equations.lmf(model.responses(x), 4).mean((1, 2)) for x in (faces[:3], faces[:3, :, ::-1]))
    for mirror, expected in ((False, plain), (True, plain + mirrored)):
        expected = expected / np.linalg.norm(expected, axis=1, keepdims=True)
        assert_allclose(model.embed(faces[:3], mirror=mirror), expected, atol=1e-6)


def test_embeddings_do_not_depend_on_the_batch(model, faces):
    together = model.embed(faces)
    assert together.shape == (33, 16) and model.embed(faces[:0]).shape == (0, 16)
    assert_allclose(np.concatenate([model.embed(faces[i : i + 7]) for i in range(0, 33, 7)]), together, atol=1e-6)
    assert_allclose(model.embed(faces[32]), together[32], atol=1e-6)


@pytest.mark.parametrize("wrong", [np.zeros((1, 112, 112, 3)), np.zeros((1, 96, 96, 3), np.uint8)])
def test_other_arrays_are_refused(model, wrong):
    with pytest.raises(UserError, match="aligned uint8 RGB"):
        model.embed(wrong)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("part", [None, "left eye", "all but the mouth"])
def test_explanations_sum_to_the_score(model, faces, mirror, part):
    model = model.using_parts(part) if part else model
    a, b = model.embed(faces[[0, 5]], mirror)
    result = model.explain(faces[0], faces[5], mirror)
    assert_allclose(result.by_filter, a * b, atol=1e-6)
    totals = [result.score, result.map_a.sum(), result.map_b.sum(), sum(result.by_part.values())]
    assert_allclose(totals, a @ b, atol=1e-6)
    if part == "left eye":
        assert_allclose(result.by_part["left eye"], result.score, atol=1e-6)


def test_evidence_stands_where_the_responses_are(model, faces):
    kept = equations.lmf(model.responses(faces[:1]), 4)[0]
    assert_array_equal(model.explain(faces[0], faces[1], mirror=False).terms_a != 0, kept != 0)
    flipped = model.explain(faces[0, :, ::-1], faces[1])
    assert_allclose(flipped.map_a, model.explain(faces[0], faces[1]).map_a[:, ::-1], atol=1e-7)


def test_one_eye_is_read_through_both_eyes_filters(model, faces):
    """The mirror image shows the left eye on the right."""
    left, right = (np.array(model.encoder.filter_parts) == part for part in ("left eye", "right eye"))
    expected = model.features(faces[:2], False) * left + model.features(faces[:2, :, ::-1], False) * right
    assert_allclose(model.using_parts("left eye").features(faces[:2]), expected, atol=1e-7)
    assert model.using_parts("left eye").fingerprint not in (model.fingerprint, model.using_parts("eyes").fingerprint)


def test_an_unfinished_run_finds_its_parts_by_place(tiny_run, faces, model, tmp_path):
    shutil.rmtree(shutil.copytree(tiny_run, tmp_path / "run") / "checkpoints/8")
    earlier = ifr_jax.load(tmp_path / "run")
    assert earlier.encoder.filter_parts is None and earlier.fingerprint != model.fingerprint
    upper = earlier.using_parts("upper face")
    why = upper.explain(*faces[:2])
    assert_allclose([why.map_a.sum(), sum(why.by_part.values())], np.prod(upper.embed(faces[:2]), 0).sum(), atol=1e-6)
    assert why.map_a[:4].any() and not why.map_a[5:].any()


def test_a_dense_head_is_explained_by_perturbation(rendered, faces, tmp_path):
    dense = "model.head=dense model.keep=null model.window=null loss.sad_filter=0 loss.sad_response=0 loss.anchor=0"
    train(tiny_config(*dense.split(), "train.steps=0"), rendered / "data", tmp_path / "run")
    model = ifr_jax.load(tmp_path / "run")
    why = model.explain(*faces[:2])
    assert (why.method, why.passes) == ("perturbation", 64)
    assert_allclose([sum(why.by_part_a.values()), why.map_b.sum()], np.prod(model.embed(faces[:2]), 0).sum(), atol=1e-5)
    for ask, remedy in ((model.responses, "model.head=hypercolumn"), (model.visibility, "ifr convert")):
        with pytest.raises(UserError, match=remedy):
            ask(faces[:2])
    figures = study(model, open_pairs(open_prepared(rendered / "data")), swap=2, deletion=1).figures
    assert {"tar_mask", "pointing", "deletion"} <= figures.keys() and figures["people_in_training"] == 11
    write_report(model, rendered / "data", str(tmp_path / "page.html"), swap=2)
    page = (tmp_path / "page.html").read_text()
    assert "perturbation; 2" in page and "fails the swap test" in page and "was trained on 11 people" in page
    assert "<h2>Peaks" not in page and "locality<" not in page
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600


def test_pictures_come_as_people_pass_them(model, rendered):
    paths, alignment = sorted(rendered.glob("images/*/*.jpg"))[:2], ifr_jax.Alignment(str(rendered / "landmarks.txt"))
    found = list(read_faces(paths, alignment))
    expected = model.embed(np.stack([face.image for face in found]))
    assert_allclose(model.embed(map(str, paths), alignment=alignment), expected, atol=1e-6)
    assert_allclose(model.embed([found[0], Image.fromarray(found[1].image)]), expected, atol=1e-6)
    assert_allclose(model.explain(*paths, alignment=alignment).score, expected[0] @ expected[1], atol=1e-6)
    with pytest.raises(UserError, match="one picture, not 2"):
        model.explain(found, found[0])
