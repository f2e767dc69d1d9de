"""`ifr report`: models side by side, in one HTML file that needs nothing else."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ifr_jax.data.faces import Face
from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import UserError
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.evaluation.occluders import occlude
from ifr_jax.figures import render
from ifr_jax.files import check_output, write_file
from ifr_jax.geometry.parts import CENTRES
from ifr_jax.recognizer import Recognizer, load
from ifr_jax.report import curves
from ifr_jax.report.faces import change_figure, heat_figure, mistakes_figure, peaks_figure
from ifr_jax.report.measures import MEASURES, warnings
from ifr_jax.report.study import Study, open_pairs, study

if TYPE_CHECKING:
    from ifr_jax.models import Backbone

_NOT_LOSSES = ("step", "rate", "gradient_norm", "faces_per_second", "data_wait")
_WORST = 4

Model = str | os.PathLike | Recognizer


def write_report(
    runs: Model | Sequence[Model],
    data: str | Path,
    out: str | Path,
    faces: int = 1000,
    *,
    swap: int | None = None,
    deletion: int = 0,
    backbone: "Backbone | None" = None,
) -> None:
    """Studies each model, or its path, on prepared `data`, whose people it should never have seen.

    The page holds some of their faces and names, so only its owner can read it.
    """
    check_output(out, (".html", ".htm"))
    given = [runs] if isinstance(runs, Model) else list(runs)
    if not given:
        raise UserError("a report needs a model: give one or more")
    models = [run if isinstance(run, Recognizer) else load(run, backbone=backbone) for run in given]
    pairs = open_pairs(open_prepared(data))
    studies = [study(model, pairs, faces, swap, deletion) for model in models]
    logs = [_log(model) for model in models]
    logged = dict.fromkeys(["loss"] * any(logs) + [key for log in logs for row in log for key in row])
    plotted = [key for key in logged if key not in _NOT_LOSSES and ("/" not in key or key.endswith("/accuracy"))]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ifr_jax.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        data=str(data),
        faces=len(pairs.faces),
        people=len(np.unique(pairs.labels)),
        runs=[_column(*each, pairs) for each in zip(range(len(models)), models, studies, strict=True)],
        measures=MEASURES,
        learning={key: _embed(curves.learning_figure(logs, key)) for key in plotted},
        rocs={
            name: _embed(curves.roc_figure([result.rocs for result in studies], name))
            for name in ("clean", "mask", "sunglasses")
        },
    )
    write_file(out, page.encode(errors="replace"), private=True)


def _log(model: Recognizer) -> list[dict[str, float]]:
    if model.encoder.run is None:
        return []
    from ifr_jax.runs.metrics import read_metrics

    return read_metrics(model.encoder.run)


def _column(index: int, model: Recognizer, result: Study, pairs: AllPairs) -> dict[str, Any]:
    scores = pairs.scores(result.features["clean"], result.features["clean"])
    kinds = {"false matches": np.where(pairs.same, np.inf, -scores), "misses": np.where(pairs.same, scores, np.inf)}
    worst = {
        kind: [(_faces(pairs, pair), scores[pair]) for pair in np.argsort(order)[:_WORST] if np.isfinite(order[pair])]
        for kind, order in kinds.items()
    }
    a, b = _faces(pairs, int(pairs.same.argmax()))
    masked = Face(occlude(b.image[None], np.asarray(b.landmarks)[None], "mask")[0], b.landmarks, f"{b.name}, masked")
    examples = {
        "A match": (a, b),
        "The same, masked": (a, masked),
        "The worst false match": worst["false matches"][0][0],
    }
    return {
        "name": model.name,
        "about": model.input or f"step {model.encoder.step}",
        "colour": curves.colour(index),
        "figures": result.figures,
        "warnings": warnings(result.figures),
        "mistakes": _embed(mistakes_figure(worst)),
        "examples": {title: _embed(model.explain(pair[0], pair[1]).figure(), 90) for title, pair in examples.items()},
        "pictures": _filter_pictures(model, result, pairs) if result.analysis else None,
    }


def _faces(pairs: AllPairs, pair: int) -> list[Face]:
    images, labels, landmarks = pairs.data.read(pairs.faces[[pairs.first[pair], pairs.second[pair]]])
    return [Face(images[side], landmarks[side], pairs.data.people[labels[side]]) for side in range(2)]


def _filter_pictures(model: Recognizer, result: Study, pairs: AllPairs) -> dict[str, str]:
    shown, analysis = next(pairs.data.sample(5)).images, result.analysis
    filters = [
        int(np.linalg.norm(analysis.locations - CENTRES[part], axis=1).argmin())
        for part in ("left eye", "right eye", "nose", "mouth")
    ]
    return {
        "peaks": _embed(peaks_figure(analysis)),
        "heat": _embed(heat_figure(shown, model.responses(shown), analysis.locations, filters, model.encoder.box)),
        "change": _embed(change_figure(analysis)),
    }


def _embed(figure: Figure, dpi: int = 120) -> str:
    return "data:image/png;base64," + base64.b64encode(render(figure, "png", dpi)).decode()
