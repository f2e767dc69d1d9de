"""`filters.json`: where each filter of a finished run responds, and the name of that part of the face."""

import json
import logging
from collections.abc import Sequence

from ifr_jax.runs.damage import Damaged
from ifr_jax.runs.folder import Run

_FILE = "filters.json"

_log = logging.getLogger(__name__)


def write_filters(run: Run, step: int, locations: Sequence[Sequence[float]], parts: Sequence[str]) -> None:
    filters = [
        {"x": round(x, 2), "y": round(y, 2), "part": part} for (x, y), part in zip(locations, parts, strict=True)
    ]
    run.write(_FILE, json.dumps({"step": step, "filters": filters}))


def read_parts(run: Run, step: int) -> list[str] | None:
    """Each filter's part, unless the weights of `step` have not been located."""
    if not run.has(_FILE):
        return None
    try:
        with run.reading(_FILE):
            content = run.read_json(_FILE)
            return [entry["part"] for entry in content["filters"]] if content["step"] == step else None
    except Damaged:
        _log.warning(
            "%s/%s is damaged, and is left out. The run's `ifr train` command makes it again.", run.name, _FILE
        )
        return None
