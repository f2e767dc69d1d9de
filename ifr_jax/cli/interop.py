from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ifr_jax.cli.options import Model
from ifr_jax.cli.output import JsonFlag, show


def import_(
    weights: Annotated[
        Model,
        Argument(metavar="MODEL", parser=Model, help="A .onnx file, hf://..., or an IResNet's .pt or safetensors."),
    ],
    out: Annotated[str, Option(metavar="RUN", help="The new run's folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Make a trainable run of an ONNX recogniser, or of arcface_torch's weights."""
    from ifr_jax.interop.importing import import_weights

    found = import_weights(weights.path, out, **weights.options)
    text = f"{out}: {found['backbone']}, embeddings of {found['filters']}, {found['parameters']:,} parameters"
    show(found | {"out": out}, text + (f"; the file is fed {found['input']}" if "input" in found else ""), as_json)


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A trained, converted or imported run.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Or FILE.stablehlo, for jax.export.")],
    mirror: Annotated[bool, Option("--mirror", help="Add each face's mirror image, at twice the work.")] = False,
    parts: Annotated[bool, Option("--parts", help="A converted run: also give `visibility` and `parts`.")] = False,
    force: Annotated[bool, Option("--force", help="Replace a file that holds another model.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's network as ONNX or StableHLO."""
    from ifr_jax.interop.exporting import export_run

    written = export_run(run, out, mirror=mirror, parts=parts, force=force)
    show(
        written | {"out": str(out)}, f"{out}: embeddings of {written['size']}, {written['bytes'] / 1e6:.1f} MB", as_json
    )
