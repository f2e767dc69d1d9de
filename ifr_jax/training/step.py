"""One siamese step, as a pure function of one device's share. `parallel` maps it over the devices."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import lax

from ifr_jax.data.batch import Batch
from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.geometry.crop import to_cells
from ifr_jax.geometry.mesh import to_face
from ifr_jax.kernels.normalisation import Groups
from ifr_jax.kernels.precision import products_in
from ifr_jax.losses import lmf, sad_response_loss
from ifr_jax.losses.sad import filter_and_pool
from ifr_jax.models.network import psi_kernel
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.objective import AXIS, Forward, Loss, Terms, gather
from ifr_jax.training.objectives.classifier import class_shard, sample_rows
from ifr_jax.training.state import TrainState, network_variables
from ifr_jax.training.task import Task
from ifr_jax.training.update import descend, mean_over_devices, shared_statistics, take_rows
from ifr_jax.training.views import Views, draw_varied_views, draw_views


class Part(NamedTuple):
    """The faces that go through the network together."""

    batch: Batch
    positions: jax.Array  # in the global batch
    key: jax.Array  # for dropout


def train_step(task: Task, phase: Phase, state: TrainState, batch: Batch) -> tuple[TrainState, Terms]:
    """The next state, and the global batch's loss terms."""
    config, shard = task.config, class_shard(task.classes)
    view_key, dropout_key, sampling_key = step_keys(state.seed, state.step)
    rows = sample_rows(shard, sampling_key, gather(jnp.asarray(batch.labels)), config.classifier.sample_rate)
    params, classes = take_rows(state.params, rows), shard.ids(rows)

    def loss(params: dict, batch_stats: dict, memory: dict, part: Part) -> tuple[jax.Array, tuple]:
        views = _views(task, phase, view_key, part)
        variables = network_variables(state._replace(params=params, batch_stats=batch_stats))
        forward, batch_stats = _forward(task, phase, state.step, variables, views, part, classes)
        results = [cast(Loss, objective.loss(params | memory, forward)) for objective in task.objectives]
        terms = {name: value for result in results for name, value in result.terms.items()}
        terms["loss"] = jnp.asarray(sum(result.total for result in results), jnp.float32)
        memory = memory | {name: value for result in results for name, value in result.memory.items()}
        return terms["loss"], (batch_stats, memory, terms)

    positions = lax.axis_index(AXIS) * len(batch.labels) + jnp.arange(len(batch.labels))
    with products_in(task.dtype):
        gradients, (batch_stats, memory, terms) = _in_parts(task, jax.grad(loss, has_aux=True))(
            params, state.batch_stats, state.memory, Part(batch, positions, dropout_key)
        )
    gradients, terms = mean_over_devices(gradients), lax.pmean(terms, AXIS)
    batch_stats = shared_statistics(state.batch_stats, batch_stats) if config.norm_group else batch_stats
    state, figures = descend(config.optimizer.for_batch(config.train.batch_size), state, gradients, rows)
    return state._replace(batch_stats=batch_stats, memory=memory), terms | figures


def step_keys(seed: jax.Array, step: jax.Array) -> jax.Array:
    """The keys of a step's views, of its dropout and of its sample of classes."""
    # The top bit keeps them apart from the keys that initialised the weights.
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), jnp.uint32(step) | jnp.uint32(2**31)), 3)


def _views(task: Task, phase: Phase, key: jax.Array, part: Part) -> Views:
    config, later = task.config, phase is not Phase.BASELINE
    faces = key, part.batch, part.positions, config.model, task.mesh
    if config.occluder == "varied":
        one_shape = bool(config.loss.fad) and config.loss.fad_by != "part"
        return draw_varied_views(*faces, config.varied, with_twins=later, one_shape=one_shape)
    return draw_views(*faces, config.occluder if later else None)


def _forward(
    task: Task, phase: Phase, step: jax.Array, variables: dict, views: Views, part: Part, classes: jax.Array
) -> tuple[Forward, dict]:
    """Both branches go through the network as one batch, so that they share its statistics."""
    model, keep, images = task.config.model, task.keep_in(phase, step), views.images.astype(task.dtype)
    rngs = {"dropout": jax.random.fold_in(part.key, part.positions[0])}  # for a user's backbone
    weights, group = task.config.loss, task.config.norm_group
    mode = dataclasses.replace(task.mode, groups=Groups(group, len(part.positions)) if group else None)
    arguments = (images, mode, keep) if model.parts else (images, mode)
    outputs, updated = task.network.apply(variables, *arguments, mutable=["batch_stats"], rngs=rngs)
    if model.parts:
        psi, split = outputs
        kept: Any = lmf(psi, keep)
        embeddings, response_loss = split.vectors.sum(1), sad_response_loss(kept, weights.sigma)
    else:
        psi, split = outputs, None
        (embeddings, response_loss), kept = filter_and_pool(psi, keep, weights.sigma, with_maps=bool(weights.anchor))
    branches = len(psi) // len(part.positions)
    clean, *occluded = map(gather, jnp.split(embeddings, branches))
    on_faces = jax.vmap(lambda landmarks: to_face(task.mesh, anchor_points(model.filters), landmarks))(views.landmarks)
    forward = Forward(
        psi=psi,
        kernel=psi_kernel(variables["params"]),
        clean=clean,
        occluded=occluded[0] if occluded else None,
        labels=gather(jnp.asarray(part.batch.labels)),
        keep=keep,
        response_loss=branches * response_loss,
        anchors=jnp.tile(to_cells(on_faces, views.corners[:, None], model.crop, psi.shape[1]), (branches, 1, 1)),
        rectangle=views.rectangle,
        images=images,
        embeddings=embeddings,
        split=split,
        twins=views.twins,
        classes=classes,
        step=step,
        strength=None if phase is Phase.BASELINE else task.config.curriculum.strength(step),
        key=part.key,
        kept=kept,
    )
    return forward, updated.get("batch_stats", {})


def _in_parts(task: Task, gradient: Callable) -> Callable:
    """`gradient`, as the mean over `train.accumulate` parts of the batch, taken one after another."""
    count, run = task.config.train.accumulate, task.config.neighbours

    def deal(x: jax.Array) -> jax.Array:
        """Run by run in turn, so that a part holds the same faces on any number of devices."""
        return x.reshape(-1, count, run, *x.shape[1:]).swapaxes(0, 1).reshape(count, -1, *x.shape[1:])

    def accumulated(params: dict, batch_stats: dict, memory: dict, whole: Part) -> tuple[dict, tuple]:
        def add(carried: tuple, part: Part) -> tuple[tuple, Any]:
            gradients, (*moved, terms) = gradient(params, *carried[1:], part)
            return (optax.tree.add_scale(carried[0], 1 / count, gradients), *moved), terms

        parts = Part(jax.tree.map(deal, whole.batch), deal(whole.positions), jax.random.split(whole.key, count))
        (gradients, *moved), terms = lax.scan(add, (optax.tree.zeros_like(params), batch_stats, memory), parts)
        return gradients, (*moved, jax.tree.map(jnp.mean, terms))

    return gradient if count == 1 else accumulated
