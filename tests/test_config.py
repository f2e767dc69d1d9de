import re

import pytest

from ifr_jax.errors import UserError
from ifr_jax.schema import Section
from ifr_jax.training import presets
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
        ("train: {steps: yes}", "train.steps is 'yes'"),
        ("train: {steps: true}", "train.steps is 'true'"),
        ("optimizer: {rate: on}", "optimizer.rate is 'on'"),
        ("train: {steps: 1:30}", "train.steps is '1:30'"),
        ("train: {steps: !!timestamp 2026-13-01}", "not valid YAML"),
        pytest.param("train: " + "[" * 2000, "nested too deeply", id="brackets"),
        pytest.param("train: " + "{a: " * 2000, "nested too deeply", id="braces"),
        ("- 1", "not a config"),
        ("", "not a config"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(tmp_path / "mine.yaml")


def test_a_value_is_read_as_its_keys_type():
    given = ["train.steps=0100", "train.seed=1_000", "train.init_from=2026-13-01", "train.remat=yes"]
    config = load_config("demo", [*given, "model.track=False", "optimizer={drop_steps: [010, 20], rate: .5}"])
    train, optimizer = config.train, config.optimizer
    assert (train.steps, train.seed, train.init_from, train.remat) == (100, 1000, "2026-13-01", True)
    assert (config.model.track, optimizer.drop_steps, optimizer.rate) == (False, (10, 20), 0.5)


def test_only_plain_softmax_has_dropout_by_default():
    def dropout(*overrides):
        return load_config("resnet50", overrides).classifier.dropout

    assert dropout() == 0.4 and dropout("classifier.kind=arcface", "classifier.dropout=0.1") == 0.1
    assert [dropout(f"classifier.kind={kind}") for kind in ("arcface", "adaface", "normface", "sphereface")] == [0] * 4


def test_a_section_may_be_optional(tmp_path, monkeypatch):
    class Inner(Section):
        size: int = 1

    class Middle(Section):
        inner: Inner | None = None

    class Outer(Section):
        model: Middle = Middle()

    monkeypatch.setattr(presets, "RunConfig", Outer)
    (tmp_path / "mine.yaml").write_text("model: {inner: null}")
    assert load_config(tmp_path / "mine.yaml", ["model.inner.size=3"]).model.inner.size == 3
    assert load_config(tmp_path / "mine.yaml", ["model={inner: {size: 3}}", "model.inner=null"]).model.inner is None
