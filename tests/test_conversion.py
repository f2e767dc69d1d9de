"""Converting a model, and deciding with one."""

import shutil

import graphs
import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from tiny import cut_back, ifr, losses

import ifr_jax
from ifr_jax import losses as functions
from ifr_jax.conversion import describe
from ifr_jax.data.prepared import open_prepared
from ifr_jax.data.samplers import FaceSampler, held_out_people
from ifr_jax.errors import UserError
from ifr_jax.geometry.mesh import triangulate
from ifr_jax.geometry.parts import PARTS, part_at
from ifr_jax.geometry.template import PIXELS
from ifr_jax.interop.exporting import export_run
from ifr_jax.models import ModelConfig
from ifr_jax.training.views import VariedConfig, draw_varied_views, partners

SHORT = [
    "train.batch_size=8",
    "train.held_out=0.3",
    "train.log_every=1",
    "train.checkpoint_every=2",
]


def config(steps, *changes):
    return ifr_jax.load_config("convert", [*SHORT, f"train.steps={steps}", "optimizer.warmup_steps=0", *changes])


@pytest.fixture(scope="module")
def data(rendered):
    return open_prepared(rendered / "data")


@pytest.fixture(scope="module")
def converted(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    source = graphs.recogniser(folder / "source.onnx", scaling="mxnet")
    return source, folder / "run", ifr_jax.convert(source, data.path, folder / "run", config(4))


def test_a_conversion_learns_resumes_and_compares(converted, data, tmp_path):
    source, run, figures = converted
    assert figures["faces"] == 9 and figures["source"]["agreement"] == pytest.approx(1)
    assert 0.5 < figures["result"]["agreement"] < 1 and "purity" in figures["result"]
    worse = figures | {"worse": ["tar_clean_1e-3"]}
    assert "WORSE" in describe(worse) and "worse than its source" in describe(worse)
    model, original = ifr_jax.load(run), ifr_jax.load(source)
    assert original.fingerprint in model.sources and model.people is None and len(model.encoder.known_people) == 8

    cut_back(moved := shutil.copytree(run, tmp_path / "moved"), 2)
    with pytest.raises(UserError, match="another model"):
        ifr_jax.convert(graphs.recogniser(tmp_path / "other.onnx", seed=1), data.path, moved, config(4))
    ifr_jax.convert(tmp_path / "gone.onnx", data.path, moved, config(4))
    assert losses(moved) == losses(run)


def test_explanations_are_exact_and_parts_add_up(converted, data):
    model, faces = ifr_jax.load(converted[1]), data.read([0, 1]).images
    features, by_part, visibility = model.encode(faces, by_part=True)
    assert_allclose(by_part.sum(1), features, atol=1e-5)
    assert_array_equal(model.visibility(faces), visibility)
    assert visibility.shape == (2, 7) and 0 <= visibility.min() <= visibility.max() <= 1
    for chosen in (model, model.using_parts("left eye, mouth")):
        why, (a, b) = chosen.explain(*faces), chosen.embed(faces)
        assert (why.method, why.passes) == ("exact", 2)
        assert_allclose([why.score, why.map_a.sum(), why.map_b.sum()], a @ b, atol=1e-5)
        assert_allclose(why.terms_a.sum((0, 1)), list(why.by_part_a.values()), atol=1e-5)
    assert_allclose(chosen.features(faces), by_part[:, [1, 6]].sum(1), atol=1e-5)


def test_the_export_gives_parts_only_if_asked(converted, data, tmp_path):
    model, faces, out = ifr_jax.load(converted[1]), data.read([0, 1, 2]).images, tmp_path / "model.onnx"
    export_run(converted[1], out)
    assert len(onnxruntime.InferenceSession(out).get_outputs()) == 1
    assert_allclose(ifr_jax.load(out).embed(faces), model.embed(faces), atol=1e-4)
    export_run(converted[1], out, mirror=True, parts=True)
    images = (faces / np.float32(127.5) - 1).transpose(0, 3, 1, 2)
    found = onnxruntime.InferenceSession(out).run(["embeddings", "parts", "visibility"], {"images": images})
    for theirs, ours in zip(found, model.encode(faces, by_part=True), strict=True):
        assert_allclose(theirs, ours, atol=1e-4 * np.abs(ours).max())
    with pytest.raises(UserError, match=r"another model.*--force"):
        export_run(converted[1], converted[0])


@pytest.mark.parametrize("kind", ["dense", "hypercolumn"])
def test_before_its_first_step_a_conversion_is_its_source(kind, tiny_run, data, tmp_path):
    source = tiny_run if kind == "hypercolumn" else graphs.recogniser(tmp_path / "m.onnx", kind, width=96, last=True)
    figures = ifr_jax.convert(source, data.path, tmp_path / "run", config(0, "train.held_out=0"))
    faces = data.read([0, 5]).images
    assert_allclose(ifr_jax.load(tmp_path / "run").features(faces), ifr_jax.load(source).features(faces), atol=1e-4)
    assert "not been compared" in describe(figures)


def test_the_command_converts_faces_without_names(rendered, converted, tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for picture in rendered.glob("images/*/*.jpg"):
        shutil.copy(picture, flat)
    ifr("prepare", flat, "--crops", "--out", tmp_path / "data")
    done = ifr("convert", converted[0], "--data", tmp_path / "data", "--out", tmp_path / "run", *SHORT, "train.steps=1")
    assert "agreement with the source" in done.stdout and "need named people" in done.stdout
    with pytest.raises(UserError, match="has no names"):
        ifr_jax.calibrate(ifr_jax.load(tmp_path / "run"), tmp_path / "data")
    with pytest.raises(UserError, match="no names to learn"):
        ifr_jax.train(ifr_jax.load_config("demo"), tmp_path / "data", tmp_path / "other")


def test_held_out_people_are_never_shown(data):
    held_out = held_out_people(data, 0.3)
    sampler = FaceSampler(data, 8, 0, 1, ~held_out)
    shown = {data.labels[index] for step in range(9) for index in sampler.indices(step, range(8))}
    assert held_out.sum() == 3 and shown == set(np.flatnonzero(~held_out))


def test_twins_are_what_they_say_on_any_number_of_devices(data):
    batch, model = data.read(range(32)), ModelConfig(crop=112, input_size=112)
    batch = batch._replace(landmarks=np.tile(data.template, (32, 1, 1)))
    options = model, triangulate(data.template), VariedConfig(posed=0, degraded=0)
    draw = jax.jit(lambda batch, positions: draw_varied_views(jax.random.key(0), batch, positions, *options))
    views, later = draw(batch, np.arange(32)), draw(batch._make(x[16:] for x in batch), np.arange(16, 32))
    (clean, twin), truth = np.split(np.asarray(views.images), 2), jax.device_get(views.twins)
    assert_allclose(later.images[16:], twin[16:], atol=1e-5)
    assert 4 < truth.swapped.any(1).sum() < 28 and len(np.unique(truth.visibility.round(2), axis=0)) > 8
    untouched = np.abs(twin - clean).max(-1) < 1e-4
    for face, other, changed, same, swapped, covered in zip(
        clean, partners(clean), twin, untouched, truth.swapped, truth.covered, strict=True
    ):
        if swapped.any():
            assert not covered.any()
            expected = np.where(np.isin(part_at(PIXELS), np.array(PARTS)[swapped])[..., None], other, face)
            assert (np.abs(changed - expected).max(-1) < 1e-4).mean() > 0.85
        else:
            assert covered.mean() == pytest.approx(1 - same.mean(), abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_conversions_losses_follow_their_equations(seed):
    rng = np.random.default_rng(seed)
    twin, clean = rng.standard_normal((2, 4, 7, 5))
    ours, theirs, gallery = rng.standard_normal((3, 4, 5))
    gallery, counted = gallery / np.linalg.norm(gallery, axis=1, keepdims=True), rng.random((4, 7)) < 0.4
    found = {
        "distill": functions.distillation_loss(ours, theirs),
        "length": functions.length_loss(ours, theirs),
        "ranking": functions.ranking_loss(ours, theirs, np.vstack([gallery, np.zeros((2, 5))]), 3.0),
        "fad": functions.part_change_loss(twin, clean, counted, theirs),
    }
    found |= {name: getattr(functions, f"{name}_loss")(twin, clean, counted, theirs) for name in ("leak", "pointing")}
    for n, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        length, other = np.linalg.norm(a), np.linalg.norm(b)
        q, p = (np.exp(3 * gallery @ x) / np.exp(3 * gallery @ x).sum() for x in (a / length, b / other))
        expected = {
            "distill": 1 - a @ b / length / other,
            "length": np.log(length / other) ** 2,
            "ranking": (p * np.log(p / q)).sum(),
            "fad": sum(np.sum((twin[n, part] - clean[n, part]) ** 2) for part in np.flatnonzero(counted[n])) / other**2,
        }
        change, along = (clean[n] - twin[n]) / other, b / other
        leaked = sum(np.hypot(x @ along, np.linalg.norm(x) / 8) for x in change[~counted[n]])
        own = 0.02 * np.logaddexp(0, change[counted[n]].sum(0) @ along / 0.02)
        falls = np.subtract(*(x[n] @ along / np.linalg.norm(x[n].sum(0)) for x in (clean, twin))) / 0.015
        expected["leak"] = counted[n].any() * np.log1p(leaked / (0.01 + own))
        expected["pointing"] = logsumexp(falls) - logsumexp(falls[counted[n]]) if counted[n].any() else 0
        assert {name: float(values[n]) for name, values in found.items()} == pytest.approx(expected, rel=1e-4, abs=1e-4)
