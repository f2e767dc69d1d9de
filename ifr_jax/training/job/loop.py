"""The training loop. On a cluster every host runs it, and the first writes the logs."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import jax
from tqdm import tqdm

from ifr_jax import hosts
from ifr_jax.data.batch import Batch
from ifr_jax.data.local_copy import local_copy
from ifr_jax.data.prepared import open_prepared
from ifr_jax.evaluation.benchmarks import Benchmark
from ifr_jax.models import Backbone
from ifr_jax.runs.checkpoints import CheckpointWriter, saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import MetricsLog
from ifr_jax.training.config import RunConfig
from ifr_jax.training.devices import start_devices
from ifr_jax.training.job.batches import check_data, host_batches
from ifr_jax.training.job.cluster import check_same_job, claim_together
from ifr_jax.training.job.compiling import compile_phases
from ifr_jax.training.job.finishing import finish
from ifr_jax.training.job.monitor import Monitor
from ifr_jax.training.job.resume import (
    check_resumable,
    continued_config,
    manifest_of,
    save_state,
    starting_state,
    with_inheritance,
)
from ifr_jax.training.job.validation import open_validation, validate
from ifr_jax.training.objective import ExtraLosses
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.preemption import Preempted, watch_for_stop
from ifr_jax.training.state import TrainState
from ifr_jax.training.task import build_task

_log = logging.getLogger(__name__)


def train(
    config: RunConfig,
    data: str | Path,
    out: str | os.PathLike,
    *,
    backbone: Backbone | None = None,
    extra_losses: ExtraLosses | None = None,
) -> dict[str, float]:
    """Trains on prepared `data` into the run folder `out`, or resumes it. Returns the last logged figures.

    On SIGTERM, SIGHUP or Ctrl-C it saves a checkpoint and raises `Preempted`. On a cluster, call
    `ifr_jax.hosts.join` first.

    Args:
        backbone: a Linen module to use in place of `model.backbone`.
        extra_losses: `Objective`s, or functions of a `Forward`, by name, that are added to the loss.
    """
    run, settings = Run(out), config.train
    start_devices()
    with hosts.together():
        if hosts.is_first():
            run.check_output()
        config = continued_config(run, config)
        prepared, benchmarks = open_prepared(data), open_validation(settings.validation)
        parallel = Parallel(build_task(config, prepared.template, len(prepared.people), backbone, extra_losses))
        check_data(prepared, config)
        if extra_losses:  # a mistake in one shows now, before there is a run
            jax.eval_shape(parallel.step(config.curriculum.phase(settings.steps)), *parallel.step_shapes())
    manifest = manifest_of(config, prepared, backbone, extra_losses)
    check_same_job(config, manifest, benchmarks)
    with claim_together(run):
        with hosts.together():
            check_resumable(run, config, manifest)
            manifest = with_inheritance(run, config, manifest, backbone)
        state = starting_state(parallel, run, manifest)
        start = int(state.step)
        if start < settings.steps or not saved_steps(run):
            with hosts.together():
                compile_phases(parallel, state)
            with hosts.together():
                prepared = local_copy(prepared) if settings.copy_data and start < settings.steps else prepared
            with hosts.together():
                if hosts.is_first():
                    run.describe(manifest, config)
            with host_batches(prepared, settings, start) as stream:
                _take_steps(parallel, state, stream, run, benchmarks)
        with hosts.together():
            figures = finish(run, config, prepared, backbone) if hosts.is_first() else None
    return hosts.exchange(figures)[0]


def _take_steps(
    parallel: Parallel, state: TrainState, stream: Iterator[Batch], run: Run, benchmarks: dict[str, Benchmark]
) -> None:
    config, start, first = parallel.task.config, int(state.step), hosts.is_first()
    settings, monitor = config.train, Monitor(config.train.batch_size)
    batches = map(parallel.put_batch, monitor.timed(stream))
    with (
        watch_for_stop() as asked_to_stop,
        CheckpointWriter(run, settings.keep_checkpoints, config.curriculum.baseline_steps) as writer,
        MetricsLog(run, start) if first else contextlib.nullcontext() as log,
        tqdm(total=settings.steps, initial=start, unit="step", mininterval=1, smoothing=0.05, disable=not first) as bar,
    ):
        if start >= settings.steps:
            save_state(writer, parallel, state, start)
            return
        batch = next(batches)
        for step in range(start + 1, settings.steps + 1):
            state, metrics = parallel.step(config.curriculum.phase(step - 1))(state, batch)
            batch = next(batches)  # it travels to the device while the step runs
            monitor.record(step, metrics)
            bar.update()
            last, stopping = step == settings.steps, asked_to_stop()
            saving = step % settings.checkpoint_every == 0 or last or stopping
            logged = step % settings.log_every == 0 or last
            if not (saving or logged):
                continue
            figures = monitor.figures()
            bar.set_postfix_str(f"loss {figures['loss']:.3f}, {figures['faces_per_second']:,.0f} faces/s", False)
            measured = benchmarks if saving and not stopping else {}  # a preempted job has only seconds
            try:
                figures |= validate(parallel.task, state, step, measured)
            finally:  # a broken validation picture must not cost the steps since the last checkpoint
                writer.check()
                if log and (logged or measured):
                    log.add(step, figures)
                if log and saving:
                    log.flush()  # first, so that a checkpoint is never ahead of the log
                if saving:
                    save_state(writer, parallel, state, step)
            if stopping:
                break
            monitor.restart_clock()
    if stopping:
        _log.info("Stopped as asked, with a checkpoint at step %d. The same command resumes.", step)
        raise Preempted
