"""Orbax checkpoints, written in the background. A whole one is renamed into place, or in a bucket marked as whole.

Each has three items: `network` (all that inference needs), `training` (the rest of the state, with the classes
as one table whatever the number of devices) and `meta` (LMF's count at that step, and checksums).
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ifr_jax import hosts
from ifr_jax.errors import UserError
from ifr_jax.runs.checksums import checksums
from ifr_jax.runs.folder import Run

MOVE_AWAY = "move it away to use the checkpoint before it"


class Weights(NamedTuple):
    step: int
    variables: dict  # Linen's "params" and "batch_stats"
    keep: int  # LMF's count, as the weights were last trained


def saved_steps(run: Run) -> list[int]:
    """The steps that have a whole checkpoint, ascending."""
    folder = run.path / "checkpoints"
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


def read_weights(run: Run) -> Weights:
    """The newest checkpoint's network, as NumPy arrays. One host may call this alone."""
    if not (steps := saved_steps(run)):
        raise UserError(f"{run.name} has no checkpoint yet: let `ifr train` run on")
    step, handler = steps[-1], ocp.PyTreeCheckpointHandler()
    with _reading(run, step) as folder:
        tree = handler.metadata(folder / "network").tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        variables = handler.restore(folder / "network", args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        meta = _meta(run, step)
        _compare(checksums(variables), meta)
        return Weights(step, variables, meta["keep"])


def read_item(run: Run, step: int, item: str, like: dict) -> dict:
    """An item, or the part of it that is in `like`, sharded as `like` is. Class tables gain or lose padding.

    Each host reads its devices' shards, and all raise if one fails.
    """

    def argument(x: Any) -> ocp.ArrayRestoreArgs:
        padded = any(x.sharding.spec)
        return ocp.ArrayRestoreArgs(sharding=x.sharding, global_shape=x.shape, dtype=x.dtype, strict=not padded)

    arguments = ocp.args.PyTreeRestore(like, restore_args=jax.tree.map(argument, like), partial_restore=True)
    with hosts.together(), _reading(run, step) as folder:
        # Not through a Checkpointer, which would wait for a host that has failed.
        restored, meta = ocp.PyTreeCheckpointHandler().restore(folder / item, args=arguments), _meta(run, step)
    found = checksums(restored)
    with _reading(run, step):
        _compare(found, meta)
    return restored


def set_aside(run: Run, step: int) -> str:
    """Moves a checkpoint out of the way, and says where to."""
    name = f"damaged/{step}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    with run.writing(name):
        (run.path / "damaged").mkdir(exist_ok=True)
        if run.remote:  # epath moves only into a folder that exists, and a bucket has no empty ones
            (run.path / "damaged/.keep").write_bytes(b"")
        (run.path / "checkpoints" / str(step)).rename(run.path / name)
    return f"{run.name}/{name}"


def _meta(run: Run, step: int) -> dict:
    meta = run.read_json(f"checkpoints/{step}/meta/metadata")
    return {"keep": int(meta["keep"]), "checksums": dict(meta.get("checksums", {}))}  # format 1 has none


def _compare(found: dict[str, int], meta: dict) -> None:
    if changed := [name for name, value in found.items() if meta["checksums"].get(name, value) != value]:
        raise ValueError(f"the checksum of {' and '.join(changed)} is wrong")


@contextlib.contextmanager
def _reading(run: Run, step: int) -> Iterator[epath.Path]:
    try:
        yield run.path / "checkpoints" / str(step)
    except (jax.errors.JaxRuntimeError, MemoryError):  # no fault of the checkpoint's
        raise
    except Exception as error:  # orbax and tensorstore raise many kinds, the base class among them
        raise UserError(f"{run.name}/checkpoints/{step} cannot be read ({str(error)[:200]}): {MOVE_AWAY}") from error


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax's own would put `step` into the count by which the hosts agree where to stop after SIGTERM."""
        return False


class CheckpointWriter:
    """All hosts write their shards together. An old checkpoint goes only once a newer one is whole."""

    def __init__(self, run: Run, retained: int) -> None:
        self._saving = functools.partial(run.writing, "a checkpoint")
        options = ocp.CheckpointManagerOptions(max_to_keep=retained, cleanup_tmp_directories=True)
        with self._saving():
            self._manager = _Manager(run.path / "checkpoints", options=options)

    def save(self, weights: Weights, training: dict | None) -> None:
        """Returns once the arrays are copied, so that the next step may reuse their memory."""
        meta = {"keep": weights.keep, "checksums": checksums(weights.variables | (training or {}))}
        items = {"network": ocp.args.PyTreeSave(weights.variables), "meta": ocp.args.JsonSave(meta)}
        if training is not None:
            items["training"] = ocp.args.PyTreeSave(training)
        with self._saving():
            self._manager.save(weights.step, args=ocp.args.Composite(**items), force=True)

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        with self._saving():
            self._manager.check_for_errors()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._saving():
            self._manager.close()
