"""Compiles every phase before the first step, so that one that does not fit shows now, and not days into the run."""

import logging
import time

import jax

from ifr_jax.errors import UserError
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.devices import describe_devices, memory_limit
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.state import TrainState

_log = logging.getLogger(__name__)


def compile_phases(parallel: Parallel, state: TrainState) -> None:
    """Those that are still to come after `state`. The steps then find them compiled."""
    config, limit = parallel.task.config, memory_limit()
    if phases := config.curriculum.phases(int(state.step), config.train.steps):
        _log.info("Training on %s, in %s.", describe_devices(parallel.devices), parallel.task.dtype.name)
    for phase in phases:
        began = time.perf_counter()
        try:
            plan = parallel.compile(phase, state).memory_analysis()
        except jax.errors.JaxRuntimeError as error:  # a TPU's compiler does the check itself
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise _too_large(phase, str(error).partition("\n")[0][:300]) from None
        memory = ""
        if plan and limit:
            outputs = plan.output_size_in_bytes - plan.alias_size_in_bytes  # the rest overwrite the arguments
            needed = plan.argument_size_in_bytes + outputs + plan.temp_size_in_bytes + plan.generated_code_size_in_bytes
            memory = f"It needs {needed / 1e9:.3g} GB of each device's {limit / 1e9:.3g} GB."
            if needed > limit:
                raise _too_large(phase, memory.rstrip("."))
        _log.info("The %s phase compiled in %.0f s. %s", phase.name.lower(), time.perf_counter() - began, memory)


def _too_large(phase: Phase, detail: str) -> UserError:
    return UserError(
        f"the curriculum's {phase.name.lower()} phase does not fit in memory. {detail}. Set train.remat=true or use "
        "more devices; in a new run you can also raise train.accumulate or lower classifier.sample_rate"
    )
