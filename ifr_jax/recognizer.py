"""A trained model of any kind: embedding, explaining and deciding."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ifr_jax.data.faces import Alignment, Face, as_faces, read_every_face
from ifr_jax.data.images import NoFaceError
from ifr_jax.decisions import store
from ifr_jax.decisions.calibration import Calibration
from ifr_jax.decisions.verdict import Verdict, check_rate, decide, is_blank, too_little_seen
from ifr_jax.encoders.convention import Given
from ifr_jax.encoders.encoder import Encoded, Encoder, fingerprint_of
from ifr_jax.encoders.onnx_file import OnnxEncoder, is_onnx
from ifr_jax.errors import UserError
from ifr_jax.files import as_path
from ifr_jax.geometry.parts import MIRRORED, PARTS, choose_parts
from ifr_jax.geometry.template import FACE_SIZE, mirror_landmarks
from ifr_jax.interpret.explanation import Explanation, Trace, decompose, join_views, score_slopes
from ifr_jax.similarity import cosine, unit

if TYPE_CHECKING:
    from ifr_jax.models import Backbone

_FACES_AT_ONCE = 1024
_DTYPES = ("auto", "float32", "bfloat16")

Landmarks = Sequence[np.ndarray | None]


def load(
    run: str | os.PathLike,
    *,
    backbone: "Backbone | None" = None,
    dtype: str = "auto",
    bgr: bool | None = None,
    mean: float | Sequence[float] | None = None,
    deviation: float | Sequence[float] | None = None,
) -> "Recognizer":
    """Opens a run's newest checkpoint, a `.onnx` file, or `hf://OWNER/REPO/FILE.onnx`, which is downloaded once.

    Args:
        backbone: your own, again, for a run that was trained with one.
        dtype: what a run computes in. `auto` is float32 on a CPU and bfloat16 on accelerators.
        bgr, mean, deviation: an ONNX file gets `(pixel - mean) / deviation`. By default it is RGB, and the graph
            shows whether it scales its input itself. `Recognizer.input` says what was used.
    """
    as_path(run, "the model")
    given = Given(bgr, mean, deviation)
    if dtype not in _DTYPES:
        raise UserError(f"the dtype is {dtype!r}: choose {' or '.join(_DTYPES)}")
    if is_onnx(run):
        if backbone is not None or dtype == "bfloat16":
            raise UserError(f"{run} runs as it is, without a backbone or a dtype: `ifr import` makes a run of it")
        return Recognizer(OnnxEncoder(run, given))
    given.refuse_for(run)
    check_is_run(run)
    from ifr_jax.encoders.network import open_run

    return Recognizer(open_run(run, backbone, dtype))


def check_is_run(path: str | os.PathLike) -> None:
    """Refuses a wrong path before JAX takes its time to import."""
    if "://" not in str(path) and not (as_path(path) / "run.json").exists():
        raise UserError(f"{path} is not a run or a .onnx file: give the --out of `ifr train`, `convert` or `import`")


class Recognizer:
    """Faces are paths, PIL images, uint8 arrays or `Face`s, one or many.

    Aligned 112 x 112 crops are taken as they are. Other pictures need an `alignment`, such as `Alignment(detect=True)`.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.name, self.input, self.people = encoder, encoder.name, encoder.input, encoder.people
        self.projection = encoder.projection  # TPE's or TSE's (K, K'), if the run has one
        self.used = np.ones(len(PARTS), bool)  # the parts that count

    def embed(self, faces: Any, mirror: bool = True, *, alignment: Alignment | None = None) -> np.ndarray:
        """Unit vectors (N, K), of each face plus its mirror image. One face gives (K,)."""
        return unit(self.features(faces, mirror, alignment=alignment))

    def features(self, faces: Any, mirror: bool = True, *, alignment: Alignment | None = None) -> np.ndarray:
        """`embed` before it normalises."""
        images, landmarks, single = _read(faces, alignment)
        return self._encode(images, landmarks, mirror).features[0 if single else ...]

    def visibility(self, faces: Any, mirror: bool = True, *, alignment: Alignment | None = None) -> np.ndarray:
        """How visible each of the `PARTS` is, (N, 7) from 0 to 1, for a converted model. One face gives (7,)."""
        if not self.encoder.sees:
            raise UserError(f"{self.name} does not know what it cannot see: `ifr convert` makes a model that does")
        images, landmarks, single = _read(faces, alignment)
        return np.asarray(self._encode(images, landmarks, mirror).visibility)[0 if single else ...]

    def encode(
        self, faces: Any, mirror: bool = True, *, alignment: Alignment | None = None, by_part: bool = False
    ) -> Encoded:
        """From one pass, always as (N, ...): the features, any visibility, and if asked any split `by_part`."""
        return self._encode(*_read(faces, alignment)[:2], mirror, by_part)

    def responses(self, faces: Any, *, alignment: Alignment | None = None) -> np.ndarray:
        """A hypercolumn's maps Psi (N, height, width, K), before LMF."""
        return self.encoder.responses(_read(faces, alignment)[0])

    def explain(
        self, a: Any, b: Any, mirror: bool = True, *, alignment: Alignment | None = None, far: float | None = None
    ) -> Explanation:
        """Splits `embed(a) @ embed(b)` by part and by place: exactly if the model allows, else by perturbation.

        It carries `verify`'s verdict, at the false-match rate `far` if one is given.
        """
        calibration = self.calibration if mirror else None
        if far is not None and not mirror:
            raise UserError("thresholds are for embeddings with mirrors: leave out `far`, or `mirror=False`")
        if far is not None:
            check_rate(far, calibration)
        faces = _pair(a, b, alignment)
        used = np.stack([self.used, self.used[MIRRORED]])[: 1 + mirror]
        why = decompose(self.trace(faces, mirror), used, self.projection, faces=faces, model=self.name)
        verdict = self._decide(faces, why.score, why.visibility, far, calibration)
        return dataclasses.replace(why, verdict=verdict)

    def trace(self, faces: Sequence[Face], mirror: bool = True) -> Trace:
        """Each face's features by part, followed by its mirror image's if asked."""
        images, landmarks, used = self._views(*_read(faces, None)[:2], mirror)
        if self.encoder.splits:
            return self.encoder.trace(images)
        from ifr_jax.interpret.perturbation import trace_by_perturbation

        return trace_by_perturbation(lambda views: self.encoder.encode(views).features, images, landmarks, used)

    def verify(self, a: Any, b: Any, far: float = 1e-3, *, alignment: Alignment | None = None) -> Verdict:
        """Whether two pictures show one person, at a false-match rate of `far`. Deciding needs `ifr calibrate`."""
        check_rate(far, calibration := self.calibration)
        try:
            faces = _pair(a, b, alignment)
        except NoFaceError as error:
            return Verdict(None, cannot_tell=str(error))
        features, _, visibility = self.encode(faces)
        return self._decide(faces, float(cosine(*features)), visibility, far, calibration)

    def matches(self, faces: Any, others: Any, far: float = 1e-3, *, alignment: Alignment | None = None) -> np.ndarray:
        """`verify` of each face with each other, as booleans (N, M). Where it cannot tell, there is no match."""
        if (calibration := self.calibration) is None:
            raise UserError(f"{self.name} has no threshold yet: learn one with `ifr calibrate`, or compare `embed`s")
        check_rate(far, calibration)
        (first, first_ok), (second, second_ok) = (self._encode_any(given, alignment) for given in (faces, others))
        seen = first.visibility, second.visibility
        accepted = cosine(first.features, second.features) > calibration.threshold(far, *seen)
        return accepted & ~too_little_seen(*seen, self.used) & first_ok[:, None] & second_ok

    def score_gradient(self, a: Any, b: Any) -> np.ndarray | None:
        """The gradient of `embed(a) @ embed(b)` in the pixels of `a`. None where there is none, as in ONNX."""
        faces = _pair(a, b, None)
        if not self.encoder.splits and not self.used.all():
            return None
        features = self.without_projection().features(faces).astype(np.float64)
        towards, along = score_slopes(features, self.projection)[0], score_slopes(features[[0, 0]], self.projection)[0]
        images, _, used = self._views(faces[0].image[None], [None], True)
        gradients = self.encoder.gradient(images, used[..., None] * (towards - along * (features[0] @ towards)))
        return None if gradients is None else gradients[0] + gradients[1, :, ::-1]

    def using_parts(self, parts: str | Sequence[str]) -> Self:
        """This model on some parts only, such as "eyes" or "all but the mouth". It drops or blanks the rest."""
        model = copy.copy(self)
        model.used = np.isin(PARTS, list(choose_parts(parts)))
        filled = self.encoder.filter_parts or PARTS
        if not model.used[np.isin(PARTS, filled)].any():
            raise UserError(f"no filter lies on {parts}. This model has filters on: {', '.join(sorted(set(filled)))}")
        return model

    def without_projection(self) -> Self:
        """This model with one dimension for each filter, as the network was trained."""
        model = copy.copy(self)
        model.projection = None
        return model

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the embeddings by more than rounding."""
        fields: dict[str, Any] = {"encoder": self.encoder.fingerprint}
        if not self.used.all():
            fields |= {"used": self.used.tolist(), "filters": self.encoder.filter_parts}
        return fingerprint_of(fields, *([] if self.projection is None else [self.projection]))

    @property
    def sources(self) -> Sequence[str]:
        """The fingerprints of the models that this was imported or converted from, whose embeddings it can match."""
        return self.encoder.sources if self.used.all() and self.projection is self.encoder.projection else ()

    @property
    def calibration(self) -> Calibration | None:
        """What `ifr calibrate` has learned of this model, with these parts."""
        return store.read(self.encoder.run, lambda: self.fingerprint)

    def _decide(
        self, faces: Sequence[Face], score: float, seen: Any, far: float | None, calibration: Calibration | None
    ) -> Verdict:
        if blank := [face.name or "a picture" for face in faces if is_blank(face.image)]:
            return Verdict(score, cannot_tell=f"{blank[0]} shows no face")
        return decide(score, seen, self.used, calibration, far)

    def _encode_any(self, faces: Any, alignment: Alignment | None) -> tuple[Encoded, np.ndarray]:
        """`encode`, and which of the pictures have a face."""
        found = []
        for result in read_every_face(faces, alignment):
            if isinstance(result, UserError) and not isinstance(result, NoFaceError):
                raise result
            nobody = Face(np.zeros((FACE_SIZE, FACE_SIZE, 3), np.uint8))
            found.append(nobody if isinstance(result, UserError) else max(result, key=lambda face: face.main))
        return self.encode(found), np.array([not is_blank(face.image) for face in found], bool)

    def _encode(self, images: np.ndarray, landmarks: Landmarks, mirror: bool, by_part: bool = False) -> Encoded:
        starts = range(0, max(len(images), 1), _FACES_AT_ONCE)
        chunks = [(images[at : at + _FACES_AT_ONCE], landmarks[at : at + _FACES_AT_ONCE]) for at in starts]
        fields = zip(*(self._encode_some(*chunk, mirror, by_part) for chunk in chunks), strict=True)
        return Encoded(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in fields))  # type: ignore[arg-type]

    def _encode_some(self, images: np.ndarray, landmarks: Landmarks, mirror: bool, by_part: bool) -> Encoded:
        views, points, used = self._views(images, landmarks, mirror)
        if not (self.used.all() or self.encoder.splits) and len(views):
            from ifr_jax.interpret.perturbation import only_parts, places_on

            views = np.stack([only_parts(*view) for view in zip(views, map(places_on, points), used, strict=True)])
        encoded = self.encoder.encode(views, by_part or not self.used.all())
        features, vectors, seen = (
            x if x is None else x.reshape(len(images), 1 + mirror, *x.shape[1:]) for x in encoded
        )
        if vectors is not None:
            vectors = join_views(vectors) * self.used[:, None]
        features = features.sum(1) if vectors is None else vectors.sum(1)  # type: ignore[union-attr]
        if self.projection is not None:
            lengths = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
            features, vectors = (
                features / lengths @ self.projection,
                None if vectors is None else vectors / lengths[..., None] @ self.projection,
            )
        return Encoded(
            features, vectors if by_part else None, None if seen is None else join_views(seen) / (1 + mirror)
        )

    def _views(
        self, images: np.ndarray, landmarks: Landmarks, mirror: bool
    ) -> tuple[np.ndarray, Landmarks, np.ndarray]:
        """Each face, then its mirror image if asked; with the landmarks, and the parts (views, 7) that count."""
        if not mirror:
            return images, landmarks, np.tile(self.used, (len(images), 1))
        views = np.stack([images, images[:, :, ::-1]], 1).reshape(-1, *images.shape[1:])
        points = [view for own in landmarks for view in (own, None if own is None else mirror_landmarks(own))]
        return views, points, np.tile([self.used, self.used[MIRRORED]], (len(images), 1))


def _read(given: Any, alignment: Alignment | None) -> tuple[np.ndarray, Landmarks, bool]:
    """The aligned images, their landmarks, and whether one face was given by itself."""
    shape = (FACE_SIZE, FACE_SIZE, 3)
    if alignment is None and isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.shape[1:] == shape:
        return given, [None] * len(given), False
    faces, single = as_faces(given, alignment)
    return np.array([face.image for face in faces], np.uint8).reshape(-1, *shape), [f.landmarks for f in faces], single


def _pair(a: Any, b: Any, alignment: Alignment | None) -> list[Face]:
    pair = []
    for number, given in enumerate((a, b), 1):
        faces, _ = as_faces(given, alignment)
        if len(faces) != 1:
            raise UserError(f"each side of a pair is one picture, not {len(faces)}: `matches` and `embed` take many")
        pair.append(
            dataclasses.replace(faces[0], name=f"picture {number}") if faces[0].name == "picture 1" else faces[0]
        )
    return pair
