"""Arguments that several commands share."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ifr_jax import process

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer


@dataclasses.dataclass
class Model:
    """A MODEL argument, with the options of `ifr_jax.load` that the user gave."""

    path: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


_MODEL = "A run, a .onnx file, or hf://OWNER/REPO/FILE.onnx."
RunArgument = Annotated[Model, typer.Argument(metavar="MODEL", parser=Model, help=_MODEL)]
ModelsArgument = Annotated[list[Model], typer.Argument(metavar="MODEL...", parser=Model, help=_MODEL)]
ConfigArgument = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset, such as lfw_cpu, or a YAML file.")]
DataOption = Annotated[str, typer.Option("--data", metavar="DATA", help="What `ifr prepare` wrote.")]
PartOption = Annotated[
    list[str] | None,
    typer.Option("--part", metavar="PART", help='Use only this part: eyes, nose, "all but the mouth". Repeatable.'),
]
OverridesArgument = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")]

_INPUT_OPTIONS = {
    "bgr": Annotated[bool | None, typer.Option("--bgr/--rgb", help="ONNX: its order of channels.  [default: rgb]")],
    "mean": Annotated[str | None, typer.Option(metavar="M[,M,M]", help="ONNX: it takes (pixel - mean) / deviation.")],
    "deviation": Annotated[
        str | None, typer.Option("--deviation", "--std", metavar="D[,D,D]", help="By default the graph shows both.")
    ],
}
_DTYPE_OPTION = {
    "dtype": Annotated[
        Literal["float32", "bfloat16"] | None,
        typer.Option(help="What a run computes in.  [default: float32 on a CPU, else bfloat16]"),
    ]
}


def with_model_options(command: Callable[..., None], *, dtype: bool = True) -> Callable[..., None]:
    """`command`, with the options that every MODEL has. Their values reach it inside its `Model` arguments."""
    added: dict[str, Any] = _INPUT_OPTIONS | (_DTYPE_OPTION if dtype else {})

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        given = {name: value for name in added if (value := arguments.pop(name)) is not None}
        given |= {name: given[name].split(",") for name in ("mean", "deviation") if name in given}
        for value in arguments.values():
            for model in value if isinstance(value, list) else [value]:
                if isinstance(model, Model):
                    model.options = given
        command(**arguments)

    own = list(inspect.signature(command).parameters.values())
    more = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=added[name]) for name in added
    ]
    wrapped.__signature__ = inspect.Signature(own + more)  # type: ignore[attr-defined]
    wrapped.__annotations__ = command.__annotations__ | added
    return wrapped


def load_model(model: Model, parts: Sequence[str] | None = None) -> "Recognizer":
    from ifr_jax.encoders.onnx_file import is_onnx
    from ifr_jax.recognizer import check_is_run, load

    if not is_onnx(model.path):
        check_is_run(model.path)
        process.tune_cpu()
    loaded = load(model.path, **model.options)
    if loaded.input:
        print(f"{loaded.name} is fed {loaded.input}.", file=sys.stderr)
    return loaded.using_parts(parts) if parts else loaded
