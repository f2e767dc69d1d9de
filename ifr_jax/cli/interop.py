from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ifr_jax.cli.options import RunArgument
from ifr_jax.cli.output import JsonFlag, show


def import_(
    weights: Annotated[Path, Argument(metavar="WEIGHTS", help="A .pt or safetensors file of an IResNet.")],
    out: Annotated[str, Option(metavar="RUN", help="The new run's folder.")],
    as_json: JsonFlag = False,
) -> None:
    """Make a run of arcface_torch's weights."""
    from ifr_jax.interop.importing import import_weights

    found = import_weights(weights, out)
    text = f"{out}: {found['backbone']}, embeddings of {found['filters']}, {found['parameters']:,} parameters"
    show(found | {"out": out}, text, as_json)


def export(
    run: RunArgument,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Or FILE.stablehlo, for jax.export.")],
    mirror: Annotated[bool, Option("--mirror", help="Add each face's mirror image, at twice the work.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's network as ONNX or StableHLO."""
    from ifr_jax.interop.exporting import export_run

    written = export_run(run, out, mirror=mirror)
    show(
        written | {"out": str(out)}, f"{out}: embeddings of {written['size']}, {written['bytes'] / 1e6:.1f} MB", as_json
    )
