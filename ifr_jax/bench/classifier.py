"""The `classifier` job: the part of a step from both branches' embeddings to their gradients and the new class rows."""

import jax
import jax.numpy as jnp
import numpy as np

from ifr_jax.bench.case import COSFACE, SGD, Case, Work
from ifr_jax.errors import UserError
from ifr_jax.losses.identity import ClassifierConfig
from ifr_jax.training.objective import AXIS, Terms, gather
from ifr_jax.training.objectives.classifier import class_shard, identity_terms, sample_rows
from ifr_jax.training.optimizer import OptimizerConfig, build_optimizer
from ifr_jax.training.parallel import device_shapes, pmap_state, pmap_step
from ifr_jax.training.state import TrainState
from ifr_jax.training.step import step_keys
from ifr_jax.training.update import descend, mean_over_devices, take_rows

_CLASSIFIER = ClassifierConfig.model_validate({"kind": "cosface", "dropout": 0} | COSFACE)
_DISTINCT_ROWS = 4093  # the table repeats them, so that the peer need not be sent gigabytes
_OPTIMIZER = OptimizerConfig.model_validate(SGD)


def classifier_work(case: Case) -> Work:
    devices, rng = jax.local_devices(), np.random.default_rng(0)
    if case.batch % len(devices):
        raise UserError(f"--batch {case.batch}: make it a multiple of the {len(devices)} devices")
    embeddings = rng.standard_normal((case.batch, 2, case.filters), np.float32)
    labels = rng.integers(0, case.classes, case.batch, np.int32)
    pool = rng.standard_normal((_DISTINCT_ROWS, case.filters), np.float32)

    def initial(seed: jax.Array) -> TrainState:
        shard = class_shard(case.classes)
        params = {"classes": jnp.asarray(pool)[shard.ids() % len(pool)]}
        return TrainState(jnp.int32(0), seed, params, {}, build_optimizer(_OPTIMIZER).init(params), {})

    def step(state: TrainState, batch: tuple[jax.Array, jax.Array]) -> tuple[TrainState, Terms]:
        shard, labels, key = class_shard(case.classes), gather(batch[1]), step_keys(state.seed, state.step)[2]
        rows = sample_rows(shard, key, labels, case.sample_rate)

        def loss(params: dict, embeddings: jax.Array) -> jax.Array:
            branches = dict(zip(("clean", "occluded"), gather(embeddings).swapaxes(0, 1), strict=True))
            classes = params["classes"], shard.ids(rows)
            terms, _ = identity_terms(_CLASSIFIER, key, branches, labels, *classes, state.step, {})
            return terms["clean"] + terms["occluded"]

        value, (gradients, into_faces) = jax.value_and_grad(loss, (0, 1))(take_rows(state.params, rows), batch[0])
        state, figures = descend(_OPTIMIZER, state, mean_over_devices(gradients), rows)
        return state, figures | {"loss": value, "gradient": gather(into_faces) / len(devices)}

    def first_sample(seed: jax.Array) -> jax.Array:
        shard = class_shard(case.classes)
        rows = sample_rows(shard, step_keys(seed, jnp.int32(0))[2], jnp.asarray(labels), case.sample_rate)
        return shard.ids(rows)

    shapes, seeds = device_shapes(initial, len(devices)), np.zeros(len(devices), np.uint32)
    mapped = pmap_step(step, shapes, devices)
    state, _ = pmap_state(lambda seed: (initial(seed), {}), shapes, devices)(seeds)
    shares = jax.tree.map(lambda x: x.reshape(len(devices), -1, *x.shape[1:]), (embeddings, labels))
    sample = np.asarray(jax.pmap(first_sample, AXIS)(seeds))
    given = {"embeddings": embeddings, "labels": labels, "pool": pool, "sample": sample[sample >= 0]}

    def call() -> Terms:
        nonlocal state
        state, metrics = jax.block_until_ready(mapped(state, shares))
        return metrics

    return Work(call, lambda metrics: {name: metrics[name] for name in ("loss", "gradient", "gradient_norm")}, given)
