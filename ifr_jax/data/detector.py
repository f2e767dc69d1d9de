"""Five landmarks from OpenCV's YuNet detector."""

import threading
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ifr_jax import hub
from ifr_jax.errors import UserError

_REPOSITORY, _FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
_CANVAS = 640  # the input size that the model file declares
_MIN_SCORE = 0.6
_BOX_MARGIN = 0.5  # of the box's size on each side: the detector needs some context


class Detector:
    """YuNet from the file `model`, or else from the Hugging Face hub. Threads may share it."""

    def __init__(self, model: Path | None = None) -> None:
        self._model = model or hub.download(_REPOSITORY, _FILE)
        self._per_thread = threading.local()
        self._network()  # a bad file fails here, not at every picture

    def find(self, image: np.ndarray) -> list[np.ndarray]:
        """The landmarks (5, 2) of the faces of an RGB picture, the main one first."""
        return [] if (main := self.detect(image)) is None else [main]

    def detect(self, image: np.ndarray, box: Sequence[float] | None = None) -> np.ndarray | None:
        """The landmarks (5, 2) of the main face of an RGB picture, or None: large and central faces win.

        With a `box` (left, top, width, height), only faces whose centre lies in it count.
        """
        size = np.array(image.shape[1::-1])
        corner, extent = np.reshape((0, 0, *size) if box is None else box, (2, 2))
        low = np.clip(corner - _BOX_MARGIN * extent, 0, size).astype(int)
        high = np.clip(corner + (1 + _BOX_MARGIN) * extent, 0, size).astype(int)
        region = image[low[1] : high[1], low[0] : high[0]]
        if not region.size:
            return None
        # YuNet knows faces of up to 300 pixels or so; a close-up is found at half the size.
        for side in (_CANVAS, _CANVAS // 2):
            faces = self._faces(region, side)
            offsets = np.abs((low + faces[:, 0] + faces[:, 1] / 2 - corner) / extent - 0.5).max(-1)
            merits = faces[:, 1].prod(-1) ** 0.5 * (0.5 - offsets)
            if (merits > 0).any():
                return (low + faces[merits.argmax(), 2:]).astype(np.float32)
        return None

    def _faces(self, image: np.ndarray, side: int) -> np.ndarray:
        """Corner, size and five points (N, 7, 2) of each face in the picture, shrunk to fit `side`."""
        scale = min(1, side / max(image.shape[:2]))
        height, width = (max(1, round(length * scale)) for length in image.shape[:2])
        canvas = np.zeros((_CANVAS, _CANVAS, 3), np.uint8)
        canvas[:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)[..., ::-1]
        _, found = self._network().detect(canvas)
        # OpenCV names the eyes from the person's side, so its "right eye" is the template's first point.
        return np.zeros((0, 7, 2)) if found is None else found[:, :14].reshape(-1, 7, 2) / scale

    def _network(self) -> cv2.FaceDetectorYN:
        if not hasattr(self._per_thread, "network"):
            try:
                network = cv2.FaceDetectorYN.create(str(self._model), "", (_CANVAS, _CANVAS), _MIN_SCORE)
                network.detect(np.zeros((_CANVAS, _CANVAS, 3), np.uint8))
            except cv2.error as error:
                raise UserError(f"OpenCV cannot run {self._model}: give --detector YuNet's {_FILE}") from error
            self._per_thread.network = network
        return self._per_thread.network
