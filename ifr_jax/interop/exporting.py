"""Writes a run's network as one file that needs nothing of ifr_jax."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.kernels.precision import unit
from ifr_jax.models import Backbone, build_network, inference
from ifr_jax.recognizer import load

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Features = Callable[[jax.Array], jax.Array]  # of faces (N, 112, 112, 3) in [0, 255]


def export_run(
    run: str | os.PathLike, out: str | os.PathLike, *, mirror: bool = False, backbone: Backbone | None = None
) -> dict[str, Any]:
    """Writes `load(run).features(faces, mirror)` for any number of faces, in float32. Returns `size` and `bytes`.

    `out` ends in `.onnx`, which takes RGB (N, 3, 112, 112) in [-1, 1] as InsightFace's recognisers do, or in
    `.stablehlo`, which takes uint8 faces as `features` does. A run with your own `backbone` needs it again.
    """
    out = Path(out)
    if out.suffix.lower() not in _FORMATS:
        raise UserError(f"cannot write {out}: end its name in {' or '.join(_FORMATS)}")
    serialise, package = _FORMATS[out.suffix.lower()]
    if importlib.util.find_spec(package) is None:
        raise UserError(f"writing {out} needs {package}: install the `export` extra")
    if out.is_dir():
        raise UserError(f"{out} is a folder: choose another --out")
    features = _features(run, mirror, backbone)
    size = _embedding_size(features)
    content = serialise(features)
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.with_name(f".{out.name}.draft")
    draft.write_bytes(content)
    draft.replace(out)
    return {"size": size, "bytes": len(content)}


def _features(run: str | os.PathLike, mirror: bool, backbone: Backbone | None) -> Features:
    model = load(run, backbone=backbone, dtype="float32")
    network, weights = build_network(model.config, backbone), model.weights

    def features(faces: jax.Array) -> jax.Array:
        views = jnp.concatenate([faces, jnp.flip(faces, 2)]) if mirror else faces
        x = inference.forward(network, model.config, jnp.float32, weights.variables, weights.keep, views).embeddings
        x = jnp.add(*jnp.split(x, 2)) if mirror else x
        return x if model.projection is None else unit(x) @ model.projection

    return features


def _any_batch(shape: tuple[int, ...], dtype: type) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), dtype)


def _embedding_size(features: Features) -> int:
    try:
        return jax.eval_shape(features, _any_batch((FACE_SIZE, FACE_SIZE, 3), jnp.uint8)).shape[1]
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise UserError(
            f"the backbone needs a fixed batch size ({str(error)[:200]}): use x.shape[0] in place of len(x), "
            "and do not loop or branch on it"
        ) from error


def _onnx(features: Features) -> bytes:
    from ifr_jax.interop.onnx_translation import translate

    # The crop stays inside the graph: InsightFace would take an input of 96 x 96 for its gender model.
    def as_insightface(images: jax.Array) -> jax.Array:
        return features((images.transpose(0, 2, 3, 1) + 1) * 127.5)

    return translate(jax.make_jaxpr(as_insightface)(_any_batch((3, FACE_SIZE, FACE_SIZE), jnp.float32)))


def _stablehlo(features: Features) -> bytes:
    faces = _any_batch((FACE_SIZE, FACE_SIZE, 3), jnp.uint8)
    return bytes(jax.export.export(jax.jit(features), platforms=_PLATFORMS)(faces).serialize())


_FORMATS = {".onnx": (_onnx, "onnx"), ".stablehlo": (_stablehlo, "flatbuffers")}
