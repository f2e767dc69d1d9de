"""Everything that is measured of one model on one data set."""

import dataclasses

import numpy as np

from ifr_jax.data.prepared import Prepared
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.evaluation.metrics import Roc
from ifr_jax.evaluation.occluders import Occluder
from ifr_jax.geometry.parts import choose_parts
from ifr_jax.interpret.analysis import Analysis, analyse
from ifr_jax.interpret.deletion import deletion_test
from ifr_jax.interpret.maps import has_maps
from ifr_jax.recognizer import Recognizer

FAR = 0.01
_IN_VIEW: dict[Occluder, str] = {"mask": "upper face", "sunglasses": "all but the eyes and nose"}


@dataclasses.dataclass(frozen=True)
class Study:
    analysis: Analysis | None  # a dense head has no filters to analyse
    rocs: dict[str, Roc]  # "clean", each occluder, and each occluder "_by_parts"

    @property
    def figures(self) -> dict[str, float]:
        rates = {f"tar_{name}": float(roc.tar_at(FAR)) for name, roc in self.rocs.items()}
        return rates | (self.analysis.measures if self.analysis else {})


def study(model: Recognizer, data: Prepared, faces: int = 1000) -> Study:
    """The analyses on so many `faces`, and verification over all pairs with the second face covered."""
    pairs, by_filter = AllPairs(data), model.without_projection()
    clean = pairs.embed(by_filter)

    def roc(second: np.ndarray, used: np.ndarray | int = 1) -> Roc:
        return pairs.roc(model.project(clean * used), model.project(second * used))

    rocs = {"clean": roc(clean)}
    for occluder, parts in _IN_VIEW.items():
        covered = pairs.embed(by_filter, occluder)
        rocs[occluder] = roc(covered)
        if model.parts is not None:
            # These parts are their own mirror image, so dropping the other filters afterwards is exact.
            rocs[f"{occluder}_by_parts"] = roc(covered, np.isin(model.parts, list(choose_parts(parts))))
    return Study(analyse(model, data.sample(faces), data.template) if has_maps(model.config) else None, rocs)


def matching_pairs(data: Prepared, count: int) -> np.ndarray:
    """The indices (count or fewer, 2) of the first two faces of people who have two."""
    return np.flatnonzero(data.ranks == 1)[:count, None] + np.array([-1, 0])


def study_deletion(model: Recognizer, data: Prepared, pairs: int) -> dict[str, dict[str, float]]:
    return deletion_test(model, (data.read(pair).images for pair in matching_pairs(data, pairs)))
