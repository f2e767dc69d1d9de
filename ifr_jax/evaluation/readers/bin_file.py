"""InsightFace's verification sets: a pickle of 2P encoded images and P flags."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.errors import UserError
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.protocols import PairBenchmark, Pairs
from ifr_jax.evaluation.sources import EncodedImages
from ifr_jax.unpickling import array_values, buffer_of, unpickle


def read_bin_file(path: Path, alignment: Alignment) -> PairBenchmark:
    content = _load(path)
    distinct: dict[bytes, int] = {}  # a face recurs in many pairs, and is embedded once
    seen: dict[int, int] = {}  # a pickle can refer to the same bytes any number of times, and they are read once

    def face_of(image: Any) -> int:
        buffer = buffer_of(image)
        if id(buffer) not in seen:
            seen[id(buffer)] = distinct.setdefault(bytes(memoryview(buffer)), len(distinct))
        return seen[id(buffer)]

    try:
        images, flags = content
        same = np.array([{0: False, 1: True}[flag] for flag in array_values(flags)], bool)
        first, second = np.reshape(list(map(face_of, images)), (len(same), 2)).T.astype(int)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(
            f"{path} is not a verification set: expected a list of images, and a flag for every two."
        ) from error
    faces, people = EncodedImages(path, list(distinct), alignment), People.joined(len(distinct), first, second, same)
    return PairBenchmark(path.name, faces, Pairs(first, second, same), people, f"the pictures inside {path}")


def _load(path: Path) -> Any:
    stream = io.BytesIO(path.read_bytes())
    try:
        return unpickle(stream)
    except Exception as error:  # pickle documents no limit to what a damaged file raises
        raise UserError(f"{path} is not a verification set: {error}. Get it again from its makers.") from error
