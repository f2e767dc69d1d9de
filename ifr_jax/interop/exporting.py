"""Writes a run's network as one file that needs nothing of ifr_jax."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ifr_jax.encoders.network import NetworkEncoder, open_run
from ifr_jax.encoders.onnx_file import is_onnx
from ifr_jax.errors import UserError
from ifr_jax.files import check_output, write_file
from ifr_jax.geometry.parts import MIRRORED
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.kernels.precision import inverse_length, unit
from ifr_jax.models import Backbone, inference
from ifr_jax.recognizer import Recognizer, check_is_run

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Features = Callable[[jax.Array], dict[str, jax.Array]]  # the outputs by name, of faces (N, 112, 112, 3) in [0, 255]


def export_run(
    run: str | os.PathLike,
    out: str | os.PathLike,
    *,
    mirror: bool = False,
    parts: bool = False,
    force: bool = False,
    backbone: Backbone | None = None,
) -> dict[str, Any]:
    """Writes `load(run).features(faces, mirror)` for any number of faces, in float32. Returns `size` and `bytes`.

    Args:
        out: ends in `.onnx`, which takes RGB (N, 3, 112, 112) in [-1, 1] as InsightFace's recognisers do, or in
            `.stablehlo`, which takes uint8 faces as `features` does.
        parts: a converted run also gives `visibility` (N, 7) and `parts` (N, 7, K).
        force: replaces a file that holds another model.
        backbone: your own, again, for a run that was trained with one.
    """
    path = check_output(out, tuple(_FORMATS))
    serialise, package = _FORMATS[path.suffix.lower()]
    if importlib.util.find_spec(package) is None:
        raise UserError(f"writing {out} needs {package}: install the `export` extra")
    if is_onnx(run):
        raise UserError(f"{run} is an ONNX file already: `ifr import` makes a run of it, which can be exported")
    check_is_run(run)
    encoder = open_run(run, backbone, "float32")
    if parts and not encoder.sees:
        raise UserError(f"--parts needs a converted run, which {run} is not: see `ifr convert`")
    # The file names its weights, so that exporting them again is known to lose nothing.
    stamp = "ifr_" + Recognizer(encoder).fingerprint
    check_output(
        out, loss=lambda old: None if stamp.encode() in old.read_bytes() else "holds another model", force=force
    )
    features = _features(encoder, mirror, parts)
    size = _embedding_size(features)
    content = serialise(features, stamp)
    write_file(out, content)
    return {"size": size, "bytes": len(content)}


def _features(encoder: NetworkEncoder, mirror: bool, parts: bool) -> Features:
    def joined(x: jax.Array) -> jax.Array:
        return jnp.add(*jnp.split(x, 2)) if mirror else x

    def joined_parts(x: jax.Array) -> jax.Array:
        if not mirror:
            return x
        plain, mirrored = jnp.split(x, 2)
        return plain + jnp.concatenate(
            [jax.lax.slice_in_dim(mirrored, part, part + 1, axis=1) for part in MIRRORED.tolist()], 1
        )

    def features(faces: jax.Array) -> dict[str, jax.Array]:
        views = jnp.concatenate([faces, jnp.flip(faces, 2)]) if mirror else faces
        found: Any = inference.forward(encoder.network, jnp.float32, encoder.keep, encoder.weights.variables, views)
        x = joined(found.embeddings)
        outputs = {"embeddings": x if encoder.projection is None else unit(x) @ encoder.projection}
        if parts:
            vectors = joined_parts(found.vectors)
            vectors = (
                vectors if encoder.projection is None else vectors * inverse_length(x)[:, None] @ encoder.projection
            )
            outputs |= {"visibility": joined_parts(found.visibility) / (1 + mirror), "parts": vectors}
        return outputs

    return features


def _any_batch(shape: tuple[int, ...], dtype: type) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), dtype)


def _embedding_size(features: Features) -> int:
    try:
        return jax.eval_shape(features, _any_batch((FACE_SIZE, FACE_SIZE, 3), jnp.uint8))["embeddings"].shape[1]
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise UserError(
            f"the backbone needs a fixed batch size ({str(error)[:200]}): use x.shape[0] in place of len(x), "
            "and do not loop or branch on it"
        ) from error


def _onnx(features: Features, stamp: str) -> bytes:
    from ifr_jax.interop.onnx_translation import translate

    names: list[str] = []

    # The crop stays inside the graph: InsightFace would take an input of 96 x 96 for its gender model.
    def as_insightface(images: jax.Array) -> list[jax.Array]:
        outputs = features((images.transpose(0, 2, 3, 1) + 1) * 127.5)
        names.extend(outputs)
        return list(outputs.values())

    return translate(jax.make_jaxpr(as_insightface)(_any_batch((3, FACE_SIZE, FACE_SIZE), jnp.float32)), names, stamp)


def _stablehlo(features: Features, stamp: str) -> bytes:
    def outputs(faces: jax.Array) -> Any:
        found = features(faces)
        return found if len(found) > 1 else found["embeddings"]

    outputs.__name__ = stamp
    faces = _any_batch((FACE_SIZE, FACE_SIZE, 3), jnp.uint8)
    return bytes(jax.export.export(jax.jit(outputs), platforms=_PLATFORMS)(faces).serialize())


_FORMATS = {".onnx": (_onnx, "onnx"), ".stablehlo": (_stablehlo, "flatbuffers")}
