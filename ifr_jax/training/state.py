"""What a step changes. The class rows are spread over the devices; everything else is replicated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from ifr_jax.training import classifier, metric
from ifr_jax.training.optimizer import build_optimizer
from ifr_jax.training.task import Task

_ROWS_AT_ONCE = 4096  # drawing takes several times the memory of what is drawn


class TrainState(NamedTuple):
    step: jax.Array  # steps taken
    seed: jax.Array  # data rather than a constant, so that all seeds share one compiled step
    params: dict  # "network", this device's rows of "classes", and what the objectives learn besides
    batch_stats: dict
    optimizer: optax.OptState
    memory: dict  # what the objectives keep without gradients, such as this device's rows of "centres"


def map_state(tree: Any, sharded: Callable, replicated: Callable, *others: Any) -> Any:
    """Maps `sharded` over the leaves that hold class rows, moments included, and `replicated` over the rest."""

    def choose(path: tuple, *leaves: Any) -> Any:
        keys = [key.key for key in path if isinstance(key, jax.tree_util.DictKey)]  # a network's have several
        return (sharded if keys in (["classes"], ["centres"]) else replicated)(*leaves)

    return jax.tree.map_with_path(choose, tree, *others)


def initial_state(task: Task, seed: jax.Array) -> TrainState:
    """One device's part."""
    config, shard = task.config, classifier.class_shard(task.classes)
    network_key, class_key = jax.random.split(jax.random.key(seed))
    variables = task.network.init(network_key, task.blank_images())
    rows = _initial_rows(class_key, shard, config.classifier.row_size(config.model.filters))
    params = {"network": variables["params"], "classes": rows} | metric.initial_params(config.metric)
    memory = classifier.initial_memory(config.classifier)
    memory |= metric.initial_memory(config.metric, shard.rows, config.model.filters)
    optimizer = build_optimizer(config.optimizer).init(params)
    return TrainState(jnp.int32(0), seed, params, variables["batch_stats"], optimizer, memory)


def _initial_rows(key: jax.Array, shard: classifier.ClassShard, size: int) -> jax.Array:
    """A class's row depends on its id alone, and so not on the number of devices."""

    def row(class_id: jax.Array) -> jax.Array:
        drawn = jax.nn.initializers.truncated_normal(0.02)(jax.random.fold_in(key, class_id), (size,))
        return jnp.where(class_id < 0, 0, drawn)

    return lax.map(row, shard.ids(jnp.arange(shard.rows)), batch_size=_ROWS_AT_ONCE)


def network_variables(state: TrainState) -> dict:
    return {"params": state.params["network"], "batch_stats": state.batch_stats}
