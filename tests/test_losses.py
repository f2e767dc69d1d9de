import contextlib
import re

import equations
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from equations import wave
from numpy.testing import assert_allclose, assert_array_equal
from platforms import as_accelerator

from ifr_jax import losses
from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.losses.identity import ClassifierConfig, class_logits, cross_entropy
from ifr_jax.models.windows import apply_windows

# Sparse and dense routes, a prime number of positions, lanes of 8, one row, and keeping everything.
SHAPES = [((2, 6, 6, 4), 3), ((3, 5, 7, 3), 20), ((1, 1, 37, 2), 1), ((2, 8, 6, 24), 5), ((1, 2, 2, 5), 9)]


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32).astype(np.float64)


@pytest.fixture(params=["cpu", "accelerator"])
def platform(request):
    """Runs the test on this CPU by each platform's route."""
    with as_accelerator() if request.param == "accelerator" else contextlib.nullcontext():
        yield


def test_worked_values():
    psi = wave(2, 6, 6, 4)
    f, response = losses.pool_and_decorrelate(psi, 3)
    assert_allclose(f[0], [-0.02765307, 0.02722777, -0.02781799, 0.08325902], rtol=1e-5)
    assert_allclose([response, losses.sad_response_loss(losses.lmf(psi, 3))], 0.0536805141, rtol=1e-5)
    assert_allclose(losses.sad_filter_loss(wave(3, 3, 5, 4)), 0.6922985831, rtol=1e-5)
    loss, mask = losses.fad_loss(f[:1], f[1:], 3)
    assert_allclose(loss, 0.0007947195, rtol=1e-4)
    assert mask.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(("shape", "keep"), SHAPES)
def test_fused_values_and_gradients_follow_the_equations(shape, keep, platform):
    psi, weights = normal(shape), normal((shape[0], shape[3]), 1)

    def expected(psi):
        kept = equations.lmf(psi, keep)
        return (kept.mean((1, 2)) * weights).sum() + 3 * equations.sad_response(kept, 0.8)

    def fused(psi):
        embeddings, response = losses.pool_and_decorrelate(psi, keep, 0.8)
        return (embeddings * weights).sum() + 3 * response

    value, gradient = jax.jit(jax.value_and_grad(fused))(psi)
    assert_allclose(value, expected(psi), rtol=1e-4, atol=1e-6)
    assert_array_equal(gradient != 0, equations.lmf(psi, keep) != 0)
    for seed in (2, 3):
        direction = normal(shape, seed)
        assert_allclose((gradient * direction).sum(), equations.slope(expected, psi, direction), 2e-3, 1e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_ties_keep_exactly_the_earliest(dtype, platform):
    rng, keep = np.random.default_rng(0), 7
    values = [1.0, -1.0, 2.0, -2.0, 2.0 + 2**-20, 1e-30, 0.5]  # one differs only in float32's low bits
    psi = jnp.asarray(rng.choice(values, (6, 7, 9, 8)), dtype)
    expected = equations.lmf(np.asarray(psi, np.float64), keep)
    assert_array_equal(np.asarray(losses.lmf(psi, keep), np.float64), expected)
    gradient = jax.jit(jax.grad(lambda psi: losses.pool_and_decorrelate(psi, keep)[0].sum()))(psi)
    assert_array_equal(gradient != 0, expected != 0)


def test_lmf_takes_a_traced_count(platform):
    psi, filtered = normal((2, 5, 5, 3)), jax.jit(losses.lmf)
    for keep in range(1, 28):
        assert_array_equal(filtered(psi, keep), equations.lmf(psi, keep))


def test_zero_maps_have_finite_gradients(platform):
    psi = jnp.asarray(normal((2, 6, 6, 4))).at[0].set(0).at[1, ..., 2].set(0)

    def total(psi):
        response = losses.pool_and_decorrelate(psi, 3)[1]
        return response + losses.anchor_loss(psi, jnp.ones((2, 4, 2))) + losses.sad_filter_loss(psi)

    value, gradient = jax.jit(jax.value_and_grad(total))(psi)
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_bfloat16_maps_accumulate_in_float32(platform):
    psi = jnp.asarray(1 + 0.3 * normal((1, 24, 24, 8)), jnp.bfloat16)
    kept = equations.lmf(np.asarray(psi, np.float64), 60)
    embeddings, response = losses.pool_and_decorrelate(psi, 60)
    assert embeddings.dtype == response.dtype == jnp.float32
    assert_allclose(embeddings, kept.mean((1, 2)), rtol=1e-6)
    assert_allclose(response, equations.sad_response(kept), rtol=2e-3)


def products(function, *arguments):
    """The precision and the factors' types of each matrix product that a GPU would run."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    return re.findall(r"dot_general.*precision = \[(\w+).*: \(tensor<[\dx]+(\w+)>, tensor<[\dx]+(\w+)>", text)


def test_products_keep_their_factors_type_on_an_accelerator():
    def total(psi):
        logits = class_logits(ClassifierConfig(kind="arcface"), psi[0, 0], psi[0, 1], np.eye(6, dtype=bool))
        return losses.pool_and_decorrelate(psi, 3)[1] + losses.sad_filter_loss(psi) + logits.sum()

    psi = jnp.ones((2, 6, 6, 4))
    assert set(products(jax.grad(total), psi)) == {("HIGHEST", "f32", "f32")}
    halved = products(jax.value_and_grad(losses.sad_response_loss), psi.astype(jnp.bfloat16))
    assert [found[1:] for found in halved if found[0] != "HIGHEST"] == [("bf16", "bf16")] * 2  # forwards and backwards
    with jax.default_matmul_precision("tensorfloat32"):
        assert set(products(losses.sad_filter_loss, psi)) == {("HIGH", "f32", "f32")}


def test_everything_maps_over_a_leading_axis():
    def total(psi):
        f, response = losses.pool_and_decorrelate(psi, 3)
        plain = losses.sad_response_loss(losses.lmf(psi, 3)) + losses.sad_filter_loss(psi)
        return response + plain + losses.fad_loss(f[:1], f[1:], 2)[0]

    stack, gradient = normal((3, 2, 4, 5, 4)), jax.jit(jax.grad(total))
    assert_allclose(jax.vmap(gradient)(stack), [gradient(psi) for psi in stack], atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (losses.sad_filter_loss, equations.sad_filter),
        (lambda x: losses.sad_response_loss(losses.lmf(x, 4)), lambda x: equations.sad_response(equations.lmf(x, 4))),
        (lambda x: losses.fad_loss(x[0, 0], x[0, 1], 3)[0], lambda x: equations.fad(x[0, 0], x[0, 1], 3)[0]),
    ],
)
def test_plain_losses_have_both_kinds_of_derivative(ours, theirs):
    x, direction = normal((3, 3, 6, 5)), normal((3, 3, 6, 5), 1)
    value, forward = jax.jvp(ours, (x,), (direction,))
    assert_allclose(value, theirs(x), rtol=1e-5)
    assert_allclose([forward, (jax.grad(ours)(x) * direction).sum()], equations.slope(theirs, x, direction), 1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_fad_masks_by_count_and_by_value(seed):
    rng = np.random.default_rng(seed)
    (clean, occluded), keep = rng.integers(-2, 3, (2, 4, 9)).astype(float), int(rng.integers(1, 11))
    loss, mask = losses.fad_loss(clean, occluded, keep)
    assert (float(loss), mask.tolist()) == equations.fad(clean, occluded, keep)
    under = int((np.abs(clean - occluded).mean(0) < 1.5).sum())
    loss, mask = losses.fad_loss_by_value(clean, occluded, 1.5)
    assert (float(loss), mask.tolist()) == equations.fad(clean, occluded, under)


def test_windows_are_gaussians_that_move_with_the_face():
    shifts = np.array([[0, 0], [6, -12]], np.float32)
    windows = apply_windows(jnp.ones((2, 16, 16, 5)), shifts, 10, 96)
    for face, y, x, k in [(0, 8, 7, 0), (1, 3, 9, 4), (1, 10, 2, 2)]:
        distance = np.linalg.norm(10.5 + 6 * np.array([x, y]) - anchor_points(5)[k] - shifts[face])
        assert_allclose(windows[face, y, x, k], np.exp(-(distance**2) / 200), rtol=1e-4)


def test_anchor_loss_is_the_mean_distance_of_the_energy():
    psi, anchors = normal((2, 3, 4, 2)), 3 * normal((2, 2, 2), 1)
    expected = [
        sum(psi[n, y, x, k] ** 2 * np.hypot(*(anchors[n, k] - (x, y))) for y, x in np.ndindex(3, 4))
        / (psi[n, ..., k] ** 2).sum()
        for n, k in np.ndindex(2, 2)
    ]
    assert_allclose(losses.anchor_loss(psi, anchors), np.mean(expected), rtol=1e-5)


@pytest.mark.parametrize("kind", ["softmax", "cosface"])
def test_identity_losses(kind):
    config, labels = ClassifierConfig(kind=kind, scale=30, margin=0.2), [2, 0, 2]
    embeddings, rows = normal((3, 5)), normal((4, config.row_size(5)), 1)
    expected = []
    for f, label in zip(embeddings, labels, strict=True):
        if kind == "softmax":
            logits = [f @ row[:5] + row[5] for row in rows]
        else:
            logits = [30 * (equations.cosine(f, row) - 0.2 * (c == label)) for c, row in enumerate(rows)]
        expected.append(np.log(np.exp(logits).sum()) - logits[label])
    is_target = np.eye(4, dtype=bool)[labels]
    logits = class_logits(config, jnp.asarray(embeddings), jnp.asarray(rows), is_target)
    assert_allclose(cross_entropy(logits, is_target), expected, rtol=1e-4, atol=1e-5)
