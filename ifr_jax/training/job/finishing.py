"""What follows the last step: locating the filters, and learning TPE or TSE on the embeddings."""

import functools
import logging

import jax
import numpy as np
from tqdm import tqdm

from ifr_jax.data.prepared import Prepared
from ifr_jax.encoders.network import NetworkEncoder, open_run
from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import part_at
from ifr_jax.interpret.analysis import locate_filters
from ifr_jax.losses.projection import ProjectionConfig, fit_projection, tpe_loss, tse_loss
from ifr_jax.models import Backbone
from ifr_jax.recognizer import Recognizer
from ifr_jax.runs.checkpoints import saved_steps
from ifr_jax.runs.damage import Damaged
from ifr_jax.runs.filters import write_filters
from ifr_jax.runs.folder import Run
from ifr_jax.runs.metrics import read_metrics
from ifr_jax.runs.projection import Projection, read_projection, read_settings, remove_projection, write_projection
from ifr_jax.training.config import RunConfig

_LOCATING_FACES, _FACES_EACH, _FACES_AT_ONCE = 256, 10, 1024

_log = logging.getLogger(__name__)


def finish(run: Run, config: RunConfig, data: Prepared, backbone: Backbone | None) -> dict[str, float]:
    """Returns the last step's figures."""
    drop_damaged_projection(run, config.model.filters)
    network = open_run(run.name, backbone)
    step = network.weights.step
    if network.filter_parts is None and network.has_filters:
        locations = locate_filters(Recognizer(network), data.sample(_LOCATING_FACES), data.template)
        write_filters(run, step, locations.tolist(), part_at(locations).tolist())
    if config.teacher and config.projection.kind is None:
        _inherit_projection(run, step, Run(str(config.train.init_from)), network.size)
    else:
        learn_projection(run, network, data, config.projection)
    if (stored := run.config(RunConfig)).projection.model_dump() != config.projection.model_dump():
        run.describe(run.manifest(), stored.model_copy(update={"projection": config.projection}))
    return next((row for row in read_metrics(run) if row["step"] == step), {"step": step})


def _inherit_projection(run: Run, step: int, source: Run, size: int) -> None:
    """A conversion keeps its source's, and so stays in that model's space."""
    if source.exists() and (found := read_projection(source, saved_steps(source)[-1], size)):
        write_projection(run, step, Projection(found.matrix, ProjectionConfig().model_dump()))


def check_projection(config: ProjectionConfig, filters: int, data: Prepared) -> None:
    """Refuses what `learn_projection` would, so that a run can do so before it trains."""
    if config.kind and config.size and config.size > filters:
        raise UserError(f"projection.size is {config.size}: lower it to model.filters ({filters}) or less")
    if config.kind and (np.bincount(data.labels) > 1).sum() < 2:
        raise UserError(f"{data.path} needs two people with two faces each: prepare more, or set projection.kind=null")


def wanted_projection(run: Run, config: ProjectionConfig) -> ProjectionConfig:
    """A command that does not name `projection.kind` leaves the run's projection as it is: galleries depend on it."""
    if config.kind or "kind" in config.model_fields_set:
        return config
    try:
        settings = read_settings(run)
    except Damaged:
        return run.config(ProjectionConfig, "projection")
    return config if settings is None else ProjectionConfig.model_validate(settings)


def drop_damaged_projection(run: Run, filters: int) -> None:
    try:
        read_projection(run, saved_steps(run)[-1], filters)
    except Damaged as error:
        _log.warning("%s. It is removed, and learned again if the config asks for one.", str(error).partition(": ")[0])
        remove_projection(run)


def learn_projection(run: Run, network: NetworkEncoder, data: Prepared, config: ProjectionConfig) -> None:
    """Leaves `run` with the projection that `config` asks for, or with none. It uses this host's devices only."""
    if config.kind is None:
        remove_projection(run)
        return
    step, filters, settings = network.weights.step, network.size, config.model_dump()
    if (stored := read_projection(run, step, filters)) and stored.settings == settings:
        return
    check_projection(config, filters, data)
    faces, plain = _choose_faces(data, config.faces), Recognizer(network).without_projection()
    chunks = tqdm(np.split(faces, range(_FACES_AT_ONCE, len(faces), _FACES_AT_ONCE)), "projection", delay=2)
    embeddings = np.concatenate([plain.embed(data.read(chunk).images) for chunk in chunks])
    matrix = fit_projection(
        tpe_loss if config.kind == "tpe" else functools.partial(tse_loss, margin=config.margin),
        jax.random.key(0),
        embeddings,
        data.labels[faces],
        size=config.size or filters,
        steps=config.steps,
        rate=config.rate,
        negatives=config.negatives,
    )
    write_projection(run, step, Projection(np.asarray(matrix), settings))


def _choose_faces(data: Prepared, most: int) -> np.ndarray:
    """The first few faces of random people who have two or more, in ascending order."""
    counts = np.minimum(np.bincount(data.labels), _FACES_EACH)
    people = np.random.default_rng(0).permutation(np.flatnonzero(counts > 1))
    people = np.sort(people[counts[people].cumsum() <= most])
    firsts = np.searchsorted(data.labels, people)
    return np.concatenate([first + np.arange(count) for first, count in zip(firsts, counts[people], strict=True)])
