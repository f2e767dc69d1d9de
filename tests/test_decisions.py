"""Calibration and verdicts, on a model whose scores are known."""

import json

import graphs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tiny import ifr

import ifr_jax
from ifr_jax.data.prepare import prepare
from ifr_jax.data.prepared import open_prepared
from ifr_jax.encoders.encoder import Encoded, Encoder
from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import PARTS, part_at
from ifr_jax.geometry.template import PIXELS
from ifr_jax.interpret.explanation import Trace
from ifr_jax.recognizer import Recognizer
from ifr_jax.similarity import cosine

CELLS = np.equal.outer(PARTS, part_at(PIXELS[4::8, 4::8])).reshape(7, -1)
PEOPLE = 150


class Barcode(Encoder):
    """Reads each cell's redness. A cell is in view if its green and blue are 77; covered ones all read alike."""

    name, size, splits = "barcode", 196, True

    def __init__(self, sees):
        self.sees = sees

    @property
    def fingerprint(self):
        return str(self.sees)

    def encode(self, faces, by_part=False):
        cells = np.float32(faces[:, 4::8, 4::8]).reshape(-1, 196, 3)
        in_view = np.abs(cells[..., 1:] - 77).max(-1) < 4
        vectors = np.where(in_view, cells[..., 0] - 128, 15)[:, None] * CELLS
        seen = np.float32(in_view) @ CELLS.T / CELLS.sum(1)
        return Encoded(vectors.sum(1), vectors if by_part else None, seen if self.sees else None)

    def trace(self, faces):
        _, vectors, seen = self.encode(faces, True)
        return Trace(vectors, lambda slopes: (vectors * slopes).sum(1).reshape(-1, 14, 14, 1), self.box, seen, 1, False)


def barcodes(seed, people, each=2):
    rng = np.random.default_rng(seed)
    cells = np.repeat(rng.normal(128, 30, (people, 14, 14)), each, 0) + rng.normal(0, 12, (people * each, 14, 14))
    faces = np.full((people * each, 112, 112, 3), 77, np.uint8)
    faces[..., 0] = cells.clip(0, 255).repeat(8, 1).repeat(8, 2)
    return faces


def masked(faces, top=72):
    return np.where(np.arange(112)[:, None, None] >= top, np.uint8(200), faces)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("barcodes")
    for index, face in enumerate(barcodes(0, PEOPLE)):
        (folder / f"images/p{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(folder / f"images/p{index // 2}/{index}.jpg", quality=100, subsampling=0)
    prepare(folder / "images", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def seeing(data):
    model = Recognizer(Barcode(True))
    assert ifr_jax.calibrate(model, data)["pairs"] == 2 * PEOPLE * (PEOPLE - 1)
    return model


def test_the_rate_holds_under_covers_only_for_a_model_that_sees_them(seeing, data):
    blind, first, second = Recognizer(Barcode(False)), barcodes(1, 300, 1), barcodes(2, 300, 1)
    assert ifr_jax.calibrate(blind, data, 0.01)["excess"]["over the mouth"] > 3
    for a, b in ((first, second), (first, masked(second)), (masked(first), masked(second))):
        assert 0.005 < seeing.matches(a, b, 0.01).mean() < 0.02
    assert 0.005 < blind.matches(first, second, 0.01).mean() < 0.02 < 0.05 < blind.matches(a, b, 0.01).mean()


def test_verdicts_agree_with_matches_and_explanations(seeing):
    faces = barcodes(3, 3)
    others = np.concatenate([masked(faces[:3]), masked(faces[:1], 40), np.full_like(faces[:1], 128)])
    verdicts = [[seeing.verify(a, b) for b in others] for a in faces[1:3]]
    assert [[v.match for v in row] for row in verdicts] == [
        [True, True, False, None, None],
        [False, False, True, None, None],
    ]
    assert_array_equal(seeing.matches(faces[1:3], others), [[bool(v) for v in row] for row in verdicts])
    same, _, stranger, hidden, blank = verdicts[0]
    assert "mouth" in same.hidden_b and not same.hidden_a and str(same).startswith("Same person")
    assert same.rarity < same.far == 1e-3 < stranger.rarity and stranger.score < stranger.threshold
    assert "too little" in hidden.cannot_tell and "no face" in blank.cannot_tell and blank.answer == "cannot tell"
    assert "9 in 10 uncovered matches" in str(seeing.explain(faces[1], others[2]).figure().findobj())
    why = seeing.explain(faces[1], others[0])
    assert why.verdict.threshold == pytest.approx(same.threshold) and why.verdict.match
    words = [text.get_text() for text in why.figure().findobj(lambda artist: hasattr(artist, "get_text"))]
    assert "Same person" in words and "hidden" in words and why._repr_png_().startswith(b"\x89PNG")


def test_rarity_is_the_inverse_of_the_threshold(seeing):
    seen = np.random.default_rng(0).random((3, 7))
    for far in (0.3, 1e-3, 1e-7):
        assert_allclose(
            seeing.calibration.rarity(seeing.calibration.threshold(far, seen, seen), seen, seen), far, rtol=0.01
        )


def test_nothing_is_promised_that_was_not_measured(seeing, data, tiny_run, rendered):
    a, b = barcodes(4, 1)
    with pytest.raises(UserError, match="finer than"):
        seeing.verify(a, b, far=1e-5)
    with pytest.raises(UserError, match="needs 2,000,000"):
        ifr_jax.calibrate(seeing, data, 1e-5)
    eyes = seeing.using_parts("eyes")
    verdict = eyes.verify(a, b)
    assert (verdict.match, verdict.threshold, verdict.far) == (None,) * 3 and "ifr calibrate" in str(verdict)
    assert verdict.score == pytest.approx(cosine(*eyes.features([a, b]))) and not verdict
    with pytest.raises(UserError, match="ifr calibrate"):
        eyes.matches([a], [b])
    with pytest.raises(UserError, match="without the 11 people"):
        ifr_jax.calibrate(ifr_jax.load(tiny_run), rendered / "data")


def test_the_commands(data, tmp_path):
    model = graphs.recogniser(tmp_path / "model.onnx", "dense", seed=5)
    for name, face in zip("ab", open_prepared(data).read([0, 1]).images, strict=True):
        Image.fromarray(face).save(tmp_path / f"{name}.png")
    pair = tmp_path / "a.png", tmp_path / "b.png"
    before = ifr("verify", model, *pair, "--json")
    assert [before[key] for key in ("match", "threshold", "far")] == [None] * 3
    stored = ifr("calibrate", model, "--data", data, "--json")
    after = ifr("verify", model, *pair, "--out", tmp_path / "why.png", "--json")
    assert after["score"] == before["score"] and after["threshold"] == stored["threshold"] and after["far"] == 1e-3
    assert after["match"] == (after["score"] > after["threshold"]) and after["excess_if_covered"] == stored["excess"]
    assert (tmp_path / "why.png").stat().st_mode & 0o777 == 0o600
    assert "one of the inputs" in ifr("verify", model, *pair, "--out", pair[0], status=2).stderr
    for content, message in (("{", "damaged"), (json.dumps({"format": 2}), "upgrade")):
        type(tmp_path)(stored["file"]).write_text(content)
        with pytest.raises(UserError, match=message):
            ifr_jax.load(model).verify(*pair)
