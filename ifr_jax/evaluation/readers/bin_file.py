"""InsightFace's verification sets: a pickle of 2P encoded images and P flags."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation.protocols import PairBenchmark, Pairs
from ifr_jax.evaluation.sources import EncodedImages
from ifr_jax.unpickling import array_values, unpickle


def read_bin_file(path: Path, alignment: Alignment) -> PairBenchmark:
    content = _load(path)
    distinct: dict[bytes, int] = {}  # a face recurs in many pairs, and is embedded once
    try:
        images, flags = content
        faces = [distinct.setdefault(_as_bytes(image), len(distinct)) for image in images]
        same = np.array([{0: False, 1: True}[flag] for flag in array_values(flags)], bool)
        first, second = np.reshape(faces, (len(same), 2)).T
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(
            f"{path} is not a verification set: expected a list of images, and a flag for every two."
        ) from error
    return PairBenchmark(path.name, EncodedImages(path, list(distinct), alignment), Pairs(first, second, same))


def _as_bytes(image: Any) -> bytes:
    return image if isinstance(image, bytes) else memoryview(array_values(image)).tobytes()


def _load(path: Path) -> Any:
    stream = io.BytesIO(path.read_bytes())
    try:
        return unpickle(stream)
    except Exception as error:  # pickle documents no limit to what a damaged file raises
        raise UserError(f"{path} is not a verification set: {error}. Get it again from its makers.") from error
