"""The shift model with other outcomes, controls, clusters and very many environments."""

import numpy as np
import pandas as pd
import pytest

from invcausal import discover, icp
from invcausal._data.baseline import Profiles, default_baseline
from tests.targets import sample
from tests.test_calibration import assert_at_most

SITES = np.repeat(range(5), 400)


def outcome(family, predictor, rng):
    """The target, and a number that goes with it for its child to follow."""
    latent = predictor + rng.logistic(size=len(predictor))
    if family == "cox":
        time, end = rng.exponential(np.exp(-predictor)), rng.exponential(3, len(predictor))
        y = pd.DataFrame({"time": np.minimum(time, end), "event": time <= end})
        return y, y["event"].to_numpy(float)
    if family == "multinomial":
        codes = (np.outer(predictor, [-1, 0, 1]) + rng.gumbel(size=(len(latent), 3))).argmax(axis=1)
    else:
        codes = np.digitize(latent, [0] if family == "binomial" else [-1, 1])
    return pd.Categorical.from_codes(
        codes, list("bca")[: codes.max() + 1], family == "ordinal"
    ), codes


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal", "cox"])
def test_likely_parents_of_each_kind_of_outcome(family):
    found = []
    for rng in map(np.random.default_rng, range(100)):
        dose = rng.normal(np.array([0, 1, -1, 0, 0])[SITES])
        y, trace = outcome(family, dose, rng)
        marker = rng.normal(trace + np.array([0, 0, 0, 1.5, -1])[SITES])
        X = {"dose": dose, "marker": marker, "other": rng.normal(SITES % 2)}
        found.append(set(icp(X, y, SITES, family=family).likely_parents))
    assert np.mean(["dose" in own for own in found]) >= 0.8
    assert_at_most([bool(own - {"dose"}) for own in found])


def test_a_control_removes_the_edge_that_it_confounds():
    rng = np.random.default_rng(0)
    age = rng.normal(np.array([0, 2, -2, 0, 0])[SITES])
    dose = rng.normal(np.array([0, 0, 0, 2, -1])[SITES])
    X = {"dose": dose, "grey": rng.normal(age, 0.1), "y": rng.normal(age + dose)}
    assert ("grey", "y") in discover(X, SITES).edges
    assert list(discover(X, SITES, controls=age).edges) == [("dose", "y")]


@pytest.mark.slow
def test_sites_that_differ_only_by_their_clusters_give_no_claim():
    claims = []
    for seed, size in enumerate([40, 200] * 100):
        rng, people = np.random.default_rng(seed), np.arange(len(SITES)) // size
        a, noise = rng.normal(2 * rng.normal(size=(2, 50))[:, people])
        X = {"a": a, "b": a + noise}
        graphs = discover(X, SITES, cluster=people), discover(X, SITES, cluster=False)
        claims.append([any(shifted != "[]" for _, shifted in g.nodes("shifted")) for g in graphs])
    told, misinformed = np.transpose(claims)
    assert_at_most(told)
    assert misinformed.mean() > 0.5


def test_the_baseline_among_very_many_environments_whatever_their_order():
    rng = np.random.default_rng(0)
    levels = rng.normal(0, 3, (3000, 8)) * (rng.random((3000, 8)) < 0.5) + rng.normal(0, 0.05, 8)
    levels[np.arange(3000), rng.integers(8, size=3000)] += 4
    levels[1234] = 0
    for order in (np.arange(3000), rng.permutation(3000)):
        found = Profiles(levels[order], np.zeros_like(levels), np.zeros(3000, int))
        assert order[default_baseline(np.full(3000, 50), found)] == 1234


@pytest.mark.slow
def test_a_nonlinear_test_keeps_curves_from_making_false_likely_parents():
    false, recall = [], []
    for seed in range(100):
        data = sample("nonlinear", seed, p=6, rows=300)
        found = set(icp(data.X, data.y, data.env, test="nonlinear").likely_parents)
        false.append(bool(found - set(data.parents)))
        recall.append(len(found & set(data.parents)) / len(data.parents))
    assert_at_most(false)
    assert np.mean(recall) > 0.3


def test_among_very_many_environments_the_few_that_stand_out_are_seen():
    rng, env = np.random.default_rng(0), np.repeat(range(1500), 8)
    cause = rng.normal(4.0 * np.isin(env, [301, 777, 1203]) - 4 * np.isin(env, [45, 999]))
    y = rng.normal(cause + 5 * (env == 1499))
    result = icp({"cause": cause, "noise": rng.normal(size=len(env))}, y, env)
    assert result.shifted == (1499,)
    assert result.probabilities["cause"] > 0.5 > result.probabilities["noise"]
    assert "of the environments" in " ".join(result.summary().split())
