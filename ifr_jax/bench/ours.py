"""Our side of each job: the very functions that training and inference call."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from ifr_jax import losses
from ifr_jax.bench.case import CLASSES, Case, Work, loss_inputs, time_calls
from ifr_jax.bench.classifier import classifier_work
from ifr_jax.data.batch import Batch
from ifr_jax.errors import UserError
from ifr_jax.geometry.crop import centre_corner, crop_face
from ifr_jax.geometry.mesh import triangulate
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, symmetric
from ifr_jax.models import CasiaNet, IResNet, build_network, inference
from ifr_jax.training.config import RunConfig
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.objective import AXIS, gather
from ifr_jax.training.objectives.classifier import dropout_mask
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.state import network_variables
from ifr_jax.training.step import step_keys
from ifr_jax.training.task import Task
from ifr_jax.training.views import draw_views

_COMPARED = ("loss", "sad_response", "sad_filter", "fad", "gradient_norm")


def build(case: Case) -> Work:
    if case.job == "input":
        from ifr_jax.bench.reading import input_work

        return input_work(case)
    return {"step": _step, "embed": _embed, "classifier": classifier_work}.get(case.job, _loss)(case)


def describe(case: Case) -> dict:
    """The devices, their peak memory so far if they have their own, and their rate on a large product."""
    devices = jax.local_devices()
    memory = (devices[0].memory_stats() or {}).get("peak_bytes_in_use")
    on_cpu = devices[0].platform == "cpu"
    square = jnp.ones((2048 if on_cpu else 8192,) * 2, case.dtype)
    product = jax.jit(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    rate = 2 * len(square) ** 3 / time_calls(lambda: product(square).block_until_ready(), 5)["fastest"]
    chips = 1 if on_cpu else len(devices)
    return {
        "version": jax.__version__,
        "platform": devices[0].platform,
        "device": devices[0].device_kind,
        "chips": chips,
        "peak_bytes": memory,
        "product_flops_per_second": rate * chips,
    }


def _loss(case: Case) -> Work:
    """As in training, each device has its share of the maps, and all have the kernel and the embeddings."""

    def together(psi: jax.Array, kernel: jax.Array) -> jax.Array:
        embeddings, response = losses.pool_and_decorrelate(psi, case.keep)
        return 2 * response + losses.sad_filter_loss(kernel) + 0.1 * fad(gather(embeddings))

    def fad(embeddings: jax.Array) -> jax.Array:
        return losses.fad_loss(*jnp.split(embeddings, 2), case.fad_keep)[0]

    functions: dict[str, Callable[..., jax.Array]] = {
        "losses": together,
        "lmf": lambda psi: jnp.square(losses.pool(losses.lmf(psi, case.keep))).mean(),
        "sad_response": losses.sad_response_loss,
        "sad_filter": losses.sad_filter_loss,
        "fad": fad,
    }
    if 2 * case.batch % jax.local_device_count():
        raise UserError(f"--batch {case.batch}: the faces and twins must divide among the devices")
    arrays, mesh = loss_inputs(case), Mesh(np.array(jax.local_devices()), (AXIS,))
    specs = tuple(Spec(AXIS) if case.is_maps(x) else Spec() for x in arrays)
    # Only the maps take the compute type; weights and embeddings are float32.
    inputs = [
        jax.device_put(jnp.asarray(x, case.dtype if spec else jnp.float32), NamedSharding(mesh, spec))
        for x, spec in zip(arrays, specs, strict=True)
    ]

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=Spec(), check_vma=False)
    def function(*shares: jax.Array) -> jax.Array:
        return jax.lax.pmean(functions[case.job](*shares), AXIS)

    with_gradients = jax.value_and_grad(function, range(len(inputs)))
    compiled = jax.jit(with_gradients if case.gradients else lambda *x: (function(*x), ()))

    def results(outputs: tuple) -> dict[str, np.ndarray]:
        value, gradients = outputs
        return {"loss": value} | {
            f"gradient {i}": np.asarray(g)[:1].astype(np.float32) for i, g in enumerate(gradients)
        }

    return Work(lambda: jax.block_until_ready(compiled(*inputs)), results)


def _task(case: Case) -> Task:
    config = RunConfig.model_validate(
        {
            "model": {"filters": case.filters, "crop": case.crop, "input_size": 4 * case.map_size, "keep": case.keep},
            "loss": {"fad_keep": case.fad_keep},
            "train": {"batch_size": case.batch, "remat": case.remat},
        }
    )
    mesh = triangulate(symmetric(FIVE_POINTS))
    backbone = (IResNet if case.residual else CasiaNet)(tuple(map(tuple, case.channels)))
    return Task(config, build_network(config.model, backbone), mesh, CLASSES, jnp.dtype(case.dtype))


def _faces(count: int) -> Batch:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (count, FACE_SIZE, FACE_SIZE, 3), np.uint8)
    return Batch(images, rng.integers(0, CLASSES, count, np.int32), np.tile(FIVE_POINTS, (count, 1, 1)))


def _weights(variables: dict) -> dict[str, np.ndarray]:
    return {name: np.array(array) for name, array in flatten_dict(variables, sep="/").items()}


def _step(case: Case) -> Work:
    task, batch = _task(case), _faces(case.batch)
    parallel, config = Parallel(task), task.config
    state, placed = parallel.initial_state(), parallel.put_batch(batch)

    @jax.jit
    def first_draws(batch: Batch) -> dict:
        view_key, dropout_key, _ = step_keys(jnp.uint32(config.train.seed), jnp.int32(0))
        views = draw_views(view_key, batch, jnp.arange(case.batch), config.model, task.mesh, "gaud")
        dropout = dropout_mask(dropout_key, config.classifier.dropout, (2 * case.batch, case.filters))
        return {"images": views.images, "dropout": dropout, "labels": batch.labels}

    classes = np.array(state.params["classes"]).reshape(-1, case.filters + 1)[:CLASSES]
    given = _weights(network_variables(state)) | {"classes": classes} | first_draws(batch)

    def call() -> dict:
        nonlocal state
        state, metrics = jax.block_until_ready(parallel.step(Phase.FULL)(state, placed))
        return metrics

    return Work(call, lambda metrics: {name: metrics[name] for name in _COMPARED}, given)


def _embed(case: Case) -> Work:
    task = _task(case)
    model, faces = task.config.model, _faces(case.batch).images
    variables = jax.jit(task.network.init)(jax.random.key(0), task.blank_images())
    program = inference.Program(task.network, task.dtype, variables, case.keep)
    crop = functools.partial(crop_face, corner=centre_corner(model.crop), crop=model.crop, size=model.input_size)
    given = _weights(variables) | {"images": jax.jit(jax.vmap(crop))(faces)}
    return Work(lambda: program.run(faces, "embeddings"), lambda outputs: {"embeddings": outputs[0]}, given)
