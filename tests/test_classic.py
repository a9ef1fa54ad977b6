"""test="classic" against causalicp and against R's InvariantCausalPrediction."""

import json
from pathlib import Path

import causalicp
import numpy as np
import pandas as pd
import pytest

from invcausal import icp, simulate
from tests.college import as_indicators, college_distance

FIXTURES = json.loads((Path(__file__).parent / "fixtures" / "r_icp.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_agrees_with_causalicp(seed):
    rng = np.random.default_rng(seed)
    p, environments = int(rng.integers(3, 7)), int(rng.integers(2, 6))
    data = simulate.random_data(
        p,
        environments=environments,
        rows=rng.integers(10, 300, environments).tolist(),
        degree=2,
        noise=str(rng.choice(["gaussian", "gaussian", "uniform", "t5"])),
        rng=rng,
    )
    X, y, env = data.X.to_numpy(), data.y.to_numpy(), data.env.to_numpy()
    alpha = float(rng.choice([0.01, 0.05, 0.1]))
    peer = causalicp.fit([np.column_stack([X, y])[env == e] for e in np.unique(env)], p, alpha)

    result = icp(X, y, env, alpha=alpha, test="classic")
    assert set(result.accepted_sets) == set(map(frozenset, peer.accepted_sets))
    assert result.model_rejected == (peer.estimate is None)
    assert set(result.parents) == (peer.estimate or set())
    assert result.pvalues == pytest.approx({j: peer.pvalues[j] for j in range(p)}, abs=1e-8)
    if not result.model_rejected:
        intervals = list(result.confidence_intervals.values())
        np.testing.assert_allclose(intervals, peer.conf_intervals.T[:p], rtol=0, atol=1e-8)


@pytest.mark.parametrize("case", FIXTURES)
def test_agrees_with_r(case):
    result = icp(case["X"], case["y"], case["env"], alpha=case["alpha"], test="classic")
    # R ends its logistic fits early, and takes standard errors from the step before the last.
    tolerance, for_intervals = (1e-8, 1e-8) if result.family == "gaussian" else (1e-5, 1e-2)
    assert set(result.accepted_sets) == set(map(frozenset, case["accepted"]))
    assert result.model_rejected == case["rejected"]
    assert result.model_pvalue == pytest.approx(case["best"], abs=tolerance)
    assert list(result.pvalues.values()) == pytest.approx(case["pvalues"], abs=tolerance)
    intervals = list(result.confidence_intervals.values())
    np.testing.assert_allclose(intervals, case["intervals"], rtol=0, atol=for_intervals)


@pytest.fixture
def sachs(shared_data):
    cells = pd.read_csv(shared_data / "sachs.csv")

    def run(target, conditions):
        rows = cells[conditions(cells["env"])]
        logs = np.log(rows.drop(columns="env"))
        return icp(logs.drop(columns=target), logs[target], rows["env"], test="classic")

    return run


def test_sachs_erk_is_rejected(sachs):
    result = sachs("Erk", lambda env: env != "cd3_cd28+icam2")
    assert result.model_rejected
    assert result.model_pvalue == pytest.approx(2.105535e-63, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("target", "condition", "best", "parents"),
    [
        ("PIP2", "pma", 0.1247749, {"PLCg": (1.65527e-05, 0.427513, 0.585174)}),
        (
            "Akt",
            "cd3_cd28+psitect",
            0.1461495,
            {
                "PIP2": (5.58899e-06, -0.0562458, -0.0197204),
                "Erk": (1.01518e-03, 0.695855, 0.750277),
            },
        ),
    ],
)
def test_sachs_parents(sachs, target, condition, best, parents):
    result = sachs(target, lambda env: env.isin(["cd3_cd28", condition]))
    assert len(result.accepted_sets) == 85
    assert result.model_pvalue == pytest.approx(best, rel=1e-6)
    assert result.parents == tuple(parents)
    for name, figures in parents.items():
        found = (result.pvalues[name], *result.confidence_intervals[name])
        assert found == pytest.approx(figures, rel=1e-5)


@pytest.mark.slow
def test_college_distance():
    X, y, env = college_distance()
    result = icp(as_indicators(X), y, env, alpha=0.1, test="classic")
    assert (len(result.accepted_sets), result.parents) == (445, ("score", "fcollege_no"))
    assert result.model_pvalue == pytest.approx(0.2128834, abs=1e-6)
    for name, pvalue, interval in [
        ("score", 0.03084907, (0.09969854, 0.12766361)),
        ("fcollege_no", 0.09629254, (-0.9983515, -0.2734151)),
    ]:
        assert result.pvalues[name] == pytest.approx(pvalue, abs=1e-6)
        assert result.confidence_intervals[name] == pytest.approx(interval, rel=1e-4)

    raw = icp(X, y.map({True: "yes", False: "no"}), env, alpha=0.1, test="classic")
    assert (len(raw.accepted_sets), raw.parents) == (182, ("score", "fcollege"))
    assert "log odds of ba = yes" in raw.summary()
    assert icp(X, y, env, alpha=0.1).parents == raw.parents
