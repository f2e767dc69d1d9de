"""`ifr check`: the losses, a training step and an embedding on this machine's devices, against float32 on its CPU."""

import dataclasses
import functools
import os
import platform
import time
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ifr_jax import losses
from ifr_jax.data.batch import Batch
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, symmetric
from ifr_jax.models import inference
from ifr_jax.training.config import RunConfig
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.devices import describe_devices, memory_limit, start_devices
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.task import Task, build_task

# The paper's method on a small network, which a CPU compiles and runs in seconds.
SMALL = RunConfig.model_validate(
    {
        "model": {"stages": [[], [32], [32, 32], [32], []], "filters": 64, "input_size": 64, "keep": 11},
        "classifier": {"kind": "arcface"},
        "loss": {"fad_keep": 52},
        "train": {"batch_size": 16},
    }
)
_PEOPLE, _CALLS = 100, 10
_PACKAGES = ("ifr-jax", "jax", "flax", "libtpu", "nvidia-cudnn")  # how their names begin
_VARIABLES = ("JAX_PLATFORMS", "JAX_DEFAULT_MATMUL_PRECISION", "XLA_FLAGS", "CUDA_VISIBLE_DEVICES")

Call = Callable[[], dict[str, Any]]  # starts the work, and returns what is compared
Devices = Sequence[jax.Device]


class Row(NamedTuple):
    work: str
    dtype: str
    allowed: float
    difference: float | None = None  # the largest over the results: the norm of the error over that of the CPU's
    first_seconds: float | None = None  # with compiling
    seconds: float | None = None
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.difference is not None and self.difference <= self.allowed


def check_hardware(config: RunConfig = SMALL) -> dict[str, Any]:
    """The machine, and a `Row` for each kind of work in each dtype. Work that fails is reported, not raised."""
    devices = start_devices()
    try:
        cpu = jax.devices("cpu")[0]
    except RuntimeError:
        raise UserError("the check compares with the CPU: add it to JAX_PLATFORMS, as in cuda,cpu") from None
    faces = -(-config.train.batch_size // len(devices)) * len(devices)
    config = config.model_copy(update={"train": config.train.model_copy(update={"batch_size": faces})})
    task, rows = build_task(config, symmetric(FIVE_POINTS), _PEOPLE, platform="cpu"), []
    # Rounding moves some of the responses that LMF keeps, so a whole step is allowed more.
    for work, build, *allowances in (
        ("losses", _losses, 1e-4, 0.02),
        ("step", _step, 0.01, 0.1),
        ("embedding", _embedding, 1e-3, 0.05),
    ):
        with jax.default_device(cpu):
            expected = jax.device_get(build(task, [cpu])())
        for dtype, allowed in zip(("float32", "bfloat16"), allowances, strict=True):
            typed = dataclasses.replace(task, dtype=jnp.dtype(dtype))
            rows.append(_measure(Row(work, dtype, allowed), functools.partial(build, typed, devices), expected))
    installed = {found.name.replace("_", "-"): found.version for found in metadata.distributions() if found.name}
    return {
        "passed": all(row.passed for row in rows),
        "platform": devices[0].platform,
        "devices": describe_devices(devices),
        "memory_bytes": memory_limit(),
        "runtime": " ".join(devices[0].client.platform_version.split()),
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": {name: installed[name] for name in sorted(installed) if name.startswith(_PACKAGES)},
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "rows": [row._asdict() | {"passed": row.passed} for row in rows],
    }


def _measure(row: Row, build: Callable[[], Call], expected: dict[str, np.ndarray]) -> Row:
    try:
        began = time.perf_counter()
        call = build()
        found = jax.device_get(call())
        compiled = time.perf_counter()
        jax.block_until_ready([call() for _ in range(_CALLS)])  # one wait, or a fast device would time the dispatch
        row = row._replace(first_seconds=compiled - began, seconds=(time.perf_counter() - compiled) / _CALLS)
    except Exception as error:  # the report is for just this
        return row._replace(error=" ".join(traceback.format_exception_only(error)[0].split())[:500])
    errors = [np.linalg.norm(np.float32(found[name]) - x) / np.linalg.norm(x) for name, x in expected.items()]
    if not np.isfinite(errors).all():
        return row._replace(error="a result is not finite")
    return row._replace(difference=float(max(errors)))


def _losses(task: Task, devices: Devices) -> Call:
    """With their gradients, on one device. bfloat16 holds these maps exactly, so LMF keeps the same responses."""
    config, rng = task.config, np.random.default_rng(0)
    side, filters = config.model.input_size // 4, config.model.filters
    psi = rng.standard_normal((2 * config.train.batch_size, side, side, filters)).astype(jnp.bfloat16)
    kernel = rng.standard_normal((3, 3, filters, filters), np.float32)

    def total(psi: jax.Array, kernel: jax.Array) -> tuple[jax.Array, dict]:
        embeddings, response = losses.pool_and_decorrelate(psi, task.final_keep)
        fad = losses.fad_loss(*jnp.split(embeddings, 2), config.loss.fad_keep)[0]
        terms = {"sad_response": response, "sad_filter": losses.sad_filter_loss(kernel), "fad": fad}
        return 100 * response + terms["sad_filter"] + fad, terms | {"embeddings": embeddings}

    @jax.jit
    def results(psi: jax.Array, kernel: jax.Array) -> dict:
        gradients, terms = jax.grad(total, (0, 1), has_aux=True)(psi, kernel)
        return terms | {"psi": gradients[0], "kernel": gradients[1]}

    return functools.partial(results, *jax.device_put((psi.astype(task.dtype), kernel), devices[0]))


def _step(task: Task, devices: Devices) -> Call:
    parallel = Parallel(task, devices)
    state, batch = parallel.initial_state(), parallel.put_batch(_faces(task))

    def call() -> dict:
        nonlocal state
        state, metrics = parallel.step(Phase.FULL)(state, batch)
        return metrics

    return call


def _embedding(task: Task, devices: Devices) -> Call:
    """Without LMF, which the losses cover. The whole machine takes the way that `Recognizer.embed` does."""
    shapes, rng = jax.eval_shape(task.network.init, jax.random.key(0), task.blank_images()), np.random.default_rng(0)

    def draw(like: jax.ShapeDtypeStruct) -> np.ndarray:
        drawn = rng.normal(0, np.prod(like.shape[:-1]) ** -0.5, like.shape) if like.ndim > 1 else np.ones(like.shape)
        return drawn.astype(np.float32)

    variables, images = jax.tree.map(draw, shapes), _faces(task).images
    if list(devices) != jax.devices():
        forward = jax.jit(functools.partial(inference.forward, task.network, task.dtype, None))
        return lambda: {"embeddings": forward(variables, images).embeddings}
    program = inference.Program(task.network, task.dtype, variables, None)
    return lambda: {"embeddings": program.run(images, "embeddings")[0]}


def _faces(task: Task) -> Batch:
    """Patches of colour, since the maps of pure noise would all be alike."""
    rng, count = np.random.default_rng(0), task.config.train.batch_size
    patches = rng.integers(0, 256, (count, FACE_SIZE // 8, FACE_SIZE // 8, 3), np.uint8)
    landmarks = np.tile(task.mesh.template, (count, 1, 1))
    return Batch(patches.repeat(8, 1).repeat(8, 2), rng.integers(0, _PEOPLE, count, np.int32), landmarks)
