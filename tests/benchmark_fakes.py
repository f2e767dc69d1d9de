"""People as flat colours, and a model that tells colours apart."""

import io
import itertools

import numpy as np
from PIL import Image

COLOURS = list(itertools.product((40, 216), repeat=3))


class ColourModel:
    def __init__(self, fingerprint="colours", people=()):
        self.fingerprint, self.people, self.seen = fingerprint, people, []

    def features(self, faces, mirror=True):
        self.seen.extend(faces)
        self.mirrored = mirror
        return faces[:, 36:76:8, 36:76:8].mean((1, 2), dtype=np.float32) - 128


def picture(person, shade=0, size=112):
    encoded = io.BytesIO()
    Image.new("RGB", (size, size), tuple(value + shade for value in COLOURS[person])).save(encoded, "PNG")
    return encoded.getvalue()


def write(path, content):
    """Bytes as they are; anything else as lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else "".join(f"{x}\n" for x in content).encode())
    return path
