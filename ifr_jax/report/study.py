"""Everything that is measured of one model on one data set."""

import dataclasses
from typing import Any

import numpy as np
from tqdm import tqdm

from ifr_jax.data.people import count_in_training
from ifr_jax.data.prepared import Prepared
from ifr_jax.errors import UserError
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.evaluation.metrics import Roc, threshold_at_far
from ifr_jax.evaluation.occluders import Occluder
from ifr_jax.geometry.parts import PARTS, choose_parts
from ifr_jax.interpret.deletion import deletion_test
from ifr_jax.interpret.swap import swap_test
from ifr_jax.recognizer import Recognizer

FAR, STRICT_FAR = 0.01, 0.001
_IN_VIEW: dict[Occluder, str] = {"mask": "upper face", "sunglasses": "all but the eyes and nose"}
_SWAPPED_PEOPLE = {True: 120, False: 24}  # by whether explanations are exact: the others take 32 times as long


@dataclasses.dataclass(frozen=True)
class Study:
    figures: dict[str, Any]
    rocs: dict[str, Roc]  # "clean", each occluder, and each occluder "_by_parts"
    features: dict[str, np.ndarray]  # of the pairs' faces: "clean", and under each occluder
    analysis: Any = None  # the paper's `Analysis`, for a model that has filters


def open_pairs(data: Prepared) -> AllPairs:
    if not (pairs := AllPairs(data)).has_both_kinds:
        raise UserError(f"{data.path} needs two named people, one of them with two faces: prepare more faces")
    return pairs


def study(
    model: Recognizer,
    pairs: AllPairs,
    faces: int = 1000,
    swap: int | None = None,
    deletion: int = 0,
    mirror: bool = True,
) -> Study:
    """Verification over all `pairs`; the swap and deletion tests on so many people; the analyses on so many `faces`.

    Without matching pairs, only what needs none is measured.
    """
    features, in_view = _encode(model, pairs, mirror)
    figures: dict[str, Any] = {"people_in_training": _seen(model, pairs)}
    rocs = {}
    if pairs.has_both_kinds:
        rocs = {name: pairs.roc(features["clean"], second) for name, second in features.items()}
        figures |= {f"tar_{name}_1e-3": float(roc.tar_at(STRICT_FAR)) for name, roc in rocs.items()}
        rocs |= {f"{name}_by_parts": pairs.roc(*sides) for name, sides in in_view.items()}
        figures |= {f"tar_{name}": float(roc.tar_at(FAR)) for name, roc in rocs.items()}
        threshold = threshold_at_far(pairs.scores(features["clean"], features["clean"]), pairs.same, STRICT_FAR)
        for name in _IN_VIEW:
            strangers = pairs.scores(features[name], features[name])[~pairs.same]
            figures[f"excess_{name}"] = float((strangers > threshold).mean() / STRICT_FAR)
    if len(matching := pairs.matching(_SWAPPED_PEOPLE[model.encoder.splits] if swap is None else swap)) > 1:
        method = "exact" if model.encoder.splits else "perturbation"
        figures |= swap_test(model, matching, mirror) | {"swapped_people": len(matching), "method": method}
    if deletion:
        figures["deletion"] = deletion_test(model, pairs.matching(deletion))
    if not (faces and model.encoder.has_filters):
        return Study(figures, rocs, features)
    from ifr_jax.interpret.analysis import analyse

    analysis = analyse(model, pairs.data.sample(faces), pairs.data.template)
    return Study(figures | analysis.measures, rocs, features, analysis)


def _encode(model: Recognizer, pairs: AllPairs, mirror: bool) -> tuple[dict[str, np.ndarray], dict[str, list]]:
    """The features in each condition; and if the model splits, both sides' by the parts that an occluder leaves."""
    features: dict[str, np.ndarray] = {}
    by_part = {}
    for occluder in tqdm((None, *_IN_VIEW), "verification", unit="condition", delay=2, leave=False):
        encoded = [model.encode(batch.images, mirror, by_part=True) for batch in pairs.batches(occluder)]
        features[occluder or "clean"] = np.concatenate([some.features for some in encoded])
        if model.encoder.splits:
            by_part[occluder or "clean"] = np.concatenate([np.asarray(some.by_part) for some in encoded])
    shown = {name: np.isin(PARTS, list(choose_parts(parts))) for name, parts in _IN_VIEW.items() if by_part}
    return features, {name: [by_part[side][:, used].sum(1) for side in ("clean", name)] for name, used in shown.items()}


def _seen(model: Recognizer, pairs: AllPairs) -> int | None:
    """How many of the people the model was trained on: at least so many, or None where nothing can be known."""
    names = [pairs.data.people[label] for label in np.unique(pairs.labels)] if pairs.data.named else None
    return count_in_training(names, model.encoder.known_people) or count_in_training(names, model.people)
