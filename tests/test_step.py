import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from platforms import as_accelerator, devices
from tiny import tiny_config

from ifr_jax.data.prepared import open_prepared
from ifr_jax.geometry.mesh import triangulate
from ifr_jax.models import build_network
from ifr_jax.runs.checkpoints import CheckpointWriter
from ifr_jax.runs.folder import Run
from ifr_jax.training.curriculum import Curriculum, Phase
from ifr_jax.training.job.resume import save_state, starting_state
from ifr_jax.training.optimizer import OptimizerConfig, rate_schedule
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.presets import load_config
from ifr_jax.training.task import Task, build_task


@pytest.fixture(scope="module")
def data(rendered):
    return open_prepared(rendered / "data")


def on_devices(config, data, count, dtype="float32"):
    task = Task(config, build_network(config.model), triangulate(data.template), len(data.people), jnp.dtype(dtype))
    return Parallel(task, devices(count))


def test_one_device_and_four_take_the_same_step(data):
    """SGD's first momentum is the gradient itself. Four does not divide the 11 classes."""
    config, outcomes = tiny_config("optimizer.kind=sgd", "curriculum.baseline_steps=0"), []
    for count in (1, 4):
        parallel = on_devices(config, data, count)
        before = parallel.initial_state()
        state, metrics = parallel.step(Phase.FULL)(before, parallel.put_batch(data.read(range(0, 32, 4))))
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before.params))
        gradients = jax.device_get(optax.tree.get(parallel.to_global(state).optimizer, "trace"))
        assert not gradients["classes"][11:].any()
        outcomes.append((metrics, state.batch_stats, gradients["network"], gradients["classes"][:11]))
    for one, four in zip(*map(jax.tree.leaves, jax.device_get(outcomes)), strict=True):
        assert np.linalg.norm(one - four) <= 1e-3 * np.linalg.norm(one) + 1e-7

    terms = outcomes[0][0]
    diversity = terms["sad_filter"] + terms["sad_response"] + 0.1 * terms["fad"] + 0.1 * terms["anchor"]
    assert_allclose(terms["loss"], 2 * (terms["identity"] + terms["identity_occluded"]) + diversity, rtol=1e-5)


def test_an_accelerators_step_is_the_cpus_in_both_dtypes(data):
    """With what the large presets use. The CPU's has one device with four groups; the others have a group on each."""
    large = ["classifier={kind: arcface, dropout: 0}", "train.norm_group=2", "optimizer={kind: sgd, clip_norm: 5}"]
    config = tiny_config(*large, "curriculum.baseline_steps=0")

    def outcome(count, dtype):
        parallel = on_devices(config, data, count, dtype)
        batch = parallel.put_batch(data.read(range(0, 32, 4)))
        state, metrics = parallel.step(Phase.FULL)(parallel.initial_state(), batch)
        for leaf in jax.tree.leaves(state.batch_stats):
            assert all(np.array_equal(shard.data, leaf) for shard in leaf.addressable_shards)
        parts = state.batch_stats, optax.tree.get(state.optimizer, "trace")["network"]
        return jax.tree.map(float, metrics), *(np.hstack(list(map(np.ravel, jax.tree.leaves(part)))) for part in parts)

    terms, statistics, gradient = outcome(1, "float32")
    with as_accelerator():
        found = [outcome(4, dtype) for dtype in ("float32", "bfloat16")]
    for (its_terms, its_statistics, its_gradient), near, rough in zip(found, (1e-4, 0.05), (1e-3, 0.5), strict=True):
        assert its_terms == pytest.approx(terms, rel=near)
        assert np.linalg.norm(its_statistics - statistics) < near / 10 * np.linalg.norm(statistics)
        assert np.linalg.norm(its_gradient - gradient) < rough * np.linalg.norm(gradient)  # LMF keeps a few others
    assert found[1][0]["loss"] != found[0][0]["loss"]


def test_accumulating_on_four_devices_averages_the_parts_on_one(data):
    """Symmetric faces without a random crop look the same wherever they stand. The backbone is frozen."""
    plain = ["optimizer={kind: sgd, backbone_rate: 0}", "classifier.dropout=0", "model.crop=112", "metric.triplet=1"]
    plain += ["train.faces_per_person=2", "curriculum.baseline_steps=0"]
    batch = data.read([3 * person + face for person in range(8) for face in range(2)])
    landmarks = np.tile(data.template, (16, 1, 1))
    batch = batch._replace(images=batch.images // 2 + batch.images[:, :, ::-1] // 2, landmarks=landmarks)

    def gradients(parallel, batch):
        before = parallel.initial_state()
        backbone = jax.tree.map(np.array, (before.frozen, before.batch_stats["backbone"]))
        state, metrics = parallel.step(Phase.FULL)(before, parallel.put_batch(batch))
        after = state.frozen, state.batch_stats["backbone"]
        assert state.frozen and "backbone" not in optax.tree.get(state.optimizer, "trace")["network"]
        jax.tree.map(assert_array_equal, backbone, after)
        trace = jax.device_get(optax.tree.get(parallel.to_global(state).optimizer, "trace"))
        return jax.tree.leaves([metrics["loss"], metrics["triplet"], trace["network"], trace["classes"][:11]])

    whole = gradients(on_devices(tiny_config(*plain, "train={batch_size: 16, accumulate: 2}"), data, 4), batch)
    single, turn = on_devices(tiny_config(*plain), data, 1), np.arange(16) // 2 % 2
    parts = [gradients(single, batch._make(x[turn == part] for x in batch)) for part in range(2)]
    for both, *each in zip(whole, *parts, strict=True):
        assert np.linalg.norm(both - np.mean(each, 0)) <= 1e-3 * np.linalg.norm(both)


@pytest.mark.parametrize(
    ("overrides", "present"),
    [
        (["loss.fad=0"], {"sad_filter", "sad_response", "identity_occluded"}),
        (["loss.sad_filter=0", "loss.sad_response=0", "occluder=blas"], {"fad", "identity_occluded"}),
        (["loss.fad_by=value", "model.keep=null"], {"sad_filter", "sad_response", "fad", "identity_occluded"}),
        (["loss.fad=0", "occluder=null"], {"sad_filter", "sad_response"}),
    ],
)
def test_each_ablation_is_a_config_change(data, overrides, present):
    parallel = on_devices(tiny_config("loss.anchor=0", *overrides), data, 2)
    _, metrics = jax.eval_shape(parallel.step(Phase.RAMP), *parallel.step_shapes())
    assert metrics.keys() == present | {"identity", "loss", "gradient_norm", "rate"}


@pytest.mark.parametrize(("platform", "dtype"), [("cuda", "bfloat16"), ("tpu", "bfloat16"), ("cuda", "float32")])
def test_the_papers_step_lowers_for_accelerators_without_cpu_tricks(data, platform, dtype):
    parallel = on_devices(load_config("casianet"), data, 4, dtype)
    exported = jax.export.export(jax.jit(parallel.step(Phase.FULL)), platforms=[platform])(*parallel.step_shapes())
    text = exported.mlir_module()
    assert not re.search(r"stablehlo\.sort|top_k|TopK", text)
    assert text.count("stablehlo.convolution") >= 3 * 15 - 1
    assert text.count("stablehlo.while") <= 6  # LMF's searches and the random numbers, but no loop over faces
    assert not re.search(r"stablehlo\.gather.*x112x112x3x", text)
    layers = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert all(("HIGHEST" in line) == (dtype == "float32") for line in layers)


def test_the_curriculum_shrinks_the_count_geometrically():
    curriculum = Curriculum(baseline_steps=2, ramp_steps=3)
    keep = functools.partial(curriculum.keep, final=16, positions=256)
    assert [int(keep(step)) for step in range(7)] == [256, 256, 128, 64, 32, 16, 16]
    assert [curriculum.phase(step) for step in (1, 2, 4, 5)] == [Phase.BASELINE, Phase.RAMP, Phase.RAMP, Phase.FULL]


def test_schedules():
    paper = rate_schedule(OptimizerConfig(drop_steps=(10, 20)))
    assert_allclose([paper(step) for step in (0, 9, 10, 20, 99)], [1e-3, 1e-3, 1e-4, 1e-5, 1e-5], rtol=1e-5)
    warm = rate_schedule(OptimizerConfig(rate=1, warmup_steps=3))
    assert_allclose([warm(step) for step in range(5)], [0.25, 0.5, 0.75, 1, 1], rtol=1e-5)
    scaled = [OptimizerConfig(kind=kind, rate=1, rate_batch=64).for_batch(1024).rate for kind in ("sgd", "adamw")]
    assert scaled == [16, 4] and OptimizerConfig(rate=1).for_batch(1024).rate == 1
    cosine = rate_schedule(OptimizerConfig(rate=1, cosine_steps=10))
    assert_allclose([cosine(step) for step in (0, 5, 10, 50)], [1, 0.505, 0.01, 0.01], rtol=1e-5)


def test_every_objectives_state_is_saved_in_shards_and_restored_on_other_devices(data, tmp_path):
    config = tiny_config("classifier.kind=adaface", "metric={centre: 1, ring: 1}", "train.batch_size=12")
    task, run = build_task(config, data.template, 100_003), Run(tmp_path)
    four, three = (Parallel(task, devices(count)) for count in (4, 3))
    state = four.initial_state()
    state = state._replace(memory={"centres": 2 * state.params["classes"], "lengths": state.memory["lengths"] + 3})
    with CheckpointWriter(run, 2) as writer:
        save_state(writer, four, state, 0)
    saved, restored = four.to_global(state), three.to_global(starting_state(three, run, None))
    for before, after in zip(*map(jax.tree.leaves, (saved, restored)), strict=True):
        if before.shape != after.shape:
            assert [len(x.addressable_shards[0].data) for x in (before, after)] == [25_001, 33_335]
            before, after = (np.asarray(x)[:100_003] for x in (before, after))
        assert_array_equal(before, after)
    assert restored.memory["centres"].shape == (100_005, 16) and "radius" in restored.params
