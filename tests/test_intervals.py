import numpy as np
import pytest
from scipy.stats import norm

from ifr_jax.evaluation import resampling
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.results import Population, verification


def benchmark(seed, people=60, each=20):
    """Some people are harder than others, so their pairs rise and fall together."""
    random = np.random.default_rng(seed)
    own, one, other = np.repeat(np.arange(people), each), *np.triu_indices(people, 1)
    genuine = 0.3 + random.normal(0, 0.08, people)[own] + random.normal(0, 0.06, len(own))
    scores = np.concatenate([genuine, random.normal(0, 0.1, len(one))])
    return scores, np.append(own, one), np.append(own, other), np.arange(len(scores)) < len(own)


def measured(scores, first, second, same):
    result = verification(scores, first, second, same, None, Population(np.arange(first.max() + 2), second.max() + 1))
    return result.figures, {name: one.interval(result.figures[name]) for name, one in result.resampled.items()}


def test_intervals_hold_the_true_rates_and_allow_for_shared_people(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 200)
    truth = {"eer": norm.cdf(-1.5), "tar_at_far_1e-1": norm.sf(norm.isf(0.1) - 3)}
    figures, intervals = zip(*(measured(*benchmark(seed)) for seed in range(30)), strict=True)
    for name, true in truth.items():
        low, high = np.transpose([found[name] for found in intervals])
        assert ((low <= true) & (true <= high)).sum() >= 26
        assert np.mean(high - low) == pytest.approx(2 * 1.96 * np.std([one[name] for one in figures]), rel=0.35)


def test_thinning_the_easy_pairs_hardly_moves_an_interval(monkeypatch):
    _, exact = measured(*benchmark(0))
    monkeypatch.setattr(resampling, "_EXACT", 200)
    np.testing.assert_allclose(list(measured(*benchmark(0))[1].values()), list(exact.values()), atol=0.005)


@pytest.mark.parametrize("decimals", [1, 9])
def test_each_threshold_gives_its_figure(decimals):
    scores, first, second, same = benchmark(1)
    scores = scores.round(decimals)
    figures = verification(scores, first, second, same, None, None).figures
    accepted = {name: scores > threshold for name, threshold in figures["thresholds"].items()}
    for power in 1, 2, 3:
        chosen = accepted[f"tar_at_far_1e-{power}"]
        assert chosen[~same].mean() <= 10.0**-power and chosen[same].mean() == figures[f"tar_at_far_1e-{power}"]
    assert (accepted["accuracy"] == same).mean() == pytest.approx(figures["accuracy"], abs=0.005)
    if decimals == 9:
        assert 1 - accepted["eer"][same].mean() == pytest.approx(figures["eer"], abs=0.002)


def test_a_perfect_figure_of_few_people_is_not_certain():
    _, first, second, same = benchmark(0, people=10)
    _, intervals = measured(same * 0.9, first, second, same)
    assert intervals["accuracy"] == pytest.approx((0.6915, 1), abs=1e-4)  # Clopper and Pearson's, for 10 of 10
    assert intervals["eer"] == pytest.approx((0, 0.3085), abs=1e-4)


def test_matching_pairs_join_faces_into_people():
    people = People.joined(5, np.array([0, 1, 2, 3]), np.array([1, 2, 3, 4]), np.array([True, True, False, True]))
    assert people.of.tolist() == [0, 0, 0, 1, 1]
