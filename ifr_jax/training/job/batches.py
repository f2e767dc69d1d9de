"""The batches that a config asks for."""

import contextlib

import jax

from ifr_jax.data.batches import training_batches
from ifr_jax.data.prepared import Prepared
from ifr_jax.errors import UserError
from ifr_jax.training.config import RunConfig, TrainConfig
from ifr_jax.training.job.finishing import check_projection


def host_batches(data: Prepared, settings: TrainConfig, start: int) -> contextlib.closing:
    """This host's share of each batch, from step `start`."""
    stream = training_batches(
        data,
        settings.batch_size,
        seed=settings.seed,
        start=start,
        host=jax.process_index(),
        hosts=jax.process_count(),
        workers=settings.workers,
        held_out=settings.held_out,
        min_faces=settings.min_faces,
        faces_per_person=settings.faces_per_person,
    )
    return contextlib.closing(stream)


def check_data(data: Prepared, config: RunConfig) -> None:
    """Refuses data that cannot fill such a batch, or teach the projection. No face is read."""
    if config.needs_names and not data.named:
        raise UserError(f"{data.path} has no names to learn: prepare one folder for each person, or use `ifr convert`")
    with host_batches(data, config.train, 0):
        check_projection(config.projection, config.model.filters, data)
