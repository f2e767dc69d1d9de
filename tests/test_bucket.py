"""Data and runs on gs://, against the stand-in in `bucket.py`."""

import collections
import json
import multiprocessing
import os
import shutil
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import pytest
from tiny import losses, tiny_config

from ifr_jax.data.local_copy import local_copy
from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import Outage, UserError
from ifr_jax.runs.checkpoints import read_weights, saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.lease import Lease
from ifr_jax.runs.metrics import MetricsLog
from ifr_jax.training.job.loop import train

pytest.importorskip("gcsfs")


@pytest.fixture(scope="module")
def bucket():
    from bucket import Bucket

    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client(bucket):
    """Calls a function in a process that knows only the stand-in. The libraries read their settings just once."""
    settings = bucket.environment() | {
        "JAX_NUM_CPU_DEVICES": str(jax.device_count()),
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            assert pool.submit(os.getenv, "STORAGE_EMULATOR_HOST").result() == bucket.url
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def upload(bucket, folder, name):
    for path in folder.rglob("*"):
        if path.is_file():
            bucket.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())


def steps_of(run):
    return saved_steps(Run(run))


def newest_step(run):
    return read_weights(Run(run)).step


def log_one_step(run):
    with (run := Run(run)).claim(), MetricsLog(run, 0) as log:
        log.add(1, {"loss": 2.0})
        log.flush()


def two_jobs(run):
    with Lease(run, 0.6), Lease(run, 6):
        pass


def open_without_gcsfs(path):
    import fsspec
    from etils.epath.backend import fsspec_backend

    fsspec_backend._get_filesystem.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "gcsfs", None)
        patch.delitem(sys.modules["fsspec.registry"]._registry, "gcs", raising=False)
        assert "gcs" not in fsspec.registry
        open_prepared(path)


def copied(data, cache, free=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        if free is not None:
            usage = shutil.disk_usage(cache)._replace(free=free)
            patch.setattr(shutil, "disk_usage", lambda _: usage)
        return Path(local_copy(open_prepared(data)).path)


def read_in_place(data):
    return open_prepared(data).read([0, 32]).images.tobytes()


def test_data_is_copied_once_resumably_and_checked(bucket, client, rendered, tmp_path):
    upload(bucket, rendered / "data", "copied")
    (shard,) = (rendered / "data").glob("*.array_record-*")
    name, content, arguments = f"copied/{shard.name}", shard.read_bytes(), (copied, "gs://faces/copied", tmp_path)
    assert client(read_in_place, "gs://faces/copied") == read_in_place(rendered / "data")
    with pytest.raises(UserError, match=r"no room .*XDG_CACHE_HOME.*train\.copy_data=false"):
        client(*arguments, 1000)
    bucket.put(name, content[:5000] + b"rotten" + content[5006:])
    with pytest.raises(UserError, match="does not match its fingerprint"):
        client(*arguments)
    bucket.put(name, content)
    bucket.failures[name] = [403] * 99
    with pytest.raises(Outage, match="carries on the copy"):
        client(*arguments)

    bucket.failures.clear()
    (folder,) = (path for path in (tmp_path / "ifr_jax/data").iterdir() if path.is_dir())
    (folder / shard.name).write_bytes(content[:9000])
    bucket.put(name, bytes(9000) + content[9000:])  # what is there already is not fetched again
    assert client(*arguments) == folder and (folder / shard.name).read_bytes() == content
    assert folder.stat().st_mode & 0o077 == 0
    bucket.failures[name] = [403] * 99
    assert client(*arguments, 0) == folder and len(bucket.failures.pop(name)) == 99


def test_the_fingerprint_follows_from_the_records(rendered):
    data = open_prepared(rendered / "data")
    assert data.matches_fingerprint()
    data.people[0] = "someone else"
    assert not data.matches_fingerprint()


def test_a_run_resumes_past_a_damaged_and_a_half_written_checkpoint(bucket, client, rendered, tiny_run):
    upload(bucket, rendered / "data", "data")
    upload(bucket, tiny_run, "run")
    del bucket.objects["run/checkpoints/6/commit_success.txt"]
    bucket.put("run/checkpoints/6/training/left-over", b"of a save that was killed")
    bucket.put("run/checkpoints/8/training/manifest.ocdbt", b"damaged")

    client(train, tiny_config(), "gs://faces/data", "gs://faces/run")

    assert list(Path(client(os.getenv, "XDG_CACHE_HOME")).glob("ifr_jax/data/*/faces.json"))
    assert client(losses, "gs://faces/run") == losses(tiny_run)
    assert client(steps_of, "gs://faces/run") == [2, 4, 6, 8]
    kept = [name for name, (_, content) in bucket.objects.items() if content == b"damaged"]
    assert len(kept) == 1 and kept[0].startswith("run/damaged/8-")
    assert not {"run/checkpoints/6/training/left-over", "run/.lease"} & bucket.objects.keys()


def test_a_bucket_that_fails_is_no_sign_of_damage(bucket, client, rendered, tiny_run):
    """tensorstore tries again after a 503, for a while, but not after a 403."""
    upload(bucket, tiny_run, "flaky")
    bucket.failures["flaky/checkpoints/8/network/manifest.ocdbt"] = [503]
    assert client(newest_step, "gs://faces/flaky") == 8
    assert not bucket.failures["flaky/checkpoints/8/network/manifest.ocdbt"]
    bucket.failures["flaky/checkpoints/8/training/manifest.ocdbt"] = [403] * 999
    with pytest.raises(Outage, match="may be sound"):
        client(train, tiny_config(), rendered / "data", "gs://faces/flaky")
    assert client(steps_of, "gs://faces/flaky") == [2, 4, 6, 8]

    bucket.failures.clear()
    client(train, tiny_config("train.steps=10", "train.keep_checkpoints=2"), rendered / "data", "gs://faces/flaky")
    assert {name.split("/")[2] for name in bucket.objects if name.startswith("flaky/checkpoints/")} == {"2", "8", "10"}


def test_what_another_host_wrote_is_seen(bucket, client):
    for step in (1, 2):
        bucket.put(f"shared/checkpoints/{step}/commit_success.txt", b"")
        assert client(steps_of, "gs://faces/shared") == list(range(1, step + 1))


def test_a_new_runs_logs_are_written_once_for_each_change(bucket, client):
    client(log_one_step, "gs://faces/new")
    counts = collections.Counter(name.split("/")[1] for name in bucket.writes if name.startswith("new/"))
    assert counts == {".lease": 1, "metrics.jsonl": 1, "tensorboard": 1}
    assert json.loads(bucket.objects["new/metrics.jsonl"][1]) == {"step": 1, "loss": 2.0}


def test_a_second_job_is_refused(bucket, client):
    with pytest.raises(UserError, match=r"^another job is writing to gs://faces/busy"):
        client(two_jobs, "gs://faces/busy")
    assert "busy/.lease" not in bucket.objects


@pytest.mark.parametrize(
    ("function", "path", "message"),
    [
        (Run, "gs://absent/run", "the bucket gs://absent does not exist"),
        (open_prepared, "gs://absent/data", "the bucket gs://absent does not exist"),
        (open_prepared, "gs://faces/absent", "is not prepared data"),
        (open_prepared, "gs://private/data", r"cannot be reached \(Anonymous.*gcloud auth"),
        (Run, "s3://faces/run", "give a local folder or gs://"),
        (open_without_gcsfs, "gs://faces/data", "install the gcs extra"),
    ],
)
def test_a_mistake_has_one_message(client, function, path, message):
    with pytest.raises(UserError, match=message):
        client(function, path)
