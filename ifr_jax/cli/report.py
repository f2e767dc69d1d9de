"""The commands that study models on a data set."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ifr_jax.cli.options import DataOption, Model, ModelsArgument, RunArgument, load_model
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.files import check_output

FacesOption = Annotated[int, Option(min=2, metavar="N", help="Faces to take peaks and feature change from.")]
SwapOption = Annotated[
    int | None, Option(min=0, metavar="PEOPLE", help="For the swap test.  [default: 120, or 24 by perturbation]")
]
DeletionOption = Annotated[int, Option(min=0, metavar="PAIRS", help="Also test explanations by deletion.")]


def analyse(
    run: RunArgument,
    data: DataOption,
    faces: FacesOption = 1000,
    swap: SwapOption = None,
    deletion: DeletionOption = 0,
    mirror: Annotated[bool, Option(help="Add each face's mirror image.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Measure TAR under occlusion, and whether the explanations are true."""
    model = load_model(run)
    from ifr_jax.data.prepared import open_prepared
    from ifr_jax.report.measures import describe
    from ifr_jax.report.study import open_pairs, study

    figures = study(model, open_pairs(open_prepared(data)), faces, swap, deletion, mirror).figures
    show(figures, "\n".join(describe(figures)), as_json)


def report(
    runs: ModelsArgument,
    data: DataOption,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    faces: FacesOption = 1000,
    swap: SwapOption = None,
    deletion: DeletionOption = 0,
) -> None:
    """Write those measures and their pictures as one HTML file, with models side by side."""
    check_output(out, (".html", ".htm"))
    from ifr_jax.encoders.onnx_file import is_onnx

    def own_options(model: Model) -> Model:
        """Among several models, a dtype is the runs' and an input convention the ONNX files'."""
        options = {name: value for name, value in model.options.items() if (name == "dtype") != is_onnx(model.path)}
        return Model(model.path, options) if len(runs) > 1 else model

    models = [load_model(own_options(model)) for model in runs]
    from ifr_jax.report.page import write_report

    write_report(models, data, out, faces, swap=swap, deletion=deletion)
    print(out)
