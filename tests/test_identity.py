"""Each classifier against its paper's formula, as loops."""

import math
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from ifr_jax.losses.identity import ClassifierConfig, Kind, class_logits, cross_entropy, judged_embeddings

KINDS = get_args(Kind)
SCALE, STEP = 5.0, 500
LENGTHS = np.array([2.0, 0.4])  # AdaFace's running mean and deviation


def psi(theta, m):
    k = min(int(theta * m / math.pi), m - 1)
    return (-1) ** k * math.cos(m * theta) - 2 * k


def logit(kind, x, row, own, quality):
    if kind == "softmax":
        return x @ row[:-1] + row[-1]
    if kind == "l2softmax":
        return SCALE * x / norm(x) @ row[:-1] + row[-1]
    cosine = x @ row / norm(x) / norm(row)
    theta, blend = math.acos(cosine), 1000 / (1 + 0.12 * STEP)
    if own and kind in ("lsoftmax", "sphereface"):
        cosine = (blend * cosine + psi(theta, 4)) / (1 + blend)
    elif own and kind == "cosface":
        cosine -= 0.35
    elif own and kind == "arcface":
        cosine = math.cos(theta + 0.5) if theta + 0.5 <= math.pi else cosine - 0.5 * math.sin(0.5)
    elif own and kind == "adaface":
        cosine = math.cos(np.clip(theta - 0.4 * quality, 0, math.pi)) - (0.4 * quality + 0.4)
    return cosine * {"lsoftmax": norm(x) * norm(row), "sphereface": norm(x)}.get(kind, SCALE)


def equation(kind, embeddings, rows, labels, qualities):
    total = 0
    for x, label, quality in zip(embeddings, labels, qualities, strict=True):
        logits = [logit(kind, x, row, index == label, quality) for index, row in enumerate(rows)]
        total += logsumexp(logits) - logits[label]
    return total / len(labels)


def loss(config, embeddings, rows, labels, lengths=None):
    is_target = labels[:, None] == np.arange(len(rows))
    return cross_entropy(class_logits(config, embeddings, rows, is_target, STEP, lengths), is_target).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradients_equal_the_formula(kind):
    config, rng = ClassifierConfig(kind=kind, scale=SCALE), np.random.default_rng(0)
    rows, labels = rng.normal(size=(5, config.row_size(3))), np.arange(12) % 5
    # Faces of many lengths, from near their class to nearly opposite it: every piece of each margin.
    along = rows[labels, :3] / norm(rows[labels, :3], axis=1, keepdims=True)
    across = np.cross(along, rng.normal(size=(12, 3)))
    angles = np.linspace(0.1, 3.0, 12)[:, None]
    embeddings = along * np.cos(angles) + across / norm(across, axis=1, keepdims=True) * np.sin(angles)
    embeddings *= rng.permutation(np.linspace(0.3, 4, 12))[:, None]
    qualities = np.clip((norm(embeddings, axis=1) - LENGTHS[0]) / (LENGTHS[1] / 0.333), -1, 1)  # not differentiated

    def expected(x, w):
        return equation(kind, x, w, labels, qualities)

    value, gradients = jax.jit(jax.value_and_grad(lambda x, w: loss(config, x, w, labels, LENGTHS), (0, 1)))(
        embeddings, rows
    )
    assert_allclose(value, expected(embeddings, rows), rtol=1e-5)
    for _ in range(3):
        dx, dw = 1e-6 * rng.normal(size=embeddings.shape), 1e-6 * rng.normal(size=rows.shape)
        change = (expected(embeddings + dx, rows + dw) - expected(embeddings - dx, rows - dw)) / 2
        assert_allclose(np.vdot(gradients[0], dx) + np.vdot(gradients[1], dw), change, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_finite_at_cosines_of_one_and_minus_one_in_bfloat16(kind):
    """The last row is a shard's padding. The lengths are equal, so AdaFace's deviation is zero."""
    config = ClassifierConfig(kind=kind)
    rows = np.array([[1.0, 0, 0, 0], [0.6, 0.8, 0, 0], [0, 0, 0, 0]])[:, : config.row_size(3)]
    embeddings = 5 * np.stack([rows[0, :3], -rows[0, :3], rows[1, :3], -rows[1, :3]])
    check = jax.jit(jax.value_and_grad(lambda x, w: loss(config, x, w, np.array([0, 0, 1, 1])), (0, 1)))
    for faces in (embeddings, 0 * embeddings):
        value, gradients = check(np.asarray(faces, jnp.bfloat16), rows)
        assert value.dtype == jnp.float32 and value > 0
        assert all(np.isfinite(np.asarray(x, "f4")).all() for x in (value, *gradients))


@pytest.mark.parametrize("multiple", [1, 2, 3, 4])
def test_annealing_leads_from_the_plain_cosine_to_the_margin(multiple):
    angles = np.linspace(0, math.pi, 25)
    faces, margin = np.c_[np.cos(angles), np.sin(angles)], np.array([psi(angle, multiple) for angle in angles])
    config = ClassifierConfig(kind="sphereface", multiple=multiple, anneal_rate=0.5, anneal_floor=2)
    logits = jax.jit(lambda step: class_logits(config, faces, np.eye(1, 2), np.ones((25, 1), bool), step)[:, 0])
    for step, blend in [(0, 1000), (18, 100), (998, 2), (2**31 - 1, 2)]:
        assert_allclose(logits(step), (blend * np.cos(angles) + margin) / (blend + 1), atol=1e-5)


def test_each_kind_has_its_papers_margin_unless_one_is_given():
    assert [ClassifierConfig(kind=kind).margin for kind in ("cosface", "arcface", "adaface")] == [0.35, 0.5, 0.4]
    assert ClassifierConfig(kind="arcface", margin=0.35).margin == 0.35


def test_adaface_judges_a_face_and_its_twin_by_the_clean_length():
    rng = np.random.default_rng(0)
    clean, rows = rng.normal(size=(2, 6, 8)).astype("f4")
    config, is_target = ClassifierConfig(kind="adaface"), np.tile(np.eye(6, dtype=bool), (2, 1))
    classified = np.concatenate([clean, clean / 3]) * rng.uniform(1, 2, (12, 1)).astype("f4")
    judged = judged_embeddings(config, [clean, clean / 3], classified)
    alone = class_logits(config, clean, rows, is_target[:6])
    assert_allclose(class_logits(config, classified, rows, is_target, judged=judged), np.tile(alone, (2, 1)), atol=1e-3)
    assert judged_embeddings(ClassifierConfig(kind="adaface", pooled_lengths=True), [clean], classified) is classified
