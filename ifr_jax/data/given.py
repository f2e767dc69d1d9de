"""What Python's entry points take as pictures: paths, PIL images and arrays, one or many."""

import os
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from ifr_jax.data.images import pixels_of
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE

_CHANNELS = (1, 3, 4)


def split(given: Any) -> tuple[Iterable[Any], bool]:
    """The pictures one by one, and whether a single one was given. `as_pixels` refuses what is no picture."""
    if isinstance(given, str | bytes | os.PathLike | Image.Image | Mapping | Set):
        return [given], True
    if not hasattr(given, "__array__"):
        return (given, False) if isinstance(given, Iterable) else ([given], True)
    array = np.asarray(given)
    if array.ndim == 1 and (array.dtype.kind in "OU" or not array.size):
        return array, False
    # Three or four grey pictures cannot be told from one in colour with its channels first.
    grey_stack = array.ndim == 3 and array.shape[-1] not in _CHANNELS and len(array) not in _CHANNELS[1:]
    if array.ndim != 4 and not grey_stack:
        return [array], True
    check_array(array, "the pictures", stacked=True)
    return array, False


def as_pixels(picture: Any, name: str) -> np.ndarray:
    """A PIL image or an array as (H, W, 3) uint8 RGB."""
    if isinstance(picture, Image.Image) and picture.mode != "F":
        return pixels_of(picture, name)
    if not (isinstance(picture, Image.Image) or hasattr(picture, "__array__")):
        raise UserError(
            f"{name} is {'None' if picture is None else f'of type {type(picture).__name__}'}: give a path, a PIL "
            "image, a Face, or a uint8 array (aligned uint8 RGB, or a photograph with an Alignment), or a list of them"
        )
    array = np.asarray(picture)
    check_array(array, name)
    if array.shape[2:] == (3,):
        return array
    return pixels_of(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), name)


def file_of(picture: Any) -> str | None:
    """The file of a PIL image, by which a landmark list knows it, unless it has been resized in place since."""
    if isinstance(picture, Image.Image) and (file := getattr(picture, "filename", None)):
        with suppress(OSError), Image.open(file) as original:
            return os.fsdecode(file) if sorted(original.size) == sorted(picture.size) else None
    return None


def check_array(array: np.ndarray, name: str, stacked: bool = False) -> None:
    shape = array.shape[stacked:]
    is_picture = len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS)
    if array.dtype != np.uint8 or not is_picture or 0 in shape:
        raise UserError(
            f"{name}: faces must be aligned uint8 RGB, {FACE_SIZE} x {FACE_SIZE} x 3 each, or uint8 photographs with "
            f"an Alignment, not {array.dtype} {array.shape}. Give values from 0 to 255, with the channels last"
        )
