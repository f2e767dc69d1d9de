"""Benchmarks that are measured during training."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from ifr_jax import hosts
from ifr_jax.data.faces import Alignment
from ifr_jax.encoders.network import NetworkEncoder
from ifr_jax.errors import UserError
from ifr_jax.evaluation.benchmarks import Benchmark, open_benchmark
from ifr_jax.evaluation.features import Embedder
from ifr_jax.recognizer import Recognizer
from ifr_jax.runs.checkpoints import Weights
from ifr_jax.training.config import ValidationSet
from ifr_jax.training.state import TrainState, network_variables
from ifr_jax.training.task import Task


def open_validation(sets: Sequence[ValidationSet]) -> dict[str, Benchmark]:
    """The benchmarks by file name, or by path where names repeat."""
    names, benchmarks = [entry.path.stem for entry in sets], {}
    for name, entry in zip(names, sets, strict=True):
        alignment = Alignment(entry.landmarks, entry.crops, entry.detect, entry.detector)
        benchmark = open_benchmark(entry.path, images=entry.images, alignment=alignment)
        try:
            benchmark.faces.read(0)  # unaligned pictures show now, and not at the first checkpoint
        except UserError as error:
            hint = "Here an option is written as in train.validation=[{path: pairs.txt, detect: true}]"
            raise UserError(f"train.validation: {error}. {hint}") from None
        benchmarks[name if names.count(name) == 1 else str(entry.path)] = benchmark
    return benchmarks


def validate(task: Task, state: TrainState, step: int, benchmarks: dict[str, Benchmark]) -> dict[str, float]:
    if not benchmarks:
        return {}
    weights = Weights(step, jax.device_get(network_variables(state)), int(task.keep_at(step - 1)))
    model = Recognizer(NetworkEncoder(task.network, weights))
    return {
        f"{name}/{key}": value
        for name, benchmark in benchmarks.items()
        for key, value in benchmark.run(_SharingEmbedder(model, benchmark.faces)).figures.items()
        if isinstance(value, float)
    }


class _SharingEmbedder(Embedder):
    """Each host reads and embeds its share of the faces, and gets the features of all."""

    def features(self, rows: np.ndarray, covered: bool = False) -> np.ndarray:
        rows, count = np.unique(rows), jax.process_count()
        shares = np.resize(rows, (count, -(-len(rows) // count)))  # the last is filled up with the first faces
        mine = shares[jax.process_index()]
        with hosts.together():
            features = super().features(mine, covered)
        features[shares] = multihost_utils.process_allgather(features[mine])
        return features
