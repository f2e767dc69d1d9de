"""`ifr demo`: render, prepare, train, evaluate, report and verify, through the same functions as real data."""

import logging
from pathlib import Path
from typing import Any

from ifr_jax.calibrating import calibrate
from ifr_jax.data.faces import Alignment
from ifr_jax.data.prepare import prepare
from ifr_jax.data.prepared import open_prepared
from ifr_jax.demo.folders import write_pairs, write_people
from ifr_jax.errors import UserError
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.recognizer import load
from ifr_jax.report.page import write_report
from ifr_jax.runs.folder import Run
from ifr_jax.training.config import RunConfig
from ifr_jax.training.job.loop import train

_log = logging.getLogger(__name__)


def run_demo(config: RunConfig, out: Path, people: int = 400) -> dict[str, Any]:
    """`out` becomes the trained run, with `report.html`; the faces and the untrained run go in `out/demo`."""
    work = out / "demo"
    _check_out(out, people)
    last = people + people // 4
    groups = {"train": (range(people), 5), "test": (range(people, last), 5), "calibration": (range(last, last + 60), 4)}
    _log.info("Rendering synthetic faces: %d people to train on, %d others to test.", people, people // 4)
    for name, (numbers, faces_each) in groups.items():
        write_people(work / name, numbers, faces_each)
        prepare(work / name / "images", work / name / "data", alignment=Alignment(work / name / "landmarks.txt"))
    write_pairs(work / "test/pairs.txt", *groups["test"])

    _log.info("Training. It compiles first.")
    train(config, work / "train/data", out)
    no_steps = config.model_copy(update={"train": config.train.model_copy(update={"steps": 0})})
    train(no_steps, work / "train/data", work / "untrained")

    _log.info("Evaluating, and writing the report.")
    aligned = Alignment(work / "test/landmarks.txt")
    pairs = open_benchmark(work / "test/pairs.txt", alignment=aligned)
    trained, untrained = (evaluate(load(run), pairs).figures for run in (out, work / "untrained"))
    write_report([out, work / "untrained"], work / "test/data", out / "report.html", faces=128, swap=40)

    _log.info("Calibrating on 60 more people, and verifying two pairs.")
    calibrate(model := load(out), work / "calibration/data")
    (a, b, *_), (stranger, *_) = (sorted(folder.iterdir()) for folder in sorted((work / "test/images").iterdir())[:2])
    model.explain(a, b, alignment=aligned).save(work / "why.png")
    return {
        "synthetic": True,
        "accuracy": trained["accuracy"],
        "untrained_accuracy": untrained["accuracy"],
        "eer": trained["eer"],
        "pairs": trained["pairs"],
        "people": people // 4,
        "report": str(out / "report.html"),
        "one_person": str(model.verify(a, b, alignment=aligned)),
        "two_people": str(model.verify(a, stranger, alignment=aligned)),
        "picture": str(work / "why.png"),
    }


def _check_out(out: Path, people: int) -> None:
    """The demo writes only over what an earlier demo has left."""
    Run(out).check_output()
    earlier, data = (out / "demo/train/images/person_0000").is_dir(), out / "demo/train/data"
    if not earlier and (found := [name for name in ("run.json", "report.html", "demo") if (out / name).exists()]):
        raise UserError(f"{out} is not a demo, but has a {found[0]}: choose another --out")
    if data.exists() and (before := len(open_prepared(data).people)) != people:
        raise UserError(f"{out} holds a demo of {before} people: give --people {before}, or another --out")
