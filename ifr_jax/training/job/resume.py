"""Where training begins: in the run's own checkpoint, in another run's, or from nothing."""

import json
import logging
import shlex

import numpy as np

from ifr_jax import hosts
from ifr_jax.data.prepared import Prepared
from ifr_jax.data.samplers import held_out_people
from ifr_jax.errors import Outage, UserError
from ifr_jax.models import Backbone
from ifr_jax.recognizer import load
from ifr_jax.runs.checkpoints import (
    MOVE_AWAY,
    CheckpointWriter,
    Weights,
    fork_step,
    read_item,
    saved_steps,
    set_aside,
)
from ifr_jax.runs.folder import Manifest, Run
from ifr_jax.training.config import FREE_KEYS, LATER_KEYS, RunConfig, flat_values
from ifr_jax.training.job.finishing import wanted_projection
from ifr_jax.training.job.init_from import borrow_weights, with_source
from ifr_jax.training.objective import ExtraLosses
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.state import TrainState, network_variables, with_network

_log = logging.getLogger(__name__)


def manifest_of(
    config: RunConfig, data: Prepared, backbone: Backbone | None, extra_losses: ExtraLosses | None
) -> Manifest:
    return Manifest(
        data=data.fingerprint,
        faces=len(data),
        people=data.people if data.named else [],
        named=data.named,
        held_out=np.flatnonzero(held_out_people(data, config.train.held_out)).tolist() if data.named else [],
        template=data.template.tolist(),
        backbone=type(backbone).__name__ if backbone else None,
        extra_losses=sorted(extra_losses or {}),
    )


def continued_config(run: Run, config: RunConfig) -> RunConfig:
    """`config`, with what it leaves unsaid as the run that it carries on has it."""
    if _has_begun(run):
        source, config = run, config.model_copy(update={"projection": wanted_projection(run, config.projection)})
    elif config.train.fork_from:
        source = Run(config.train.fork_from)
    else:
        return with_source(config)
    config = with_source(config, source)
    return config.model_copy(update={"classifier": config.classifier.continuing(source.config(RunConfig).classifier)})


def with_inheritance(run: Run, config: RunConfig, manifest: Manifest, backbone: Backbone | None) -> Manifest:
    """`manifest`, with the people who come with the first weights. A run that has begun needs its source no more."""
    if _has_begun(run):
        return run.manifest()
    source = config.train.fork_from or config.train.init_from
    if source and config.train.fork_from:
        manifest.sources = Run(source).manifest().sources
    elif source and config.teacher:
        teacher = load(source, backbone=backbone)
        manifest.sources = [teacher.fingerprint, *teacher.sources]
    return manifest.inheriting(Run(source).manifest()) if source else manifest


def _has_begun(run: Run) -> bool:
    return run.exists() and bool(saved_steps(run))


def check_resumable(run: Run, config: RunConfig, manifest: Manifest) -> None:
    """Refuses a run that was trained otherwise, or on other data. One without a checkpoint has nothing to lose."""
    if _has_begun(run):
        _check_same(run, config, manifest, FREE_KEYS, "repeat its command to resume it, or choose another --out")


def starting_state(parallel: Parallel, run: Run, manifest: Manifest) -> TrainState:
    config = parallel.task.config
    if steps := hosts.exchange(saved_steps(run))[0]:
        return _resume(parallel, run, steps)
    if config.train.fork_from:
        with hosts.together():
            source, step = fork_point(config, manifest)
        return _restore(parallel, source, step)
    if config.train.init_from:
        return borrow_weights(parallel, Run(config.train.init_from), manifest.people)
    return parallel.initial_state()


def fork_point(config: RunConfig, manifest: Manifest) -> tuple[Run, int]:
    """`train.fork_from`, and its last checkpoint within the baseline phase."""
    source = Run(str(config.train.fork_from))
    _check_same(source, config, manifest, FREE_KEYS | LATER_KEYS, "train.fork_from needs the same baseline phase")
    if (step := fork_step(saved_steps(source), config.curriculum.baseline_steps)) is None:
        raise UserError(f"train.fork_from: {source.name} has no checkpoint within curriculum.baseline_steps")
    return source, step


def save_state(writer: CheckpointWriter, parallel: Parallel, state: TrainState, step: int) -> None:
    state = parallel.to_global(state)
    keep = int(parallel.task.keep_at(max(step - 1, 0)))
    writer.save(Weights(step, network_variables(state), keep), _training_item(state))


def _training_item(state: TrainState) -> dict:
    """All but the network, side by side: each objective adds only what it has."""
    learned = {name: value for name, value in state.params.items() if name != "network"}
    return {"step": state.step, "seed": state.seed, "optimizer": state.optimizer} | learned | state.memory


def _resume(parallel: Parallel, run: Run, steps: list[int]) -> TrainState:
    """From the newest good checkpoint. Damaged ones are moved away only once an older one has opened."""
    unread: dict[int, str] = {}
    for step in reversed(steps):
        try:
            state = _restore(parallel, run, step)
            break
        except Outage:
            raise
        except UserError as error:  # damage, here or on another host
            unread[step] = str(error).removesuffix(f": {MOVE_AWAY}")
    else:
        raise UserError(f"no checkpoint opens: {unread[steps[-1]]}. Restore one from a copy, or choose another --out")
    with hosts.together():
        for damaged, message in unread.items() if hosts.is_first() else ():
            _log.warning("%s. It is now %s.", message, set_aside(run, damaged))
    _log.info("Resuming %s from step %d.", run.name, step)
    return state


def _restore(parallel: Parallel, run: Run, step: int) -> TrainState:
    like = parallel.global_shapes()
    network = read_item(run, step, "network", network_variables(like))
    rest = read_item(run, step, "training", _training_item(like))
    params, memory = ({name: rest.get(name) for name in names} for names in (like.params, like.memory))
    state = TrainState(rest["step"], rest["seed"], params, {}, rest["optimizer"], memory)
    return parallel.from_global(with_network(parallel.task, state, network))


def _check_same(run: Run, config: RunConfig, manifest: Manifest, ignored: frozenset[str], remedy: str) -> None:
    there, here = run.manifest().facts() | flat_values(run.config(RunConfig)), manifest.facts() | flat_values(config)
    ignored |= {"model.backbone"} if manifest.backbone else set()  # the one passed in takes its place
    ignored |= {"train.init_from"} if config.teacher and run.manifest().sources else set()  # it may have moved
    changed = [key for key in here | there if key not in ignored and there.get(key) != here.get(key)]
    if set(changed) <= flat_values(config).keys() and not any(isinstance(there.get(key), dict) for key in changed):
        # The command itself may be the same, if its preset has changed since.
        overrides = (
            f"{key}={json.dumps(there.get(key), ensure_ascii=False, separators=(',', ':'))}" for key in changed
        )
        remedy += f". These at the command's end give it that run's settings: {shlex.join(overrides)}"
    if found := [f"{key} is {there.get(key)!s:.200} there and {here.get(key)!s:.200} here" for key in changed]:
        raise UserError(f"{run.name} differs from this command: {'; '.join(found)}. To go on, {remedy}")
