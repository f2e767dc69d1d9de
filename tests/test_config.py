import re

import pytest

from ifr_jax.errors import UserError
from ifr_jax.training.presets import load_config, preset_names


@pytest.mark.parametrize("name", preset_names())
def test_presets_load(name):
    assert load_config(name, ["train.steps=7"]).train.steps == 7


def test_the_papers_presets_have_none_of_our_additions():
    for config in map(load_config, ("casianet", "casianet_base", "lfw_paper", "lfw_sad", "lfw_fad", "lfw_baseline")):
        assert (config.loss.anchor, config.loss.silence, config.loss.fad_by) == (0, 0, "count")
        assert (config.model.window, config.model.context) == (None, 1)


@pytest.mark.parametrize(
    "text",
    [
        "extends: demo\noptimizer:\n  rate: 0.002\n",
        "\ufeff# mine\r\nextends: demo\r\n\r\noptimizer: {rate: 2e-3}\r\n",
        "---\nextends: demo\noptimizer.rate: '0.002'\nloss:\n",
    ],
)
def test_a_file_extends_a_preset_however_it_is_saved(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    assert load_config(tmp_path / "mine.yaml") == load_config("demo", ["optimizer.rate=0.002"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stepz: 3}", "train.stepz in"),
        ("steps: 3", "Did you mean train.steps"),
        ("train: {steps: many}", "train.steps is 'many'"),
        ("train: {steps: 1}\ntrain: {seed: 2}", "train is given twice"),
        ("optimizer: {rate: .nan}", "optimizer.rate is nan"),
        ("occluder: null", "loss.fad needs occluded faces"),
        ("model: {filters: 64}", "loss.fad_keep is 260"),
        ("extends: mine.yaml", "circle"),
        ("a: &a [1]\ntrain: {validation: *a}", "aliases"),
        ("- 1", "not a config"),
        ("", "not a config"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(tmp_path / "mine.yaml")
