"""One siamese step, as a pure function of one device's share. `parallel` maps it over the devices."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from ifr_jax.data.batch import Batch
from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.geometry.crop import to_cells
from ifr_jax.geometry.mesh import to_face
from ifr_jax.losses import pool_and_decorrelate
from ifr_jax.models import Mode
from ifr_jax.models.network import psi_kernel
from ifr_jax.training.classifier import class_shard, identity_terms, sample_rows
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.metric import metric_terms
from ifr_jax.training.objective import AXIS, Forward, Terms, diversity_terms, gather
from ifr_jax.training.state import TrainState, network_variables
from ifr_jax.training.task import Task
from ifr_jax.training.update import descend
from ifr_jax.training.views import Views, draw_views


class Part(NamedTuple):
    """The faces that go through the network together."""

    batch: Batch
    positions: jax.Array  # in the global batch
    dropout_key: jax.Array


def train_step(task: Task, phase: Phase, state: TrainState, batch: Batch) -> tuple[TrainState, Terms]:
    """The next state, and the global batch's loss terms."""
    config = task.config
    _, dropout_key, sampling_key = step_keys(state.seed, state.step)
    positions = lax.axis_index(AXIS) * len(batch.labels) + jnp.arange(len(batch.labels))

    def gradients_of(state: TrainState, ids: jax.Array) -> tuple[TrainState, dict, Terms]:
        state, gradients, terms = _accumulate(task, phase, ids, state, Part(batch, positions, dropout_key))
        return state, gradients, lax.pmean(terms, AXIS)

    shard = class_shard(task.classes)
    rows = sample_rows(shard, sampling_key, gather(jnp.asarray(batch.labels)), config.classifier.sample_rate)
    return descend(config.optimizer.for_batch(config.train.batch_size), gradients_of, state, shard, rows)


def step_keys(seed: jax.Array, step: jax.Array) -> jax.Array:
    """The keys of a step's views, of its dropout and of its sample of classes."""
    # The top bit keeps them apart from the keys that initialised the weights.
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), jnp.uint32(step) | jnp.uint32(2**31)), 3)


def _accumulate(
    task: Task, phase: Phase, ids: jax.Array, state: TrainState, whole: Part
) -> tuple[TrainState, dict, Terms]:
    """`_gradients`, as the mean over `train.accumulate` parts of the batch, taken one after another."""
    gradients_of = functools.partial(_gradients, task, phase, ids)
    count, run = task.config.train.accumulate, task.config.train.faces_per_person
    if count == 1:
        return gradients_of(state, whole)

    def deal(x: jax.Array) -> jax.Array:
        """Person by person in turn, so that a part holds the same faces on any number of devices."""
        return x.reshape(-1, count, run, *x.shape[1:]).swapaxes(0, 1).reshape(count, -1, *x.shape[1:])

    def add(carried: tuple, part: Part) -> tuple[tuple, Terms]:
        batch_stats, memory, total = carried
        after, gradients, terms = gradients_of(state._replace(batch_stats=batch_stats, memory=memory), part)
        return (after.batch_stats, after.memory, optax.tree.add_scale(total, 1 / count, gradients)), terms

    parts = Part(jax.tree.map(deal, whole.batch), deal(whole.positions), jax.random.split(whole.dropout_key, count))
    start = state.batch_stats, state.memory, optax.tree.zeros_like(state.params)
    (batch_stats, memory, gradients), terms = lax.scan(add, start, parts)
    return state._replace(batch_stats=batch_stats, memory=memory), gradients, jax.tree.map(jnp.mean, terms)


def _gradients(
    task: Task, phase: Phase, ids: jax.Array, state: TrainState, part: Part
) -> tuple[TrainState, dict, Terms]:
    """The state with its statistics moved on, the gradients of this device's loss, and that loss's terms."""
    occluder = None if phase is Phase.BASELINE else task.config.occluder
    view_key = step_keys(state.seed, state.step)[0]
    views = draw_views(view_key, part.batch, part.positions, task.config.model, task.mesh, occluder)

    def loss(params: dict) -> tuple[jax.Array, tuple[dict, dict, Terms]]:
        trial = state._replace(params=params)
        forward, batch_stats = _forward(task, phase, trial, views, part)
        terms, memory = _loss_terms(task, phase, trial, part.dropout_key, forward, ids)
        return terms["loss"], (batch_stats, memory, terms)

    gradients, (batch_stats, memory, terms) = jax.grad(loss, has_aux=True)(state.params)
    return state._replace(batch_stats=batch_stats, memory=memory), gradients, terms


def _forward(task: Task, phase: Phase, state: TrainState, views: Views, part: Part) -> tuple[Forward, dict]:
    """Both branches go through the network as one batch, so that they share its statistics."""
    psi, updated = task.network.apply(
        network_variables(state),
        views.images.astype(task.dtype),
        Mode(train=True, axis_name=AXIS, remat=task.config.train.remat, frozen=not task.config.optimizer.backbone_rate),
        mutable=["batch_stats"],
        rngs={"dropout": jax.random.fold_in(part.dropout_key, part.positions[0])},  # for a user's backbone
    )
    keep: int | jax.Array = task.final_keep
    if phase is Phase.BASELINE:
        keep = task.map_size**2
    elif phase is Phase.RAMP and task.config.model.keep:
        keep = task.keep_at(state.step)
    embeddings, response_loss = pool_and_decorrelate(psi, keep, task.config.loss.sigma)
    branches = len(psi) // len(part.positions)
    clean, *occluded = map(gather, jnp.split(embeddings, branches))
    forward = Forward(
        psi=psi,
        kernel=psi_kernel(state.params["network"]),
        clean=clean,
        occluded=occluded[0] if occluded else None,
        labels=gather(jnp.asarray(part.batch.labels)),
        keep=keep,
        response_loss=branches * response_loss,
        anchors=jnp.tile(_anchors(task, views), (branches, 1, 1)),
        rectangle=views.rectangle,
    )
    return forward, updated["batch_stats"]


def _anchors(task: Task, views: Views) -> jax.Array:
    model = task.config.model
    on_faces = jax.vmap(lambda landmarks: to_face(task.mesh, anchor_points(model.filters), landmarks))(views.landmarks)
    return to_cells(on_faces, views.corners[:, None], model.crop, task.map_size)


def _loss_terms(
    task: Task, phase: Phase, state: TrainState, key: jax.Array, forward: Forward, ids: jax.Array
) -> tuple[Terms, dict]:
    """Each term unweighted, with their weighted sum as "loss"; and the objectives' new memory."""
    config, labels = task.config, forward.labels
    strength = config.curriculum.strength(state.step)
    diversity, mask = (
        ({}, None) if phase is Phase.BASELINE else diversity_terms(config.loss, forward, config.classifier.angular)
    )
    branches = {"identity": forward.clean}
    if forward.occluded is not None:
        branches["identity_occluded"] = forward.occluded * (1 if mask is None else 1 - strength * (1 - mask))
    rows, shard = state.params["classes"], class_shard(task.classes)
    metric, memory = metric_terms(config.metric, branches, labels, state.params, state.memory, shard)
    identity, lengths = identity_terms(config.classifier, key, branches, labels, rows, ids, state.step, state.memory)
    extra = {name: function(forward) for name, function in task.extra_losses.items()}
    total = (
        config.loss.identity * sum(identity.values())
        + sum(getattr(config.metric, name) * value for name, value in metric.items())
        + strength * sum(getattr(config.loss, name) * value for name, value in diversity.items())
        + sum(extra.values())
    )
    return identity | metric | diversity | extra | {"loss": total}, state.memory | memory | lengths
