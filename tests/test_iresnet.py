import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_models import assert_close, normal, plain_convolution, with_gradients

from ifr_jax.errors import UserError
from ifr_jax.models import BatchNorm, IResNet, Mode, ModelConfig, build_network
from ifr_jax.models.network import psi_kernel
from ifr_jax.training.presets import load_config

DENSE = ModelConfig(head="dense", keep=None, filters=6)
STAGES = ((3,), (5, 5))


def shapes(config):
    return jax.eval_shape(build_network(config).init_with_output, jax.random.key(0), jnp.zeros((2, 112, 112, 3)))


@pytest.mark.parametrize(
    ("backbone", "millions"), [("iresnet18", 24.03), ("iresnet34", 34.14), ("iresnet50", 43.59), ("iresnet100", 65.16)]
)
def test_the_dense_networks_have_their_sizes(backbone, millions):
    psi, variables = shapes(ModelConfig(backbone=backbone, head="dense", keep=None, filters=512))
    assert psi.shape == (2, 1, 1, 512) and psi_kernel(variables["params"]) is None
    assert round(sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) / 1e6, 2) == millions


def test_the_presets_share_a_backbone_and_keep_the_papers_ratios():
    config = load_config("resnet50")
    (psi, variables), (_, base) = shapes(config.model), shapes(load_config("resnet50_base").model)
    assert psi.shape == (2, 28, 28, 512) and psi_kernel(variables["params"]).shape == (3, 3, 384, 512)
    assert variables["params"]["backbone"] == base["params"]["backbone"]
    assert (config.model.keep, config.loss.fad_keep) == (round(28**2 / 24), 512 * 260 / 320)


def test_prelu_has_its_gradients_whatever_the_slopes_sign():
    params = {"scale": normal(4, seed=1), "bias": normal(4, seed=2), "slope": np.float32([0.25, 0, -0.5, 2])}
    stats = {"mean": np.zeros(4, np.float32), "var": np.ones(4, np.float32)}

    def ours(x, params):
        return BatchNorm(prelu=True).apply({"params": params, "batch_stats": stats}, x, Mode(True), mutable=True)[0]

    assert_close(*(with_gradients(f, 1 + normal(4, 3, 3, 4), params) for f in (ours, normalised)), 1e-5)


def normalised(x, params):
    axes = tuple(range(x.ndim - 1))
    x = (x - x.mean(axes)) / jnp.sqrt(x.var(axes) + 1e-5) * params["scale"] + params["bias"]
    return nn.leaky_relu(x, params["slope"]) if "slope" in params else x


def as_written(params, images):
    backbone, head = params["backbone"], params["head"]
    x = normalised(plain_convolution(images, backbone["stem"]["conv"]["kernel"]), backbone["stem"]["norm"])
    for p, stride in ((backbone["stage1_block1"], 2), (backbone["stage2_block1"], 2), (backbone["stage2_block2"], 1)):
        y = normalised(plain_convolution(normalised(x, p["norm1"]), p["conv1"]["kernel"]), p["norm2"])
        if stride == 2:
            x = normalised(plain_convolution(x, p["shortcut"]["kernel"], 2), p["shortcut_norm"])
        x += normalised(plain_convolution(y, p["conv2"]["kernel"], stride), p["norm3"])
    x = normalised(x, head["maps_norm"]).reshape(len(x), -1) @ head["dense"]["kernel"] + head["dense"]["bias"]
    return normalised(x, head["features_norm"] | {"scale": 1})[:, None, None]


def narrow_network(size):
    def fill(path, like):
        noise = rng.standard_normal(like.shape, np.float32)
        return np.ones_like(noise) if path[-1].key in ("scale", "var") else 0.3 * noise

    network, images, rng = build_network(DENSE, IResNet(STAGES)), normal(6, size, size, 3), np.random.default_rng(0)
    return network, jax.tree.map_with_path(fill, jax.eval_shape(network.init, jax.random.key(0), images)), images


def test_training_gives_the_gradients_of_the_network_as_written():
    network, variables, images = narrow_network(8)

    def ours(params):
        return network.apply(variables | {"params": params}, images, Mode(True, remat=True), mutable=True)[0]

    expected = with_gradients(lambda params: as_written(params, images), variables["params"])
    # The floor is for the biases that the next batch norm cancels.
    assert_close(with_gradients(ours, variables["params"]), expected, 2e-3, floor=1e-3)


def test_a_frozen_backbone_has_no_gradient_and_keeps_its_statistics():
    network, variables, images = narrow_network(8)

    def loss(params):
        y, updated = network.apply(variables | {"params": params}, images, Mode(True, frozen=True), mutable=True)
        return (y * normal(*y.shape)).sum(), updated["batch_stats"]

    gradients, statistics = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    changes = jax.tree.map(np.subtract, statistics, variables["batch_stats"])
    for tree in (gradients, changes):
        moved = {part: any(map(np.any, jax.tree.leaves(tree[part]))) for part in tree}
        assert moved == {"backbone": False, "head": True}


def test_rematerialisation_saves_a_fraction_for_the_backward_pass():
    network, variables, images = narrow_network(64)

    def saved(remat):
        def pullback(variables):
            return jax.vjp(lambda v: network.apply(v, images, Mode(True, remat=remat), mutable=True)[0], variables)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pullback, variables)))

    assert saved(remat=True) < saved(remat=False) / 3


@pytest.mark.parametrize(
    ("wrong", "remedy"),
    [
        ("model.head=dense", "model.keep=null model.window=null model.track=false"),
        ("model.backbone=iresnet18", "model.stages=null"),
    ],
)
def test_keys_that_would_do_nothing_are_refused_with_a_remedy_that_works(wrong, remedy):
    with pytest.raises(UserError, match=remedy):
        load_config("lfw_baseline", ["model.keep=3", "model.window=9", "model.track=true", wrong])
    assert load_config("lfw_baseline", [wrong, *remedy.split()]).model.filters == 96
