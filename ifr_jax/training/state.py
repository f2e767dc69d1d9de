"""What a step changes. The class rows are spread over the devices; everything else is replicated."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ifr_jax.errors import UserError
from ifr_jax.training.optimizer import build_optimizer
from ifr_jax.training.task import Task


class TrainState(NamedTuple):
    step: jax.Array  # steps taken
    seed: jax.Array  # data rather than a constant, so that all seeds share one compiled step
    params: dict  # "network", and what the objectives learn, such as this device's rows of "classes"
    batch_stats: dict
    optimizer: optax.OptState
    memory: dict  # what the objectives keep without gradients, such as this device's rows of "centres"
    frozen: Mapping[str, Any] = {}  # the backbone's modules that do not learn


def map_state(tree: Any, sharded: Callable, replicated: Callable, *others: Any) -> Any:
    """Maps `sharded` over the leaves that hold class rows, moments included, and `replicated` over the rest."""

    def choose(path: tuple, *leaves: Any) -> Any:
        keys = [key.key for key in path if isinstance(key, jax.tree_util.DictKey)]  # a network's have several
        return (sharded if keys in (["classes"], ["centres"]) else replicated)(*leaves)

    return jax.tree.map_with_path(choose, tree, *others)


def initial_state(task: Task, seed: jax.Array) -> TrainState:
    """One device's part."""
    network_key, objective_key = jax.random.split(jax.random.key(seed))
    params: dict[str, Any] = {}
    memory: dict[str, Any] = {}
    taken = {"network", "step", "seed", "optimizer", "params", "batch_stats"}
    for objective in task.objectives:
        learned, remembered = objective.init(objective_key), objective.memory()
        for name in (*learned, *remembered):
            if name in taken:
                raise UserError(f"an objective owns an array named {name!r}, which the run has already: rename it")
            taken.add(name)
        params, memory = params | learned, memory | remembered
    state = TrainState(jnp.int32(0), seed, params, {}, (), memory)
    state = with_network(task, state, task.network.init(network_key, task.blank_images()))
    return state._replace(optimizer=build_optimizer(task.config.optimizer).init(state.params))


def network_variables(state: TrainState) -> dict:
    """The network's weights, frozen or not, as Linen takes them."""
    params = state.params["network"]
    if state.frozen:
        params = params | {"backbone": params.get("backbone", {}) | dict(state.frozen)}
    return {"params": params} | ({"batch_stats": state.batch_stats} if state.batch_stats else {})


def with_network(task: Task, state: TrainState, variables: Mapping) -> TrainState:
    """The inverse of `network_variables`."""
    network = dict(variables["params"])
    backbone = network.pop("backbone", {})
    frozen = {name: backbone[name] for name in task.frozen_layers}
    if learning := {name: weights for name, weights in backbone.items() if name not in frozen}:
        network["backbone"] = learning
    params = state.params | {"network": network}
    return state._replace(params=params, batch_stats=variables.get("batch_stats", {}), frozen=frozen)
