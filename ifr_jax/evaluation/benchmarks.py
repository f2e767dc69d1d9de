"""Open whichever benchmark a path holds, and measure a model on it."""

import dataclasses
from typing import Literal

import numpy as np

from ifr_jax.data.faces import Alignment
from ifr_jax.data.people import count_in_training
from ifr_jax.data.tally import FALLBACK
from ifr_jax.errors import UserError
from ifr_jax.evaluation.features import Embedder, Model
from ifr_jax.evaluation.occluders import Occluder
from ifr_jax.evaluation.protocols import Benchmark, TemplateBenchmark
from ifr_jax.evaluation.readers.ar import find_ar, read_ar
from ifr_jax.evaluation.readers.bin_file import read_bin_file
from ifr_jax.evaluation.readers.cfp import find_cfp, read_cfp
from ifr_jax.evaluation.readers.ijba import find_ijba, read_ijba
from ifr_jax.evaluation.readers.ijbc import find_ijbc, read_ijbc
from ifr_jax.evaluation.readers.pair_list import read_pair_list
from ifr_jax.evaluation.results import Result
from ifr_jax.evaluation.sources import NO_FACE
from ifr_jax.files import AnyPath, as_path

__all__ = ["Benchmark", "Model", "Result", "evaluate", "open_benchmark"]

_ALIGNED = Alignment()


def open_benchmark(
    path: AnyPath,
    *,
    images: AnyPath | None = None,
    alignment: Alignment = _ALIGNED,
    scoring: Literal["insightface", "paper"] | None = None,
    natural_occlusion: bool = False,
) -> Benchmark:
    """Read and check a pair list, a `.bin`, or a CFP, AR or IJB folder, and see that every image exists."""
    path, images = as_path(path, "the benchmark"), None if images is None else as_path(images, "images")
    for given in filter(None, (path, images)):
        if not given.exists():
            raise UserError(f"{given} does not exist. Check the path.")
    if face_list := find_ijbc(path):
        if alignment != _ALIGNED:
            raise UserError(f"{path} brings its own landmarks: leave out --landmarks, --crops and --detect.")
        as_paper = scoring == "paper" or (natural_occlusion and not scoring)  # only the paper has that subset
        return read_ijbc(face_list, images, "mean" if as_paper else "insightface", natural_occlusion)
    if splits := find_ijba(path):
        pooled = scoring == "insightface"
        return read_ijba(splits, images, alignment, "insightface" if pooled else "nearest", natural_occlusion)
    if scoring or natural_occlusion:
        raise UserError(f"--scoring and --natural-occlusion are for IJB, which {path} is not. Leave them out.")
    if path.is_file():
        is_bin = path.suffix.lower() == ".bin"
        return read_bin_file(path, alignment) if is_bin else read_pair_list(path, images, alignment)
    if folds := find_cfp(path):
        return read_cfp(folds, images, alignment)
    if faces := find_ar(images or path):
        return read_ar(images or path, faces, alignment)
    inside = sorted([*path.glob("*pairs*.txt"), *path.glob("*.bin"), *path.glob("IJB[BC]")])
    remedy = f"Choose one of {', '.join(map(str, inside))}." if inside else "Give one, a pair list or a .bin."
    raise UserError(f"{path} is not a CFP, AR or IJB folder. {remedy}")


def evaluate(
    model: Model,
    benchmark: Benchmark,
    *,
    occluder: Occluder | None = None,
    cover_both: bool = False,
    mirror: bool = True,
    cache: AnyPath | None = None,
) -> Result:
    """The figures and curves of `model`.

    Args:
        cover_both: the `occluder` covers both faces of a pair, and not only the second.
        mirror: each face is embedded together with its mirror image.
        cache: a folder, so that no face is embedded twice.
    """
    if not isinstance(benchmark, Benchmark):
        raise UserError(f"evaluate needs what open_benchmark returns, not a {type(benchmark).__name__}")
    if cover_both and not occluder:
        raise UserError("--cover-both needs an --occluder to cover the faces with.")
    embedder = Embedder(model, benchmark.faces, occluder, None if cache is None else as_path(cache, "cache"), mirror)
    result = benchmark.run(embedder, cover_both=cover_both, resample=True)
    alignments, who = embedder.alignments(), benchmark.who
    covered = "every" if isinstance(benchmark, TemplateBenchmark) else "both" if cover_both else "second"
    figures = {
        "benchmark": benchmark.name,
        "occluder": occluder,
        "covered": occluder and covered,
        "mirror": mirror,
        "faces": alignments.total(),
        "people": len(np.unique(who.of)) if who.known else None,
        "people_in_training": count_in_training(who.names, model.people),
        "aligned_by": {way: count for way, count in sorted(alignments.items()) if way != NO_FACE},
        "without_face": embedder.names_of(NO_FACE),
        "fallbacks": embedder.names_of(FALLBACK),
        **result.figures,
        "intervals": {name: list(one.interval(result.figures[name])) for name, one in result.resampled.items()},
        "resampled": "people" if who.known else "the groups of faces that matching pairs join",
    }
    return dataclasses.replace(result, figures=figures)
