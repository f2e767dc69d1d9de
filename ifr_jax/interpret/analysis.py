"""The paper's analyses, and three more that catch what they miss. They stream over batches of faces."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import numpy as np

from ifr_jax.data.batch import Batch
from ifr_jax.geometry.mesh import Mesh, triangulate
from ifr_jax.geometry.occlusion import covered, draw_fill
from ifr_jax.geometry.parts import CENTRES, PARTS
from ifr_jax.geometry.template import FACE_SIZE, PIXELS
from ifr_jax.interpret.peaks import Peaks, PeakTally, find_peaks, on_template

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer

_LOCALITY_PARTS = ("left eye", "right eye", "nose", "mouth")
_COVER = np.array([1 / 4, 3 / 16])  # of the crop's width and height


@dataclasses.dataclass(frozen=True)
class Analysis:
    measures: dict[str, float]  # spread, deviation (also by sign), border, follow and locality
    peaks: np.ndarray  # (2, K, 2): the mean positive and negative peak of each filter, on the template
    locations: np.ndarray  # (K, 2): both signs together
    change: dict[str, np.ndarray]  # for each covered part, (K,): the mean |f(clean) - f(occluded)|
    mean_face: np.ndarray  # (112, 112, 3) uint8


def locate_filters(model: "Recognizer", batches: Iterable[Batch], template: np.ndarray) -> np.ndarray:
    """`Analysis.locations` alone, at one forward pass a face."""
    mesh, tally = triangulate(template), PeakTally(model.encoder.size)
    for batch in batches:
        _tally_peaks(model, batch, mesh, tally)
    return tally.locations()


def analyse(model: "Recognizer", batches: Iterable[Batch], template: np.ndarray) -> Analysis:
    """`template` is that of the batches' data set. Memory does not grow with the number of faces."""
    mesh, crop, tally = triangulate(template), _crop(model), PeakTally(model.encoder.size)
    model = model.without_projection()  # feature change is of each filter
    sums: dict[str, np.ndarray] = {}
    count = 0
    for batch in batches:
        peaks, side = _tally_peaks(model, batch, mesh, tally)
        clean = model.embed(batch.images, mirror=False).astype(np.float64)
        by_face = {
            "border": ((peaks.cells == 0) | (peaks.cells == side - 1)).any(-1).mean((1, 2)),
            "follow": _follow(model, batch.images, peaks, crop / side),
            "face": batch.images,
            "embedding": clean,
            "square": clean**2,
        } | {part: np.abs(model.embed(cover_part(batch, part, mesh, crop), mirror=False) - clean) for part in PARTS}
        sums = {name: sums.get(name, 0) + values.sum(0, np.float64) for name, values in by_face.items()}
        count += len(clean)

    means = {name: total / count for name, total in sums.items()}
    deviation = np.sqrt(np.maximum(means["square"] - means["embedding"] ** 2, 1e-12))
    positive, negative = tally.deviation(crop)
    measures = {
        "spread": tally.spread(crop),
        "deviation": (positive + negative) / 2,
        "deviation_positive": positive,
        "deviation_negative": negative,
        "border": means["border"],
        "follow": means["follow"],
        "locality": np.mean([locality(means[p] / deviation, tally.locations(), CENTRES[p]) for p in _LOCALITY_PARTS]),
    }
    return Analysis(
        {name: float(value) for name, value in measures.items()},
        tally.means(),
        tally.locations(),
        {part: means[part] for part in PARTS},
        means["face"].round().astype(np.uint8),
    )


def locality(change: np.ndarray, locations: np.ndarray, centre: np.ndarray) -> float:
    """The mean `change` of the fifth of the filters nearest a covered part's `centre`, over that of the rest."""
    order = np.argsort(np.linalg.norm(locations - centre, axis=1), kind="stable")
    near, rest = np.split(change[order], [max(1, round(len(order) / 5))])
    return float(near.mean() / max(rest.mean(), 1e-12))


def cover_part(batch: Batch, part: str, mesh: Mesh, crop: int) -> np.ndarray:
    """The faces with one part under noise, the same noise for every face."""
    half = _COVER * crop / 2
    return np.asarray(_cover(mesh, np.concatenate([CENTRES[part] - half, CENTRES[part] + half]), batch))


@jax.jit
def _cover(mesh: Mesh, rectangle: jax.Array, batch: Batch) -> jax.Array:
    under = jax.vmap(lambda landmarks: covered(mesh, rectangle, landmarks, PIXELS))(batch.landmarks)
    noise = (draw_fill(jax.random.key(0), "gaud", batch.images.shape[1:]) + 1) * 127.5
    return jax.numpy.where(under[..., None], noise.astype(np.uint8), batch.images)


def _crop(model: "Recognizer") -> int:
    return model.encoder.box[3] - model.encoder.box[1]


def _tally_peaks(model: "Recognizer", batch: Batch, mesh: Mesh, tally: PeakTally) -> tuple[Peaks, int]:
    psi = model.responses(batch.images)
    peaks, side = find_peaks(psi), psi.shape[1]
    tally.add(on_template(peaks.cells, side, _crop(model), mesh, batch.landmarks), peaks.magnitudes)
    return peaks, side


def _follow(model: "Recognizer", faces: np.ndarray, peaks: Peaks, cell: float) -> np.ndarray:
    """How far the peaks move, for each pixel that the face moves, when it shifts sideways by one map cell."""
    shift = max(1, round(cell))
    shifted = np.pad(faces, [(0, 0), (0, 0), (shift, 0), (0, 0)], "edge")[:, :, :FACE_SIZE]
    moved = find_peaks(model.responses(shifted)).cells[..., 0] - peaks.cells[..., 0]
    return moved.mean((1, 2)) * cell / shift
