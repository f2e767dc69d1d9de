"""Times one side of one case, in a process of its own, so that memory and threads are its alone.

python -m ifr_jax.bench.worker SIDE FOLDER [TRACE], where FOLDER holds case.json and gets the results.
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax import process
from ifr_jax.bench.case import Case, time_calls
from ifr_jax.errors import UserError


def measure(side: str, folder: Path, trace: str | None = None) -> None:
    """`side` is "jax", which must come first, "eager" or "compiled"."""
    case = Case(**json.loads((folder / "case.json").read_text()))
    if side == "jax":
        if case.job != "input":
            process.tune_cpu(case.batch if case.job in ("step", "classifier") else 2 * case.batch)
        from ifr_jax.bench import ours

        work, describe = ours.build(case), ours.describe
        np.savez(folder / "given.npz", **work.given)
    else:
        from ifr_jax.bench import peer

        work, describe = peer.build(case, np.load(folder / "given.npz"), side == "compiled"), peer.describe

    began = time.perf_counter()
    outputs = work.call()
    first = time.perf_counter() - began
    np.savez(folder / f"{side}.npz", **work.results(outputs))
    del outputs
    timing: dict[str, Any] = {name: value / work.calls for name, value in time_calls(work.call, case.repeats).items()}
    timing["compile_seconds"] = max(first - timing["seconds"] * work.calls, 0)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    timing |= describe(case)
    timing["peak_bytes"] = timing["peak_bytes"] or resident
    (folder / f"{side}.json").write_text(json.dumps(timing))
    if trace:
        import jax

        with jax.profiler.trace(trace):
            work.call()


if __name__ == "__main__":
    try:
        measure(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
