"""One pass of OpenCV's YuNet network."""

import threading
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from ifr_jax import hub
from ifr_jax.errors import UserError

MAX_SIDE = 640  # the input size that the 2023 file declares
STRIDE = 32  # the network pads its input to a multiple of this

_REPOSITORY, _FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
_MIN_SCORE = 0.5
_MAX_OVERLAP = 0.3  # of two boxes, over their union, that are different faces
_LOG_LEVEL_LOCK = threading.Lock()


class YuNet:
    """The network in the file `model`, or else from the Hugging Face hub. Threads may share it."""

    def __init__(self, model: Path | None = None) -> None:
        self._model = model or _download()
        # A copy serves one thread at a time. Changing its input size costs as much as a small pass, so the passes
        # that want every guess, which are all of one size, have copies of their own.
        self._idle: dict[bool, list[cv2.FaceDetectorYN]] = defaultdict(list)
        # Some of OpenCV's engines hold a file to the size that it declares.
        for self._least_side in (STRIDE, MAX_SIDE):
            try:
                self(np.zeros((STRIDE, STRIDE, 3), np.uint8))
                return
            except cv2.error:
                continue
        raise UserError(f"OpenCV cannot run {self._model}: give --detector YuNet's {_FILE}")

    def __call__(self, image: np.ndarray, every_guess: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Five points (N, 5, 2) and a score (N,) for each face in an RGB picture of up to `MAX_SIDE` a side.

        With `every_guess`, a face has a row for each position that found it, and not only for the best.
        """
        below, right = (max(0, self._least_side - side) for side in image.shape[:2])
        bgr = cv2.copyMakeBorder(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), 0, below, 0, right, cv2.BORDER_CONSTANT)
        try:
            network = self._idle[every_guess].pop()
        except IndexError:
            network = self._load(every_guess)
        network.setInputSize(bgr.shape[1::-1])
        _, found = network.detect(bgr)
        self._idle[every_guess].append(network)
        rows = np.zeros((0, 15)) if found is None else found
        # OpenCV names the eyes from the person's side, so its "right eye" is the template's first point.
        return rows[:, 4:14].reshape(-1, 5, 2), rows[:, 14]

    def _load(self, every_guess: bool) -> cv2.FaceDetectorYN:
        overlap = 1.0 if every_guess else _MAX_OVERLAP
        # OpenCV 5 warns that it ignores a target which its own constructor sets.
        log = cv2.utils.logging  # type: ignore[attr-defined]
        with _LOG_LEVEL_LOCK:
            level = log.setLogLevel(log.LOG_LEVEL_ERROR)
            try:
                return cv2.FaceDetectorYN.create(str(self._model), "", (MAX_SIDE, MAX_SIDE), _MIN_SCORE, overlap)
            finally:
                log.setLogLevel(level)


def _download() -> Path:
    try:
        return hub.download(_REPOSITORY, _FILE)
    except UserError as error:
        raise UserError(f"--detect: {error}. --detector FILE needs no download") from error
