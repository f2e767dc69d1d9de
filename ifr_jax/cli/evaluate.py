from pathlib import Path
from typing import Annotated, Literal

import typer

from ifr_jax.cli.alignment import CropsOption, DetectOption, DetectorOption, LandmarksOption
from ifr_jax.cli.options import PartOption, RunArgument, load_model
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.figures import check_figure, save_figure


def evaluate(
    run: RunArgument,
    benchmark: Annotated[Path, typer.Argument(help="A pair list, a .bin, or a CFP, AR or IJB folder.")],
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The images' folder, if not beside the lists.")
    ] = None,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    occluder: Annotated[
        Literal["rectangle", "mask", "sunglasses"] | None,
        typer.Option(help="Cover the second face of each pair, or every face of a template."),
    ] = None,
    cover_both: Annotated[bool, typer.Option("--cover-both", help="Cover both faces of each pair.")] = False,
    part: PartOption = None,
    mirror: Annotated[bool, typer.Option(help="Embed each face together with its mirror image.")] = True,
    natural_occlusion: Annotated[
        bool, typer.Option("--natural-occlusion", help="IJB: only the faces labelled as occluded.")
    ] = False,
    scoring: Annotated[
        Literal["insightface", "paper"] | None,
        typer.Option(help="IJB: how templates are compared. Default: insightface for all of B or C, else paper."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the ROC and CMC curves into this file.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Keep the embeddings for the next evaluation.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Measure a model on a benchmark: accuracy, EER, TAR at FAR and ranks."""
    check_figure(plot)
    from ifr_jax.cache import cache_folder
    from ifr_jax.data.faces import Alignment
    from ifr_jax.evaluation import benchmarks
    from ifr_jax.evaluation.describing import describe

    opened = benchmarks.open_benchmark(
        benchmark,
        images=images,
        alignment=Alignment(landmarks, crops, detect, detector),
        scoring=scoring,
        natural_occlusion=natural_occlusion,
    )
    check_figure(plot, inputs=[benchmark, *getattr(opened.faces, "files", ())])
    model = load_model(run, part)
    folder = cache_folder("embeddings") if cache else None
    result = benchmarks.evaluate(model, opened, occluder=occluder, cover_both=cover_both, mirror=mirror, cache=folder)
    figures = result.figures | {"read": opened.reading, "input": model.input} | ({"parts": part} if part else {})
    show(figures, describe(figures), as_json)
    if plot:
        from ifr_jax.evaluation.plots import curves_figure

        save_figure(curves_figure(result), plot)
