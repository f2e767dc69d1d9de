import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ifr_jax.geometry.resample import resize
from ifr_jax.kernels.convolution import Window, convolve
from ifr_jax.models import BatchNorm, Mode, ModelConfig, build_network


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def plain_convolution(x, kernel, stride=1):
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def with_gradients(function, *arguments):
    def run(*arguments):
        y, pull = jax.vjp(function, *arguments)
        return y, pull(normal(*y.shape, seed=9))

    return jax.tree.leaves(jax.jit(run)(*arguments))


def assert_close(actual, expected, tolerance, floor=0):
    for a, b in zip(actual, expected, strict=True):
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b) + floor


def test_the_papers_network_has_its_size():
    run = build_network(ModelConfig()).init_with_output
    psi, variables = jax.eval_shape(run, jax.random.key(0), jnp.zeros((2, 96, 96, 3)))
    assert psi.shape == (2, 24, 24, 320)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 4_632_864


@pytest.mark.parametrize(
    ("shape", "features", "size", "stride"),
    [
        ((2, 12, 18, 32), 40, 3, 1),  # Winograd's tiles of 6
        ((3, 7, 3, 33), 32, 3, 1),  # tiles of 4 that overhang
        ((64, 14, 14, 32), 32, 3, 1),  # tiles of 5, in two chunks
        ((3, 5, 6, 3), 8, 3, 1),
        ((2, 8, 7, 5), 512, 3, 2),
        ((2, 7, 7, 5), 4, 1, 2),
    ],
)
def test_convolutions_equal_xlas(shape, features, size, stride):
    arguments = normal(*shape), normal(size, size, shape[-1], features, seed=1)
    expected = with_gradients(lambda x, k: plain_convolution(x, k, stride), *arguments)
    window = Window(stride, ((size // 2,) * 2,) * 2)
    assert_close(with_gradients(lambda x, k: convolve(x, k, window, True), *arguments), expected, 3e-5)


@pytest.mark.parametrize(
    ("shape", "size", "window"),
    [
        ((2, 9, 8, 5), (3, 3), Window(1, ((1, 1), (1, 1)))),
        ((2, 8, 9, 5), (3, 3), Window(2, ((0, 1), (1, 1)))),
        ((3, 9, 9, 4), (5, 3), Window(2, ((2, 2), (0, 0)))),
        ((3, 7, 6, 4), (7, 6), Window()),
    ],
)
def test_depthwise_convolutions_equal_xlas(shape, size, window):
    def plain(x, kernel):
        layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": shape[-1]}
        return jax.lax.conv_general_dilated(x, kernel, (window.stride,) * 2, window.padding, **layout)

    arguments = normal(*shape), normal(*size, 1, shape[-1], seed=1)
    ours = with_gradients(lambda x, k: convolve(x, k, window, True), *arguments)
    assert_close(ours, with_gradients(plain, *arguments), 3e-5)


@pytest.mark.parametrize("train", [False, True])
def test_forward_mode_derivatives_equal_reverse_mode_ones(train):
    network = build_network(ModelConfig(stages=((), (32,), (32, 32), (4,), ()), filters=4, input_size=16))
    x, direction = normal(2, 16, 16, 3), normal(2, 16, 16, 3, seed=1)
    variables = jax.jit(network.init)(jax.random.key(0), x)

    def energy(mode):
        return lambda x: jnp.sin(network.apply(variables, x, mode, mutable=["batch_stats"])[0]).sum()

    forward = jax.jit(lambda x: jax.jvp(energy(Mode(train)), (x,), (direction,))[1])(x)
    reverse = jax.jit(jax.grad(energy(Mode(train, reverse_only=True))))(x)
    assert_allclose(forward, (reverse * direction).sum(), rtol=2e-3)


@pytest.mark.parametrize("elu", [False, True])
def test_batch_norm_equals_flaxs(elu):
    x, params = 2 + normal(4, 3, 3, 5), {"scale": normal(5, seed=1), "bias": normal(5, seed=2)}
    stats = {"mean": normal(5, seed=3), "var": np.full(5, 2, np.float32)}

    def ours(x, params):
        return BatchNorm(elu).apply({"params": params, "batch_stats": stats}, x, Mode(True), mutable=True)

    def flaxs(x, params):
        y, updated = nn.BatchNorm(False, momentum=0.9).apply({"params": params, "batch_stats": stats}, x, mutable=True)
        return nn.elu(y) if elu else y, updated

    assert_close(*(with_gradients(lambda *a, f=f: f(*a)[0], x, params) for f in (ours, flaxs)), 1e-5)
    assert_close(*(jax.tree.leaves(f(x, params)[1]["batch_stats"]) for f in (ours, flaxs)), 1e-6)


@pytest.mark.parametrize("size", [(12, 20), (4, 3), (7, 9)])
def test_resizing_equals_jaxs(size):
    x = normal(2, 6, 5, 3)
    assert_allclose(resize(jnp.asarray(x), *size), jax.image.resize(x, (2, *size, 3), "bilinear"), atol=1e-5)


def test_the_network_is_table_1_with_or_without_rematerialisation():
    config = ModelConfig(stages=((3,), (4,), (6,), (5,), ()), filters=7)
    network, images = build_network(config), normal(3, 32, 32, 3)
    variables = jax.jit(network.init)(jax.random.key(0), images)

    def layer(x, conv, norm, stride=1, elu=True):
        x = plain_convolution(x, conv["kernel"], stride)
        x = (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5) * norm["scale"] + norm["bias"]
        return nn.elu(x) if elu else x

    def as_written(params):
        maps, head = [images], params["head"]
        for n in range(1, 6):
            maps.append(layer(maps[-1], **params["backbone"][f"stage{n}"]["layer1"], stride=min(n, 2), elu=n < 5))
        upsampled = (jax.image.resize(x, (3, 8, 8, x.shape[-1]), "bilinear") for x in maps[4:])
        parts = [maps[3], *(layer(x, head[f"project{n}"], head[f"norm{n}"]) for n, x in enumerate(upsampled, 1))]
        phi = jnp.concatenate([part / jnp.linalg.norm(part, axis=-1, keepdims=True) for part in parts], -1)
        return layer(phi, **head["psi"], elu=False)

    expected = with_gradients(as_written, variables["params"])
    for remat in (False, True):

        def ours(params, remat=remat):
            return network.apply(variables | {"params": params}, images, Mode(True, remat=remat), mutable=True)[0]

        # The floor is for conv53's bias, whose gradient is zero but for rounding: the next batch norm cancels it.
        assert_close(with_gradients(ours, variables["params"]), expected, 1e-3, floor=1e-4)


def test_rematerialisation_saves_a_fraction_for_the_backward_pass():
    network, images = build_network(ModelConfig(width=0.1, filters=32)), jnp.zeros((8, 96, 96, 3))
    variables = jax.eval_shape(network.init, jax.random.key(0), images)

    def saved(remat):
        def pullback(variables):
            return jax.vjp(lambda v: network.apply(v, images, Mode(True, remat=remat), mutable=True)[0], variables)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pullback, variables)))

    assert saved(remat=True) < saved(remat=False) / 3
