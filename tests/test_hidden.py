import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest

from invcausal import hidden_icp, simulate
from invcausal.simulate import LinearSEM, Scale, Shift
from tests.targets import confounded
from tests.test_calibration import assert_at_most

SEM = LinearSEM(
    nx.DiGraph([("h", "a"), ("h", "b"), ("h", "y"), ("a", "y"), ("b", "y"), ("y", "c")]),
    hidden=["h"],
)


def test_estimates_are_those_of_r():
    case = json.loads((Path(__file__).parent / "fixtures" / "r_hidden_icp.json").read_text())
    data = case["X"], case["y"], case["env"]
    np.testing.assert_allclose(hidden_icp(*data, intercept=False).coef, case["raw"], atol=1e-8)
    np.testing.assert_allclose(hidden_icp(*data).coef, case["centred"], atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("environments", [2, 5, 20])
def test_intervals_cover_and_parents_are_true(environments):
    missed, false, recall = [], [], []
    for seed in range(300):
        data = confounded(seed, environments, 500)
        result = hidden_icp(data.X, data.y, data.env)
        low, high = result.confidence_intervals["x1"]
        missed.append(not low <= data.coefficients.get("x1", 0) <= high)
        false.append(simulate.score(result, data).any_false)
        recall.append(simulate.score(result, data).recall)
    assert_at_most(missed)
    assert_at_most(false)
    assert np.mean(recall) > 0.2


def test_offsets_and_units_change_nothing():
    data = confounded(0, 2, 500)
    clean, moved = (
        hidden_icp(data.X, data.y, data.env),
        hidden_icp(data.X * 1e-3 + 1e3, data.y + 50, data.env),
    )
    np.testing.assert_allclose(moved.coef, clean.coef * 1e3, rtol=1e-6)
    assert moved.pvalues == pytest.approx(clean.pvalues, rel=1e-4)


def test_an_effect_that_no_environment_moves_is_not_claimed():
    samples = [
        SEM.sample(3000, [{}, {"a": Scale(3), "c": Scale(3)}], rng=seed) for seed in range(40)
    ]
    results = [hidden_icp(data.X, data.y, data.env) for data in samples]
    assert not any("b" in result.parents for result in results)
    found = [result for result in results if result.parents == ("a",)]
    assert len(found) > 20
    result = pickle.loads(pickle.dumps(found[0]))
    assert result.confidence_intervals["b"] == (-np.inf, np.inf)
    assert "do not move b enough" in result.summary()
    assert list(result.graph.edges) == [("a", "y")]
    assert len(result.plot(truth=SEM).axes) == 2
    plt.close("all")


def test_an_intervention_on_the_target_rejects_the_model():
    design = [{}, {name: Scale(3) for name in "abc"}, {"y": Shift(1)}]
    data = SEM.sample(2000, design, rng=0)
    result = hidden_icp(data.X, data.y, data.env)
    assert (result.model_rejected, result.parents) == (True, ())
    assert result.summary().startswith("Model rejected")


def soils(seed, effects):
    """The environments move the soil and x, and something hidden confounds x with y."""
    rng, env = np.random.default_rng(seed), np.repeat([0, 1, 2], 1000)
    soil = np.where(rng.random(3000) < 0.7, env, rng.integers(3, size=3000))
    hidden = rng.normal(size=3000)
    x = hidden + rng.normal(size=3000) * (1 + env)
    y = x + np.array(effects)[soil] - 2 * hidden + rng.normal(size=3000)
    return {"soil": np.array(["clay", "loam", "sand"])[soil], "x": x}, y, env


def test_each_level_has_an_effect_whatever_its_name():
    X, y, env = soils(0, [0, 4, -1])
    result = hidden_icp(X, y, env)
    assert result.parents == ("soil", "x")
    assert result.coef == pytest.approx([np.nan, 1], abs=0.1, nan_ok=True)
    assert result.level_coef["soil"] == pytest.approx({"clay": -1, "loam": 3, "sand": -2}, abs=0.6)
    ends = result.level_intervals["soil"]
    assert result.confidence_intervals["soil"] == (ends["sand"][0], ends["loam"][1])
    assert "soil = loam" in result.summary()
    assert len(result.plot().axes[1].get_yticks()) == 4
    plt.close("all")

    renamed = hidden_icp(X | {"soil": np.where(X["soil"] == "clay", "z", X["soil"])}, y, env)
    assert renamed.level_intervals["soil"]["z"] == pytest.approx(ends["clay"])
    X, y, env = soils(0, [0, 0.5, 0])
    names = X["soil"], np.where(X["soil"] == "clay", "z", X["soil"])
    first, second = (hidden_icp(X | {"soil": own}, y, env).pvalues["soil"] for own in names)
    assert 0 < first == pytest.approx(second, rel=1e-6, abs=0)
    assert first < 1


def test_levels_with_no_effect_are_covered_and_not_claimed():
    results = [hidden_icp(*soils(seed, [0, 0, 0])) for seed in range(200)]
    ends = np.array([result.level_intervals["soil"]["loam"] for result in results])
    assert np.isfinite(ends).all()
    assert_at_most(ends.prod(axis=1) > 0)
    assert_at_most(["soil" in result.parents for result in results])


def shifted(seed, environments, shift, columns=1):
    """Every second environment shifts the first column, whose effect is 1."""
    rng, env = np.random.default_rng(seed), np.arange(1200) % environments
    hidden = rng.normal(size=1200)
    X = rng.normal(hidden[:, None], size=(1200, columns))
    X[:, 0] += shift * (env % 2)
    return hidden_icp(X, rng.normal(X[:, 0] - 2 * hidden), env)


@pytest.mark.parametrize("environments", [2, 3, 12])
def test_a_shift_of_the_mean_identifies_an_effect(environments):
    results = [shifted(seed, environments, 1.5) for seed in range(200)]
    low, high = np.transpose([result.confidence_intervals[0] for result in results])
    assert np.mean(low > 0) > 0.9
    assert_at_most((low > 1) | (high < 1))


@pytest.mark.parametrize("columns", [1, 10])
def test_means_that_differ_by_chance_identify_nothing(columns):
    assert_at_most([bool(shifted(seed, 2, 0, columns).parents) for seed in range(100)])


def test_refusals():
    data = confounded(0, 2, 30)
    with pytest.raises(ValueError, match="60 rows and 70 columns"):
        hidden_icp(np.random.default_rng(0).normal(size=(60, 70)), data.y, data.env)
