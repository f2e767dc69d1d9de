from typing import Annotated, Literal

from typer import Option

from ifr_jax.cli.options import ConfigArgument, OverridesArgument
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.errors import UserError

_SUMMARY = """\
The step lowers for {devices} x {platform}, in {dtype}, with {faces_per_device} faces on each device.
  parameters  {network_parameters:,} in the network; {classifier_parameters:,} in the classifier of {people:,} people
For each device and step:
  memory      about {memory:.2f} GB, of which {state:.2f} GB is weights and optimiser state
  arithmetic  {gigaflops:,.1f} GFLOP
  LMF         {lmf:,.1f} MB moved, in its passes over the maps
  traffic     {megabytes:,.1f} MB sent, in {collectives} collectives
The memory is the CPU compiler's plan of this program, and likely on the high side."""


def dry_run(
    config: ConfigArgument,
    platform: Annotated[Literal["tpu", "cuda", "cpu"], Option(help="What the job is to run on.")],
    overrides: OverridesArgument = None,
    devices: Annotated[int, Option(min=1, max=256, metavar="N", help="On all hosts together.")] = 1,
    data: Annotated[str | None, Option("--data", metavar="DATA", help="What `ifr prepare` wrote.")] = None,
    people: Annotated[int | None, Option(min=2, max=10**9, metavar="N", help="In place of --data.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a training job and print its costs, without its hardware."""
    source = data or people
    if not source or (data and people):
        raise UserError("give either --data, or the number of --people")
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    from ifr_jax.training import dry_run
    from ifr_jax.training.presets import load_config

    figures = dry_run.dry_run(load_config(config, overrides or ()), source, platform, devices)
    rounded = {"memory": figures["memory_bytes"] / 1e9, "state": figures["state_bytes"] / 1e9}
    rounded |= {"gigaflops": figures["flops"] / 1e9, "megabytes": figures["bytes_sent"] / 1e6}
    rounded["lmf"] = figures["lmf_bytes"] / 1e6
    show(figures, _SUMMARY.format(**figures, **rounded), as_json)
