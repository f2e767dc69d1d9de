"""Small pictures and data files with known content, for the tests of the data layer."""

import io
import struct

import cv2
import numpy as np
from PIL import Image

from ifr_jax.geometry.template import FIVE_POINTS

MAGIC = struct.pack("<I", 0xCED7230A)


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def flat(colour, size=(112, 112), format="JPEG"):
    return encode(Image.new("RGB", size, tuple(colour)), format, quality=95)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def person_folders(root, counts):
    """Picture j of person i is flat, with red 20 i and green 20 j."""
    for i, (name, count) in enumerate(counts.items()):
        for j in range(count):
            save(root / name / f"{j:03}.jpg", flat((20 * i, 20 * j % 256, 200)))
    return root


def posed(scale=1.5, angle=0.3, shift=(60, 10), points=FIVE_POINTS):
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return scale * points @ rotation.T + shift


def photograph(landmarks, size=250):
    """Blue, with a red spot on each landmark."""
    y, x = np.mgrid[:size, :size]
    spots = np.hypot(x[..., None] - landmarks[:, 0], y[..., None] - landmarks[:, 1]).min(-1) < 8
    return np.where(spots[..., None], (255, 0, 0), (0, 0, 255)).astype(np.uint8)


def has_spots_on_template(face):
    x, y = FIVE_POINTS.round().astype(int).T
    return (face[y, x, 0] > 200).all() and face[20, 56, 2] > 200


def line(name, numbers, separator=" "):
    return separator.join([name, *(f"{number:.2f}" for number in np.ravel(numbers))]) + "\n"


def write_recordio(folder, records):
    """`records` are (label, encoded picture)."""
    data, index = b"", ""
    for key, (label, encoded) in enumerate(records):
        record = struct.pack("<IfQQ", 0, label, key, 0) + encoded
        index += f"{key}\t{len(data)}\n"
        data += MAGIC + struct.pack("<I", len(record)) + record + bytes(-len(record) % 4)
    save(folder / "train.idx", index)
    return save(folder / "train.rec", data)


def colours(data):
    return data.read(range(len(data))).images[:, 56, 56].astype(int)


def points_of(left, top, side):
    return FIVE_POINTS * side / 112 + (left, top)


def squares(size, *places):
    """Faces for `SquareFinder`: red squares (left, top, side) whose top quarter is yellow, on black."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for left, top, side in places:
        image[top : top + side, left : left + side, 0] = 255
        image[top : top + side // 4, left : left + side, 1] = 255
    return image


class SquareFinder:
    """A stand-in for `cv2.FaceDetectorYN`, with YuNet's habits.

    It misses tiny and huge faces, sees only a part of a face's tilt, and takes a turned face for a poor upright one.
    """

    @classmethod
    def create(cls, *settings):
        return cls()

    def setInputSize(self, size):
        self.size = size

    def detect(self, bgr):
        assert bgr.shape[1::-1] == self.size and max(self.size) <= 640
        count, labels, stats, centres = cv2.connectedComponentsWithStats((bgr[..., 2] > 127).astype(np.uint8))
        faces = []
        for label in range(1, count):
            side, top = stats[label, 4] ** 0.5, np.argwhere((labels == label) & (bgr[..., 1] > 127))
            if 10 <= side <= 320 and len(top):
                x, y = top.mean(0)[::-1] - centres[label]
                tilt = np.arctan2(x, -y)
                near = abs(tilt) < 0.7
                points = posed(side / 112, 0.4 * tilt * near, centres[label], FIVE_POINTS - 56)
                faces.append([*stats[label, :4], *points.ravel(), 0.93 - 0.1 * tilt**2 if near else 0.65])
        return 1, np.array(faces, np.float32) if faces else None
