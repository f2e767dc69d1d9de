"""Signals, full disks and damaged files lose nothing that was saved."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from tiny import TINY, command, cut_back, files, losses, tiny_config, wait_until

from ifr_jax.errors import UserError
from ifr_jax.runs.checkpoints import saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.training.job.loop import train
from ifr_jax.training.job.monitor import Monitor
from ifr_jax.training.preemption import Preempted, watch_for_stop

KILLS = int(os.environ.get("IFR_TEST_KILLS", 2))


@pytest.fixture(autouse=True)
def four_devices(monkeypatch):
    """As in this process, whose compiled step the commands then find in the cache."""
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")


def newest(run):
    return max(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdecimal())


def test_a_run_that_is_stopped_and_killed_goes_on_as_if_uninterrupted(rendered, copy, tmp_path):
    """Every other kill falls within a save. IFR_TEST_KILLS sets how many there are."""
    rng, whole = random.Random(0), shutil.copytree(copy, tmp_path / "whole")
    words = command("train", TINY, "--data", rendered / "data", "--out", copy, "train.steps=9999")
    for kill in range(KILLS + 1):
        before = newest(copy)
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
            wait_until(lambda: newest(copy) > before, job)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
            if kill % 2:
                wait_until(lambda: any(copy.glob("checkpoints/*tmp*")), job)
            job.kill() if kill else job.terminate()
            errors = job.communicate()[1]
        assert f"Resuming {copy} from step {before}" in errors and "cannot be read" not in errors
        if not kill:
            assert job.returncode == 143 and f"checkpoint at step {max(losses(copy))}" in errors
    steps = newest(copy) + 7
    for run in (copy, whole):
        train(tiny_config(f"train.steps={steps}", "train.checkpoint_every=1000"), rendered / "data", run)
    assert [row["step"] for row in read_metrics(Run(copy))] == list(range(1, steps + 1))
    assert losses(copy) == losses(whole)


@pytest.fixture
def signals():
    """As in a terminal, wherever the tests were started."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, before[0])
    signal.signal(signal.SIGHUP, before[1])


def test_ctrl_c_saves(rendered, copy, monkeypatch, signals):
    record = Monitor.record
    monkeypatch.setattr(Monitor, "record", lambda *given: signal.raise_signal(signal.SIGINT) or record(*given))
    with pytest.raises(Preempted):
        train(tiny_config("train.steps=20"), rendered / "data", copy)
    assert newest(copy) == max(losses(copy)) == 9


def test_a_hang_up_asks_to_stop_unless_it_is_ignored_and_a_second_ctrl_c_interrupts(signals):
    for handler, stops in ((signal.SIG_DFL, True), (signal.SIG_IGN, False)):
        signal.signal(signal.SIGHUP, handler)
        with watch_for_stop() as asked_to_stop:
            signal.raise_signal(signal.SIGHUP)
            assert asked_to_stop() == stops
            signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGHUP) == handler


def test_a_second_ctrl_c_does_not_wait_for_compiled_code():
    program = """
import hashlib, signal
from ifr_jax import process
signal.signal(signal.SIGINT, lambda *_: None)
process.end_on_second_interrupt()
print(flush=True)
hashlib.pbkdf2_hmac("sha256", b"", b"", 10**8)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        for _ in range(2):
            time.sleep(0.2)
            assert job.poll() is None
            job.send_signal(signal.SIGINT)
        assert job.wait(5) == 130


def test_a_cut_entry_of_the_compile_cache_is_made_again(tmp_path):
    program = """
import pathlib, sys
from ifr_jax import process
process.cache_compilations()
import jax
jax.jit(jax.numpy.sin)(1.0)
(entry,) = pathlib.Path(sys.argv[1]).rglob("*-cache")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.numpy.sin)(1.0)
assert entry.stat().st_size > 20
"""
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program, tmp_path], env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "Error reading" not in done.stderr, done.stderr


def test_a_full_disk_loses_nothing(rendered, copy):
    before = files(copy / "checkpoints")
    no_large_files = ["bash", "-c", 'ulimit -f 12; PYTHONDONTWRITEBYTECODE=1 exec "$@"', "bash"]
    words = command("train", TINY, "--data", rendered / "data", "--out", copy, "train.steps=20")
    done = subprocess.run([*no_large_files, *words], capture_output=True, text=True, timeout=200)
    assert done.returncode == 2 and "Earlier checkpoints are intact" in done.stderr and "Traceback" not in done.stderr
    assert before.items() <= files(copy / "checkpoints").items() and newest(copy) == 8
    assert train(tiny_config("train.steps=10"), rendered / "data", copy)["step"] == 10


def largest(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_bits(folder):
    content = bytearray(largest(folder / "training").read_bytes())
    for place in range(len(content) // 4, len(content), 64):  # one alone may fall in an index that was superseded
        content[place] ^= 1
    largest(folder / "training").write_bytes(content)


def empty_all(folder):
    for path in files(folder):
        path.write_bytes(b"")


@pytest.mark.parametrize("damage", [flip_bits, empty_all, lambda folder: shutil.rmtree(folder / "network")])
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(rendered, tiny_run, copy, caplog, damage):
    damage(copy / "checkpoints/8")
    train(tiny_config(), rendered / "data", copy)
    assert "checkpoints/8 cannot be read" in caplog.text and len(list(copy.glob("damaged/8-*"))) == 1
    assert losses(copy) == losses(tiny_run) and saved_steps(Run(copy)) == [2, 4, 6, 8]


def test_a_run_with_no_sound_checkpoint_does_not_start_again(rendered, copy):
    cut_back(copy, 2)
    empty_all(copy / "checkpoints/2")
    before = files(copy)
    with pytest.raises(UserError, match="no checkpoint opens"):
        train(tiny_config(), rendered / "data", copy)
    assert files(copy) == before
