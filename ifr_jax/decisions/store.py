"""Calibrations on disk, each under its model's fingerprint: in the run's folder, or else in the user's data folder."""

import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ifr_jax.decisions.calibration import Calibration, Scores, hiddenness
from ifr_jax.errors import UserError
from ifr_jax.files import check_writable, write_file

if TYPE_CHECKING:
    from ifr_jax.runs.folder import Run

FORMAT = 1
_FOLDER = "calibrations"


def folder_of(run: "Run | None") -> Any:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "ifr_jax"
    return (run.path if run else data) / _FOLDER


def check_place(run: "Run | None") -> None:
    if not (run and run.remote):
        check_writable(folder_of(run))


def write(run: "Run | None", fingerprint: str, calibration: Calibration) -> str:
    """Says where it went."""
    text = json.dumps({"format": FORMAT} | dataclasses.asdict(calibration), default=np.ndarray.tolist)
    if run:
        run.write(f"{_FOLDER}/{fingerprint}.json", text)
    else:
        write_file(folder_of(run) / f"{fingerprint}.json", text.encode())
    return str(folder_of(run) / f"{fingerprint}.json")


def read(run: "Run | None", fingerprint: Callable[[], str]) -> Calibration | None:
    """The `fingerprint` is asked for only if there are calibrations: a large model's takes a while."""
    folder = folder_of(run)
    if not folder.exists() or not (path := folder / f"{fingerprint()}.json").exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) == FORMAT:
            return Calibration(**fields | {kind: _scores(fields[kind]) for kind in ("strangers", "matches")})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged: run `ifr calibrate` again, or remove it") from None
    raise UserError(f"{path} has format {found!r}, and this version reads {FORMAT}: upgrade ifr_jax")


def _scores(fields: dict) -> Scores:
    scores = Scores(**{name: np.array(values, np.float32) for name, values in fields.items()})
    if not np.isfinite(scores.above(1e-3, np.zeros_like(hiddenness(None)[:, 1:]))).all():
        raise ValueError("its numbers are not finite")
    return scores
