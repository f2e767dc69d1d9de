"""What happens before the first step, and `ifr check`."""

import logging
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest
from tiny import cut_back, files, losses, tiny_config

from ifr_jax.bench import hardware
from ifr_jax.cli.check import report
from ifr_jax.errors import UserError
from ifr_jax.training.curriculum import Curriculum, Phase
from ifr_jax.training.devices import start_devices
from ifr_jax.training.job import compiling
from ifr_jax.training.job.loop import train


@pytest.fixture
def choose_platforms():
    before = jax.config.values["jax_platforms"]
    jax.devices()
    yield lambda names: jax.config.update("jax_platforms", names)
    jax.config.update("jax_platforms", before)


@pytest.mark.parametrize(("module", "remedy"), [("jax_plugins/xla_cuda13", "cuda12"), ("libtpu", "one process")])
def test_a_plugin_that_gives_no_device_stops_training(
    module, remedy, rendered, tmp_path, monkeypatch, choose_platforms
):
    choose_platforms(None)
    (tmp_path / "jax_plugins").mkdir()  # as uninstalling leaves it
    monkeypatch.syspath_prepend(tmp_path)
    assert start_devices() == jax.devices()
    (tmp_path / f"{module}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=f"is installed, but JAX has found only the CPU.*{remedy}.*JAX_PLATFORMS=cpu"):
        train(tiny_config(), rendered / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    choose_platforms("cpu")
    assert start_devices() == jax.devices()


def test_the_phases_to_come():
    for baseline, ramp, start, stop in np.ndindex(3, 3, 6, 6):
        curriculum = Curriculum(baseline_steps=baseline, ramp_steps=ramp)
        met = {curriculum.phase(step) for step in range(start, stop)}
        assert curriculum.phases(start, stop) == [phase for phase in Phase if phase in met]


def test_each_phase_compiles_once_and_before_the_first_step(rendered, tiny_run, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ifr_jax"), "propagate", True)
    with caplog.at_level(logging.INFO, "ifr_jax"), jax.log_compiles():
        train(tiny_config("train.steps=3"), rendered / "data", tmp_path / "run")
    said = caplog.messages[caplog.messages.index("Training on 4 x cpu, in float32.") :]
    events = [line[:12] for line in said if line.startswith(("Compiling jit(_fun)", "The "))]
    assert events == ["Compiling ji", "The baseline", "Compiling ji", "The full pha"]
    assert losses(tmp_path / "run") == {step: losses(tiny_run)[step] for step in (1, 2, 3)}


def test_a_phase_that_does_not_fit_is_refused_before_any_step(rendered, copy, monkeypatch):
    cut_back(copy, 2)
    before = files(copy)
    monkeypatch.setattr(compiling, "memory_limit", lambda: 100_000)
    with pytest.raises(UserError, match=r"full phase does not fit in memory\. It needs .* GB.*train\.remat"):
        train(tiny_config(), rendered / "data", copy)
    assert files(copy) == before


def test_a_run_whose_preset_has_changed_is_told_how_to_resume(rendered, copy):
    changes = ["optimizer.drop_steps=[3, 5]", "optimizer.clip_norm=5", "train.norm_group=2", "loss.fad=3"]
    with pytest.raises(UserError, match="that run's settings: ") as refusal:
        train(tiny_config(*changes), rendered / "data", copy)
    remedy = shlex.split(str(refusal.value).rpartition("settings: ")[2])
    assert len(remedy) == 4 and tiny_config(*changes, *remedy) == tiny_config()


def test_the_check_passes_here_and_reports_wrong_results_and_crashes(monkeypatch):
    """The step itself is compared across devices and dtypes in `test_step.py`."""

    def faulty_step(task, devices):
        if task.dtype == "bfloat16":
            raise RuntimeError("no kernel image\nis available")
        return lambda: {"loss": np.float32(1 + 0.1 * (len(devices) > 1))}

    monkeypatch.setattr(hardware, "_step", faulty_step)
    figures = hardware.check_hardware(tiny_config())
    assert [row["passed"] for row in figures["rows"]] == [True, True, False, False, True, True]
    assert figures["rows"][0]["difference"] < 1e-5 < figures["rows"][1]["difference"] and not figures["passed"]
    text = report(figures)
    assert "4 x cpu" in text and f"jax {jax.__version__}" in text and "1.0e-01" in text
    assert "FAILED: RuntimeError: no kernel image is available" in text


def test_the_check_needs_neither_tfds_nor_grain():
    program = "import sys, ifr_jax.bench.hardware; assert not {'tensorflow_datasets', 'grain'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
