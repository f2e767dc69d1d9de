"""Users' own backbones and losses, where they are unusual or wrong."""

import flax.linen as nn
import jax.numpy as jnp
import pytest
from tiny import tiny_config

import ifr_jax
from ifr_jax.errors import UserError
from ifr_jax.interop.exporting import export_run
from ifr_jax.models import ConvNorm
from ifr_jax.report.page import write_report
from ifr_jax.training.objective import Objective


class Listed(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, images, mode):
        return [ConvNorm(width, stride=2)(images[:, ::2, ::2], mode) for width in self.widths]


def test_a_backbone_with_a_list_is_loaded_reported_and_exported(rendered, tmp_path):
    ifr_jax.train(tiny_config("train.steps=0"), rendered / "data", run := tmp_path / "run", backbone=Listed([4]))
    write_report(str(run), rendered / "data", tmp_path / "page.html", 4, swap=0, backbone=Listed([4]))
    assert "<h2>Peaks" in (tmp_path / "page.html").read_text()
    sizes = [export_run(run, tmp_path / "model.stablehlo", backbone=Listed([4]))["size"] for _ in range(2)]
    assert sizes == [16, 16]  # the same weights may replace their own file


class Greedy(Objective):
    def init(self, key):
        return {"classes": jnp.zeros(3)}


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda forward: forward.clean.sum(1), r"'mine' has the shape \(8,\)"),
        (lambda forward: None, "'mine' is a NoneType"),
        (Greedy(), "'classes', which the run has already"),
    ],
)
def test_a_mistaken_loss_is_named_before_there_is_a_run(loss, message, rendered, tmp_path):
    with pytest.raises(UserError, match=message):
        ifr_jax.train(tiny_config(), rendered / "data", tmp_path / "run", extra_losses={"mine": loss})
    assert not (tmp_path / "run").exists()
