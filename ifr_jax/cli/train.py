import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ifr_jax import process
from ifr_jax.cli.cluster import ClusterFlag, CoordinatorOption, HostOption, HostsOption, joined
from ifr_jax.cli.options import ConfigArgument, DataOption, Model, OverridesArgument
from ifr_jax.cli.output import JsonFlag, show

if TYPE_CHECKING:
    from ifr_jax.training.config import RunConfig


def train(
    config: ConfigArgument,
    data: DataOption,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run's folder.")],
    overrides: OverridesArgument = None,
    coordinator: CoordinatorOption = None,
    hosts: HostsOption = None,
    host: HostOption = None,
    cluster: ClusterFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a network. The same command resumes it."""
    from ifr_jax.hosts import is_first

    with _job(config, overrides, coordinator, hosts, host, cluster) as resolved:
        from ifr_jax.training.job import loop

        figures = loop.train(resolved, data, out)
        loss = f", loss {figures['loss']:.4f}" if "loss" in figures else ""
        if is_first():
            show(figures, f"{out}: step {figures['step']}{loss}", as_json)


def convert(
    model: Annotated[Model, typer.Argument(metavar="MODEL", parser=Model, help="A run, or what `ifr import` reads.")],
    data: DataOption,
    out: Annotated[str, typer.Option(metavar="RUN", help="The new run's folder.")],
    overrides: OverridesArgument = None,
    config: Annotated[
        str, typer.Option(metavar="NAME", help="A preset, such as convert_strict, or a file.")
    ] = "convert",
    coordinator: CoordinatorOption = None,
    hosts: HostsOption = None,
    host: HostOption = None,
    cluster: ClusterFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a trained model part-based and robust to occlusion. The faces need no names. The same command resumes."""
    from ifr_jax.hosts import is_first

    with _job(config, overrides, coordinator, hosts, host, cluster) as resolved:
        from ifr_jax import conversion

        figures = conversion.convert(model.path, data, out, resolved, **model.options)
        if is_first():
            show(figures, f"{out}: step {figures['step']}\n{conversion.describe(figures)}", as_json)


@contextlib.contextmanager
def _job(
    config: str,
    overrides: list[str] | None,
    coordinator: str | None,
    hosts: int | None,
    host: int | None,
    cluster: bool,
) -> Iterator["RunConfig"]:
    """The config, with this process tuned for it or joined to the other hosts."""
    from ifr_jax.hosts import together
    from ifr_jax.training.presets import load_config

    alone = not cluster and (coordinator, hosts, host) == (None, None, None)
    with contextlib.nullcontext() if alone else joined(coordinator, hosts, host, cluster):
        with contextlib.nullcontext() if alone else together():
            resolved = load_config(config, overrides or ())
        if alone:
            process.tune_cpu(resolved.train.batch_size, resolved.device_multiple)
        yield resolved
