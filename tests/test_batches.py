import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from pictures import person_folders

from ifr_jax.data.batches import training_batches
from ifr_jax.data.prepare import prepare
from ifr_jax.data.prepared import Prepared, open_prepared
from ifr_jax.data.samplers import PersonSampler
from ifr_jax.errors import UserError

COUNTS = [6, 1, 4, 2, 5, 1, 3, 4]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("batches")
    prepare(person_folders(root / "in", {f"p{i}": count for i, count in enumerate(COUNTS)}), root / "out")
    return open_prepared(root / "out")


def faces(data, steps, batch_size=12, seed=0, **options):
    """(steps, faces) of 10 * person + picture, read from the colours."""
    with closing(training_batches(data, batch_size, seed=seed, **options)) as stream:
        batches = list(islice(stream, steps))
    person, picture = np.array([batch.images[:, 0, 0, :2] / 20 for batch in batches]).round().astype(int).T
    np.testing.assert_array_equal(person.T, [batch.labels for batch in batches])
    return (10 * person + picture).T


def test_each_epoch_is_a_new_shuffle_without_repeats(data):
    epochs = faces(data, 16).reshape(8, 24)
    assert all(len(set(epoch)) == 24 for epoch in epochs)
    assert len(np.unique(epochs)) == 26
    others = faces(data, 16, seed=1).reshape(8, 24)
    assert len(np.unique([*epochs, *others], axis=0)) == 16


def test_the_released_stream_is_kept(data):
    assert faces(data, 1, seed=5, start=3).tolist() == [[0, 4, 3, 41, 72, 23, 31, 73, 40, 20, 61, 30]]


def test_runs_hold_different_faces_and_each_epoch_holds_a_person_once(data):
    runs = faces(data, 60, batch_size=6, faces_per_person=3).reshape(30, 4, 3)  # five people have three faces
    for epoch in runs:
        assert len(np.unique(epoch)) == 12 and len(np.unique(epoch // 10)) == 4
        assert (epoch // 10 == epoch[:, :1] // 10).all()
    assert set(runs.flat) == {10 * person + face for person, n in enumerate(COUNTS) if n >= 3 for face in range(n)}


def test_a_batch_of_runs_among_millions_of_people():
    many = SimpleNamespace(labels=np.arange(6_000_000, dtype=np.int32) // 3)
    chosen = np.array(
        PersonSampler(many, 4096, 0, 1, np.ones(2_000_000, bool), 2).indices(10**9, range(1024, 1536))
    ).reshape(-1, 2)
    assert len(np.unique(chosen)) == 512 and len(np.unique(chosen // 3)) == 256 and np.ptp(chosen) > 5_000_000


@pytest.mark.parametrize("faces_per_person", [1, 3])
@pytest.mark.parametrize("hosts", [1, 2, 3, 12])
def test_the_global_batch_depends_on_seed_and_step_alone(data, hosts, faces_per_person):
    options = {"hosts": hosts, "start": 3, "faces_per_person": faces_per_person}
    shares = [faces(data, 3, host=host, **options) for host in range(hosts)]
    np.testing.assert_array_equal(np.hstack(shares), faces(data, 6, faces_per_person=faces_per_person)[3:])


def test_a_host_reads_only_its_share_even_at_a_late_step(data, monkeypatch):
    sizes, read = [], Prepared.read
    monkeypatch.setattr(Prepared, "read", lambda self, keys: sizes.append(len(keys)) or read(self, keys))
    faces(data, 1, start=10**12, host=1, hosts=4)
    assert set(sizes) == {3}
    assert len(sizes) < 10


def test_people_with_too_few_faces_are_left_out(data):
    assert set((faces(data, 10, min_faces=2) // 10).flat) == {0, 2, 3, 4, 6, 7}
    assert set((faces(data, 10, 4, min_faces=5, faces_per_person=2) // 10).flat) == {0, 4}


def test_workers_give_the_same_batches_start_no_backend_and_stop(data, monkeypatch):
    expected = faces(data, 5, start=2)
    monkeypatch.setenv("JAX_PLATFORMS", "absent")  # a worker that started a backend would fail
    np.testing.assert_array_equal(faces(data, 5, start=2, workers=2), expected)
    assert not multiprocessing.active_children()


JOB = """
import multiprocessing, os, signal, sys, threading, time
from ifr_jax.data.batches import training_batches
from ifr_jax.data.prepared import open_prepared

def preempt():
    while True:  # from the moment that the worker exists
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGTERM)
        time.sleep(0.01)

threading.Thread(target=preempt, daemon=True).start()
stream = training_batches(open_prepared(sys.argv[1]), 4, seed=0, workers=1)
print(sum(len(next(stream).labels) for _ in range(50)), flush=True)
sys.stdin.readline()
os._exit(0)
"""


@pytest.mark.parametrize("killed", [False, True])
def test_workers_outlast_sigterm_but_not_their_parent(data, killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", JOB, data.path], start_new_session=True, **pipes) as job:
        try:
            assert job.stdout.readline() == b"200\n"
            if killed:
                job.kill()
            # The worker has the same pipe, which ends only when both have gone.
            assert job.communicate(b"\n", timeout=60)[0] == b""
            assert job.returncode == (-signal.SIGKILL if killed else 0)
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (27, {}, "fewer than one batch"),
        (8, {"hosts": 3}, "3 hosts"),
        (8, {"min_faces": 99}, "train.min_faces=99"),
        (8, {"faces_per_person": 3}, "multiple of train.faces_per_person"),
        (3, {"faces_per_person": 3}, "two people"),
        (12, {"faces_per_person": 6}, "1 people with 6 faces or more, and a batch needs 2"),
    ],
)
def test_an_impossible_batch_is_refused_at_once(data, size, options, message):
    with pytest.raises(UserError, match=message):
        training_batches(data, size, seed=0, **options)
