"""A network small enough to compile in seconds, and the command line as a function."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from ifr_jax.runs.checkpoints import saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.training.presets import load_config

TINY = Path(__file__).with_name("tiny.yaml")


def tiny_config(*overrides):
    return load_config(TINY, overrides)


def command(*arguments):
    return [sys.executable, "-m", "ifr_jax", *map(str, arguments)]


def ifr(*arguments, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done


def wait_until(condition, job):
    while not condition():
        assert job.poll() is None, job.communicate()
        time.sleep(0.01)


def losses(run):
    return {row["step"]: row["loss"] for row in read_metrics(Run(run))}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def cut_back(run, step):
    """Leaves a run as if it had been killed after this step's checkpoint."""
    for later in (saved for saved in saved_steps(Run(run)) if saved > step):
        shutil.rmtree(run / "checkpoints" / str(later))
