"""Orbax checkpoints, written in the background. A whole one is renamed into place, or in a bucket marked as whole.

Each has three items: `network` (all that inference needs), `training` (the rest of the state, with the classes
as one table whatever the number of devices) and `meta` (LMF's count at that step, and checksums).

A checkpoint is good once its arrays have been read and their checksums agree, and `Damaged` once two reads have shown
otherwise. Any other failure is an `Outage`, which says nothing of the checkpoint.
"""

import collections
import contextlib
import functools
import json
import logging
import shutil
import time
from collections.abc import Callable, Container, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

import jax

from ifr_jax import hosts
from ifr_jax.errors import Outage, UserError
from ifr_jax.runs.arrays import StoredArrays
from ifr_jax.runs.checksums import checksums, named_leaves, partial_sum
from ifr_jax.runs.damage import Damaged, shows_damage
from ifr_jax.runs.folder import Run

MOVE_AWAY = "move it away to use the checkpoint before it"
_WHOLE = "commit_success.txt"  # orbax's mark, in a bucket

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Weights(NamedTuple):
    step: int
    variables: dict  # Linen's "params" and "batch_stats"
    keep: int  # LMF's count, as the weights were last trained


class _Meta(NamedTuple):
    keep: int
    sums: dict[str, int]  # none in format 1
    ordered: bool  # from format 3


def saved_steps(run: Run) -> list[int]:
    """The steps that have a whole checkpoint, ascending."""
    folder = run.path / "checkpoints"
    with run.reading("checkpoints"):
        numbered = [path for path in folder.iterdir() if path.name.isdecimal()] if folder.exists() else []
        return sorted(int(path.name) for path in numbered if not run.remote or (path / _WHOLE).exists())


def fork_step(steps: list[int], baseline_steps: int) -> int | None:
    """The checkpoint that `train.fork_from` carries on from."""
    return max((step for step in steps if step <= baseline_steps), default=None)


def read_weights(run: Run) -> Weights:
    """The newest checkpoint's network, as NumPy arrays. One host may call this alone."""
    if not (steps := saved_steps(run)):
        raise UserError(f"{run.name} has no checkpoint yet: let `ifr train` run on")

    def read() -> Weights:
        meta, variables = _meta(run, steps[-1]), _arrays(run, steps[-1], "network").read()
        _compare(checksums(variables, meta.ordered), meta)
        return Weights(steps[-1], variables, meta.keep)

    return _read(run, steps[-1], read)


def read_item(run: Run, step: int, item: str, like: dict) -> dict:
    """An item, or those of its entries that are in `like`, sharded as `like` is. Class tables gain or lose padding.

    Each host reads its devices' shards, and all raise if one fails.
    """
    with hosts.together():
        meta, restored = _read(run, step, lambda: (_meta(run, step), _arrays(run, step, item).read_like(like)))
        unread = _read(run, step, lambda: _sums(run, step, item, meta, set(like), named_leaves(like).keys()))
    found = {name: value + unread[name] for name, value in checksums(restored, meta.ordered).items()}
    with _judging(run, step):
        _compare(found, meta)
    return restored


def verify(run: Run, step: int, items: list[str]) -> None:
    """Raises unless the checkpoint, which has these `items`, is good. It needs no device and no other host."""

    def read() -> None:
        meta = _meta(run, step)
        found = collections.Counter(dict.fromkeys(meta.sums, 0))
        for item in items:
            found.update(_sums(run, step, item, meta))
        _compare(found, meta)

    _read(run, step, read)


def set_aside(run: Run, step: int) -> str:
    """Moves a checkpoint out of the way, and says where to."""
    name = f"damaged/{step}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    with run.writing(name):
        (run.path / "damaged").mkdir(exist_ok=True)
        if run.remote:  # epath moves only into a folder that exists, and a bucket has no empty ones
            (run.path / "damaged/.keep").write_bytes(b"")
        (run.path / "checkpoints" / str(step)).rename(run.path / name)
    return f"{run.name}/{name}"


def _arrays(run: Run, step: int, item: str) -> StoredArrays:
    return StoredArrays(run, f"checkpoints/{step}/{item}")


def _sums(
    run: Run, step: int, item: str, meta: _Meta, entries: Container[str] | None = None, without: Container[str] = ()
) -> collections.Counter[str]:
    """Of these `entries`, but for some arrays. Formats 1 and 2 hold frozen weights' momentum, which is not restored."""
    found: collections.Counter[str] = collections.Counter()
    blocks = _arrays(run, step, item).blocks(
        lambda key: (entries is None or key[0] in entries) and ".".join(key) not in without
    )
    for key, first, values in blocks:
        found[key[0]] += partial_sum(".".join(key), values, first, meta.ordered)
    return found


def _meta(run: Run, step: int) -> _Meta:
    meta = json.loads((run.path / f"checkpoints/{step}/meta/metadata").read_bytes())
    sums = meta.get("ordered_checksums", meta.get("checksums", {}))
    return _Meta(int(meta["keep"]), dict(sums), "ordered_checksums" in meta)


def _compare(found: Mapping[str, int], meta: _Meta) -> None:
    if changed := [name for name, value in found.items() if (meta.sums.get(name, value) - value) % 2**32]:
        raise ValueError(f"the checksum of {' and '.join(changed)} is wrong")


def _read(run: Run, step: int, read: Callable[[], T]) -> T:
    """An answer that was cut short looks like damage too, but only once."""
    with contextlib.suppress(Damaged), _judging(run, step):
        return read()
    with _judging(run, step):
        return read()


@contextlib.contextmanager
def _judging(run: Run, step: int) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError):  # no fault of the checkpoint's, nor of the storage's
        raise
    except Exception as error:
        failure = f"{run.name}/checkpoints/{step} cannot be read ({str(error)[:200]})"
        if shows_damage(error):
            run.check_path()  # such a path hides the files of a good checkpoint
            raise Damaged(f"{failure}: {MOVE_AWAY}") from error
        raise Outage(f"{failure}. It may be sound: check the storage and your access, then try again") from error


class CheckpointWriter:
    """All hosts write their shards together. Old checkpoints go only once the first host has found a newer one good.

    It keeps the `retained` newest, and the last within `baseline_steps`, for `train.fork_from`.
    """

    def __init__(self, run: Run, retained: int, baseline_steps: int = 0) -> None:
        import orbax.checkpoint as ocp  # slow, and only writing needs it

        self._run, self._retained, self._baseline_steps, self._first = run, retained, baseline_steps, hosts.is_first()
        self._saving = functools.partial(run.writing, "a checkpoint")
        options = ocp.CheckpointManagerOptions(cleanup_tmp_directories=True)  # by default it keeps all
        with self._saving():
            self._manager: Any = ocp.CheckpointManager(run.path / "checkpoints", options=options)
        # Orbax's own would put its step into the count by which the hosts agree where to stop after SIGTERM.
        self._manager.reached_preemption = lambda step: False
        self._thread = ThreadPoolExecutor(1)
        self._settling: Future = self._thread.submit(lambda: None)

    def save(self, weights: Weights, training: dict | None) -> None:
        """Returns once the arrays are copied, so that the next step may reuse their memory."""
        from orbax.checkpoint import args

        trees = {"network": weights.variables} | ({} if training is None else {"training": training})
        meta = {"keep": weights.keep, "ordered_checksums": checksums(weights.variables | (training or {}))}
        items = args.Composite(meta=args.JsonSave(meta), **{name: args.PyTreeSave(x) for name, x in trees.items()})
        self._settling.result()
        with self._saving():
            self._manager.save(weights.step, args=items, force=True)
        self._settling = self._thread.submit(self._settle, weights.step, list(trees))

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        if self._settling.done():
            self._settling.result()

    def _settle(self, step: int, items: list[str]) -> None:
        with self._saving():
            self._manager.wait_until_finished()
        if not self._first:
            return
        try:
            verify(self._run, step, items)
            self._prune()
        except Damaged as error:
            raise UserError(
                f"{str(error).removesuffix(f': {MOVE_AWAY}')}, though it was just written. "
                "Earlier checkpoints are intact: check the storage, or move the run, then repeat the command"
            ) from error
        except Outage as error:
            _log.warning("Older checkpoints are kept until the next save: %s", error)

    def _prune(self) -> None:
        steps = saved_steps(self._run)
        for_forks = fork_step(steps, self._baseline_steps) if self._baseline_steps else None
        for step in steps[: -self._retained]:
            if step != for_forks:
                folder: Any = self._run.path / "checkpoints" / str(step)
                with self._run.writing("checkpoints"):
                    folder.rmtree() if self._run.remote else shutil.rmtree(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._settling.result()
        finally:
            self._thread.shutdown()
            with self._saving():
                self._manager.close()
