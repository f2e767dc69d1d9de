"""From pictures to aligned faces, by one rule for every command."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ifr_jax.data.detector import Detection, Detector
from ifr_jax.data.given import as_pixels, check_array, file_of, split
from ifr_jax.data.images import NoFaceError, PictureError, decode_image, read_file
from ifr_jax.data.landmarks import read_landmarks
from ifr_jax.data.parallel import parallel_map
from ifr_jax.errors import UserError
from ifr_jax.geometry.alignment import Box, align, face_box, fit_to_frame, is_aligned
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS

_MIN_SPAN = 4  # pixels; landmarks closer together are placeholders, or fractions of the picture's size
# Pixels by which aligning another detector's aligned crop again may move a point: of a clear face, and of a masked one.
_CLEAR_TOLERANCE, _UNCLEAR_TOLERANCE = 10, 30

# "crop" is what `crops` alone makes of a picture; it is a "fallback" where the list or the detector was tried first.
AlignedBy = Literal["landmarks", "detector", "aligned", "crop", "fallback"]


@dataclass(frozen=True)
class Alignment:
    """What the user says about the pictures. With the defaults, only 112 x 112 crops are accepted.

    The two files may be given as strings.
    """

    landmarks: Path | None = None  # a landmark list
    crops: bool = False  # pictures that nothing else aligns are crops, whatever their size
    detect: bool = False  # find the landmarks of pictures that have none
    detector: Path | None = None  # YuNet's model file; implies `detect`

    def __post_init__(self) -> None:
        for field in ("landmarks", "detector"):
            if (file := getattr(self, field)) is None:
                continue
            if not isinstance(file, str | os.PathLike):
                raise UserError(f"Alignment's `{field}` is the path of a file, not {type(file).__name__}")
            object.__setattr__(self, field, Path(file))


@dataclass(frozen=True, eq=False)
class Face:
    """An aligned face, and where it came from. It unpacks as `image, landmarks`."""

    image: np.ndarray  # (112, 112, 3) uint8 RGB
    landmarks: np.ndarray | None = None  # (5 or 68, 2) float32, in that frame
    name: str = ""  # its picture's file, or "picture 3" for one that has none
    aligned_by: AlignedBy = "aligned"
    box: Box = (0, 0, FACE_SIZE, FACE_SIZE)  # in the picture, after any EXIF rotation; all of it for a crop
    number: int = 1  # among the picture's faces, from the left
    count: int = 1  # of those faces
    main: bool = True  # whether it is the one that stands for its picture

    def __iter__(self) -> Iterator[Any]:
        return iter((self.image, self.landmarks))

    def __getitem__(self, index: int) -> Any:
        return (self.image, self.landmarks)[index]


class Aligner:
    """An `Alignment` with its list and its detector loaded. Threads may share it."""

    def __init__(self, alignment: Alignment) -> None:
        self.alignment = alignment
        self.listed = read_landmarks(alignment.landmarks) if alignment.landmarks else None
        self.detector = Detector(alignment.detector) if alignment.detect or alignment.detector else None

    def read(self, path: str | Path) -> Face:
        return self.face(decode_image(read_file(path), str(path)), str(path))

    def face(self, image: np.ndarray, name: str, landmarks: np.ndarray | None = None) -> Face:
        """The main one of `faces`."""
        return _main(self.faces(image, name, landmarks))

    def faces(
        self, image: np.ndarray, name: str, landmarks: np.ndarray | None = None, is_file: bool = True
    ) -> list[Face]:
        """The faces in the picture `name`, from the left: at least one. An aligned picture is returned itself."""
        listed = self.listed if is_file else None
        if listed and (points := listed.find(name)) is not None:
            landmarks = points
        if landmarks is not None:
            return [_marked_face(image, name, landmarks)]
        if self.detector and (found := self.detector.find(image)):
            return _detected_faces(image, name, found)
        # An option that the user gave has found nothing, so the size alone does not make this an aligned crop.
        tried = bool(listed or self.detector)
        if _fills_frame(image) and not tried:
            return [Face(image, None, name)]
        if not self.alignment.crops:
            raise NoFaceError(name) if self.detector else self._unaligned(image, name, is_file)
        crop = image if _fills_frame(image) else fit_to_frame(image)
        return [Face(crop, None, name, "fallback" if tried else "crop", (0, 0, image.shape[1], image.shape[0]))]

    def _unaligned(self, image: np.ndarray, name: str, is_file: bool) -> PictureError:
        size = f"{image.shape[1]} x {image.shape[0]}"
        if not is_file:
            detail = (
                f"it is {size}; give aligned uint8 RGB faces of {FACE_SIZE} x {FACE_SIZE}, or Alignment(detect=True) "
                "to find the faces, or Alignment(crops=True) for face crops. A landmark list applies only to files"
            )
            return PictureError(name, "not an aligned crop", detail)
        others = "or --detect to find the faces, or --crops if the pictures are face crops already"
        if self.listed:
            return PictureError(name, "no landmarks", f"it is not in {self.alignment.landmarks}; add it, {others}")
        return PictureError(name, "not an aligned crop", f"it is {size}; give --landmarks FILE, {others}")


def read_faces(paths: Any, alignment: Alignment | None = None) -> Iterator[Face]:
    """The main face of each picture, in order. Any fault is an error that names the picture.

    It takes whatever `as_faces` does, and reads only a few pictures ahead.
    """
    aligner = _loaded(alignment)
    return parallel_map(lambda picture: _main(_faces_in(picture, aligner)), _pictures(paths), at_once=1)


def as_faces(given: Any, alignment: Alignment | None = None) -> tuple[list[Face], bool]:
    """The main face of each picture, and whether a single picture was given.

    A picture is a path, a PIL image, a uint8 array (RGB, grey or RGBA, channels last) or a `Face`. Several come in a
    list, a tuple, a generator or a stacked array. Anything else is a `UserError`.
    """
    return list(read_faces(given, alignment)), isinstance(given, Face) or split(given)[1]


def read_every_face(pictures: Any, alignment: Alignment | None = None) -> Iterator[list[Face] | PictureError]:
    """For each picture, in order: all its faces, from the left, or the fault for which it is skipped."""
    aligner = _loaded(alignment)

    def faces_or_fault(picture: Face | _Picture) -> list[Face] | PictureError:
        try:
            return _faces_in(picture, aligner)
        except PictureError as fault:
            return fault.detached()

    return parallel_map(faces_or_fault, _pictures(pictures), at_once=1)


class _Picture(NamedTuple):
    name: str
    is_file: bool
    pixels: np.ndarray | None = None  # None for a file that is still to be read


def _pictures(given: Any) -> Iterator[Face | _Picture]:
    """Pixels are taken at once: a generator may close its image when it is asked for the next."""
    for number, picture in enumerate([given] if isinstance(given, Face) else split(given)[0], 1):
        if isinstance(picture, Face):
            check_array(picture.image, picture.name or f"picture {number}")
            yield picture
        elif isinstance(picture, str | os.PathLike):
            yield _Picture(os.fsdecode(picture), True)
        else:
            file = file_of(picture)
            name = file or f"picture {number}"
            yield _Picture(name, file is not None, as_pixels(picture, name))


def _faces_in(picture: Face | _Picture, aligner: Aligner) -> list[Face]:
    if isinstance(picture, Face):
        return [picture]
    name, is_file, pixels = picture
    return aligner.faces(decode_image(read_file(name), name) if pixels is None else pixels, name, is_file=is_file)


def _loaded(alignment: Alignment | None) -> Aligner:
    """The `Aligner` of an earlier call, while its files are unchanged."""
    if not isinstance(alignment, Alignment | None):
        raise UserError(f"give the alignment as an Alignment, such as Alignment(detect=True), not {alignment!r}")
    alignment = alignment or Alignment()
    return _cached_aligner(alignment, _version(alignment.landmarks), _version(alignment.detector))


@functools.lru_cache(maxsize=4)
def _cached_aligner(alignment: Alignment, *versions: object) -> Aligner:
    return Aligner(alignment)


def _version(path: Path | None) -> object:
    """A value that changes with a file, or with any file of a folder."""
    if path is None or not path.exists():
        return None
    statuses = (file.stat() for file in [path, *path.rglob("*")])
    return path.absolute(), tuple((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses)


def _main(faces: list[Face]) -> Face:
    return max(faces, key=lambda face: face.main)


def _fills_frame(image: np.ndarray) -> bool:
    return image.shape[:2] == (FACE_SIZE, FACE_SIZE)


def _marked_face(image: np.ndarray, name: str, landmarks: np.ndarray) -> Face:
    (x, y), (height, width) = landmarks.mean(0), image.shape[:2]
    if not (0 <= x < width and 0 <= y < height and np.ptp(landmarks, axis=0).max() >= _MIN_SPAN):
        detail = f"they must be in pixels of this {width} x {height} picture; is it the right list?"
        raise PictureError(name, "landmarks do not fit", detail)
    if _fills_frame(image) and is_aligned(landmarks):
        return Face(image, landmarks.astype(np.float32), name)
    return Face(*align(image, landmarks), name, "landmarks", face_box(landmarks, image))


def _detected_faces(image: np.ndarray, name: str, found: list[Detection]) -> list[Face]:
    if _fills_frame(image) and _is_on_template(found[0]):
        return [Face(image, None, name)]
    main = found[0].landmarks
    from_left = sorted((face.landmarks for face in found), key=lambda points: points[:, 0].mean())
    return [
        Face(*align(image, points), name, "detector", face_box(points, image), number, len(found), points is main)
        for number, points in enumerate(from_left, 1)
    ]


def _is_on_template(face: Detection) -> bool:
    """An unclear face's points are rough, but they do not shrink as those of a whole photograph do."""
    is_large = face.landmarks.var(0).sum() > 0.8**2 * FIVE_POINTS.var(0).sum()
    return is_aligned(face.landmarks, _UNCLEAR_TOLERANCE if is_large and not face.is_clear else _CLEAR_TOLERANCE)
