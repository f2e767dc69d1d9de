import shutil

import equations
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny import tiny_config

import ifr_jax
from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import UserError
from ifr_jax.interpret.analysis import locate_filters
from ifr_jax.report.page import write_report
from ifr_jax.report.study import study, study_deletion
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


@pytest.mark.parametrize("wrong", [np.zeros((1, 112, 112, 3)), np.zeros((1, 96, 96, 3), np.uint8), "face.jpg"])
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
    left, right = (np.array(model.parts) == part for part in ("left eye", "right eye"))
    expected = model.features(faces[:2], False) * left + model.features(faces[:2, :, ::-1], False) * right
    assert_allclose(model.using_parts("left eye").features(faces[:2]), expected, atol=1e-7)
    assert model.using_parts("left eye").fingerprint not in (model.fingerprint, model.using_parts("eyes").fingerprint)


def test_an_unfinished_run_explains_but_has_no_parts(tiny_run, faces, model, tmp_path):
    shutil.rmtree(shutil.copytree(tiny_run, tmp_path / "run") / "checkpoints/8")
    earlier = ifr_jax.load(tmp_path / "run")
    assert earlier.explain(*faces[:2]).by_part == {} and earlier.fingerprint != model.fingerprint
    with pytest.raises(UserError, match="has not located its filters"):
        earlier.using_parts("eyes")


def test_a_dense_head_verifies_but_has_no_places(rendered, faces, tmp_path):
    dense = "model.head=dense model.keep=null model.window=null loss.sad_filter=0 loss.sad_response=0 loss.anchor=0"
    train(tiny_config(*dense.split(), "train.steps=0"), rendered / "data", tmp_path / "run")
    model, data = ifr_jax.load(tmp_path / "run"), open_prepared(rendered / "data")
    for ask in (
        lambda: model.explain(*faces[:2]),
        lambda: model.using_parts("eyes"),
        lambda: locate_filters(model, data.sample(2), data.template),
        lambda: study_deletion(model, data, 1),
    ):
        with pytest.raises(UserError, match=r"dense head.*model\.head=hypercolumn"):
            ask()
    assert set(study(model, data).figures) == {"tar_clean", "tar_mask", "tar_sunglasses"}
    write_report([tmp_path / "run"], rendered / "data", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "has a dense head" in page and "TAR, masked<" in page and page.count("<img") == 3
    assert "<h2>Peaks" not in page and "locality<" not in page
