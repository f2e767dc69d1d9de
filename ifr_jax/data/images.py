"""Finding picture files, and decoding them to RGB."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from ifr_jax.errors import UserError

MAX_PIXELS = 80_000_000
_STRIP_PIXELS = 1_000_000

# Pillow knows more formats, but some of them, such as EPS, run another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF", "GIF")
# HEIC and AVIF are not decoded, but they are pictures: better reported than passed over.
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|p[gpn]m|tiff?|gif|hei[cf]|avif)$", re.IGNORECASE)


class PictureError(UserError):
    """A fault of one picture, which a command that reads many skips and lists by `reason`."""

    def __init__(self, name: str, reason: str, detail: str) -> None:
        super().__init__(f"{name}: {reason} ({detail})")
        self.name, self.reason = name, reason

    def detached(self) -> Self:
        """This error without its tracebacks, whose frames hold the picture, so that it can be kept."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self


class NoFaceError(PictureError):
    """A sound picture in which the detector finds no face."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "no face found", "give its --landmarks, or --crops if it is a crop")


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def image_column(cells: list[str]) -> int | None:
    """The first cell of a list's row that names a picture."""
    return next((column for column, cell in enumerate(cells) if is_image_name(cell)), None)


def is_junk(name: str) -> bool:
    """Hidden files and folders, and what archivers and file servers leave beside pictures."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_images(folder: Path) -> list[Path]:
    """The pictures in `folder` and below it, sorted."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: check the path")
    return [Path(path) for path in walk_images(str(folder))]


def walk_images(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """As `find_images`, in strings, which take less memory. Links are followed, but not in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_junk(entry.name):
            continue
        if entry.is_dir():
            yield from walk_images(entry.path, above | {real})
        elif is_image_name(entry.name):
            yield entry.path


def read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PictureError(str(path), "cannot be read", f"{error.strerror}; check the path") from error


def decode_image(encoded: bytes, name: str) -> np.ndarray:
    """An upright (H, W, 3) uint8 RGB picture. The content decides the format; `name` is for messages."""
    with _faults_named(name), Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
        _check_size(image)
        ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image)


def pixels_of(image: Image.Image, name: str) -> np.ndarray:
    """As `decode_image`, of someone else's PIL image, which is left as it is."""
    with _faults_named(name):
        _check_size(image)
        return _pixels(ImageOps.exif_transpose(image))


@contextmanager
def _faults_named(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise PictureError(name, "too large", f"the limit is {MAX_PIXELS:,} pixels; scale it down") from None
    except Image.UnidentifiedImageError:
        raise PictureError(name, "broken picture", "not in a known format; save it as JPEG or PNG") from None
    except Exception as error:  # Pillow's decoders raise errors of many classes
        raise PictureError(name, "broken picture", f"{error}; replace or remove it") from error


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _pixels(image: Image.Image) -> np.ndarray:
    """Strip by strip, since each step of a conversion makes a copy."""
    width, height = image.size
    pixels = np.empty((height, width, 3), np.uint8)
    rows = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        pixels[top : top + rows] = np.asarray(_to_rgb(image.crop((0, top, width, min(top + rows, height)))))
    return pixels


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
