"""From gradients to the next weights, on the class rows that a step uses."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from ifr_jax.training.objective import AXIS, Terms
from ifr_jax.training.optimizer import OptimizerConfig, build_optimizer, rate_schedule
from ifr_jax.training.state import TrainState, map_state

_DISTINCT: dict[str, Any] = {"indices_are_sorted": True, "unique_indices": True, "mode": "promise_in_bounds"}
_ROWS_IN_CACHE = 256

Tables = tuple[dict, optax.OptState]  # the weights and the optimiser's state


def mean_over_devices(gradients: dict) -> dict:
    """The gradients of the global batch's loss, from those of each device's."""
    # The collectives' transposes have already summed a class row's gradient over the devices' losses.
    shared = lax.pmean(map_state(gradients, lambda _: jnp.zeros(0), lambda gradient: gradient), AXIS)
    return map_state(gradients, lambda rows, _: rows / lax.axis_size(AXIS), lambda _, mean: mean, shared)


def shared_statistics(before: dict, after: dict) -> dict:
    """The running statistics, which each device has moved by its own groups of faces. All take one collective."""
    old, (new, restore) = ravel_pytree(before)[0], ravel_pytree(after)
    return restore(old + lax.pmean(new - old, AXIS))  # so frozen ones stay exactly as they are


def descend(
    config: OptimizerConfig, state: TrainState, gradients: dict, rows: jax.Array | None
) -> tuple[TrainState, Terms]:
    """One step down the `gradients`. Its figures are the learning rate, and their norm before clipping.

    If only some `rows` of the classes take part, the others are neither read nor written: they do not decay, and
    their momentum waits.
    """
    squares = jax.tree.map(lambda gradient: jnp.square(gradient).sum(), gradients)
    norm = jnp.sqrt(optax.tree.sum(map_state(squares, lambda rows: lax.psum(rows, AXIS), lambda other: other)))
    if config.clip_norm:  # optax's own would see only this device's classes
        gradients = optax.tree.scale(config.clip_norm / jnp.maximum(norm, config.clip_norm), gradients)
    tables = state.params, state.optimizer
    whole = rows is None or "classes" not in gradients
    params, optimizer = _update(config, tables, gradients) if whole else _update_rows(config, tables, gradients, rows)
    figures = {"gradient_norm": norm, "rate": jnp.asarray(rate_schedule(config)(state.step))}
    return state._replace(step=state.step + 1, params=params, optimizer=optimizer), figures


def _update(config: OptimizerConfig, tables: Tables, gradients: dict) -> Tables:
    def moved(path: tuple, weights: jax.Array, update: jax.Array) -> jax.Array:
        section = [getattr(key, "key", None) for key in path[:2]]
        if config.relative and section in (["network", "backbone"], ["network", "head"]):
            update *= jnp.sqrt(jnp.square(weights).mean())
        return weights + update * (config.backbone_rate if section == ["network", "backbone"] else 1)

    params, optimizer = tables
    updates, optimizer = build_optimizer(config).update(gradients, optimizer, params)
    return jax.tree.map_with_path(moved, params, updates), optimizer


def _update_rows(config: OptimizerConfig, tables: Tables, gradients: dict, rows: Any) -> Tables:
    def updated(tables: Tables, rows: jax.Array, gradient: jax.Array) -> Tables:
        new = _update(config, take_rows(tables, rows), gradients | {"classes": gradient})
        return map_state(tables, lambda table, new: table.at[rows].set(new, **_DISTINCT), lambda _, new: new, new)

    def by_blocks(tables: Tables, rows: jax.Array, gradient: jax.Array) -> Tables:
        """Each block is read, moved and written while a CPU has it in cache. The network moves with the last."""
        size = min(_ROWS_IN_CACHE, len(rows))

        def rows_alone(number: jax.Array, tables: Tables) -> Tables:
            block = (lax.dynamic_slice_in_dim(x, number * size, size) for x in (rows, gradient))
            return map_state(tables, lambda _, new: new, lambda old, _: old, updated(tables, *block))

        blocks = (len(rows) - 1) // size
        return updated(lax.fori_loop(0, blocks, rows_alone, tables), rows[blocks * size :], gradient[blocks * size :])

    return lax.platform_dependent(tables, rows, gradients["classes"], cpu=by_blocks, default=updated)


def take_rows(tree: Any, rows: jax.Array | None) -> Any:
    """`tree` with only these `rows` of the classes, or with all."""
    if rows is None:
        return tree
    return map_state(tree, lambda table: table.at[rows].get(**_DISTINCT), lambda other: other)
