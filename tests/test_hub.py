"""Downloads, with a stand-in for the hub's one function."""

import os

import pytest

from ifr_jax.errors import UserError
from ifr_jax.hub import download


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "HF_HUB_DISABLE_TELEMETRY"})
    return pytest.importorskip("huggingface_hub")


def test_the_file_is_fetched_without_telemetry(library, monkeypatch, tmp_path):
    monkeypatch.setattr(library, "hf_hub_download", lambda repository, file: f"{tmp_path}/{repository}/{file}")
    assert download("owner/faces", "model.onnx") == tmp_path / "owner/faces/model.onnx"
    assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("LocalEntryNotFoundError", "check the network"),
        ("EntryNotFoundError", r"owner/faces .* has no file model\.onnx"),
        ("RepositoryNotFoundError", "does not give out owner/faces"),
        ("HFValidationError", "check its name"),
        ("HfHubHTTPError", "try again"),
    ],
)
def test_each_failure_has_its_remedy(library, monkeypatch, kind, message):
    from huggingface_hub import errors

    def fail(repository, file):
        raise getattr(errors, kind).__new__(getattr(errors, kind))  # their arguments vary by version

    monkeypatch.setattr(library, "hf_hub_download", fail)
    with pytest.raises(UserError, match=message):
        download("owner/faces", "model.onnx")
