"""That the benchmarks run and agree. Nothing here judges a time."""

import numpy as np
import pytest
from tiny import ifr

from ifr_jax.bench import ours
from ifr_jax.bench.case import LOSS_JOBS, Case
from ifr_jax.models import ModelConfig

CHANNELS = {False: ((), (4,), (8,), (8,), (12,)), True: ((3,), (4,), (6, 6), (8,))}
JOBS = [(job, {}) for job in (*LOSS_JOBS, "step", "embed")] + [("embed", {"residual": True})]
JOBS += [("classifier", {"classes": 400, "sample_rate": 0.1, "sparse_peer": sparse}) for sparse in (False, True)]


@pytest.mark.parametrize(("job", "options"), JOBS)
def test_the_peer_computes_the_same_numbers(job, options):
    peer = pytest.importorskip("ifr_jax.bench.peer", exc_type=ImportError)
    case = Case(job, 4, "float32", CHANNELS["residual" in options], filters=12, map_size=8, keep=5, **options)
    mine = ours.build(case)
    theirs = peer.build(case, {name: np.array(value) for name, value in mine.given.items()}, compiled=False)
    expected, actual = (work.results(work.call()) for work in (mine, theirs))
    for name, value in expected.items():
        assert np.linalg.norm(actual[name] - value) <= 2e-3 * np.linalg.norm(value), name


def test_a_face_costs_what_the_specification_says():
    assert Case("embed", 1, "float32", ModelConfig().channels, 320, 24, 24).flops == pytest.approx(2 * 1.9e9, rel=0.02)
    resnet = Case("embed", 1, "float32", ModelConfig(backbone="iresnet50").channels, 512, 28, 33, residual=True)
    backbone, filters = 6.3e9, 28 * 28 * 9 * 384 * 512
    assert resnet.flops == pytest.approx(2 * (backbone + filters), rel=0.01)


def test_a_sweep_gives_json_a_plot_and_a_trace(tmp_path):
    sizes = ["--batch", 1, "--batch", 3, "--filters", 8, "--map", 6, "--repeats", 2, "--no-peer"]
    figures = ifr("bench", "losses", *sizes, "--plot", tmp_path / "times.png", "--trace", tmp_path / "trace", "--json")
    assert [row["batch"] for row in figures["results"]] == [1, 3]
    assert 0 < figures["fastest"] <= figures["seconds"] <= figures["slowest"] and figures["peak_bytes"] > 0
    assert (tmp_path / "times.png").exists() and list((tmp_path / "trace").rglob("*.xplane.pb"))


def test_input_prints_a_table(rendered):
    assert "faces/s" in ifr("bench", "input", "--data", rendered / "data", "--batch", 8, "--repeats", 1).stdout
