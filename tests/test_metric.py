"""The losses on embeddings against their equations, as loops."""

from itertools import combinations, permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from ifr_jax import losses
from ifr_jax.training.objective import AXIS, gather
from ifr_jax.training.objectives.classifier import class_shard
from ifr_jax.training.objectives.metric import TERMS, MetricConfig, MetricTerms, metric_terms

LABELS = np.array([4, 0, 4, 6, 0, 4, 2, 0, 4, 5, 6, 3])
CLASSES = 7


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def directions(x):
    return x / norm(x, axis=1, keepdims=True)


def contrastive(x, labels, near=0.5, far=1.4):
    x, matching, others = directions(x), [], []
    for i, j in combinations(range(len(x)), 2):
        if labels[i] == labels[j]:
            matching.append(max(0, norm(x[i] - x[j]) - near))
        else:
            others.append(max(0, far - norm(x[i] - x[j])))
    return np.mean(matching) + np.mean(others)


def triplet(x, labels, margin=0.2):
    x, terms = directions(x), []
    for a, p in permutations(range(len(x)), 2):
        if labels[a] == labels[p]:
            near, negatives = norm(x[a] - x[p]) ** 2, [norm(x[a] - n) ** 2 for n in x[labels != labels[a]]]
            terms.append(max(0, near - min((d for d in negatives if d > near), default=max(negatives)) + margin))
    return np.mean(terms)


def marginal(x, labels, threshold=1.2, margin=0.3):
    x, total = directions(x), 0
    for i, j in permutations(range(len(x)), 2):
        total += max(0, margin - (1 if labels[i] == labels[j] else -1) * (threshold - norm(x[i] - x[j]) ** 2))
    return total / (len(x) ** 2 - len(x))


def ranges(x, labels, margin=1.0):
    people, harmonic = [x[labels == label] for label in set(labels)], []
    for faces in people:
        if largest := sorted(norm(a - b) ** 2 for a, b in combinations(faces, 2))[-2:]:
            harmonic.append(len(largest) / sum(1 / d for d in largest))
    nearest = min(norm(a.mean(0) - b.mean(0)) ** 2 for a, b in combinations(people, 2))
    return np.mean(harmonic) + 2 * max(0, margin - nearest)


def moved(x, labels, centres, rate):
    """Wen et al.'s equation 4, for a table of all centres."""
    faces = [x[labels == label] for label in range(len(centres))]
    return np.array(
        [c - rate * sum(c - f for f in own) / (1 + len(own)) for c, own in zip(centres, faces, strict=True)]
    )


def excess(labels, centres):
    """Each face's `|c|^2 - tau`."""
    return norm(centres[labels], axis=1) ** 2 - np.mean([norm(centres[label]) ** 2 for label in set(labels)])


def slopes(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize(
    ("loss", "equation"),
    [
        (losses.contrastive_loss, contrastive),
        (losses.triplet_loss, triplet),
        (losses.marginal_loss, marginal),
        (losses.range_loss, ranges),
        (lambda x, _: losses.ring_loss(x, 1.5), lambda x, _: np.mean([(norm(row) - 1.5) ** 2 / 2 for row in x])),
    ],
)
def test_values_and_gradients_equal_the_equations(loss, equation):
    batches = random(4, 12, 3)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))(batches, LABELS)
    assert_allclose(values, [equation(x, LABELS) for x in batches], rtol=1e-5)
    assert_allclose(gradients[0], slopes(lambda x: equation(x, LABELS), batches[0]), atol=1e-5)


def test_the_centre_invariant_gradient_reaches_faces_through_their_centre():
    """With one face of each of m people, it is Wu et al.'s `(|c|^2 - tau) c`, over the batch's size."""
    labels, centres = np.arange(5), random(5, 3, seed=1)
    gradient = jax.jit(jax.grad(losses.centre_invariant_loss))(random(5, 3), labels, centres)
    assert_allclose(gradient, excess(labels, centres)[:, None] * centres / 5, rtol=1e-5)


def every_loss(x, labels):
    pairs = [losses.contrastive_loss, losses.triplet_loss, losses.marginal_loss, losses.range_loss]
    centres = losses.moved_centres(x, labels, jnp.zeros(x.shape))
    others = [
        losses.ring_loss(x, 1.0),
        losses.centre_loss(x, centres),
        losses.centre_invariant_loss(x, labels, centres),
    ]
    return jnp.stack([loss(x, labels) for loss in pairs] + others)


def test_gradients_are_finite_in_the_corners_and_in_bfloat16():
    same = np.tile(random(1, 3), (4, 1))
    faces = [same, same * [[1], [-1], [-1], [1]], same * [[0], [0], [1], [1]], 0 * same, 1e3 * random(4, 3)]
    people = [[0, 0, 1, 1], [0, 1, 2, 3], [0, 0, 0, 0]]

    def value_and_gradient(x, labels):
        values, back = jax.vjp(lambda x: every_loss(x, labels), x)
        return values, back(jnp.ones_like(values))[0]

    check = jax.jit(value_and_gradient)
    for dtype in (jnp.float32, jnp.bfloat16):
        for labels in np.array(people):
            for x in faces:
                values, gradient = check(np.asarray(x, dtype), labels)
                assert values.dtype == jnp.float32 and np.isfinite(values).all()
                assert np.isfinite(np.asarray(gradient, "f4")).all()
            assert values[1] == 0 or len(set(labels)) == 2  # no triplet without a positive and a negative


def test_memory_is_quadratic_in_the_batch():
    n = 2048
    traced = jax.make_jaxpr(jax.grad(lambda x, y: every_loss(x, y).sum()))(np.ones((n, 8)), np.ones(n, int))

    def sizes(jaxpr):
        yield from (variable.aval.size for equation in jaxpr.eqns for variable in equation.outvars)
        for inner in jax.extend.core.subjaxprs(jaxpr):
            yield from sizes(inner)

    assert n**2 <= max(sizes(traced.jaxpr)) <= 2 * n**2


def objective(config):
    return MetricTerms(config, CLASSES, 3, None)


def on_devices(devices, config, branches, centres):
    """The terms, the gradients of their sum, and the new centres with their padding."""

    def step(branches, labels, centres):
        def loss(branches, params):
            by_name = dict(enumerate(map(gather, branches)))
            terms, memory = metric_terms(config, by_name, gather(labels), params | centres, class_shard(CLASSES))
            return sum(terms.values()), (terms, memory)

        params = objective(config).init(None)
        (by_face, by_param), (terms, memory) = jax.grad(loss, (0, 1), has_aux=True)(branches, params)
        return terms, by_face / devices, lax.pmean(by_param["radius"], AXIS), memory["centres"]

    shares = np.stack(np.split(branches, devices, 1))
    padded = np.pad(centres, [(0, -CLASSES % devices), (0, 0)]).reshape(devices, -1, 3)
    terms, by_face, by_radius, new = jax.pmap(step, AXIS)(shares, LABELS.reshape(devices, -1), {"centres": padded})
    means = {name: np.mean(np.asarray(values)) for name, values in terms.items()}
    return means, np.hstack(np.asarray(by_face)), np.asarray(by_radius)[0], np.vstack(np.asarray(new))


def test_terms_are_global_and_centres_are_sharded():
    margins = {"contrastive_near": 0.3, "contrastive_far": 1.1, "triplet_margin": 0.5, "range_margin": 0.7}
    rest = {"marginal_threshold": 1.0, "marginal_margin": 0.4, "centre_rate": 0.3, "ring_radius": 2.0}
    config = MetricConfig(**dict.fromkeys(TERMS, 5.0), **margins, **rest)
    branches, centres = random(2, 12, 3), random(CLASSES, 3, seed=1)
    new = moved(branches[0], LABELS, centres, 0.3)
    equations = {
        "contrastive": lambda x: contrastive(x, LABELS, 0.3, 1.1),
        "triplet": lambda x: triplet(x, LABELS, 0.5),
        "marginal": lambda x: marginal(x, LABELS, 1.0, 0.4),
        "range": lambda x: ranges(x, LABELS, 0.7),
        "centre": lambda x: np.mean(norm(x - centres[LABELS], axis=1) ** 2) / 2,
        "centre_invariant": lambda _: np.mean(excess(LABELS, new) ** 2) / 4,
        "ring": lambda x: np.mean((norm(x, axis=1) - 2) ** 2) / 2,
    }
    one, four = (on_devices(devices, config, branches, centres) for devices in (1, 4))
    for terms, _, by_radius, table in (one, four):
        assert terms == pytest.approx({name: sum(map(term, branches)) for name, term in equations.items()}, rel=1e-5)
        assert_allclose(by_radius, (2 - norm(branches, axis=2)).mean(1).sum(), rtol=1e-5)
        assert_allclose(table[:CLASSES], new, atol=1e-6)
        assert_array_equal(table[1], centres[1].astype("f4"))  # not in the batch
    assert_allclose(four[1], one[1], atol=1e-6)
    assert four[3].shape == (8, 3) and not four[3][CLASSES:].any()


def test_a_term_that_is_off_costs_nothing():
    off = MetricConfig()
    assert objective(off).init(None) == objective(off).memory() == {} and not off.needs_pairs
    assert metric_terms(off, {"clean": random(12, 3)}, LABELS, {}, None) == ({}, {})
    assert [name for name in TERMS if MetricConfig(**{name: 1}).needs_pairs] == list(TERMS[:4])
    memory = jax.vmap(objective(MetricConfig(centre_invariant=1)).memory, axis_name=AXIS, axis_size=2)()
    assert memory["centres"].shape == (2, -(-CLASSES // 2), 3)
