import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from pictures import encode, flat, save
from PIL import Image

from ifr_jax.data.images import decode_image, find_images
from ifr_jax.errors import UserError

ORANGE = (200, 100, 30)
RGB = Image.new("RGB", (12, 8), ORANGE)
GREY_16 = np.full((8, 12), 90 * 257, np.uint16)
ORDINARY = {
    **{format: (encode(RGB, format), ORANGE) for format in ["JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF"]},
    "cmyk": (encode(RGB.convert("CMYK")), ORANGE),
    "palette": (encode(RGB.quantize(), "PNG"), ORANGE),
    "opaque": (encode(RGB.convert("RGBA"), "PNG"), ORANGE),
    "translucent": (encode(Image.new("RGBA", (12, 8), (*ORANGE, 128)), "PNG"), (100, 50, 15)),
    "grey": (encode(Image.new("L", (12, 8), 90)), 90),
    "grey and alpha": (encode(Image.new("LA", (12, 8), (90, 255)), "PNG"), 90),
    "16-bit png": (encode(GREY_16, "PNG"), 90),
    "16-bit pgm": (b"P5 12 8 65535\n" + GREY_16.astype(">u2").tobytes(), 90),
    "12-bit pgm": (b"P5 12 8 4095\n" + np.full((8, 12), 1445, ">u2").tobytes(), 90),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_files_decode_to_rgb_whatever_their_name(kind):
    encoded, colour = ORDINARY[kind]
    image = decode_image(encoded, "face.jpg")
    assert (image.shape, image.dtype) == ((8, 12, 3), np.uint8)
    assert np.abs(image.astype(int) - colour).max() <= 3


def test_exif_rotation_is_applied():
    upright = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    np.testing.assert_array_equal(decode_image(encode(np.rot90(upright), "PNG", exif=exif), "a"), upright)


@pytest.mark.parametrize("encoded", [b"", b"<html>", flat(ORANGE)[:-60], encode(RGB, "EPS")], ids=len)
def test_a_broken_picture_is_named(encoded):
    with pytest.raises(UserError, match=r"face\.jpg: broken"):
        decode_image(encoded, "face.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(side):
    png = encode(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UserError, match=r"huge\.png: too large"):
        decode_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "huge.png")


@pytest.mark.parametrize("mode", ["I;16", "RGBA", "P"])
def test_a_large_picture_is_converted_without_whole_copies(mode, monkeypatch):
    monkeypatch.setattr("ifr_jax.data.images._STRIP_PIXELS", 30_000)
    ramp = np.add.outer(np.arange(1001), np.arange(1000)).astype(np.uint8)
    image = Image.fromarray(ramp.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(ramp).convert(mode)
    encoded = encode(image, "PNG")
    tracemalloc.start()
    pixels = decode_image(encoded, "ramp.png")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (pixels == ramp[..., None]).all()
    assert peak < 1.5 * pixels.nbytes


def test_pictures_are_found_in_order_without_junk(tmp_path):
    wanted = ["a/1.JPG", "a/deep/2.webp", "a b/é.pgm", "z.png"]
    for name in [*wanted, "a/._1.JPG", "a/Thumbs.db", ".DS_Store", "__MACOSX/a/1.jpg", ".cache/1.jpg"]:
        save(tmp_path / name, b"")
    (tmp_path / "a/circle").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_reading_pictures_imports_nothing_heavy():
    heavy = {"jax", "grain", "tensorflow_datasets", "scipy", "pydantic", "tqdm", "etils", "huggingface_hub"}
    code = f"import sys, ifr_jax.data.faces; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
