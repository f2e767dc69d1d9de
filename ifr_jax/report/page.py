"""`ifr report`: runs side by side, in one HTML file that needs nothing else."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from tqdm import tqdm

from ifr_jax.data.prepared import Prepared, open_prepared
from ifr_jax.geometry.parts import CENTRES
from ifr_jax.interpret.analysis import Analysis
from ifr_jax.recognizer import Recognizer, load
from ifr_jax.report import curves
from ifr_jax.report.faces import change_figure, explanation_figure, heat_figure, peaks_figure
from ifr_jax.report.measures import MEASURES
from ifr_jax.report.study import Study, matching_pairs, study
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.training.metric import TERMS

_LEARNING_CURVES = ("loss", "identity", *TERMS, "sad_response", "sad_filter", "fad", "anchor", "silence")


def write_report(runs: Sequence[str | os.PathLike], data: str | Path, out: Path, faces: int = 1000) -> None:
    """Studies each run on prepared `data`, whose people it should never have seen."""
    prepared, models = open_prepared(data), [load(run) for run in runs]
    out.parent.mkdir(parents=True, exist_ok=True)
    studies = [study(model, prepared, faces) for model in tqdm(models, unit="run", delay=2)]
    logs = [read_metrics(Run(run)) for run in runs]
    logged = dict.fromkeys(key for log in logs for row in log for key in row)
    plotted = [key for key in _LEARNING_CURVES if key in logged] + [k for k in logged if k.endswith("/accuracy")]
    columns = [
        {"name": str(run), "colour": to_hex(f"C{index}"), **_column(model, result, prepared)}
        for index, (run, model, result) in enumerate(zip(runs, models, studies, strict=True))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ifr_jax.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        data=str(data),
        faces=min(faces, len(prepared)),
        people=len(prepared.people),
        runs=columns,
        measures=MEASURES,
        learning={key: _embed(curves.learning_figure(logs, key)) for key in plotted},
        rocs={
            name: _embed(curves.roc_figure([result.rocs for result in studies], name))
            for name in ("clean", "mask", "sunglasses")
        },
    )
    out.write_text(page, encoding="utf-8", errors="replace")


def _column(model: Recognizer, result: Study, data: Prepared) -> dict[str, Any]:
    return {
        "step": model.weights.step,
        "seen": len(set(model.people) & set(data.people)),
        "figures": result.figures,
        "pictures": _pictures(model, result.analysis, data) if result.analysis else None,
    }


def _pictures(model: Recognizer, analysis: Analysis, data: Prepared) -> dict[str, Any]:
    shown, crop = next(data.sample(5)).images, model.config.crop
    filters = [
        int(np.linalg.norm(analysis.locations - CENTRES[part], axis=1).argmin())
        for part in ("left eye", "right eye", "nose", "mouth")
    ]
    first, second = matching_pairs(data, 1)[0]
    examples = []
    for pair in ((first, second), (first, np.flatnonzero(data.labels != data.labels[first])[0])):
        (a, b), labels, _ = data.read(pair)
        figure = explanation_figure(a, b, model.explain(a, b), crop)
        examples.append({"people": [data.people[label] for label in labels], "figure": _embed(figure)})
    return {
        "peaks": _embed(peaks_figure(analysis)),
        "heat": _embed(heat_figure(shown, model.responses(shown), analysis.locations, filters, crop)),
        "change": _embed(change_figure(analysis)),
        "examples": examples,
    }


def _embed(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
