"""Batch norm over groups of faces."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from platforms import devices
from tiny import tiny_config

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FIVE_POINTS, symmetric
from ifr_jax.kernels.normalisation import Groups, Learned, normalise_batch
from ifr_jax.training.costs import count_costs
from ifr_jax.training.curriculum import Phase
from ifr_jax.training.parallel import Parallel
from ifr_jax.training.task import build_task

FACES, GROUP = 8, 4


@pytest.mark.parametrize("count", [1, 2, 4], ids=["two groups a device", "one", "half of one"])
def test_a_group_has_its_own_faces_and_their_twins(count):
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 2, FACES, 3, 3, 5), np.float32)  # branches first
    x, learned = x + np.arange(FACES, dtype="f4")[:, None, None, None], Learned(*rng.standard_normal((3, 5), "f4"))

    def plainly(x, learned):
        groups = x.reshape(2, -1, GROUP * 9, 5)
        mean, variance = groups.mean((0, 2), keepdims=True), groups.var((0, 2), keepdims=True)
        y = ((groups - mean) / (variance + 1e-5) ** 0.5 * learned.scale + learned.bias).reshape(x.shape)
        y = jax.numpy.where(y > 0, y, learned.slope * y)
        return (y * weights).sum(), (y, mean.mean((0, 1, 2)), variance.mean((0, 1, 2)))

    def ours(x, learned, weights):
        y, *statistics = normalise_batch(x, learned, False, "d", Groups(GROUP, FACES // count), reverse_only=True)
        return (y * weights).sum(), (y, *statistics)

    def share(x):
        return np.stack(np.split(x, count, 1)).reshape(count, -1, 3, 3, 5)

    mapped = jax.pmap(jax.grad(ours, (0, 1), has_aux=True), "d", in_axes=(0, None, 0), devices=devices(count))
    (dx, dlearned), (y, *statistics) = jax.device_get(mapped(share(x), learned, share(weights)))
    (true_dx, true_dlearned), (true_y, *true_statistics) = jax.jit(jax.grad(plainly, (0, 1), has_aux=True))(x, learned)
    assert_allclose([y, dx], [share(true_y), share(true_dx)], atol=1e-4)
    assert_allclose(np.sum(dlearned, 1), true_dlearned, atol=1e-3)
    assert_allclose(np.mean(statistics, 1), true_statistics, rtol=1e-4)


def parallel(count, *overrides):
    return Parallel(build_task(tiny_config(*overrides), symmetric(FIVE_POINTS), 11), devices(count))


def test_groups_that_fit_a_device_need_only_one_collective_for_the_running_statistics():
    def collectives(parallel):
        traced = jax.jit(parallel.step(Phase.BASELINE)).trace(*parallel.step_shapes())
        return count_costs(traced.jaxpr.jaxpr, "tpu", 4)["collectives"]

    whole = parallel(4)
    layers = len(jax.tree.leaves(whole.step_shapes()[0].batch_stats)) // 2
    assert collectives(parallel(4, "train.norm_group=2")) == collectives(whole) - 2 * layers + 1


def test_groups_must_tile_the_batch_and_the_devices():
    assert tiny_config("train.norm_group=64").norm_group is None  # a large preset, tried at a small batch
    with pytest.raises(UserError, match=r"multiple of train\.norm_group \(3\)"):
        tiny_config("train.norm_group=3")
    with pytest.raises(UserError, match="each of the 4 devices takes 3 faces"):
        parallel(4, "train={batch_size: 12, norm_group: 2}")
