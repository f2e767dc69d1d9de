"""Maps the per-device functions over the devices with `jax.pmap`, and moves arrays in and out of its layout.

In that layout a replicated array has no device axis, and class rows are (local devices, rows, size).
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from ifr_jax.data.batch import Batch
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.objective import AXIS, Terms
from ifr_jax.training.state import TrainState, initial_state, map_state
from ifr_jax.training.step import train_step
from ifr_jax.training.task import Task


class Parallel:
    """A task on all devices, or on those given."""

    def __init__(self, task: Task, devices: Sequence[jax.Device] | None = None) -> None:
        self.task = task
        # Host by host, because each reads a contiguous share of the batch.
        self.devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self._mesh = Mesh(np.array(self.devices), (AXIS,))
        self._local_mesh = self._mesh.local_mesh
        task.check(len(self.devices))
        self._shapes = device_shapes(functools.partial(initial_state, task), len(self.devices))
        self._steps = {
            phase: pmap_step(functools.partial(train_step, task, phase), self._shapes, self.devices) for phase in Phase
        }

    def step(self, phase: Phase) -> Callable[[TrainState, Batch], tuple[TrainState, Terms]]:
        """The pmap'd step. It consumes the state that it is given."""
        return self._steps[phase]

    def compile(self, phase: Phase, state: TrainState) -> jax.stages.Compiled:
        """Compiles `step(phase)` ahead of its first call. `state` is left as it is."""
        blank = jax.tree.map(
            lambda x: np.zeros((x.shape[0] * x.shape[1], *x.shape[2:]), x.dtype), self.step_shapes()[1]
        )
        return self._steps[phase].lower(state, self.put_batch(blank)).compile()  # type: ignore[attr-defined]

    def initial_state(self) -> TrainState:
        seeds = np.full(self._local_mesh.size, self.task.config.train.seed, np.uint32)
        return pmap_state(lambda seed: (initial_state(self.task, seed), {}), self._shapes, self.devices)(seeds)[0]

    def put_batch(self, batch: Batch) -> Batch:
        """Starts copying this host's share of a batch to its devices."""
        split = jax.tree.map(lambda x: x.reshape(self._local_mesh.size, -1, *x.shape[1:]), batch)
        return jax.device_put(split, NamedSharding(self._local_mesh, Spec(AXIS)))

    def step_shapes(self) -> tuple[TrainState, Batch]:
        """A step's arguments without their memory, to trace or lower it."""

        def each(shape: tuple[int, ...], dtype: Any) -> Any:
            spread = NamedSharding(self._local_mesh, Spec(AXIS))
            return jax.ShapeDtypeStruct((self._local_mesh.size, *shape), dtype, sharding=spread)

        faces = self.task.config.train.batch_size // len(self.devices)
        images, landmarks = (faces, FACE_SIZE, FACE_SIZE, 3), (faces, *self.task.mesh.template.shape)
        batch = Batch(each(images, np.uint8), each((faces,), np.int32), each(landmarks, np.float32))
        return map_state(self._shapes, lambda x: each(x.shape, x.dtype), lambda x: x), batch

    def global_shapes(self) -> TrainState:
        """The shapes and shardings that `to_global` gives."""

        def placed(x: Any, spec: Spec, parts: int) -> jax.ShapeDtypeStruct:
            shape = (x.shape[0] * parts, *x.shape[1:]) if spec else x.shape
            return jax.ShapeDtypeStruct(shape, x.dtype, sharding=NamedSharding(self._mesh, spec))

        return map_state(
            self._shapes, lambda x: placed(x, Spec(AXIS), len(self.devices)), lambda x: placed(x, Spec(), 1)
        )

    def to_global(self, state: TrainState) -> TrainState:
        """The state as arrays over all hosts, with the classes in one table, as checkpoints hold it."""
        return jax.tree.map(lambda x, like: _regroup(x, like.shape, like.sharding), state, self.global_shapes())

    def from_global(self, state: TrainState) -> TrainState:
        def rows(x: jax.Array, like: Any) -> jax.Array:
            return _regroup(x, (self._local_mesh.size, *like.shape), NamedSharding(self._local_mesh, Spec(AXIS)))

        def copies(x: jax.Array, like: Any) -> jax.Array:
            return _regroup(x, like.shape, NamedSharding(self._local_mesh, Spec()))

        return map_state(state, rows, copies, self._shapes)


def device_shapes(initial: Callable[[jax.Array], TrainState], devices: int) -> TrainState:
    """The shapes of what `initial(seed)` gives on one of so many devices."""
    shapes = jax.eval_shape(jax.vmap(initial, None, axis_name=AXIS, axis_size=devices), np.uint32(0))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), shapes)


def pmap_step(step: Callable, like: TrainState, devices: Sequence[jax.Device]) -> Callable:
    """`pmap_state` of a function of a state, which it consumes, and of one device's share of a batch."""
    return pmap_state(step, like, devices, in_axes=(_axes(like), 0), donate_argnums=0)


def pmap_state(function: Callable, like: TrainState, devices: Sequence[jax.Device], **options: Any) -> Callable:
    """`jax.pmap` of a function that returns a state `like` this one, and replicated metrics."""
    structure: Any = jax.tree.structure(like)

    def flat(*arguments: Any) -> tuple[tuple, Terms]:  # on several hosts, pmap cannot take `out_axes` with a dict
        state, metrics = function(*arguments)
        return tuple(jax.tree.leaves(state)), metrics

    axes = tuple(structure.flatten_up_to(_axes(like)))
    mapped = jax.pmap(flat, AXIS, devices=devices, out_axes=(axes, None), **options)

    def call(*arguments: Any) -> tuple[TrainState, Terms]:
        leaves, metrics = mapped(*arguments)
        return structure.unflatten(leaves), metrics

    call.lower = mapped.lower  # type: ignore[attr-defined]
    return call


def _axes(state: TrainState) -> TrainState:
    return map_state(state, lambda _: 0, lambda _: None)


def _regroup(x: jax.Array, shape: tuple[int, ...], sharding: NamedSharding) -> jax.Array:
    """Each device's piece of `x`, as its piece of another array. Nothing moves between devices."""
    pieces = [shard.data.reshape(sharding.shard_shape(shape)) for shard in x.addressable_shards]
    return jax.make_array_from_single_device_arrays(shape, sharding, pieces)
