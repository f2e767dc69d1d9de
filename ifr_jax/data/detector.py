"""Finding the faces of a picture, whatever their size and however they are turned.

A scan of the shrunken picture proposes faces. Each is then looked at closely, upright and at one size, in pixels taken
from the full picture, so its landmarks depend neither on the scan nor on what surrounds it.
Points are complex numbers here, x + iy, so that one product scales and turns them.
"""

import cmath
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ifr_jax.data.yunet import MAX_SIDE, STRIDE, YuNet
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS

# YuNet's scores. Clear upright faces get 0.9 or more, and faces on their side or upside down less.
_SURE, _LIKELY, _POSSIBLE = 0.89, 0.8, 0.6
_UPRIGHT_BONUS = 0.04
_PROMISE = 0.02  # what levelling a face may add

_QUARTER = math.pi / 2
_SCAN_SCALE, _SCAN_PIXELS = 0.5, 700_000  # the most that a scan takes
_SCAN_SIDE = 128  # pixels; no picture is shrunk to less
# Each scan's pixels and angles, and the score of a main face that makes the later ones needless.
_SCANS = (
    (_SCAN_PIXELS, [0.0], _SURE),
    (_SCAN_PIXELS, [turn * _QUARTER for turn in (1, 2, 3)], _LIKELY),
    (_SCAN_PIXELS // 4, [turn * _QUARTER for turn in (0.5, 1.5, 2.5, 3.5)], _LIKELY),
)
_SMALL_FACE, _FINER = 24, 2.5  # where the main face has fewer pixels in the scan, a last scan is this much finer
_LARGEST_FACE, _COARSER = 320, 4  # the network misses larger faces, so each scan has coarser levels too
_OVERLAP = 96  # of tiles; a face that none holds whole is large enough for the next level

_VIEW, _FRAME_IN_VIEW = 96, 64  # pixels: a close look, and the aligned frame within it
_TILT_GAIN = 2.5  # the network's points show only about a third of a face's tilt
_LEVEL, _SAME_SIZE, _MAX_LOOKS = math.radians(4), 0.1, 8  # when a view has settled
_SAME_PLACE = 0.4  # of a face's size
_GOOD_GUESS = 0.3  # at most this far below the best score
_NEARBY_TURNS = [math.radians(degrees) for degrees in (-25, 25)]
_OTHER_TURNS = [math.radians(degrees) for degrees in range(60, 360, 60)]

_BOX_MARGIN = 0.5  # of a given box's size on each side: the detector needs some context
_TEMPLATE = (FIVE_POINTS - FIVE_POINTS.mean(0)) @ np.array([1, 1j])
_FIT = _TEMPLATE.conj() / np.vdot(_TEMPLATE, _TEMPLATE).real
_ACROSS = np.array([-1 + 1j, 1 + 1j, 0, -1 - 1j, 1 - 1j])  # eyes and mouth, not the nose, which moves with yaw
_MIRRORED = [1, 0, 2, 4, 3]


class Detection(NamedTuple):
    landmarks: np.ndarray  # (5, 2) float32, in the picture
    is_clear: bool  # not masked, blurred or cut off, so that the landmarks are exact


class _Found(NamedTuple):
    points: np.ndarray  # (5,) complex
    score: float
    centre: complex
    size: float  # of the aligned frame, in the picture's pixels
    angle: float  # the best guess at its tilt, clockwise in radians

    @property
    def is_upright(self) -> bool:
        return _is_near(self.angle, 0, 45)

    @property
    def belief(self) -> float:
        """The score, with the benefit of any doubt given to an upright face."""
        return max(self.score, min(self.score + _UPRIGHT_BONUS * self.is_upright, _SURE))

    def detection(self) -> Detection:
        return Detection(np.stack([self.points.real, self.points.imag], -1).astype(np.float32), self.score >= _SURE)


class Detector:
    """YuNet from the file `model`, or else from the Hugging Face hub. Threads may share it."""

    def __init__(self, model: Path | None = None) -> None:
        self._network = YuNet(model)

    def find(self, image: np.ndarray) -> list[Detection]:
        """The faces of an RGB picture. The main one, large and central, comes first."""
        return self._in_box(image, (0, 0, *image.shape[1::-1]))

    def detect(self, image: np.ndarray, box: Sequence[float]) -> np.ndarray | None:
        """The landmarks of the main face among those whose centre lies in a box (left, top, width, height)."""
        corner, extent = np.reshape(box, (2, 2))
        low = np.clip(corner - _BOX_MARGIN * extent, 0, image.shape[1::-1]).astype(int)
        high = np.clip(corner + (1 + _BOX_MARGIN) * extent, 0, image.shape[1::-1]).astype(int)
        region = image[low[1] : high[1], low[0] : high[0]]
        found = self._in_box(region, (*(corner - low), *extent)) if region.size else []
        return found[0].landmarks + low.astype(np.float32) if found else None

    def _in_box(self, image: np.ndarray, box: Sequence[float]) -> list[Detection]:
        """The main face in the box, then the picture's other faces."""
        image = np.ascontiguousarray(image)  # or OpenCV would copy it for every look
        faces: list[_Found] = []
        scanned: list[float] = []
        for pixels, angles, enough in _SCANS:
            faces = self._add_faces(faces, image, _scale(image, pixels), angles)
            scanned += angles
            main = _main(faces, box)
            # A face that is turned away from every scan was found by luck, and a larger one may have been missed.
            if main and main.score >= enough and any(_is_near(main.angle, angle, 30) for angle in scanned):
                break
        scale = _scale(image, _SCAN_PIXELS)
        if scale < 1 and not (main and main.score >= _LIKELY and main.size * scale >= _SMALL_FACE):
            quarters = round(main.angle / _QUARTER) if main else 0
            faces = self._add_faces(faces, image, min(1, _FINER * scale), [quarters * _QUARTER])
            main = _main(faces, box)
        others = [face for face in faces if face is not main and face.score >= _LIKELY]
        return [face.detection() for face in [main, *others]] if main else []

    def _add_faces(self, known: list[_Found], image: np.ndarray, scale: float, angles: Sequence[float]) -> list[_Found]:
        faces = list(known)
        for proposed in _distinct(self._scan(image, scale, angles)):
            if not any(_is_same(proposed, face) and face.score >= min(proposed.score, _SURE) for face in faces):
                # Beside a sure face, one that is tiny or cut off has reason enough for a low score.
                excused = any(face.score >= _SURE for face in faces) and _is_poor(proposed, image)
                faces += filter(None, [self._examine(image, proposed, try_turns=not excused)])
        return _distinct(faces)

    def _scan(self, image: np.ndarray, scale: float, angles: Sequence[float]) -> Iterator[_Found]:
        """The faces that are tilted by about one of the `angles`, at `scale` and at coarser ones, tile by tile."""
        height, width = image.shape[:2]
        level = image
        while True:
            size = max(1, round(width * scale)), max(1, round(height * scale))
            level = _shrink(level, size)
            for angle in angles:
                turn = cmath.rect(1, angle)
                cos, sin = abs(turn.real), abs(turn.imag)
                across, down = _tiles(size[0] * cos + size[1] * sin), _tiles(size[0] * sin + size[1] * cos)
                for (x, tile_width), (y, tile_height) in product(across, down):
                    tile = _window(level, _middle(*size) + complex(x, y) * turn, turn, (tile_width, tile_height))
                    for points, score in zip(*self._pass(tile), strict=True):
                        yield _found(_middle(width, height) + (points + complex(x, y)) * turn / scale, score, angle)
            if min(size) <= _LARGEST_FACE:
                return
            scale /= _COARSER

    def _examine(self, image: np.ndarray, proposed: _Found, try_turns: bool) -> _Found | None:
        """The face with its final landmarks, or None if it is none."""
        face = self._settle(image, proposed) or proposed._replace(score=0)
        if try_turns and face.score < _SURE:
            face = self._try_turns(image, face, _OTHER_TURNS)
        # A face that is still tilted by 25 degrees can look level to the network, but it scores less.
        if try_turns and face.score >= _LIKELY and (face.score < _SURE or not _is_near(face.angle, 0, 15)):
            face = self._try_turns(image, face, _NEARBY_TURNS)
        if face.score >= (_POSSIBLE if face.is_upright else _LIKELY):
            return face
        return proposed if proposed.is_upright and proposed.score >= _POSSIBLE else None

    def _try_turns(self, image: np.ndarray, face: _Found, turns: Sequence[float]) -> _Found:
        """The face, or a likelier reading of it that starts from one of these turns."""
        looks = (self._look(image, face._replace(angle=face.angle + turn)) for turn in turns)
        best = max(filter(None, looks), key=lambda look: look.score, default=None)
        turned = self._settle(image, best) if best and best.score > face.score - _PROMISE else None
        return turned if turned and turned.belief > face.belief else face

    def _settle(self, image: np.ndarray, view: _Found) -> _Found | None:
        """Turns and moves the view until the face in it is level and of the right size.

        Every other look is at the mirror image, which has other errors, and the last two are averaged.
        """
        looks: list[tuple[_Found, _Found]] = []
        for number in range(_MAX_LOOKS):
            if (seen := self._look(image, view, mirrored=number % 2 == 1)) is None:
                return None
            looks = [*looks[-1:], (view, seen)]
            view = _mean(looks[0][1], seen)
            turn = sum(after.angle - before.angle for before, after in looks) / 2
            growth = looks[0][1].size / looks[0][0].size
            if number and abs(turn) < _LEVEL and abs(growth - 1) < _SAME_SIZE:
                break
        return view

    def _look(self, image: np.ndarray, face: _Found, mirrored: bool = False) -> _Found | None:
        """What the network sees where `face` is thought to be."""
        step = cmath.rect(face.size / _FRAME_IN_VIEW, face.angle)
        samples = min(max(1, int(abs(step))), 4)  # along each side of a pixel, against aliasing
        # On black, the whole of a tight crop would pass for a head.
        view = _window(image, face.centre, step / samples, (_VIEW * samples,) * 2, cv2.BORDER_REPLICATE)
        view = _shrink(view, (_VIEW, _VIEW))
        points, scores = self._pass(cv2.flip(view, 1) if mirrored else view, every_guess=True)
        here = np.abs(points.sum(-1)) / 5 < _SAME_PLACE * _FRAME_IN_VIEW
        if not here.any():
            return None
        # The network guesses several times at each face, and the mean of its good guesses is steadier than the best.
        best = scores[here].max()
        weights = np.maximum(scores - best + _GOOD_GUESS, 0) * here
        mean = weights @ points / weights.sum()
        return _found(face.centre + step * (-mean[_MIRRORED].conj() if mirrored else mean), float(best), face.angle)

    def _pass(self, view: np.ndarray, every_guess: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Points (N, 5), from the middle of the view, and scores (N,)."""
        points, scores = self._network(view, every_guess)
        return points[..., 0] + 1j * points[..., 1] - _middle(*view.shape[1::-1]), scores


def _scale(image: np.ndarray, pixels: int) -> float:
    """The scale of a scan that is to cover no more than so many pixels."""
    height, width = image.shape[:2]
    return max(min(_SCAN_SCALE, math.sqrt(pixels / (height * width))), min(1, _SCAN_SIDE / max(height, width)))


def _found(points: np.ndarray, score: float, view_angle: float) -> _Found:
    tilt = cmath.phase(points @ _ACROSS * cmath.rect(1, -view_angle))
    size = max(FACE_SIZE * abs(points @ _FIT), 1)
    return _Found(points, score, complex(points.sum()) / 5, size, view_angle + _TILT_GAIN * tilt)


def _mean(a: _Found, b: _Found) -> _Found:
    return _Found._make((first + second) / 2 for first, second in zip(a, b, strict=True))  # type: ignore[operator]


def _is_same(a: _Found, b: _Found) -> bool:
    return abs(a.centre - b.centre) < _SAME_PLACE * max(a.size, b.size)


def _is_poor(face: _Found, image: np.ndarray) -> bool:
    (height, width), x, y = image.shape[:2], face.centre.real, face.centre.imag
    return face.size < _FRAME_IN_VIEW * 0.75 or min(x, y, width - x, height - y) < face.size / 3


def _is_near(angle: float, other: float, degrees: float) -> bool:
    return math.cos(angle - other) > math.cos(math.radians(degrees))


def _distinct(faces: Iterable[_Found]) -> list[_Found]:
    kept: list[_Found] = []
    for face in sorted(faces, key=lambda face: -face.belief):
        if not any(_is_same(face, other) for other in kept):
            kept.append(face)
    return kept


def _main(faces: list[_Found], box: Sequence[float]) -> _Found | None:
    """The large and central one of the faces in the box. A doubtful face counts half."""
    left, top, width, height = box

    def merit(face: _Found) -> float:
        offset = max(abs((face.centre.real - left) / width - 0.5), abs((face.centre.imag - top) / height - 0.5))
        return face.size * (0.5 - offset) * (1 if face.score >= _LIKELY else 0.5)

    return max((face for face in faces if merit(face) > 0), key=merit, default=None)


def _tiles(length: float) -> list[tuple[float, int]]:
    """Overlapping stretches that cover a length: each one's middle, from the middle of the whole, and its length."""
    count = max(1, math.ceil((round(length) - _OVERLAP) / (MAX_SIDE - _OVERLAP)))
    step = (round(length) - _OVERLAP) / count
    return [((tile - (count - 1) / 2) * step, STRIDE * math.ceil((step + _OVERLAP) / STRIDE)) for tile in range(count)]


def _middle(width: int, height: int) -> complex:
    return complex(width - 1, height - 1) / 2


def _shrink(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """By halves, which is smooth enough and several times as fast as OpenCV's mean over areas."""
    while image.shape[1::-1] != size:
        image = cv2.resize(image, (max(size[0], image.shape[1] // 2), max(size[1], image.shape[0] // 2)))
    return image


def _window(
    image: np.ndarray, centre: complex, step: complex, size: tuple[int, int], border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """The picture around `centre`. One pixel to the right in the window is `step` in the picture."""
    corner = centre - step * _middle(*size)
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border)
