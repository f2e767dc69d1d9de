"""The manual against the code."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from tiny import tiny_config

import ifr_jax
from ifr_jax.runs.arrays import StoredArrays
from ifr_jax.runs.folder import Run
from ifr_jax.training.config import RunConfig, flat_values
from ifr_jax.training.presets import preset_names

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def test_every_key_and_preset_is_documented():
    manual = "".join(PAGES.values())
    assert [name for name in (*flat_values(RunConfig()), *preset_names()) if f"`{name}`" not in manual] == []


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), (path, name)
            titles = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE) if heading else []
            assert not heading or heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_reference_lists_the_public_names():
    sections = re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", PAGES[ROOT / "docs/api.md"], re.MULTILINE | re.DOTALL)
    assert {"ifr_jax", "ifr_jax.losses", "ifr_jax.models"} <= dict(sections).keys()
    for package, text in sections:
        cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
        names = {name for cell in cells for name in re.findall(r"`([\w.]+)", cell.replace("`, `", "` `"))}
        assert set(getattr(importlib.import_module(package), "__all__", ())) <= names
        for name in names:
            assert pkgutil.resolve_name(f"{package}.{name}") is not None
        for name, listed in re.findall(r"`([\w.]+)\((.*?)\)`", "".join(cells)):
            real = inspect.signature(pkgutil.resolve_name(f"{package}.{name}")).parameters.keys()
            assert set(re.findall(r"(?:^|, )(\w+)", listed)) | {"self", "parent", "name"} >= real, name


@pytest.mark.parametrize("number", range(3))
def test_the_examples_of_extending_run(number, rendered, tmp_path, monkeypatch):
    """On less data and a smaller head than the demo's."""
    example = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/extending.md"], re.DOTALL)[number]
    assert example.count("\n") < 30
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        ifr_jax, "load_config", lambda _, changes: tiny_config(*changes, "curriculum.baseline_steps=0"), False
    )
    Path("runs/demo/demo/train").mkdir(parents=True)
    Path("runs/demo/demo/train/data").symlink_to(rendered / "data")
    made = {"__name__": __name__}
    exec(example, made)
    if number == 0:
        assert np.isfinite(made["model"].embed(np.zeros((112, 112, 3), np.uint8))).all()
    elif number == 1:
        assert made["figures"]["step"] == 20 and 0 <= made["figures"]["twins_agree"] < 1
    else:
        probe = StoredArrays(Run("runs/probe"), "checkpoints/20/training").read()["probe"]
        assert probe.any() and 0 < made["figures"]["brightness"] < 1
