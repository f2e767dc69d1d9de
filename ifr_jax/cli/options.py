"""Arguments that several commands share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ifr_jax import process

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A trained run.")]
ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset, such as lfw_cpu, or a YAML file.")]
DataOption = Annotated[str, typer.Option("--data", metavar="DATA", help="What `ifr prepare` wrote.")]
PartOption = Annotated[
    list[str] | None,
    typer.Option("--part", metavar="PART", help='Use only this part: eyes, nose, "all but the mouth". Repeatable.'),
]
OverridesArgument = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")]


def load_model(run: str, parts: Sequence[str] | None) -> "Recognizer":
    from ifr_jax.recognizer import load

    process.tune_cpu()
    return load(run).using_parts(parts) if parts else load(run)
