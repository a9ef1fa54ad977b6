"""Seeded checks of size and power. The benchmarks repeat them at length."""

import numpy as np
import pytest
from scipy import stats

from invcausal import icp, invariance_test, simulate
from tests.laws import LAWS, right_mean

NOISES = ["gaussian", "uniform", "laplace", "t5", "t3", "lognormal"]


def assert_at_most(events, level=0.05):
    """Fails once in a thousand if the rate is `level`, and mostly if it is four times that."""
    assert len(events) * level >= 3, "too few runs to fail"
    assert sum(events) <= stats.binom.isf(0.001, len(events), level)


def true_set_rejections(runs, test, **family):
    samples = (simulate.random_data(5, rng=seed, **family) for seed in range(runs))
    return [
        invariance_test(
            d.X[list(d.parents)].to_numpy(), d.y.to_numpy(), d.env.to_numpy(), test=test
        ).pvalue
        <= 0.05
        for d in samples
    ]


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("rows", [[200] * 2, [200] * 5, [400] + [10] * 25])
def test_size_of_the_default(noise, rows):
    assert_at_most(true_set_rejections(400, "auto", noise=noise, environments=len(rows), rows=rows))


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("rows", [[300] * 2, [15] * 6, [600, 100, 40, 20]])
def test_size_of_the_default_whenever_the_mean_is_right(law, rows):
    assert_at_most(
        [invariance_test(*right_mean(law, seed, rows)).pvalue <= 0.05 for seed in range(150)]
    )


@pytest.mark.parametrize(
    ("environments", "rows", "columns"), [(50, 10, 9), (20, 20, 1), (10, 100, 5)]
)
def test_a_large_change_in_one_of_many_small_environments_is_seen(environments, rows, columns):
    rng, env = np.random.default_rng(0), np.repeat(range(environments), rows)
    X, noise = rng.normal(size=(len(env), columns)), rng.normal(size=len(env))
    change = X[:, 0] if rows > 10 * columns + 10 else 1
    assert invariance_test(X, noise + 100 * (env == 0) * change, env).pvalue < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_size_of_the_linear_test(noise):
    assert_at_most(
        true_set_rejections(300, "linear", noise=noise, environments=26, rows=[400] + [10] * 25)
    )


@pytest.mark.slow
def test_the_linear_test_uses_its_whole_level_under_gaussian_noise():
    assert 0.03 < np.mean(true_set_rejections(1500, "linear")) < 0.07


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "noise"),
    [
        ("classic", "gaussian"),
        ("ks", "t3"),
        ("rank", "t3"),
        ("ks", "lognormal"),
        ("rank", "lognormal"),
    ],
)
def test_size_of_the_other_tests(test, noise):
    assert_at_most(true_set_rejections(400, test, noise=noise))


def test_the_classic_test_fails_under_heavy_tails():
    assert np.mean(true_set_rejections(100, "classic", noise="t3")) > 0.4


@pytest.mark.parametrize(
    ("test", "change"),
    [(t, c) for t in ["linear", "classic", "ks", "rank"] for c in ["level", "spread"]]
    + [("linear", "slope"), ("auto", "slope"), ("auto", "level")],
)
def test_power(test, change):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 300)
    odd, rejections = env == 2, 0
    for _ in range(50):
        x, noise = rng.normal(size=(2, 900))
        y = x + noise + odd * {"level": 0.5, "slope": 0.5 * x, "spread": noise}[change]
        rejections += invariance_test(x, y, env, test=test).pvalue <= 0.05
    assert rejections >= 47


def test_ties_in_tiny_environments_are_not_taken_for_a_change_of_spread():
    rng, env = np.random.default_rng(0), np.repeat(np.arange(100), 3)
    ratings = (np.round(rng.normal(size=300)) for _ in range(300))
    assert_at_most(
        [invariance_test(np.empty((300, 0)), y, env, test="linear").pvalue <= 0.05 for y in ratings]
    )


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["gaussian", "lognormal"])
def test_few_false_parents_many_true_ones_and_intervals_that_cover(noise):
    false, likely_false, missed, recall, likely_recall = [], [], [], [], []
    for seed in range(300):
        data = simulate.random_data(8, noise=noise, rng=seed)
        result = icp(data.X, data.y, data.env)
        first, second = simulate.score(result, data), simulate.score(result.likely_parents, data)
        false.append(first.any_false)
        likely_false.append(second.any_false)
        recall.append(first.recall)
        likely_recall.append(second.recall)
        low, high = result.confidence_intervals.get(data.parents[0], (0, 0))
        missed.append(not low <= data.coefficients[data.parents[0]] <= high)
    assert_at_most(false)
    assert_at_most(likely_false)
    assert_at_most(missed, 0.075)
    assert 0.25 < np.mean(recall) < np.mean(likely_recall) - 0.05
