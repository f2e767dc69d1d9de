import importlib.util
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.errors import UserError
from ifr_jax.figures import check_figure, save_figure

Job = Literal["losses", "step", "embed", "classifier", "input"]


def bench(
    job: Annotated[Job | None, Argument(help="Default: losses, step and embed.")] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="Time this beside onnxruntime.")] = None,
    batch: Annotated[list[int] | None, Option(metavar="N", help="Faces, without twins.")] = None,
    filters: Annotated[list[int] | None, Option(metavar="K", help="The embedding's size.")] = None,
    map_size: Annotated[list[int] | None, Option("--map", metavar="N", help="The maps' side.")] = None,
    dtype: Annotated[list[str] | None, Option(metavar="D", help="float32 or bfloat16.")] = None,
    config: Annotated[str, Option(metavar="NAME", help="The preset or file whose layer sizes are timed.")] = "casianet",
    each: Annotated[bool, Option("--each", help="losses: also each alone, and forward only.")] = False,
    remat: Annotated[bool, Option("--remat", help="step: recompute activations.")] = False,
    data: Annotated[str | None, Option(metavar="DIR", help="input: prepared faces, in place of noise.")] = None,
    workers: Annotated[list[int] | None, Option(min=0, metavar="N", help="input: reading processes.")] = None,
    classes: Annotated[list[int] | None, Option(metavar="N", help="classifier: people.  [default: 1000000]")] = None,
    sample_rate: Annotated[list[float] | None, Option(metavar="R", help="classifier: the share used.")] = None,
    sparse_peer: Annotated[bool, Option("--sparse-peer", help="classifier: PyTorch updates only those.")] = False,
    peer: Annotated[bool | None, Option(help="Compare with PyTorch.  [default: if it is installed]")] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Timed calls.")] = 7,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the timings here.")] = None,
    trace: Annotated[Path | None, Option(metavar="DIR", help="Write a profiler trace of our side here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Time the losses, the step, embedding, the classifier or input. Repeat a size option to sweep it."""
    check_figure(plot)
    if model:
        if job or plot or min(batch or [1]) < 1:
            raise UserError("--model is a job of its own: give only --batch, from 1, and --repeats with it")
        from ifr_jax.bench import deployed

        timings = deployed.time_model(model, batch or [1, 64], repeats)
        return show({"results": timings}, deployed.describe(timings), as_json)
    installed = importlib.util.find_spec("torch") is not None
    if peer and not installed:
        raise UserError("--peer needs PyTorch: install the `bench` extra")
    from tqdm import tqdm

    from ifr_jax.bench import compare, tables
    from ifr_jax.training.presets import load_config

    sweep = compare.Sweep(
        batch or (), filters or (), map_size or (), dtype or (), workers or (), classes or (), sample_rate or (), each
    )
    jobs = [job] if job else ["losses", "step", "embed"]
    cases = compare.plan(
        jobs, load_config(config).model, sweep, remat=remat, data=data, sparse_peer=sparse_peer, repeats=repeats
    )
    rows = [compare.run_case(case, installed and peer is not False, trace) for case in tqdm(cases, unit="case")]
    show(rows[0] | {"results": rows}, tables.table(rows), as_json)
    if plot:
        save_figure(tables.timing_figure(rows), plot)
