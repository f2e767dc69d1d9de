"""`train.init_from`: a new run that starts from another's weights, and perhaps has them as its teacher."""

import logging
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ifr_jax import hosts
from ifr_jax.encoders.onnx_file import is_onnx
from ifr_jax.errors import UserError
from ifr_jax.models import ModelConfig
from ifr_jax.runs.checkpoints import Weights, read_item, read_weights
from ifr_jax.runs.folder import Run
from ifr_jax.training.config import RunConfig
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.presets import validated
from ifr_jax.training.state import TrainState, network_variables, with_network

_log = logging.getLogger(__name__)


def with_source(config: RunConfig, begun: Run | None = None) -> RunConfig:
    """`config` with what it takes from `train.init_from`: imported layers, and a teacher's whole architecture.

    A run that has `begun` holds those itself, and needs its source no more.
    """
    name, model = config.train.init_from, config.model
    if name and is_onnx(name):
        raise UserError(f"train.init_from takes a run: make one with `ifr import {name} --out RUN`")
    if not config.loss.distill and (model.backbone != "imported" or model.graph):
        return config
    if begun:
        stored = begun.config(RunConfig)
        source = stored.teacher or stored.model
    elif name:
        source = Run(name).config(ModelConfig, "model")
        source = source.model_copy(update={"keep": read_weights(Run(name)).keep}) if source.keep else source
    else:
        raise UserError("loss.distill and model.backbone=imported need a model to start from: set train.init_from")
    if source.graph and source.graph.normalised and config.loss.distill:  # parts sum to the features before that
        source = source.model_copy(update={"graph": source.graph.model_copy(update={"normalised": False})})
    taken: dict[str, Any] = {"graph": source.graph} | ({"filters": source.filters} if model.head == "imported" else {})
    if config.loss.distill:
        taken = {key: value for key, value in source if key not in model.model_fields_set} | {"filters": source.filters}
    teacher = source if config.loss.distill else None
    return validated(dict(config) | {"model": dict(model) | taken, "teacher": teacher})


def fitting_weights(parallel: Parallel, source: Run) -> tuple[Weights, set[str]]:
    """The weights of a run whose backbone is this one's, and which of the network's sections they fit."""
    source.manifest()
    weights = read_weights(source)
    found, wanted = flatten_dict(weights.variables), flatten_dict(network_variables(parallel.global_shapes()))
    misfits = [key for key, like in wanted.items() if key not in found or found[key].shape != like.shape]
    if names := ["/".join(key) for key in (*misfits, *found.keys() - wanted.keys()) if key[1] == "backbone"]:
        theirs = source.config(ModelConfig, "model").backbone
        raise UserError(
            f"train.init_from: {source.name} has another backbone ({len(names)} arrays differ, such as {names[0]}): "
            f"give this run model.backbone={theirs}, and the same model.width and model.filters"
        )
    return weights, {key[1] for key in wanted} - {key[1] for key in misfits}


def borrow_weights(parallel: Parallel, source: Run, people: list[str]) -> TrainState:
    """The backbone must fit. The head and the classes come along where they fit too."""
    config = parallel.task.config
    with hosts.together():
        weights, fitting = fitting_weights(parallel, source)
        theirs = source.config(RunConfig)
        same_rows = theirs.classifier.has_bias == config.classifier.has_bias and theirs.loss.identity
        classes_fit = "head" in fitting and same_rows and config.loss.identity and source.manifest().people == people
    state, found = parallel.to_global(parallel.initial_state()), flatten_dict(weights.variables)

    def filled(variables: dict, sections: set[str] | None = None) -> dict:
        flat = flatten_dict(variables)
        for key, like in flat.items():
            if sections is None or key[1] in sections:
                flat[key] = jax.make_array_from_process_local_data(like.sharding, np.array(found[key], like.dtype))
        return unflatten_dict(flat)

    state = with_network(parallel.task, state, filled(network_variables(state), fitting))
    if config.teacher:
        state = state._replace(memory=state.memory | {"teacher": filled(state.memory["teacher"])})
    if classes_fit:
        classes = read_item(source, weights.step, "training", {"classes": state.params["classes"]})
        state = state._replace(params=state.params | classes)
    taken = "network and classifier" if classes_fit else "network" if "head" in fitting else "backbone"
    _log.info("Starting from the %s of %s, step %d.", taken, source.name, weights.step)
    return parallel.from_global(state)
