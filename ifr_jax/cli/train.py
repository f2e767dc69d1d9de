import contextlib
from typing import Annotated

import typer

from ifr_jax import process
from ifr_jax.cli.cluster import ClusterFlag, CoordinatorOption, HostOption, HostsOption, joined
from ifr_jax.cli.options import ConfigArgument, DataOption, OverridesArgument
from ifr_jax.cli.output import JsonFlag, show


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
    from ifr_jax.hosts import is_first, together
    from ifr_jax.training.presets import load_config

    alone = not cluster and (coordinator, hosts, host) == (None, None, None)
    with contextlib.nullcontext() if alone else joined(coordinator, hosts, host, cluster):
        with contextlib.nullcontext() if alone else together():
            resolved = load_config(config, overrides or ())
        if alone:
            process.tune_cpu(resolved.train.batch_size // resolved.train.device_multiple)

        from ifr_jax.training.job import loop

        figures = loop.train(resolved, data, out)
        loss = f", loss {figures['loss']:.4f}" if "loss" in figures else ""
        if is_first():
            show(figures, f"{out}: step {figures['step']}{loss}", as_json)
