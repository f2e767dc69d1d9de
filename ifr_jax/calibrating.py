"""`ifr calibrate`: learns how strangers and matches score, on named faces that the model was not trained on."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
from tqdm import tqdm

from ifr_jax.data.columns import plain
from ifr_jax.data.faces import Face
from ifr_jax.data.prepared import Prepared, open_prepared
from ifr_jax.decisions import store
from ifr_jax.decisions.calibration import LEAST_FALSE_MATCHES, Calibration, Scores, hiddenness
from ifr_jax.decisions.verdict import DEFAULT_FAR, check_rate, too_little_seen
from ifr_jax.encoders.encoder import Encoded
from ifr_jax.errors import UserError
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.geometry import twins
from ifr_jax.interpret.explanation import join_views
from ifr_jax.interpret.perturbation import places_on
from ifr_jax.recognizer import Recognizer
from ifr_jax.similarity import cosine, unit

_MOST_FACES = 6000
_LEAST_STRANGERS, _LEAST_MATCHES = 100 * LEAST_FALSE_MATCHES, 10  # pairs
_COVERS = {"over the mouth": 12, "over the eyes": 12, "anywhere": 8, "over the forehead": 2}
_REPORTED = ("over the mouth", "over the eyes")  # the covers whose excess of false matches is measured
_FACES_A_COVER = {True: 160, False: 100}  # by whether the model knows what it cannot see
_USUAL_PEOPLE = {True: 200, False: 30}  # by whether its explanations are exact
_NOTICED = 0.3  # hidden parts, in all
_FITTED_PAIRS, _FITTED_RATE = 600_000, 0.003


class _Group(NamedTuple):
    """Faces that are bare, or that all wear one thing, as strangers in one kind of mask do."""

    kind: str | None
    labels: np.ndarray
    rows: np.ndarray  # which of the faces they are
    encoded: Encoded


class _Pairs(NamedTuple):
    scores: np.ndarray
    first: np.ndarray  # (pairs, 8): each face's `hiddenness`
    second: np.ndarray


def calibrate(model: Recognizer, data: str | Path, far: float | None = None) -> dict[str, Any]:
    """Stores what the model's scores mean under its fingerprint, and returns a summary.

    People whom the model is known to have been trained on are left out. With `far`, it refuses at once data that cannot
    support that false-match rate.
    """
    check_rate(DEFAULT_FAR if far is None else far, None)
    prepared = open_prepared(data)
    store.check_place(model.encoder.run)
    if not prepared.named:
        raise UserError(
            f"{data} has no names, and calibration must know who is who: prepare one folder for each person"
        )
    unseen = ~_trained_on(model, prepared)
    pairs = AllPairs(prepared, unseen, _MOST_FACES)
    strangers, left_out = int((~pairs.same).sum()), int((~unseen).sum())
    needed = max(_LEAST_STRANGERS, int(np.ceil(LEAST_FALSE_MATCHES / far)) if far else 0)
    if strangers < needed or pairs.same.sum() < _LEAST_MATCHES:
        without = f", without the {left_out:,} people whom the model was trained on," * bool(left_out)
        raise UserError(
            f"{data}{without} gives {strangers:,} pairs of strangers and {pairs.same.sum():,} matching pairs. "
            f"Calibration needs {needed:,} and {_LEAST_MATCHES}: prepare more people, or ask for a coarser --far"
        )
    bare, *covered = tqdm(_groups(model, pairs), "calibrating", unit=" covers", delay=2, leave=False)
    fitted = covered if model.encoder.sees else []
    kinds = {name: _fit(model, bare, fitted, same) for name, same in (("strangers", False), ("matches", True))}
    rate = far or max(DEFAULT_FAR, LEAST_FALSE_MATCHES / strangers)
    excess = {kind: _false_matches(kinds["strangers"], rate, covered, kind) for kind in _REPORTED}
    counts = {"people": len(np.unique(pairs.labels)), "faces": len(pairs.faces), "pairs": strangers}
    calibration = Calibration(**kinds, **counts, usual=_usual_evidence(model, pairs), excess=excess)  # type: ignore[arg-type]
    threshold = calibration.threshold(rate).item()
    return counts | {
        "left_out": left_out,
        "overlap_known": model.people is not None,
        "finest_far": calibration.finest_rate,
        "far": rate,
        "threshold": threshold,
        "tar": float((pairs.scores(bare.encoded.features, bare.encoded.features)[pairs.same] > threshold).mean()),
        "by_visibility": model.encoder.sees,
        "excess": excess,
        "file": store.write(model.encoder.run, model.fingerprint, calibration),
    }


def _trained_on(model: Recognizer, data: Prepared) -> np.ndarray:
    """By name; and in the run's own data, whose names may be mere numbers, everyone whom it did not hold out."""
    manifest = model.encoder.run and model.encoder.run.manifest()
    known = set(map(plain, model.encoder.known_people))
    seen = np.array([plain(name) in known for name in data.people])
    return (
        seen | ~np.isin(np.arange(len(seen)), manifest.held_out)
        if manifest and manifest.data == data.fingerprint
        else seen
    )


def _groups(model: Recognizer, pairs: AllPairs) -> Iterator[_Group]:
    """The covers are drawn as a conversion's are. They are not the occluders that evaluation tests with."""
    faces = [Face(image, points) for batch in pairs.batches() for image, _, points in zip(*batch, strict=True)]
    yield _Group(None, pairs.labels, np.arange(len(faces)), model.encode(faces))
    rng, count = np.random.default_rng(0), min(_FACES_A_COVER[model.encoder.sees], len(faces))
    places = functools.lru_cache(1024)(lambda row: places_on(faces[row].landmarks))
    kinds = [kind for kind, covers in _COVERS.items() for _ in range(covers) if model.encoder.sees or kind in _REPORTED]
    for number, kind in enumerate(kinds):
        rows = np.sort((rng.integers(len(faces)) + np.arange(count)) % len(faces))
        chosen, picture = [faces[row] for row in rows], faces[rows[0] - 1].image
        images = np.stack([face.image for face in chosen])
        images = np.asarray(_wear(kind, jax.random.key(number), images, np.stack([*map(places, rows)]), picture))
        worn = [Face(image, face.landmarks) for image, face in zip(images, chosen, strict=True)]
        yield _Group(kind, pairs.labels[rows], rows, model.encode(worn))


@functools.partial(jax.jit, static_argnums=0)
def _wear(kind: str, key: jax.Array, faces: jax.Array, places: jax.Array, picture: jax.Array) -> jax.Array:
    shape_key, texture_key = jax.random.split(key)
    texture = (twins.draw_texture(texture_key, places, picture / 127.5 - 1) + 1) * 127.5
    return (faces + twins.draw_cover(shape_key, places, kind)[..., None] * (texture - faces)).round().astype(np.uint8)


def _pairs_of(model: Recognizer, a: _Group, b: _Group, same: bool, most: int) -> _Pairs:
    """Up to so many, among those in which there is enough to see."""
    seen = a.encoded.visibility, b.encoded.visibility
    wanted = (np.equal.outer(a.labels, b.labels) == same) & ~too_little_seen(*seen, model.used)
    if a.kind and seen[0] is not None:  # a cover that the model misses says nothing of what it does see
        wanted &= (1 - seen[0]).sum(1, keepdims=True) > _NOTICED
    rows, columns = np.nonzero(wanted & (np.less if a is b else np.not_equal).outer(a.rows, b.rows))
    chosen = np.random.default_rng(0).choice(len(rows), most, False) if len(rows) > most else slice(None)
    rows, columns = rows[chosen], columns[chosen]
    first, second = (np.take(hiddenness(x), at, 0, mode="clip") for x, at in zip(seen, (rows, columns), strict=True))
    return _Pairs(cosine(a.encoded.features, b.encoded.features)[rows, columns], first, second)


def _fit(model: Recognizer, bare: _Group, covered: list[_Group], same: bool) -> Scores:
    """The centre by least squares. The strangers' width is fitted where it matters, in their upper tail."""
    centre, log_width = np.zeros((2, 8, 8), np.float32)
    in_view = _pairs_of(model, bare, bare, same, _MOST_FACES**2)
    if covered:
        share = _FITTED_PAIRS // 10 // len(covered)
        parts = [_pairs_of(model, bare, bare, same, _FITTED_PAIRS // 4)]
        for group, other in zip(covered, np.roll(np.arange(len(covered)), len(covered) // 2), strict=True):
            partners = (group, 4 * share), (bare, 3 * share), (covered[other], share // 2)
            parts += [_pairs_of(model, group, partner, same, most) for partner, most in partners]
        scores, first, second = map(np.concatenate, zip(*parts, strict=True))
        upper = np.triu_indices(8)
        terms = first[:, upper[0]] * second[:, upper[1]] + first[:, upper[1]] * second[:, upper[0]]
        weights = np.linalg.solve(terms.T @ terms + np.eye(terms.shape[1]), terms.T @ scores)
        centre[upper], log_width[upper] = weights, 0 if same else _fit_log_width(terms, scores - terms @ weights)
        centre, log_width = centre + centre.T, log_width + log_width.T
    placed = [((in_view.first @ matrix) * in_view.second).sum(1) for matrix in (centre, log_width)]
    z = (in_view.scores - placed[0]) / np.exp(placed[1])
    last = min(0.5, (1 if same else LEAST_FALSE_MATCHES) / len(z))
    rates = np.unique(np.concatenate([np.linspace(last, 1, 50), np.geomspace(last, 1, 100)]).astype(np.float32))[::-1]
    return Scores(centre, log_width, rates, np.quantile(z, 1 - rates).astype(np.float32))


def _fit_log_width(terms: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Quantile regression: the weights under which `exp(terms @ weights)` is exceeded at the fitted rate everywhere."""
    start = np.zeros(terms.shape[1])
    start[0] = np.log(max(np.quantile(residuals, 1 - _FITTED_RATE), 1e-6)) / 2

    def pinball(weights: np.ndarray) -> tuple[float, np.ndarray]:
        widths = np.exp(terms @ weights.astype(np.float32))
        slopes, moved = (residuals > widths) - np.float32(_FITTED_RATE), weights - start
        # The penalty holds patterns of visibility that the covers never gave at the usual width.
        value = (slopes * (residuals - widths)).sum(dtype=np.float64) / np.exp(2 * start[0]) + moved @ moved
        return value, 2 * moved - (slopes * widths) @ terms / np.exp(2 * start[0])

    return scipy.optimize.minimize(pinball, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x


def _false_matches(strangers: Scores, far: float, covered: list[_Group], kind: str) -> float:
    """Their rate over `far`, among strangers who both wear a cover of this kind."""
    accepted = []
    for _, labels, _, (features, _, seen) in (group for group in covered if group.kind == kind):
        accepted.append(
            (cosine(features, features) > strangers.above(far, seen, seen))[np.not_equal.outer(labels, labels)]
        )
    return float(np.concatenate(accepted).mean() / far)


def _usual_evidence(model: Recognizer, pairs: AllPairs) -> dict[str, list[list[float]]]:
    """The 5th and 95th percentile of each part's evidence, as `explain` would give it."""
    traced = [model.trace([Face(a), Face(b)]).vectors for a, b in pairs.matching(_USUAL_PEOPLE[model.encoder.splits])]
    vectors = join_views(np.concatenate(traced).reshape(2 * len(traced), 2, *traced[0].shape[1:])) * model.used[:, None]
    vectors = vectors if model.projection is None else vectors @ model.projection
    shares = vectors / np.maximum(np.linalg.norm(vectors.sum(1), axis=-1), 1e-30)[:, None, None]
    evidence = np.einsum("apk,bk->abp", shares, unit(vectors.sum(1)))
    evidence, person = (evidence + evidence.swapaxes(0, 1))[::2, 1::2] / 2, np.eye(len(traced), dtype=bool)
    kinds = {"strangers": evidence[~person] if len(traced) > 1 else 0 * evidence[0], "matches": evidence[person]}
    return {kind: np.percentile(values, [5, 95], 0).T.tolist() for kind, values in kinds.items()}
