"""Checks a job and works out its costs, without its hardware."""

import math
from pathlib import Path
from typing import Any, Literal

import jax

from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS, symmetric
from ifr_jax.models import Backbone
from ifr_jax.runs.folder import Run
from ifr_jax.training.config import RunConfig
from ifr_jax.training.costs import count_costs
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.job.batches import check_data
from ifr_jax.training.job.init_from import fitting_weights, with_source
from ifr_jax.training.job.resume import fork_point, manifest_of
from ifr_jax.training.job.validation import open_validation
from ifr_jax.training.objective import ExtraLosses
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.state import map_state
from ifr_jax.training.task import build_task

Platform = Literal["tpu", "cuda", "cpu"]


def dry_run(
    config: RunConfig,
    data: str | Path | int,
    platform: Platform,
    devices: int,
    *,
    backbone: Backbone | None = None,
    extra_losses: ExtraLosses | None = None,
) -> dict[str, Any]:
    """Lowers the step for so many `devices` of `platform`. Sizes and costs are those of one device and one step.

    Args:
        data: prepared data, which is checked as `train` would; or just a number of people.
        devices: JAX must have been started with as many CPU devices, through `jax_num_cpu_devices`.
    """
    if devices > jax.device_count("cpu"):
        raise UserError(f"JAX has {jax.device_count('cpu')} CPU devices: start with JAX_NUM_CPU_DEVICES={devices}")
    config = with_source(config, Run(config.train.fork_from) if config.train.fork_from else None)
    template, people = symmetric(FIVE_POINTS), data
    if not isinstance(people, int):
        prepared = open_prepared(people)
        check_data(prepared, config)
        prepared.read([0, len(prepared) - 1])
        if config.train.fork_from:
            fork_point(config, manifest_of(config, prepared, backbone, extra_losses))
        template, people = prepared.template, len(prepared.people)
    open_validation(config.train.validation)
    task = build_task(config, template, people, backbone, extra_losses, platform)
    parallel = Parallel(task, jax.devices("cpu")[:devices])
    if config.train.init_from:
        fitting_weights(parallel, Run(config.train.init_from))

    state, batch = parallel.step_shapes()
    step = jax.jit(parallel.step(Phase.FULL))
    costs = count_costs(step.trace(state, batch).jaxpr.jaxpr, platform, devices)
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    lowered = jax.export.export(step, platforms=[platform], disabled_checks=anywhere)(state, batch)
    # Only the CPU's compiler is here to plan the memory, but it plans the other platform's program.
    plan: Any = jax.jit(lowered.call, donate_argnums=0).lower(state, batch).compile().memory_analysis()
    state_bytes = sum(jax.tree.leaves(map_state(state, lambda x: _bytes(x) // devices, _bytes)))
    return {
        "platform": platform,
        "devices": devices,
        "dtype": task.dtype.name,
        "faces_per_device": config.train.batch_size // devices,
        "people": people,
        "network_parameters": sum(x.size for x in jax.tree.leaves(state.params["network"])),
        "classifier_parameters": people * state.params["classes"].shape[-1] if config.loss.identity else 0,
        "state_bytes": state_bytes,
        "memory_bytes": state_bytes + _bytes(batch.images) // devices + plan.temp_size_in_bytes,
        **{name: costs[name] for name in ("flops", "bytes_sent", "collectives", "lmf_bytes")},
    }


def _bytes(x: Any) -> int:
    return math.prod(x.shape) * x.dtype.itemsize
