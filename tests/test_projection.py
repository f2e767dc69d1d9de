"""TPE and TSE: their formulas, their fit, their file, and a model that has one."""

import json
import math
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import ifr_jax
from ifr_jax.data.prepared import Prepared, open_prepared
from ifr_jax.errors import UserError
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.interpret.analysis import analyse
from ifr_jax.losses import tpe_loss, tse_loss
from ifr_jax.losses.projection import ProjectionConfig, fit_projection, principal_axes
from ifr_jax.report.study import FAR, study
from ifr_jax.runs.folder import Run
from ifr_jax.similarity import unit
from ifr_jax.training.job.finishing import learn_projection

CONFIG = ProjectionConfig(kind="tpe", size=6, steps=50, rate=0.03)


def test_the_losses_equal_their_formulas():
    triplets = np.random.default_rng(0).normal(size=(3, 9, 4))
    tpe, tse = [], []
    for a, p, n in zip(*triplets, strict=True):
        tpe.append(-math.log(math.exp(a @ p) / (math.exp(a @ p) + math.exp(a @ n))))
        tse.append(max(0, 0.3 + norm(a - p) ** 2 - norm(a - n) ** 2))
    assert_allclose(jax.jit(tpe_loss)(*triplets), tpe, rtol=1e-5)
    assert_allclose(jax.jit(tse_loss)(*triplets, 0.3), tse, rtol=1e-5)


@pytest.mark.parametrize("loss", [tpe_loss, tse_loss])
def test_gradients_are_finite_for_equal_and_opposite_vectors_in_bfloat16(loss):
    a, p, n = np.asarray(100 * np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1]])[..., None], jnp.bfloat16)
    gradients = jax.jit(jax.grad(lambda *triplet: loss(*triplet).sum(), (0, 1, 2)))(a, p, n)
    assert np.isfinite(np.asarray(gradients, "f4")).all() and np.any(np.asarray(gradients, "f4"))


def people(seed):
    """Three dimensions tell who it is, and five stronger ones only vary from face to face."""
    rng, labels = np.random.default_rng(seed), np.arange(400) // 4
    return np.c_[rng.normal(size=(100, 3))[labels], 2 * rng.normal(size=(400, 5))].astype("f4"), labels


def rank_one(embeddings, labels):
    scores = unit(embeddings) @ unit(embeddings).T - 2 * np.eye(len(labels))
    return np.mean(labels[scores.argmax(1)] == labels)


@pytest.mark.parametrize("loss", [tpe_loss, tse_loss])
def test_the_fit_finds_what_tells_unseen_people_apart(loss):
    matrix = fit_projection(loss, jax.random.key(0), *people(0), size=8, steps=300, rate=0.03, negatives=4)
    unseen, labels = people(1)
    assert rank_one(unseen, labels) < 0.1 and rank_one(unit(unseen) @ np.asarray(matrix), labels) > 0.6


def test_the_fit_starts_from_the_strongest_directions():
    embeddings = people(0)[0]
    strongest = np.linalg.svd(embeddings)[2][:3]
    assert_allclose(np.abs(strongest @ np.asarray(principal_axes(embeddings, 3))), np.eye(3), atol=1e-4)


@pytest.fixture(scope="module")
def data(rendered):
    return open_prepared(rendered / "data")


def learn(folder, data, config):
    learn_projection(Run(folder), ifr_jax.load(folder).encoder, data, config)
    return ifr_jax.load(folder)


@pytest.fixture(scope="module")
def projected_run(tiny_run, data, tmp_path_factory):
    folder = shutil.copytree(tiny_run, tmp_path_factory.mktemp("projected") / "run")
    learn(folder, data, CONFIG)
    return folder


@pytest.fixture
def folder(projected_run, tmp_path):
    return shutil.copytree(projected_run, tmp_path / "run")


@pytest.mark.parametrize("part", [None, "left eye"])
def test_embeddings_and_explanations_follow_the_projection(tiny_run, projected_run, data, part):
    plain, model = (ifr_jax.load(run) for run in (tiny_run, projected_run))
    plain, model = (plain.using_parts(part), model.using_parts(part)) if part else (plain, model)
    faces = data.read([0, 5]).images
    a, b = model.embed(faces)
    assert model.projection.shape == (16, 6)
    assert_allclose([a, b], unit(plain.embed(faces) @ model.projection), atol=1e-6)
    why = model.explain(*faces)
    totals = [why.score, why.by_filter.sum(), why.map_a.sum(), why.map_b.sum(), sum(why.by_part.values())]
    assert_allclose(totals, a @ b, atol=1e-6)
    assert_allclose(model.explain(*faces[::-1]).by_filter, why.by_filter, atol=1e-6)
    assert model.fingerprint != plain.fingerprint == model.without_projection().fingerprint


def test_the_score_gradient_follows_the_projection(projected_run, data, monkeypatch):
    """The network is asked for the gradient of its features along the score's slope in them."""
    model, (a, b), asked = ifr_jax.load(projected_run), data.read([0, 4]).images, []
    monkeypatch.setattr(model.encoder, "gradient", lambda faces, slopes: asked.append(slopes))
    model.score_gradient(a, b)
    step = 1e-4 * np.linalg.norm(features := model.without_projection().features(a).astype("f8"))
    vectors = features + step * np.stack([np.eye(16), -np.eye(16)])
    above, below = unit(vectors @ model.projection) @ model.embed(b)
    assert_allclose(asked[0][0, 0], (above - below) / (2 * step), rtol=1e-3, atol=1e-4)


def test_a_study_verifies_with_the_projection_and_analyses_without(tiny_run, projected_run, data):
    model, pairs = ifr_jax.load(projected_run), AllPairs(data)
    result, upper = study(model, pairs, 4, 0), model.using_parts("upper face")
    expected = pairs.roc(*(upper.features(next(pairs.batches(cover)).images) for cover in (None, "mask")))
    rates = np.linspace(FAR, 0.9, 20)
    assert_allclose(result.rocs["mask_by_parts"].tar_at(rates), expected.tar_at(rates))
    assert result.analysis.measures == analyse(ifr_jax.load(tiny_run), data.sample(4), data.template).measures


def test_it_is_learned_again_only_when_its_settings_change(folder, data, monkeypatch):
    first, read, sizes = ifr_jax.load(folder).projection, Prepared.read, []
    monkeypatch.setattr(Prepared, "read", lambda self, keys: sizes.append(len(keys)) or read(self, keys))
    assert_array_equal(learn(folder, data, CONFIG).projection, first)
    assert not sizes
    other = learn(folder, data, CONFIG.model_copy(update={"kind": "tse", "size": None, "faces": 20}))
    assert other.projection.shape == (16, 16) and sizes == [18]
    assert_array_equal(learn(folder, data, CONFIG).projection, first)
    assert learn(folder, data, ProjectionConfig()).projection is None and not (folder / "projection.json").exists()


def test_other_weights_do_not_take_it(folder, data):
    shutil.rmtree(folder / "checkpoints/8")
    assert ifr_jax.load(folder).projection is None
    assert learn(folder, data, CONFIG).projection is not None


def test_a_wrong_size_is_refused_and_loses_nothing(folder, data):
    with pytest.raises(UserError, match=r"projection\.size is 17"):
        learn(folder, data, ProjectionConfig(kind="tse", size=17))
    assert ifr_jax.load(folder).projection.shape == (16, 6)


@pytest.mark.parametrize("matrix", [[[1.0]], [[]] * 16, [[math.nan]] * 16, "text", None])
def test_a_damaged_file_is_named(folder, matrix):
    (folder / "projection.json").write_text(json.dumps({"step": 8, "settings": {}, "matrix": matrix}))
    with pytest.raises(UserError, match=r"projection\.json is damaged"):
        ifr_jax.load(folder)
