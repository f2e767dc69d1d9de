"""The `ifr` command. Commands import the library only once they run, so that `--help` is instant."""

import logging
import sys
from typing import Annotated

import typer

from ifr_jax.cli.bench import bench
from ifr_jax.cli.check import check
from ifr_jax.cli.demo import demo
from ifr_jax.cli.dry_run import dry_run
from ifr_jax.cli.evaluate import evaluate
from ifr_jax.cli.galleries import embed, enroll, search
from ifr_jax.cli.interop import export, import_
from ifr_jax.cli.options import with_model_options
from ifr_jax.cli.pair import calibrate, explain, verify
from ifr_jax.cli.prepare import prepare
from ifr_jax.cli.report import analyse, report
from ifr_jax.cli.train import convert, train
from ifr_jax.errors import UserError, exit_status

app = typer.Typer(
    help="Interpretable face recognition in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
for command in (verify, explain, embed, enroll, search, calibrate, analyse, report):
    app.command()(with_model_options(command))
app.command("eval")(with_model_options(evaluate))
app.command()(prepare)
app.command()(with_model_options(convert, dtype=False))
app.command()(train)
app.command()(dry_run)
app.command("import")(with_model_options(import_, dtype=False))
app.command()(export)
app.command()(check)
app.command()(bench)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ifr_jax {version('ifr_jax')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    log = logging.getLogger("ifr_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    others = logging.StreamHandler()  # these log a failed write's traceback many times over before they raise
    others.addFilter(lambda record: record.name not in ("absl", "asyncio", "gcsfs"))
    logging.basicConfig(handlers=[others])
    # tensorstore's other writes then answer to an event loop that orbax has closed.
    sys.unraisablehook = lambda lost: None if "loop is closed" in str(lost.exc_value) else sys.__unraisablehook__(lost)
    try:
        app(prog_name="ifr")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(exit_status(error))
