"""The commands as a user runs them."""

import html
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tiny import ifr

from ifr_jax.report.page import write_report


def imported_by(code):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return {name.split(".")[0] for name in listing.split()}


def test_imports_stay_light():
    assert not imported_by("import ifr_jax.cli") & {"jax", "numpy"}
    core = "import ifr_jax.losses, ifr_jax.models, ifr_jax.training.parallel, ifr_jax.bench.ours, ifr_jax.bench.compare"
    assert not imported_by(core) & {"tensorflow_datasets", "grain", "matplotlib", "torch", "cv2"}


def test_the_demo_learns(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    short = ["train.steps=150", "optimizer.cosine_steps=150", "curriculum.ramp_steps=150"]
    figures = ifr("demo", "--out", tmp_path, "--people", 120, *short, "--json")
    assert figures["synthetic"] and figures["accuracy"] > figures["untrained_accuracy"] + 0.05
    assert "data:image/png" in (tmp_path / "report.html").read_text()


def test_embed_search_explain_and_eval_agree(rendered, tiny_run, tmp_path):
    aligned, images = ["--landmarks", rendered / "landmarks.txt", "--json"], rendered / "images"
    assert ifr("embed", tiny_run, images, "--out", tmp_path / "all.npz", *aligned)["faces"] == 33
    with np.load(tmp_path / "all.npz") as stored:
        paths, scores = stored["paths"], stored["embeddings"] @ stored["embeddings"][0]

    found = ifr("search", tiny_run, paths[0], tmp_path / "all.npz", "--top", 3, *aligned)["matches"]
    assert [match["path"] for match in found] == paths[np.argsort(-scores)[:3]].tolist()
    (nearest,) = ifr("search", tiny_run, paths[4], tmp_path / "all.npz", "--part", "eyes", "--top", 1, *aligned)[
        "matches"
    ]
    assert nearest["path"] == paths[4] and nearest["score"] == pytest.approx(1, abs=1e-3)

    explained = ifr("explain", tiny_run, paths[0], paths[4], "--out", tmp_path / "why.png", *aligned)
    assert_allclose([explained["score"], sum(explained["by_filter"])], scores[4], atol=1e-5)
    assert Image.open(tmp_path / "why.png").width > 800

    assert ifr("eval", tiny_run, rendered / "pairs.txt", "--part", "all but the mouth", *aligned)["pairs"] == 44


def test_analyse(rendered, tiny_run):
    figures = ifr("analyse", tiny_run, "--data", rendered / "data", "--deletion", 1, "--json")
    assert 0 <= figures["tar_mask_by_parts"] <= 1 and figures["spread"] > 0
    assert np.isfinite([result["score_left"] for result in figures["deletion"].values()]).all()


def test_names_in_the_report_stay_text(rendered, tiny_run, tmp_path):
    name = '<img src=x onerror="go()">$x^$'
    write_report([tiny_run, shutil.copytree(tiny_run, tmp_path / name)], rendered / "data", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert name not in page and name in html.unescape(page)
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "demo", "--data", "x", "--out", "y", "train.stepz=1"], "Did you mean train.steps"),
        (["embed", "nowhere", "x.jpg", "--out", "x.npz"], "nowhere is not a run"),
        (["explain", "run", "a.jpg", "b.jpg", "--out", "a.jpg"], "end its name in .png"),
        (["verify", "missing.onnx", "a.png", "b.png"], "missing.onnx does not exist"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    (line,) = ifr(*arguments, status=2).stderr.splitlines()
    assert message in line
