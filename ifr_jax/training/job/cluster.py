"""What the hosts of a job must share before it starts: its config, its data and its run folder."""

import contextlib
import uuid
from collections.abc import Iterator
from importlib.metadata import version

import jax

from ifr_jax import hosts
from ifr_jax.errors import UserError
from ifr_jax.evaluation.benchmarks import Benchmark
from ifr_jax.runs.folder import Manifest, Run
from ifr_jax.training.config import RunConfig, flat_values


def check_same_job(config: RunConfig, manifest: Manifest, benchmarks: dict[str, Benchmark]) -> None:
    if jax.process_count() == 1:
        return
    if not jax.distributed.is_initialized():
        raise UserError(f"these devices belong to {jax.process_count()} hosts: add --cluster on each of them")
    software = {name: version(name) for name in ("ifr_jax", "jax")}
    sizes = {f"the size of {name}": len(benchmark.faces) for name, benchmark in benchmarks.items()}
    facts = flat_values(config) | manifest.facts() | software | sizes
    own = dict.fromkeys(["train.workers", "train.copy_data"])  # each host may choose
    hosts.check_agreed(facts | {"the number of devices": jax.local_device_count()} | own)


@contextlib.contextmanager
def claim_together(run: Run) -> Iterator[None]:
    """The first host holds the run for all."""
    with contextlib.ExitStack() as held:
        with hosts.together():
            if hosts.is_first():
                held.enter_context(run.claim())
        if jax.process_count() > 1:
            _check_same_folder(run)
        yield


def _check_same_folder(run: Run) -> None:
    """Hosts with a disk each would write checkpoints that none of them could read."""
    mark = run.path / f".{hosts.exchange(uuid.uuid4().hex)[0]}"
    try:
        with hosts.together():
            if hosts.is_first():
                mark.write_text("host 0")
        with hosts.together():
            if not mark.exists():
                raise UserError(f"{run.name} is not host 0's run: give all one --out, on gs:// or a shared file system")
    finally:
        if hosts.is_first():
            mark.unlink(missing_ok=True)
