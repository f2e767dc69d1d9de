"""The AR database, as the paper uses it: all pairs among the faces with sunglasses or a scarf."""

import re
from pathlib import Path

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.data.images import find_images
from ifr_jax.errors import UserError
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.protocols import PairBenchmark, Pairs
from ifr_jax.evaluation.sources import ImageFiles

_NAME = re.compile(r"([mwf])-0*(\d+)-0*(\d+)")
_OCCLUDED = range(8, 14)  # of the first sitting; the paper does not use the second, 21 to 26


def find_ar(folder: Path) -> dict[tuple[str, int], Path]:
    """The occluded faces in a folder, by person and image number."""
    faces: dict[tuple[str, int], Path] = {}
    for path in find_images(folder):
        if (name := _NAME.fullmatch(path.stem.lower())) and int(name[3]) in _OCCLUDED:
            twin = faces.setdefault((name[1] + name[2], int(name[3])), path)
            if twin != path:
                raise UserError(f"{twin} and {path} are the same AR image. Give a folder with one copy.")
    return faces


def read_ar(folder: Path, faces: dict[tuple[str, int], Path], alignment: Alignment) -> PairBenchmark:
    order = sorted(faces)
    people = np.unique([person for person, _ in order], return_inverse=True)[1]
    first, second = np.triu_indices(len(order), 1)
    files = ImageFiles([str(faces[face].absolute()) for face in order], alignment)
    pairs = Pairs(first, second, people[first] == people[second])
    return PairBenchmark("AR", files, pairs, People(people), f"images 8 to 13 in {folder}")
