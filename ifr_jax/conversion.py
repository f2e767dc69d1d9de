"""`ifr convert`: a trained model becomes part-based, by training with itself as the teacher."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax import hosts
from ifr_jax.data.prepared import open_prepared
from ifr_jax.data.samplers import held_out_people
from ifr_jax.encoders.convention import Given
from ifr_jax.encoders.onnx_file import is_onnx
from ifr_jax.errors import UserError
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.interop.importing import import_weights
from ifr_jax.models import Backbone
from ifr_jax.recognizer import Recognizer, load
from ifr_jax.report.study import STRICT_FAR, study
from ifr_jax.runs.checkpoints import saved_steps
from ifr_jax.runs.folder import Run
from ifr_jax.similarity import unit
from ifr_jax.training.config import RunConfig
from ifr_jax.training.devices import start_devices
from ifr_jax.training.job.batches import check_data
from ifr_jax.training.job.loop import train
from ifr_jax.training.presets import load_config

_SOURCE = "source"  # the folder, in the run, of an imported model file
_COMPARED_FACES, _SWAPPED_PEOPLE = 2000, 40
_LEAST_AGREEMENT = 0.9
_ALLOWED_LOSS = {
    "tar_clean_1e-3": 0.01,
    "tar_in_source_gallery_1e-3": 0.01,
    "tar_mask_1e-3": 0.0,
    "tar_sunglasses_1e-3": 0.0,
    "agreement_mask": 0.0,
    "agreement_sunglasses": 0.0,
    "pointing": 0.05,
    "purity": 0.05,
}
_LABELS = {
    "agreement": "agreement with the source",
    "agreement_mask": "  when masked",
    "agreement_sunglasses": "  in sunglasses",
    "tar_clean_1e-3": "TAR at FAR 0.1%",
    "tar_in_source_gallery_1e-3": "  in the source's gallery",
    "tar_mask_1e-3": "  one face masked",
    "tar_sunglasses_1e-3": "  one face in sunglasses",
    "pointing": "swap test: pointing",
    "purity": "swap test: purity",
}

_log = logging.getLogger(__name__)


def convert(
    model: str | os.PathLike,
    data: str | Path,
    out: str | os.PathLike,
    config: RunConfig | None = None,
    *,
    backbone: Backbone | None = None,
    bgr: bool | None = None,
    mean: float | Sequence[float] | None = None,
    deviation: float | Sequence[float] | None = None,
) -> dict[str, Any]:
    """Converts a run, or a file that `import_weights` reads, on prepared `data`. The same call resumes.

    Args:
        config: by default the preset `convert`.
        backbone, bgr, mean, deviation: as for `ifr_jax.load`.

    Returns:
        The `step`; the figures of the `source` and the `result` on the faces that were held out; and in `worse` those
        in which the result falls short.
    """
    start_devices()
    config, run, prepared = config or load_config("convert"), Run(out), open_prepared(data)
    if not config.loss.distill:
        raise UserError("a conversion learns from its source: set loss.distill above 0, or use `ifr train`")
    with hosts.together():
        check_data(prepared, config)
        source = _source_run(model, run, Given(bgr, mean, deviation), backbone) if hosts.is_first() else None
    source = hosts.exchange(source)[0]
    config = config.model_copy(update={"train": config.train.model_copy(update={"init_from": source})})
    figures: dict[str, Any] = {"step": train(config, data, out, backbone=backbone)["step"]}
    pairs = AllPairs(prepared, held_out_people(prepared, config.train.held_out), _COMPARED_FACES)
    with hosts.together():
        if hosts.is_first() and len(pairs.faces):
            figures |= compare(load(source, backbone=backbone), load(out, backbone=backbone), pairs)
    return hosts.exchange(figures)[0]


def _source_run(model: str | os.PathLike, run: Run, given: Given, backbone: Backbone | None) -> str:
    """The run to start from. A file is imported into the new run, which then needs it no more."""
    run.check_output()
    if not is_onnx(model) and not Path(model).is_file() and Run(model).exists():
        if Run(model).path == run.path:
            raise UserError(f"{model} is the source itself: choose another --out")
        given.refuse_for(model)
        source = str(model)
    else:
        source = f"{str(run.name).rstrip('/')}/{_SOURCE}"
        if not (Run(source).exists() and saved_steps(Run(source))):
            if run.exists():
                raise UserError(f"{run.name} is a run that does not come from {model}: choose another --out")
            if fed := import_weights(model, source, **vars(given)).get("input"):
                _log.info("%s is fed %s.", model, fed)
        elif not _could_come_from(load(source), model, given):
            raise UserError(f"{run.name} comes from another model than {model}, or another input: choose another --out")
    if run.exists() and saved_steps(run) and load(source, backbone=backbone).fingerprint not in run.manifest().sources:
        raise UserError(f"{run.name} comes from other weights than {model} has now: choose another --out")
    return source


def _could_come_from(imported: Recognizer, model: str | os.PathLike, given: Given) -> bool:
    """A local file that has gone cannot say otherwise."""
    if "://" not in str(model) and not Path(model).exists():
        return True
    if is_onnx(model):
        return load(model, **vars(given)).fingerprint in imported.sources
    with tempfile.TemporaryDirectory() as again:
        import_weights(model, again, **vars(given))
        return load(again).fingerprint == imported.fingerprint


def compare(source: Recognizer, result: Recognizer, pairs: AllPairs) -> dict[str, Any]:
    """Both models' figures, without mirrors. Faces without names give only the agreement."""
    studies = {
        name: study(model, pairs, 0, _SWAPPED_PEOPLE, mirror=False)
        for name, model in (("source", source), ("result", result))
    }
    wanted, figures = studies["source"].features["clean"], {}
    for name, found in studies.items():
        own = {
            f"agreement_{condition}".removesuffix("_clean"): float((unit(features) * unit(wanted)).sum(1).mean())
            for condition, features in found.features.items()
        }
        if pairs.has_both_kinds:
            own["tar_in_source_gallery_1e-3"] = float(pairs.roc(wanted, found.features["clean"]).tar_at(STRICT_FAR))
        figures[name] = {key: value for key in _LABELS if (value := (found.figures | own).get(key)) is not None}
    before, after = figures["source"], figures["result"]
    worse = [
        key for key, allowed in _ALLOWED_LOSS.items() if key in before and after[key] < before[key] - allowed - 1e-6
    ]
    counts = {"faces": len(pairs.faces), "matching_pairs": int(np.sum(pairs.same))}
    return counts | figures | {"worse": worse + ["agreement"] * (after["agreement"] < _LEAST_AGREEMENT)}


def describe(figures: dict[str, Any]) -> str:
    if "result" not in figures:
        return "No faces were held out, so the result has not been compared with its source."
    lines = [f"On {figures['faces']:,} faces that were held out, with {figures['matching_pairs']:,} matching pairs:"]
    lines.append(f"{'':28}{'source':>8}{'result':>8}")
    for key, before in figures["source"].items():
        style = ".3f" if key.startswith("agreement") else ".1%"
        mark = "  WORSE" * (key in figures["worse"])
        lines.append(f"{_LABELS[key]:28}{before:8{style}}{figures['result'][key]:8{style}}{mark}")
    if not figures["matching_pairs"]:
        lines.append("TAR and the swap test need named people with two faces or more.")
    if figures["worse"]:
        lines.append("The result is worse than its source where marked. Try more faces or steps, or a lower loss.fad.")
    return "\n".join(lines)
