import jax
import jax.numpy as jnp
import pytest
from jax import lax
from tiny import TINY, ifr, tiny_config

from ifr_jax.errors import UserError
from ifr_jax.kernels.convolution import Window, convolve
from ifr_jax.training.costs import count_costs
from ifr_jax.training.dry_run import dry_run


def test_costs_follow_loops_and_the_platform():
    def step(x, kernel):
        def part(total, _):
            gradients = jax.grad(lambda *x: (convolve(*x, Window(1, ((1, 1), (1, 1)))) ** 2).sum(), (0, 1))(x, kernel)
            return total + lax.psum(gradients[1], "d"), lax.all_gather(gradients[0], "d")

        return lax.scan(part, kernel, length=5)

    jaxpr = jax.make_jaxpr(step, axis_env=[("d", 4)])(jnp.ones((2, 8, 8, 32)), jnp.ones((3, 3, 32, 64))).jaxpr
    costs = count_costs(jaxpr, "tpu", 4)
    assert costs["flops"] == 5 * 3 * 2 * (2 * 8 * 8) * (9 * 32 * 64) != count_costs(jaxpr, "cpu", 4)["flops"]
    assert costs["bytes_sent"] == 5 * (2 * 3 / 4 * (9 * 32 * 64) + 3 * (2 * 8 * 8 * 32)) * 4
    assert costs["collectives"] == 10


def test_a_pod_of_256_holds_no_device_with_all_classes():
    sizes = ["train.batch_size=512", "train.accumulate=2", "classifier.sample_rate=0.2", "metric.centre=0.1"]
    figures = ifr("dry-run", TINY, "--platform", "tpu", "--devices", 256, "--people", 2_000_003, *sizes, "--json")
    assert (figures["dtype"], figures["classifier_parameters"]) == ("bfloat16", 2_000_003 * 17)
    assert figures["state_bytes"] < figures["memory_bytes"] < 4 * figures["classifier_parameters"] / 8
    assert figures["flops"] > 2 * 3 * 1024 * 1563 * 16 and figures["bytes_sent"] > 7 * figures["network_parameters"]


def test_a_dry_run_checks_what_training_would(rendered, tiny_run):
    figures = dry_run(tiny_config(f"train.init_from={tiny_run}"), rendered / "data", "cuda", 4)
    assert figures["people"] == 11 and figures["faces_per_device"] == 2
    # 4 maps of 8 x 8 x 16 keys, of 2 bytes. One search, despite the anchor loss: 15 bits of the value and 7 of the
    # position, at 3 a pass, and a pass to write each's keys.
    assert figures["lmf_bytes"] == (4 * 8 * 8 * 16 * 2) * (5 + 3 + 2)
    for overrides, message in (
        (["train.batch_size=36"], "fewer than one batch"),
        (["train.accumulate=4"], "multiple of 16"),
        ([f"train.init_from={tiny_run}", "model.width=2"], "another backbone"),
    ):
        with pytest.raises(UserError, match=message):
            dry_run(tiny_config(*overrides), rendered / "data", "cuda", 4)
