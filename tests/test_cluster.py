"""Real processes as hosts, on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
from numpy.testing import assert_allclose
from tiny import TINY, command, cut_back, losses, tiny_config, wait_until

import ifr_jax
from ifr_jax.data.faces import Alignment
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.runs.checkpoints import read_weights, saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.training.job.loop import train

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": "2"}


@contextlib.contextmanager
def hosts(*commands):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"IFR_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "IFR_HOSTS": str(len(commands))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        jobs = []
        for host, words in enumerate(commands):
            variables = os.environ | TWO_DEVICES | cluster | {"IFR_HOST": str(host)}
            jobs.append(stack.enter_context(subprocess.Popen(words, env=variables, **pipes)))
            stack.callback(jobs[-1].kill)
        yield jobs


def outcome(job):
    _, errors = job.communicate(timeout=200)
    assert "Traceback" not in errors, errors
    return job.returncode, errors


def test_a_run_moves_from_one_host_to_two_and_back(rendered, tiny_run, copy):
    """It leaves 1 x 4 devices in the middle of an epoch, and SIGTERM reaches only the second of 2 x 2."""
    cut_back(copy, 2)
    pairs, landmarks = rendered / "pairs.txt", rendered / "landmarks.txt"
    validation = f"train.validation=[{{path: {pairs}, landmarks: {landmarks}}}]"
    words = command("train", TINY, "--data", rendered / "data", "--out", copy, validation)
    words += ["train.steps=1000", "train.checkpoint_every=6", "train.keep_checkpoints=100"]
    with hosts(words, words) as jobs:
        wait_until(lambda: (copy / "checkpoints/6").exists(), jobs[0])
        jobs[1].terminate()
        (first, said), (second, unsaid) = map(outcome, jobs)
    stopped = saved_steps(Run(copy))[-1]
    assert (first, second) == (143, 143) and f"checkpoint at step {stopped}" in said and "step" not in unsaid
    assert [row["step"] for row in read_metrics(Run(copy))] == list(range(1, stopped + 1))
    assert len(list((copy / "tensorboard").iterdir())) == 2

    cut_back(copy, 6)
    on_one = evaluate(ifr_jax.load(copy), open_benchmark(pairs, alignment=Alignment(landmarks)))
    assert read_metrics(Run(copy))[5]["pairs/eer"] == on_one.figures["eer"]
    train(tiny_config(), rendered / "data", copy)
    assert_allclose(list(losses(copy).values()), list(losses(tiny_run).values()), rtol=1e-3)


def test_the_local_launcher_starts_the_same_run_as_one_host(rendered, tmp_path):
    launcher = Path(__file__).parents[1] / "launch/local.sh"
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    words = [launcher, "2", TINY, "--data", rendered / "data", "--out", tmp_path / "two", "train.steps=0", "--json"]
    printed = subprocess.run(
        words, env=os.environ | TWO_DEVICES | path, stdout=subprocess.PIPE, check=True, timeout=200
    )
    assert json.loads(printed.stdout) == {"step": 0}
    train(tiny_config("train.steps=0"), rendered / "data", tmp_path / "one")
    jax.tree.map(assert_allclose, *(read_weights(Run(tmp_path / name)) for name in ("one", "two")))
    metas = [(tmp_path / name / "checkpoints/0/meta/metadata").read_text() for name in ("one", "two")]
    assert metas[0] == metas[1]  # the checksums, and so the class shards


def test_hosts_that_disagree_fail_at_the_start(rendered, other_data, tmp_path):
    first = command("train", TINY, "--data", rendered / "data", "--out", tmp_path / "run")
    second = command("train", TINY, "--data", other_data, "--out", tmp_path / "run", "optimizer.rate=0.5")
    with hosts(first, second) as jobs:
        for status, errors in map(outcome, jobs):
            assert status == 2 and "optimizer.rate is 0.01 on host 0 and 0.5 on host 1" in errors
            assert "9 faces of 3 people" in errors
    assert not (tmp_path / "run").exists()


def test_hosts_need_one_folder(rendered, tmp_path):
    with hosts(
        *(command("train", TINY, "--data", rendered / "data", "--out", tmp_path / name) for name in "ab")
    ) as jobs:
        for status, errors in map(outcome, jobs):
            assert status == 2 and "is not host 0's run" in errors


def test_when_a_host_dies_the_other_exits(rendered, tmp_path):
    words = command("train", TINY, "--data", rendered / "data", "--out", tmp_path)
    with hosts(words, words) as (survivor, victim):
        wait_until((tmp_path / ".lock").exists, survivor)
        victim.send_signal(signal.SIGKILL)
        status, errors = outcome(survivor)
    assert status not in (0, 2, 143) and "host was lost" in errors
