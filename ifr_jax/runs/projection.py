"""`projection.json`: the linear map that was learned on a finished run's embeddings."""

import json
from typing import NamedTuple

import numpy as np

from ifr_jax.runs.folder import Run

_FILE = "projection.json"


class Projection(NamedTuple):
    matrix: np.ndarray  # (K, K'), for unit vectors
    settings: dict  # the config section that it was learned with


def write_projection(run: Run, step: int, projection: Projection) -> None:
    run.write(_FILE, json.dumps({"step": step, "settings": projection.settings, "matrix": projection.matrix.tolist()}))


def read_projection(run: Run, step: int, filters: int) -> Projection | None:
    """The projection, if one was learned for the weights of `step`."""
    if not run.has(_FILE):
        return None
    with run.reading(_FILE):
        content = run.read_json(_FILE)
        if content["step"] != step:
            return None
        matrix = np.array(content["matrix"], np.float32)
        if matrix.ndim != 2 or len(matrix) != filters or not matrix.size or not np.isfinite(matrix).all():
            raise ValueError(f"its matrix must have {filters} rows of finite numbers")
        return Projection(matrix, content["settings"])


def read_settings(run: Run) -> dict | None:
    """The config section of the run's projection, whichever step it was learned for."""
    with run.reading(_FILE):
        return dict(run.read_json(_FILE)["settings"]) if run.has(_FILE) else None


def remove_projection(run: Run) -> None:
    with run.writing(_FILE):
        (run.path / _FILE).unlink(missing_ok=True)
