"""From gradients to the next weights, on the class rows that a step uses."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax

from ifr_jax.training.classifier import ClassShard, sample_rows
from ifr_jax.training.objective import AXIS, Terms
from ifr_jax.training.optimizer import OptimizerConfig, build_optimizer, rate_schedule
from ifr_jax.training.state import TrainState, map_state

Descent = Callable[[TrainState, jax.Array], tuple[TrainState, Terms]]


def on_sampled_rows(
    descend: Descent, state: TrainState, shard: ClassShard, key: jax.Array, labels: jax.Array, rate: float
) -> tuple[TrainState, Terms]:
    """Calls `descend` with a state of the sampled rows alone, and with their classes; then writes those rows back.

    The other rows are neither read nor written, so they do not decay, and their momentum waits.
    """
    rows = sample_rows(shard, key, labels, rate)
    if rows is None:
        return descend(state, shard.ids(jnp.arange(shard.rows)))
    promises = {"indices_are_sorted": True, "unique_indices": True, "mode": "promise_in_bounds"}
    tables = state.params, state.optimizer
    params, optimizer = map_state(tables, lambda table: table.at[rows].get(**promises), lambda other: other)
    state, metrics = descend(state._replace(params=params, optimizer=optimizer), shard.ids(rows))
    params, optimizer = map_state(
        tables,
        lambda table, new: table.at[rows].set(new, **promises),
        lambda _, new: new,
        (state.params, state.optimizer),
    )
    return state._replace(params=params, optimizer=optimizer), metrics


def mean_over_devices(gradients: dict) -> dict:
    """From each device's gradients of its own loss, those of the global batch's."""
    # The collectives' transposes have already summed a class row's gradient over the devices' losses.
    classes = gradients["classes"] / lax.axis_size(AXIS)
    return lax.pmean(gradients | {"classes": None}, AXIS) | {"classes": classes}


def apply_gradients(config: OptimizerConfig, state: TrainState, gradients: dict) -> tuple[TrainState, Terms]:
    """The next state, with the rate and the gradient's norm before clipping."""
    squares = jax.tree.map(lambda gradient: jnp.square(gradient).sum(), gradients)
    norm = jnp.sqrt(optax.tree.sum(squares | {"classes": lax.psum(squares["classes"], AXIS)}))
    if config.clip_norm:  # optax's own would see only this device's classes
        gradients = optax.tree.scale(config.clip_norm / jnp.maximum(norm, config.clip_norm), gradients)
    updates, optimizer = build_optimizer(config).update(gradients, state.optimizer, state.params)

    def moved(path: tuple, weights: jax.Array, update: jax.Array) -> jax.Array:
        return weights + update * (config.backbone_rate if jax.tree_util.DictKey("backbone") in path else 1)

    params = jax.tree.map_with_path(moved, state.params, updates)
    metrics = {"gradient_norm": norm, "rate": jnp.asarray(rate_schedule(config)(state.step))}
    return state._replace(step=state.step + 1, params=params, optimizer=optimizer), metrics
