"""Makes a run of weights that were trained elsewhere."""

import math
import os
from pathlib import Path
from typing import Any

import jax

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS, symmetric
from ifr_jax.interop.arcface import read_arcface
from ifr_jax.runs.checkpoints import CheckpointWriter, Weights, saved_steps
from ifr_jax.runs.folder import Manifest, Run
from ifr_jax.training.config import RunConfig

_NO_DATA = Manifest(data="", faces=0, people=[], template=symmetric(FIVE_POINTS).tolist())
_NO_TRAINING = {"occluder": None, "loss": {"sad_filter": 0, "sad_response": 0, "fad": 0}, "train": {"steps": 0}}


def import_weights(weights: str | os.PathLike, out: str | os.PathLike) -> dict[str, Any]:
    """Writes the run `out` from an arcface_torch state dict or checkpoint, in a `.pt` or safetensors file.

    Returns the `backbone`, `filters` and number of `parameters` that it found. Nothing is written unless all fits.
    """
    run = Run(out)
    _check_free(run)
    model, variables = read_arcface(Path(weights))
    with run.claim():
        _check_free(run)
        run.describe(_NO_DATA, RunConfig.model_validate(_NO_TRAINING | {"model": model}))
        with CheckpointWriter(run, 2) as writer:
            writer.save(Weights(0, variables, 1), None)
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(variables["params"]))
    return {"backbone": model.backbone, "filters": model.filters, "parameters": parameters}


def _check_free(run: Run) -> None:
    """An import that was stopped before its checkpoint may be repeated."""
    if run.exists() and (saved_steps(run) or run.manifest().data):
        raise UserError(f"{run.name} is a run already: choose another --out")
