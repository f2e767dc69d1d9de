"""Plans the cases, runs each side, and checks that both computed the same numbers."""

import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.bench.case import LOSS_JOBS, Case
from ifr_jax.errors import UserError
from ifr_jax.models import ModelConfig

# The sizes at which the two frameworks are usually compared: on a CPU, and on an accelerator.
_BATCHES = {"losses": ([64], [64]), "step": ([16], [64, 256]), "embed": ([32], [512]), "input": ([256], [256])}
_BATCHES["classifier"] = [64], [512]
_MANY_CLASSES, _SAMPLE_RATE, _CLASSIFIER_FILTERS = 1_000_000, 0.1, 512
# The relative distance allowed in the losses, and in embeddings and gradients. Those jump when rounding moves a
# kept position; in bfloat16, where ties are common and PyTorch breaks them as it likes, many move.
_TOLERANCE = {"float32": (1e-3, 0.03), "bfloat16": (0.03, 0.5)}
# PyTorch is fastest on a CPU when glibc keeps all its freed memory.
_PEER_ALLOCATOR = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x4000000000:glibc.malloc.hugetlb=1"

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every combination is timed. An empty list means the network's, or the device's, usual value."""

    batches: Sequence[int] = ()
    filters: Sequence[int] = ()
    map_sizes: Sequence[int] = ()
    dtypes: Sequence[str] = ()
    workers: Sequence[int] = ()
    classes: Sequence[int] = ()
    sample_rates: Sequence[float] = ()
    each: bool = False  # also each loss alone, and forward only


def plan(jobs: Sequence[str], model: ModelConfig, sweep: Sweep, **options: Any) -> list[Case]:
    on_cpu = _python("-c", "import jax; print(jax.default_backend())").strip() == "cpu"
    usual_map, cases = -(-model.input_size // 4), []
    for job in jobs:
        variants = itertools.product(LOSS_JOBS, (True, False)) if job == "losses" and sweep.each else [(job, True)]
        alone = job == "classifier"  # which is float32 on every device
        for (name, gradients), batch, filters, size, dtype, own in itertools.product(
            variants,
            sweep.batches or _BATCHES[job][not on_cpu],
            sweep.filters or [_CLASSIFIER_FILTERS if alone else model.filters],
            sweep.map_sizes or [usual_map],
            ["float32"] if alone else sweep.dtypes or ["float32" if on_cpu else "bfloat16"],
            _own_sizes(job, sweep),
        ):
            if min(batch - 1, filters - 2, size - 4) < 0 or dtype not in _TOLERANCE:
                raise UserError("give --batch from 1, --filters from 2, --map from 4, and float32 or bfloat16")
            keep = max(1, round((model.keep or usual_map**2) * (size / usual_map) ** 2))
            channels = model.model_copy(update={"filters": filters}).channels
            network = channels, filters, size, keep, model.backbone != "casianet", model.crop
            cases.append(dataclasses.replace(Case(name, batch, dtype, *network, gradients), **own, **options))
    return cases


def _own_sizes(job: str, sweep: Sweep) -> list[dict[str, Any]]:
    """Each combination of the sizes that only this job has."""
    if min(sweep.classes, default=2) < 2 or not all(0 < rate <= 1 for rate in sweep.sample_rates):
        raise UserError("give --classes from 2, and a --sample-rate above 0 and up to 1")
    if job == "classifier":
        pairs = itertools.product(sweep.classes or [_MANY_CLASSES], sweep.sample_rates or [_SAMPLE_RATE])
        return [{"classes": classes, "sample_rate": rate} for classes, rate in pairs]
    return [{"workers": workers} for workers in sweep.workers] if job == "input" and sweep.workers else [{}]


def run_case(case: Case, peer: bool, trace: Path | None = None) -> Row:
    """Our timing, and with `peer` PyTorch's in both modes and the ratio to the faster."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "case.json").write_text(json.dumps(dataclasses.asdict(case)))
        row = {name: getattr(case, name) for name in ("job", "gradients", "batch", "filters", "map_size", "dtype")}
        row |= {name: getattr(case, name) for name in ("workers", "classes", "sample_rate", "sparse_peer")}
        row |= _measure("jax", folder, *([str(trace)] if trace else []))
        row["faces_per_second"] = case.batch / row["seconds"]
        row["share_of_product_rate"] = case.flops / row["seconds"] / row["product_flops_per_second"]
        if not peer or case.job == "input":
            return row
        if row["chips"] > 1 or row["platform"] == "tpu":
            return row | {"note": "PyTorch is compared on one GPU or a CPU only; see CUDA_VISIBLE_DEVICES"}
        try:
            modes = {mode: _measure_peer(mode, folder, row) for mode in ("eager", "compiled")}
        except UserError as error:  # our own timing, and the other cases, still stand
            return row | {"note": f"no ratio, as {error}"}
        return row | {"pytorch": modes, "ratio": min(mode["seconds"] for mode in modes.values()) / row["seconds"]}


def _measure_peer(mode: str, folder: Path, ours: Row) -> Row:
    timing = _measure(mode, folder)
    if timing["platform"] != ours["platform"]:
        raise UserError(f"JAX runs on a {ours['platform']} and PyTorch on a {timing['platform']}")
    with np.load(folder / "jax.npz") as expected, np.load(folder / f"{mode}.npz") as actual:
        distances = {name: np.linalg.norm(x - actual[name]) / np.linalg.norm(x) for name, x in expected.items()}
    losses, others = _TOLERANCE[ours["dtype"]]
    for name, distance in distances.items():
        if not distance <= (losses if name in ("loss", "sad_response", "sad_filter") else others):
            raise UserError(f"PyTorch ({mode}) and JAX disagree on {name} by {distance:.2%}")
    return timing | {"difference": float(max(distances.values()))}


def _measure(side: str, folder: Path, *trace: str) -> Row:
    allocator = {} if side == "jax" else {"GLIBC_TUNABLES": _PEER_ALLOCATOR}
    _python("-m", "ifr_jax.bench.worker", side, str(folder), *trace, **allocator)
    return json.loads((folder / f"{side}.json").read_text())


def _python(*arguments: str, **variables: str) -> str:
    # Without the cache, so that compile times are real.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"} | variables
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().splitlines()[-1:] or [f"status {done.returncode}; was it out of memory?"]
        raise UserError(f"a timing failed: {cause[0]}")
    return done.stdout
