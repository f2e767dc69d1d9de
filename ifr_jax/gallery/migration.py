"""The fingerprints in galleries of format 1. This recipe is frozen: stored files depend on every character of it."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pydantic

from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import MIRRORED, PARTS
from ifr_jax.recognizer import Recognizer, load

_KEYS = ("backbone", "head", "stages", "width", "filters", "crop", "input_size", "keep", "window", "track", "context")
_COMPUTE_TYPES = ("float32", "bfloat16")
_NO_MIRROR = " without mirrors"


class _Training(pydantic.BaseModel):
    init_from: str | None = None


def split_mirror(stored: str) -> tuple[str, bool]:
    """The fingerprint, and whether mirror images were added."""
    return stored.removesuffix(_NO_MIRROR), not stored.endswith(_NO_MIRROR)


def with_old_fingerprint(stored: str, variants: Iterable[Recognizer]) -> Recognizer | None:
    """The one that had the fingerprint `stored`, of some `variants` of one network."""
    digests = None
    for model in variants:
        digests = _weights_digests(model.encoder) if digests is None else digests
        if not digests:
            break
        projection = b"" if model.projection is None else model.projection.tobytes()
        if stored in (hashlib.sha256(digest + _used_filters(model) + projection).hexdigest() for digest in digests):
            return model
    return None


def source_of(model: Recognizer) -> Recognizer | None:
    """The run that it was converted from, if that is still there: an old fingerprint needs its weights."""
    if not model.sources or model.encoder.run is None:
        return None
    try:
        path = model.encoder.run.config(_Training, "train").init_from
        return load(path) if path else None
    except UserError:
        return None


def _weights_digests(encoder: Any) -> list[bytes]:
    """One for each compute type; none for a kind of model that never wrote format 1."""
    if not hasattr(encoder, "weights"):
        return []
    import jax

    values = {key: getattr(encoder.config, key) for key in _KEYS}
    fields = ", ".join(f"{key}={value!r}" for key, value in values.items() if (key, value) != ("head", "hypercolumn"))
    digests = [hashlib.sha256(f"ModelConfig({fields}) {encoder.weights.keep} {t}".encode()) for t in _COMPUTE_TYPES]
    for leaf in jax.tree.leaves(encoder.weights.variables):
        for digest in digests:
            digest.update(np.asarray(leaf).tobytes())
    return [digest.digest() for digest in digests]


def _used_filters(model: Recognizer) -> bytes:
    """Which filters count (2, K), in a face and in its mirror image."""
    if model.used.all():
        return np.ones((2, model.encoder.size), np.float32).tobytes()
    parts = [PARTS.index(part) for part in model.encoder.filter_parts or ()]
    return np.array([model.used[parts], model.used[MIRRORED][parts]], np.float32).tobytes()
