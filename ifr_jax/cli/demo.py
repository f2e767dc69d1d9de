from pathlib import Path
from typing import Annotated

from typer import Option

from ifr_jax import process
from ifr_jax.cli.options import OverridesArgument
from ifr_jax.cli.output import JsonFlag, show

_SUMMARY = """\
Accuracy on {pairs} pairs of {people} people that training never saw:
  trained    {accuracy:.1%}
  untrained  {untrained_accuracy:.1%}
The faces are synthetic, so this shows that everything works, not how well it recognises real people.
What the filters learned: {report}
Two pictures of one person:
  {one_person}.
  Why: {picture}
Pictures of two people:
  {two_people}."""


def demo(
    overrides: OverridesArgument = None,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")] = Path("runs/demo"),
    people: Annotated[int, Option(min=16, max=9000, metavar="N", help="People to train on.")] = 400,
    as_json: JsonFlag = False,
) -> None:
    """Train, explain and verify on rendered faces. Nothing is downloaded."""
    from ifr_jax.demo.tour import run_demo
    from ifr_jax.training.presets import load_config

    config = load_config("demo", overrides or ())
    process.tune_cpu(config.train.batch_size, config.device_multiple)
    figures = run_demo(config, out, people)
    show(figures, _SUMMARY.format(**figures), as_json)
