"""The classifier, spread over four devices, against one table on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ifr_jax.losses.identity import ClassifierConfig, class_logits
from ifr_jax.training.objective import AXIS, gather
from ifr_jax.training.objectives.classifier import ClassShard, class_shard, identity_terms, sample_rows
from ifr_jax.training.optimizer import OptimizerConfig, build_optimizer
from ifr_jax.training.state import TrainState
from ifr_jax.training.update import descend, mean_over_devices, take_rows

DEVICES, FACES, FILTERS = 4, 8, 6


def problem(config, classes):
    rng = np.random.default_rng(classes)
    table = rng.standard_normal((classes, config.row_size(FILTERS)), np.float32)
    return table, rng.standard_normal((2, FACES, FILTERS), np.float32), rng.integers(0, classes, FACES)


def unsharded_loss(config, table, embeddings, labels):
    labels = jnp.tile(labels, 2)
    is_target, clean = labels[:, None] == np.arange(len(table)), jnp.tile(embeddings[0], (2, 1))
    logits = class_logits(config, embeddings.reshape(-1, FILTERS), table, is_target, judged=clean)
    return 2 * optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def sharded_step(config, optimizer, table, embeddings, labels):
    """The table after one step, the gradient in the embeddings of both branches, and the metrics."""

    def step(rows, embeddings):
        def loss(params):
            branches = dict(zip("ab", map(gather, params["network"]["backbone"]), strict=True))
            classes, memory = (params["classes"], shard.ids(sample)), {"lengths": jnp.zeros(2)}
            return sum(identity_terms(config, None, branches, labels, *classes, state.step, memory)[0].values())

        params, nothing = {"network": {"backbone": embeddings}, "classes": rows}, {"backbone": 0 * embeddings}
        state = TrainState(jnp.int32(0), 0, params, {}, build_optimizer(optimizer).init(params), {})
        shard = class_shard(len(table))
        sample = sample_rows(shard, jax.random.key(0), labels, config.sample_rate)
        value, gradients = jax.value_and_grad(loss)(take_rows(params, sample))
        state, metrics = descend(optimizer, state, mean_over_devices(gradients | {"network": nothing}), sample)
        metrics |= {"loss": value, "into_faces": gradients["network"]["backbone"] / DEVICES}
        metrics |= {"network": state.params["network"]["backbone"] / embeddings}
        return state.params["classes"], metrics

    shards = np.pad(table, [(0, -len(table) % DEVICES), (0, 0)]).reshape(DEVICES, -1, table.shape[1])
    after, metrics = jax.pmap(step, AXIS)(shards, np.stack(np.split(embeddings, DEVICES, 1)))
    after, into_faces = np.concatenate(after), np.concatenate(metrics.pop("into_faces"), 1)
    assert not after[len(table) :].any()
    return after[: len(table)], into_faces, {name: np.asarray(value)[0] for name, value in metrics.items()}


@pytest.mark.parametrize(("kind", "classes"), [("softmax", 2), ("arcface", 11), ("adaface", 12), ("lsoftmax", 9)])
def test_loss_and_gradients_equal_the_unsharded_ones(kind, classes):
    config = ClassifierConfig(kind=kind, scale=8, dropout=0)
    table, embeddings, labels = problem(config, classes)
    after, into_faces, metrics = sharded_step(config, OptimizerConfig(rate=1), table, embeddings, labels)
    loss, gradients = jax.jit(jax.value_and_grad(lambda *x: unsharded_loss(config, *x, labels), (0, 1)))(
        table, embeddings
    )
    assert_allclose(metrics["loss"], loss, rtol=1e-5)
    assert_allclose(table - after, gradients[0], atol=1e-5)
    assert_allclose(into_faces, gradients[1], atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_a_sampled_step_is_a_clipped_step_on_the_sampled_rows_alone(platform, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, **routes: routes[platform](*x))
    monkeypatch.setattr("ifr_jax.training.update._ROWS_IN_CACHE", 4)
    config = ClassifierConfig(kind="cosface", scale=8, dropout=0, sample_rate=0.2)
    table, embeddings, labels = problem(config, 199)
    optimizer = OptimizerConfig(rate=1, weight_decay=0.1, clip_norm=0.5)
    after, _, metrics = sharded_step(config, optimizer, table, embeddings, labels)
    touched = np.flatnonzero((after != table).any(1))
    assert set(labels) <= set(touched) and 39 <= len(touched) <= 40  # one sampled row may be the padding
    loss, gradient = jax.value_and_grad(unsharded_loss, 1)(
        config, table[touched], embeddings, touched.searchsorted(labels)
    )
    norm = np.linalg.norm(gradient)
    assert_allclose([metrics["loss"], metrics["gradient_norm"]], [loss, norm], rtol=1e-5)
    assert norm > 0.5
    assert_allclose(metrics["network"], 0.9, rtol=1e-5)  # it decays once
    assert_allclose(after[touched], 0.9 * table[touched] - 0.5 / norm * gradient, atol=1e-5)


@pytest.mark.parametrize(("rows", "rate", "count"), [(50, 0.2, 10), (37, 0.9, 34), (100, 0.01, 6)])
def test_a_sample_holds_the_batchs_classes_and_others_evenly(rows, rate, count):
    shard, labels = ClassShard(jnp.int32(rows), rows, 3 * rows), jnp.array([3, 0, 0, 1, -5, rows + 2]) + rows
    keys = jax.random.split(jax.random.key(0), 4000)
    samples = np.asarray(jax.jit(jax.vmap(lambda key: sample_rows(shard, key, labels, rate)))(keys))
    assert samples.shape[1] == count and (np.diff(samples) > 0).all()
    shares = np.bincount(samples.ravel(), minlength=rows) / len(keys)
    assert_array_equal(shares[[0, 1, 3]], 1)
    assert_allclose(np.delete(shares, [0, 1, 3]), (count - 3) / (rows - 3), atol=0.04)


def test_a_shard_no_larger_than_the_batch_is_used_whole():
    assert sample_rows(ClassShard(jnp.int32(0), 8, 8), jax.random.key(0), jnp.arange(8), 0.1) is None
