"""Galleries of format 1. The fingerprints here are the ones that its code gave these seeded arrays."""

import os

import numpy as np
import pytest

from ifr_jax.encoders.network import NetworkEncoder
from ifr_jax.errors import UserError
from ifr_jax.gallery import Gallery, compatibility, remove
from ifr_jax.gallery.compatibility import searchable
from ifr_jax.models import ModelConfig, build_network
from ifr_jax.recognizer import Recognizer
from ifr_jax.runs.checkpoints import Weights

PLAIN = "f55db0bd3f69e4aed8423ae9fd5a9413cdb51fdfa016aa5f573da9661f3cd995"
BFLOAT16 = "01468ad62bb72fad1a6178938896f2cd4dd93b3537d54f111ebfc3ed2ea2e068"
LEFT_EYE = "2ed172cf12ed4625dd53163418d0169e3997a314b51dd195c1c337253617b44c"
PROJECTED = "af5ea858f82972bea036522022a1e824702d89c2d7a66a74e7796f17e20bcdc8"
DENSE = "743d31009032bf2c0d06920b2a4c1a27922925e8d458cad136e65c3d06a2fb17"


def seeded(projected=False, **config):
    rng = np.random.RandomState(0)  # whose stream NumPy never changes
    variables = {"params": {"w": rng.rand(3, 4).astype("f4")}, "batch_stats": {"m": rng.rand(4).astype("f4")}}
    network = build_network(ModelConfig(filters=4, **config or {"window": 12}))
    encoder = NetworkEncoder(network, Weights(8, variables, 24), "auto", ["left eye", "right eye", "nose", "mouth"])
    encoder.projection = rng.rand(4, 2).astype("f4") if projected else None
    return Recognizer(encoder)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(fingerprint, size=4):
        np.savez(
            "old.npz", format=1, paths=["a.jpg", "b.jpg"], embeddings=np.eye(2, size, dtype="f4"), model=fingerprint
        )
        return Gallery.open("old.npz")

    return write


def test_old_fingerprints_are_known(stored):
    for fingerprint, model, size in [
        (PLAIN, seeded(), 4),
        (BFLOAT16, seeded(), 4),
        (LEFT_EYE, seeded().using_parts("left eye"), 4),
        (PROJECTED, seeded(projected=True), 2),
        (DENSE, seeded(backbone="iresnet18", head="dense", keep=None), 4),
    ]:
        for mirror, suffix in ((True, ""), (False, " without mirrors")):
            gallery = searchable(stored(fingerprint + suffix, size), model, "it")
            assert (gallery.model, gallery.mirror) == (model.fingerprint, mirror)
            assert gallery.paths.tolist() == ["a.jpg", "b.jpg"] and (gallery.embeddings == np.eye(2, size)).all()


def test_an_old_gallerys_refusal_names_its_cause(stored):
    for fingerprint, model, cause in [
        (PLAIN, seeded(window=13), "other weights"),
        (PLAIN, seeded().using_parts("nose"), "does not hold this model's parts"),
        (LEFT_EYE, seeded(), 'give --part "left eye"'),
        (PLAIN, seeded(projected=True), "without the run's projection"),
    ]:
        with pytest.raises(UserError, match=cause):
            searchable(stored(fingerprint), model, "it")


def test_a_conversion_knows_its_sources_old_fingerprint(stored, monkeypatch):
    source, converted = seeded(), seeded(window=13)
    converted.encoder.sources = [source.fingerprint]
    with pytest.raises(UserError, match="only while its source is at"):
        searchable(stored(PLAIN), converted, "it")
    monkeypatch.setattr(compatibility, "source_of", lambda _: source)
    assert searchable(stored(PLAIN), converted, "it").model == source.fingerprint


def test_an_old_gallery_finds_stale_entries_and_survives_a_change(stored, tmp_path):
    (picture := tmp_path / "a.jpg").touch()
    assert stored(PLAIN + " without mirrors").stale() == {1: "gone"}
    remove("old.npz", "b.jpg")
    os.utime(picture, (4e9, 4e9))
    gallery = searchable(Gallery.open("old.npz"), seeded(), "it")
    assert gallery.paths.tolist() == ["a.jpg"] and not gallery.mirror and gallery.stale() == {0: "changed"}
