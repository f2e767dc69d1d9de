"""`train.init_from`: a new run that starts from another's weights."""

import logging

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ifr_jax import hosts
from ifr_jax.errors import UserError
from ifr_jax.runs.checkpoints import Weights, read_item, read_weights
from ifr_jax.runs.folder import Run
from ifr_jax.training.config import RunConfig
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.state import TrainState, network_variables

_log = logging.getLogger(__name__)


def fitting_weights(parallel: Parallel, source: Run) -> tuple[Weights, bool]:
    """The weights of a run whose backbone is this one's, and whether its head fits too."""
    source.manifest()
    weights = read_weights(source)
    found, wanted = flatten_dict(weights.variables), flatten_dict(network_variables(parallel.global_shapes()))
    misfits = [key for key, like in wanted.items() if key not in found or found[key].shape != like.shape]
    if names := ["/".join(key) for key in (*misfits, *found.keys() - wanted.keys()) if key[1] == "backbone"]:
        raise UserError(
            f"train.init_from: {source.name} has another backbone ({len(names)} arrays differ, such as {names[0]}): "
            "give this run the same model.backbone, model.width and model.filters"
        )
    return weights, not misfits


def borrow_weights(parallel: Parallel, source: Run, people: list[str]) -> TrainState:
    """The backbone must fit. The head and the classes come along where they fit too."""
    with hosts.together():
        weights, head_fits = fitting_weights(parallel, source)
        same_rows = source.config(RunConfig).classifier.has_bias == parallel.task.config.classifier.has_bias
        classes_fit = head_fits and same_rows and source.manifest().people == people
    state = parallel.to_global(parallel.initial_state())
    found, variables = flatten_dict(weights.variables), flatten_dict(network_variables(state))
    for key, like in variables.items():
        if head_fits or key[1] == "backbone":
            variables[key] = jax.make_array_from_process_local_data(like.sharding, np.asarray(found[key], like.dtype))
    nested = unflatten_dict(variables)
    params = state.params | {"network": nested["params"]}
    if classes_fit:
        params |= read_item(source, weights.step, "training", {"classes": params["classes"]})
    taken = "network and classifier" if classes_fit else "network" if head_fits else "backbone"
    _log.info("Starting from the %s of %s, step %d.", taken, source.name, weights.step)
    return parallel.from_global(state._replace(params=params, batch_stats=nested["batch_stats"]))
