"""Where a benchmark's faces come from: files, encoded bytes, files with landmarks, or boxes in files."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ifr_jax.data.faces import Aligner, Alignment, Face
from ifr_jax.data.images import NoFaceError, PictureError, decode_image, read_file
from ifr_jax.data.tally import way_of
from ifr_jax.evaluation.cache import digest
from ifr_jax.geometry.alignment import align, fit_to_frame
from ifr_jax.geometry.template import FACE_SIZE

NO_FACE = "no face found"


class FaceSource(Protocol):
    def __len__(self) -> int: ...

    def name(self, row: int) -> str: ...

    def identity(self, row: int) -> object:
        """Plain values that change whenever this face would, found without decoding it."""

    def read(self, row: int) -> tuple[Face, str]:
        """The aligned face, and the way it was aligned, or a black one and `NO_FACE`. Threads may call this."""


class ImageFiles:
    """One face in each file, aligned as the user says."""

    def __init__(self, files: Sequence[str], alignment: Alignment) -> None:
        self.files, self.aligner = files, Aligner(alignment)
        self.setting = _setting(self.aligner)

    def __len__(self) -> int:
        return len(self.files)

    def name(self, row: int) -> str:
        return self.files[row]

    def identity(self, row: int) -> object:
        file = self.files[row]
        status = os.stat(file)  # noqa: PTH116 (half a million Path objects take seconds)
        return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns, self.setting

    def read(self, row: int) -> tuple[Face, str]:
        return _aligned(self.aligner, read_file(self.files[row]), self.files[row])


class MarkedFaces(ImageFiles):
    """Files that come with their five landmarks (N, 5, 2)."""

    def __init__(self, files: Sequence[str], landmarks: np.ndarray) -> None:
        super().__init__(files, Alignment())
        self.landmarks = landmarks

    def identity(self, row: int) -> object:
        return super().identity(row), self.landmarks[row].tobytes()

    def read(self, row: int) -> tuple[Face, str]:
        return Face(*align(_decode(self.files[row]), self.landmarks[row])), "landmarks"


class BoxedFaces(ImageFiles):
    """Faces in boxes (N, 4: left, top, width, height): by listed landmarks, else detected, else cropped."""

    def __init__(self, files: Sequence[str], boxes: np.ndarray, alignment: Alignment) -> None:
        super().__init__(files, alignment)
        self.boxes = boxes
        # A file that shows several people is listed once for each, which a lookup by name would refuse.
        self.listed: dict[str, list[np.ndarray]] = defaultdict(list)
        if listed := self.aligner.listed:
            for name, points in zip(listed.names, listed.points, strict=True):
                self.listed[Path(name.replace("\\", "/")).stem].append(points)

    def identity(self, row: int) -> object:
        return super().identity(row), self.boxes[row].tolist()

    def read(self, row: int) -> tuple[Face, str]:
        file, box, detector = self.files[row], self.boxes[row], self.aligner.detector
        image = _decode(file)
        if (points := _most_central(self.listed.get(Path(file).stem, []), box)) is not None:
            return Face(*align(image, points)), "landmarks"
        if detector and (points := detector.detect(image, box.tolist())) is not None:
            return Face(*align(image, points)), "detector"
        centre, side = box[:2] + box[2:] / 2, box[2:].max()
        (left, top), (right, bottom) = np.maximum([centre - side / 2, centre + side / 2], 0).round().astype(int)
        if not (square := image[top:bottom, left:right]).size:
            raise PictureError(file, "its box lies outside it", "use the original picture, not a crop")
        return Face(fit_to_frame(square), None), "box"


class EncodedImages:
    """The images inside the file `path`."""

    def __init__(self, path: Path, images: Sequence[bytes], alignment: Alignment) -> None:
        self.path, self.images, self.aligner = path, images, Aligner(alignment)
        self.setting = _setting(self.aligner)

    def __len__(self) -> int:
        return len(self.images)

    def name(self, row: int) -> str:
        return f"{self.path}, distinct image {row + 1}"

    def identity(self, row: int) -> object:
        return hashlib.blake2b(self.images[row]).digest(), self.setting

    def read(self, row: int) -> tuple[Face, str]:
        return _aligned(self.aligner, self.images[row], self.name(row))


def _aligned(aligner: Aligner, encoded: bytes, name: str) -> tuple[Face, str]:
    try:
        face = aligner.face(decode_image(encoded, name), name)
    except NoFaceError:
        return Face(np.zeros((FACE_SIZE, FACE_SIZE, 3), np.uint8)), NO_FACE
    return face, way_of(face)


def _setting(aligner: Aligner) -> str:
    alignment, listed = aligner.alignment, aligner.listed
    detector = alignment.detector and hashlib.blake2b(Path(alignment.detector).read_bytes()).digest()
    landmarks = listed and (listed.names, hashlib.blake2b(listed.points.tobytes()).digest())
    return digest(landmarks, detector, alignment.crops, alignment.detect)


def _decode(file: str) -> np.ndarray:
    return decode_image(read_file(file), file)


def _most_central(candidates: list[np.ndarray], box: np.ndarray) -> np.ndarray | None:
    """The landmarks nearest the middle of the box, if any lie inside it."""

    def offset(points: np.ndarray) -> float:
        return float(np.abs((points.mean(0) - box[:2]) / box[2:] - 0.5).max())

    return min((points for points in candidates if offset(points) <= 0.5), key=offset, default=None)
