"""When a checkpoint counts as good or as damaged, and when an old one goes."""

import errno
import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import platforms
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_array_equal
from tiny import files, tiny_config

from ifr_jax.errors import Outage, UserError
from ifr_jax.runs import checkpoints
from ifr_jax.runs.arrays import StoredArrays
from ifr_jax.runs.checkpoints import CheckpointWriter, Weights, read_item, read_weights, saved_steps, verify
from ifr_jax.runs.checksums import checksums
from ifr_jax.runs.damage import Damaged
from ifr_jax.runs.folder import Run
from ifr_jax.training.job.loop import train

TABLE = np.random.default_rng(0).normal(size=(9, 8000)).astype("f4")
NETWORK = {"params": {"kernel": TABLE[:2, :3]}, "batch_stats": {}}


def spread(table, devices, padding=0.0):
    sharding = NamedSharding(Mesh(np.array(platforms.devices(devices)), ["rows"]), PartitionSpec("rows"))
    return jax.device_put(np.pad(table, [(0, -len(table) % devices), (0, 0)], constant_values=padding), sharding)


def save(run, steps, retained=2, baseline_steps=0):
    with CheckpointWriter(run, retained, baseline_steps) as writer:
        for step in steps:
            writer.save(Weights(step, NETWORK, 1), {"classes": spread(TABLE, 2)})


def fail_reading(monkeypatch, error, times):
    failures, start = [error] * times, StoredArrays.__init__

    def failing(*arguments):
        if failures:
            raise failures.pop()
        start(*arguments)

    monkeypatch.setattr(StoredArrays, "__init__", failing)


def test_a_checksum_sees_order_but_neither_sharding_nor_padding():
    def checksum(table):
        return checksums({"classes": table})["classes"]

    assert checksum(TABLE) == checksum(spread(TABLE, 2)) == checksum(spread(TABLE, 4, -0.0))
    for table in (TABLE, np.eye(9, dtype="f4")):
        swapped = [table[[*range(row), 8, *range(row + 1, 8), row]] for row in range(8)]
        assert len(set(map(checksum, [table, table[:, ::-1], *swapped]))) == 10
    assert checksum({"a": TABLE[0], "b": TABLE[1]}) != checksum({"a": TABLE[1], "b": TABLE[0]})


def test_what_is_read_is_what_orbax_reads(tiny_run):
    handler, folder = ocp.PyTreeCheckpointHandler(), tiny_run / "checkpoints/8/network"
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), handler.metadata(folder).tree)
    theirs = handler.restore(folder, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
    jax.tree.map(assert_array_equal, read_weights(Run(tiny_run)).variables, theirs)


def test_the_plain_sums_of_format_2_still_verify(tmp_path, monkeypatch):
    monkeypatch.setattr("ifr_jax.runs.arrays._VALUES_AT_ONCE", 1)
    save(run := Run(tmp_path), [1])
    sums = {name: int(x.view("u4").sum(dtype="u4")) for name, x in {"classes": TABLE, "params": TABLE[:2, :3]}.items()}
    meta, like = tmp_path / "checkpoints/1/meta/metadata", {"classes": spread(TABLE, 4)}
    meta.write_text(json.dumps({"keep": 1, "checksums": sums}))
    verify(run, 1, ["network", "training"])
    assert read_weights(run).variables["batch_stats"] == {}
    assert_array_equal(read_item(run, 1, "training", like)["classes"], like["classes"])
    meta.write_text(json.dumps({"keep": 1, "checksums": sums | {"classes": sums["classes"] + 1}}))
    with pytest.raises(Damaged, match="checksum of classes"):
        read_item(run, 1, "training", like)


def test_the_newest_are_kept_and_the_last_of_the_baseline_phase(tmp_path):
    save(Run(tmp_path), [2, 4, 6, 8, 10], baseline_steps=5)
    assert saved_steps(Run(tmp_path)) == [4, 8, 10]


def test_nothing_is_pruned_for_a_checkpoint_that_has_not_been_found_good(tmp_path, monkeypatch):
    save(run := Run(tmp_path), [1, 2])
    fail_reading(monkeypatch, TimeoutError(), 1)
    save(run, [3])
    monkeypatch.setattr(checkpoints, "checksums", lambda item: dict.fromkeys(item, 1))
    with pytest.raises(UserError, match=r"checkpoints/4 cannot be read .*just written"):
        save(run, [4, 5])
    assert saved_steps(run) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        PermissionError(errno.EACCES, "Permission denied"),
        ValueError("UNAVAILABLE: HTTP response code: 503"),
        ValueError("FAILED_PRECONDITION: Stale file handle [os_error_code='116']"),
        Exception("of a kind that nobody foresaw"),
    ],
)
def test_failing_storage_is_an_outage(tiny_run, monkeypatch, error):
    fail_reading(monkeypatch, error, 9)
    with pytest.raises(Outage, match="may be sound"):
        read_weights(Run(tiny_run))


def test_one_bad_read_sets_nothing_aside(rendered, copy, monkeypatch):
    before = files(copy)
    fail_reading(monkeypatch, ConnectionResetError(), 1)
    with pytest.raises(Outage):
        train(tiny_config(), rendered / "data", copy)
    fail_reading(monkeypatch, ValueError("DATA_LOSS: the answer was cut short"), 1)
    train(tiny_config(), rendered / "data", copy)
    assert files(copy) == before


def test_a_missing_or_cut_file_is_damage_unless_nothing_needs_it(tmp_path):
    save(run := Run(tmp_path), [1])
    damaging = set()
    for path, content in files(tmp_path).items():
        for harm in (path.unlink, lambda: path.write_bytes(content[: len(content) // 2])):  # noqa: B023
            harm()
            try:
                verify(run, 1, ["network", "training"])
            except Damaged:
                damaging.add(path.name)
            path.write_bytes(content)
    assert {"_METADATA", "manifest.ocdbt", "metadata"} < damaging
