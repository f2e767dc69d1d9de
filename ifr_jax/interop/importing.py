"""Makes a run of weights that were trained elsewhere."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pydantic

from ifr_jax.encoders.convention import Given
from ifr_jax.encoders.network import NetworkEncoder
from ifr_jax.encoders.onnx_file import OnnxEncoder, is_onnx
from ifr_jax.errors import UserError
from ifr_jax.files import as_path
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, symmetric
from ifr_jax.interop.arcface import read_arcface
from ifr_jax.models import ModelConfig, build_network
from ifr_jax.recognizer import Recognizer
from ifr_jax.runs.checkpoints import CheckpointWriter, Weights, saved_steps
from ifr_jax.runs.folder import Manifest, Run
from ifr_jax.training.config import RunConfig

_ROUNDING = {False: 1e-3, True: 0.02}  # what an import may differ by, by whether the file has float16 in it
_NO_DATA = Manifest(data="", faces=0, people=[], template=symmetric(FIVE_POINTS).tolist())
_NO_TRAINING = {"occluder": None, "loss": {"sad_filter": 0, "sad_response": 0, "fad": 0}, "train": {"steps": 0}}


def import_weights(
    weights: str | os.PathLike,
    out: str | os.PathLike,
    *,
    bgr: bool | None = None,
    mean: float | Sequence[float] | None = None,
    deviation: float | Sequence[float] | None = None,
) -> dict[str, Any]:
    """Writes the run `out` from an ONNX recogniser, or from arcface_torch's weights in a `.pt` or safetensors file.

    The options are `ifr_jax.load`'s. Returns the `backbone`, `filters` and number of `parameters` that it found, and an
    ONNX file's `input`. Nothing is written unless all fits.
    """
    run, given, manifest, found = Run(out), Given(bgr, mean, deviation), _NO_DATA, {}
    as_path(weights, "the model")
    run.check_output()
    _check_free(run)
    if is_onnx(weights):
        source = OnnxEncoder(weights, given)
        model, variables = _read_onnx(source)
        manifest = _NO_DATA.model_copy(update={"sources": [Recognizer(source).fingerprint]})
        found["input"] = source.input
    else:
        given.refuse_for(weights)
        model, variables = read_arcface(Path(weights))
    with run.claim():
        _check_free(run)
        run.describe(manifest, RunConfig.model_validate(_NO_TRAINING | {"model": model}))
        with CheckpointWriter(run, 2) as writer:
            writer.save(Weights(0, variables, 1), None)
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(variables["params"]))
    return {"backbone": model.backbone, "filters": model.filters, "parameters": parameters} | found


def _read_onnx(source: OnnxEncoder) -> tuple[ModelConfig, dict]:
    """The layers and their weights, once they have been seen to compute what onnxruntime does."""
    import onnx

    from ifr_jax.interop.layer_builder import Unsupported
    from ifr_jax.interop.onnx_layers import read_layers

    remedy = "The other commands can run the file as it is"
    file = onnx.load(source.path)
    halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in file.graph.initializer)
    try:
        graph, params, size = read_layers(file, source.source, source.output, source.convention)
        layout = {"backbone": "imported", "head": "imported", "crop": FACE_SIZE, "input_size": FACE_SIZE, "keep": None}
        model = ModelConfig.model_validate(layout | {"graph": graph, "filters": size})
    except (Unsupported, pydantic.ValidationError) as error:
        raise UserError(f"{source.name} cannot be imported, because of {str(error)[:400]}. {remedy}") from None
    variables = {"params": params}
    faces = np.random.default_rng(0).integers(0, 256, (4, 14, 14, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    ours = NetworkEncoder(build_network(model), Weights(0, variables, 1), "float32").encode(faces).features
    theirs = source.encode(faces).features
    if not (distance := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) < _ROUNDING[halves]:
        raise UserError(
            f"{source.name} cannot be imported: our layers differ from onnxruntime by {distance:.1%}. {remedy}"
        )
    return model, variables


def _check_free(run: Run) -> None:
    """An import that was stopped before its checkpoint may be repeated."""
    if run.exists() and (saved_steps(run) or run.manifest().data):
        raise UserError(f"{run.name} is a run already: choose another --out")
