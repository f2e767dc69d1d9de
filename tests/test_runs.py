import json
import shutil
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import TINY, cut_back, files, ifr, losses, tiny_config

import ifr_jax
from ifr_jax.data.faces import Alignment
from ifr_jax.demo.tour import run_demo
from ifr_jax.errors import UserError
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.models import ConvNorm, ModelConfig
from ifr_jax.runs.checkpoints import read_weights, saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.training.config import RunConfig
from ifr_jax.training.job.loop import train
from ifr_jax.training.job.resume import continued_config
from ifr_jax.training.presets import load_config


def test_a_run_folder(tiny_run):
    assert list(losses(tiny_run)) == list(range(1, 9)) and saved_steps(Run(tiny_run)) == [2, 4, 6, 8]
    assert Run(tiny_run).config(type(tiny_config())) == tiny_config()
    board = EventAccumulator(str(tiny_run / "tensorboard")).Reload()
    assert {event.step: event.value for event in board.Scalars("loss")} == losses(tiny_run)
    first, *_, last = read_metrics(Run(tiny_run))
    assert "fad" not in first and "fad" in last and 0 <= last["data_wait"] <= 1
    assert len(json.loads((tiny_run / "filters.json").read_text())["filters"]) == 16


def test_a_run_resumes_on_another_number_of_devices(rendered, tiny_run, copy):
    cut_back(copy, 4)
    figures = ifr("train", TINY, "--data", rendered / "data", "--out", copy, "train.steps=6", "--json")
    assert figures["step"] == 6 and list(losses(copy)) == list(range(1, 7))
    assert_allclose(list(losses(copy).values()), list(losses(tiny_run).values())[:6], rtol=1e-3)


def test_conflicts_are_named_and_change_nothing(rendered, other_data, copy):
    before = files(copy)
    with pytest.raises(UserError, match=r"optimizer\.rate is 0\.01 there and 0\.5 here"):
        train(tiny_config("optimizer.rate=0.5"), rendered / "data", copy)
    with pytest.raises(UserError, match=r"33 faces of 11 people.* there and 9 faces of 3 people"):
        train(tiny_config(), other_data, copy)
    with Run(copy).claim(), pytest.raises(UserError, match="another job"):
        train(tiny_config(), rendered / "data", copy)
    assert train(tiny_config("train.steps=4"), rendered / "data", copy)["step"] == 8
    assert files(copy) == before


def test_more_steps_and_validation_are_no_conflict(rendered, copy):
    pairs, landmarks = rendered / "pairs.txt", rendered / "landmarks.txt"
    with pytest.raises(UserError, match=r"train\.validation: .*not an aligned crop"):
        train(tiny_config("train.steps=10", f"train.validation=[{pairs}]"), rendered / "data", copy)
    assert saved_steps(Run(copy))[-1] == 8
    validation = f"train.validation=[{{path: {pairs}, landmarks: {landmarks}}}]"
    figures = train(tiny_config("train.steps=10", "train.log_every=5", validation), rendered / "data", copy)
    model = ifr_jax.load(copy)
    assert figures["step"] == 10 and model.encoder.filter_parts is not None
    afterwards = evaluate(model, open_benchmark(pairs, alignment=Alignment(landmarks)))
    assert figures["pairs/eer"] == afterwards.figures["eer"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.batch_size=6", "multiple of the 4 devices"),
        ("train.batch_size=36", "fewer than one batch"),
        ("model.keep=65", "only 64 positions"),
    ],
)
def test_what_cannot_train_is_refused_before_anything_is_written(rendered, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        train(tiny_config(override), rendered / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_with_someone_elses_files_is_left_alone(rendered, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="not a run"):
        train(tiny_config(), rendered / "data", tmp_path)
    assert files(tmp_path) == {tmp_path / "config.yaml": b"mine"}


@pytest.mark.parametrize("name", ["run[1]", "[old] work/run", "a\\b", "**/run", "file/run"])
def test_a_place_that_cannot_hold_checkpoints_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"checkpoints cannot be kept|cannot write in"):
        train(tiny_config(), "data that is never opened", tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


@pytest.mark.parametrize("name", ["report.html", "config.yaml", "run.json", "demo/test/pairs.txt"])
def test_the_demo_writes_over_nothing_of_anothers(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="choose another --out"):
        run_demo(tiny_config(), tmp_path, 16)
    assert files(tmp_path) == {tmp_path / name: b"mine"}


class Thumbnail(nn.Module):
    @nn.compact
    def __call__(self, images, mode):
        return [ConvNorm(4, stride=2)(images[:, ::2, ::2], mode)]


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(rendered, tmp_path):
    """With a backbone and a loss of the user's own, which turns to NaN once the ramp's count falls."""
    config = tiny_config("curriculum={baseline_steps: 0, ramp_steps: 9}", "train.log_every=100")
    extra = {"mine": lambda forward: 0 * jax.numpy.log(forward.keep - 17.5)}  # 49, 37, 28, 21, 16
    with pytest.raises(UserError, match=r"not finite at step 5 .*mine"):
        train(config, rendered / "data", tmp_path, backbone=Thumbnail(), extra_losses=extra)
    model = ifr_jax.load(tmp_path, backbone=Thumbnail())
    assert (model.encoder.weights.step, model.encoder.weights.keep) == (4, 21)
    assert np.isfinite(model.embed(np.zeros((1, 112, 112, 3), np.uint8))).all()
    with pytest.raises(UserError, match="trained with a Thumbnail"):
        ifr_jax.load(tmp_path)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["backbone"] == "Thumbnail"


def test_a_run_starts_from_anothers_weights(rendered, other_data, tiny_run, tmp_path, caplog):
    caplog.set_level("INFO", "ifr_jax")
    config = tiny_config(f"train.init_from={tiny_run}", "train.steps=0")
    for name, data, taken in (("a", rendered / "data", "network and classifier of"), ("b", other_data, "network of")):
        train(config, data, tmp_path / name)
        assert taken in caplog.text
        jax.tree.map(assert_array_equal, *(read_weights(Run(run)).variables for run in (tiny_run, tmp_path / name)))
    everyone = [f"person_{number:04d}" for number in range(11)]
    assert len(Run(tmp_path / "b").manifest().people) == 3
    assert sorted(Run(tmp_path / "b").manifest().trained_on) == Run(tmp_path / "a").manifest().trained_on == everyone
    with pytest.raises(UserError, match="another backbone"):
        train(tiny_config(f"train.init_from={tiny_run}", "model.width=2"), rendered / "data", tmp_path / "c")


def test_who_was_trained_on_is_unknown_unless_every_source_has_names(tiny_run):
    def manifest(*people, **changes):
        return Run(tiny_run).manifest().model_copy(update={"people": list(people), **changes})

    imported, numbered, flat = manifest(data=""), manifest("0000045", "17"), manifest("a.jpg", named=False)
    for source in (imported, numbered, flat):
        child = manifest("Ada").inheriting(source)
        grandchild = manifest("Bob").inheriting(child)
        assert source.trained_on is child.trained_on is grandchild.trained_on is None
        assert grandchild.known_people == ["Bob", "Ada"]
    assert manifest("Cy", "Ada").inheriting(manifest("Bob").inheriting(manifest("Ada"))).trained_on == [
        "Cy",
        "Ada",
        "Bob",
    ]


def as_format_2(run, config):
    """Gives a run the small files that it would have had."""
    values = config.model_dump(mode="json", exclude={"classifier": {"pooled_lengths"}})
    (run / "config.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    kept = Run(run).manifest().model_dump(include={"data", "faces", "people", "template"})
    (run / "run.json").write_text(json.dumps(kept | {"format": 2}))


def test_an_old_run_that_began_from_another_has_seen_unknown_people(copy):
    as_format_2(copy, tiny_config())
    assert len(Run(copy).manifest().trained_on) == 11
    as_format_2(copy, tiny_config("train.init_from=elsewhere"))
    assert Run(copy).manifest().trained_on is None and len(Run(copy).manifest().known_people) == 11


def test_an_old_run_keeps_the_defaults_that_it_was_trained_with(copy):
    command = load_config("casianet", ["classifier.kind=adaface"])
    as_format_2(copy, load_config("casianet", ["classifier.kind=adaface", "classifier.dropout=0.4"]))
    for _ in ("as it was", "and in today's format"):
        continued = continued_config(Run(copy), command)
        assert (continued.classifier.dropout, continued.classifier.pooled_lengths) == (0.4, True)
        assert continued.model_dump() == Run(copy).config(RunConfig).model_dump()
        Run(copy).describe(Run(copy).manifest(), continued)
    assert continued_config(Run(copy), load_config("casianet", ["classifier.dropout=0"])).classifier.dropout == 0


@pytest.mark.parametrize("old", [False, True])
def test_a_config_that_is_cut_at_any_line_is_named_as_damaged(copy, old):
    config = tiny_config("train.validation=[lfw.bin]")
    as_format_2(copy, config) if old else Run(copy).describe(Run(copy).manifest(), config)
    assert Run(copy).config(ModelConfig, "model") == config.model
    lines = (copy / "config.yaml").read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        (copy / "config.yaml").write_text("".join(lines[:count]))
        with pytest.raises(UserError, match=r"config\.yaml is damaged"):
            Run(copy).config(ModelConfig, "model")


def test_what_can_be_made_again_is_made_again(rendered, tiny_run, copy):
    log = (copy / "metrics.jsonl").read_bytes()
    (copy / "metrics.jsonl").write_bytes(log[:-30] + b"\0\xff")
    (copy / "filters.json").write_bytes(b"")
    assert ifr_jax.load(copy).encoder.filter_parts is None
    train(tiny_config(), rendered / "data", copy)
    assert ifr_jax.load(copy).encoder.filter_parts == ifr_jax.load(tiny_run).encoder.filter_parts
    cut_back(copy, 6)
    train(tiny_config(), rendered / "data", copy)
    assert losses(copy) == losses(tiny_run)


def test_a_projection_stays_until_its_removal_is_asked_for(rendered, copy):
    def kind_after(*overrides):
        train(tiny_config(*overrides), rendered / "data", copy)
        return Run(copy).config(RunConfig).projection.kind

    assert kind_after("projection={kind: tpe, steps: 2}") == "tpe"
    before = files(copy)
    assert kind_after() == "tpe" and files(copy) == before
    (copy / "projection.json").write_text("{")
    assert kind_after() == "tpe" and files(copy) == before
    assert kind_after("train.steps=9") == "tpe" and ifr_jax.load(copy).projection is not None
    assert kind_after("projection.kind=null") is None and not (copy / "projection.json").exists()
    assert kind_after() is None


def test_opening_a_run_imports_little(tiny_run):
    program = f"""
import sys
from ifr_jax.runs import filters, folder, projection
run = folder.Run({str(tiny_run)!r})
run.manifest()
assert not {{"jax", "tensorstore"}} & sys.modules.keys()
from ifr_jax.runs.checkpoints import read_weights
read_weights(run)
assert not {{"orbax.checkpoint", "tensorboard", "fsspec"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_fork_equals_a_run_of_its_own(rendered, tiny_run, tmp_path):
    train(tiny_config(f"train.fork_from={tiny_run}", "train.steps=4"), rendered / "data", tmp_path / "fork")
    assert losses(tmp_path / "fork") == {step: losses(tiny_run)[step] for step in (3, 4)}
    with pytest.raises(UserError, match=r"train\.seed is 0 there and 1 here"):
        train(tiny_config(f"train.fork_from={tiny_run}", "train.seed=1"), rendered / "data", tmp_path / "other")


def test_damage_and_newer_formats_are_named(copy):
    shutil.rmtree(copy / "checkpoints/8/network")
    with pytest.raises(UserError, match="checkpoints/8 cannot be read"):
        ifr_jax.load(copy)
    (copy / "run.json").write_text('{"format": 4}')
    with pytest.raises(UserError, match="upgrade ifr_jax"):
        ifr_jax.load(copy)


def test_a_run_of_format_1_opens_and_resumes(rendered, tiny_run, copy):
    """Format 1 had these arrays, fewer config keys and no checksums."""
    cut_back(copy, 6)
    tree = ocp.PyTreeCheckpointHandler().metadata(copy / "checkpoints/6/training").tree
    assert tree.keys() == {"step", "seed", "classes", "optimizer"}
    assert tree["optimizer"][0]["mu"].keys() == {"classes", "network"}
    (copy / "checkpoints/6/meta/metadata").write_text('{"keep": 4}')
    (copy / "run.json").write_text(json.dumps(Run(copy).read_json("run.json") | {"format": 1}))
    (copy / "config.yaml").write_text(TINY.read_text().replace("dropout:", "scale: 64.0, margin: 0.35, dropout:"))
    assert ifr_jax.load(copy).encoder.weights.step == 6
    train(tiny_config(), rendered / "data", copy)
    assert losses(copy) == losses(tiny_run)
