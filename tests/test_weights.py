"""A whole-number weight gives the fit of that many copies of the row."""

import numpy as np
import pytest

from invcausal import estimators, hidden_icp
from invcausal.simulate import random_data


@pytest.fixture(scope="module")
def rows():
    data = random_data(4, environments=3, rows=100, rng=0)
    weights = np.random.default_rng(0).integers(4, size=300)
    return data.X.to_numpy(), data.y.to_numpy(), data.env.to_numpy(), weights


@pytest.mark.parametrize(
    "estimator",
    [
        estimators.AnchorRegressor(gamma=5),
        estimators.DRIGRegressor(gamma=2),
        estimators.GroupDRORegressor(),
        estimators.IRMRegressor(penalty=3),
        estimators.IRMClassifier(penalty=3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimators(estimator, rows):
    X, y, env, weights = rows
    y = y > np.median(y) if hasattr(estimator, "predict_proba") else y
    weighted = estimator.fit(X, y, env, sample_weight=weights).coef_
    repeated = estimator.fit(*(own.repeat(weights, axis=0) for own in (X, y, env))).coef_
    assert weighted == pytest.approx(repeated, abs=1e-3)
    assert weighted != pytest.approx(estimator.fit(X, y, env).coef_, abs=1e-3)


def test_hidden_icp(rows):
    *data, weights = (own[:200] for own in rows)
    repeated = hidden_icp(*(own.repeat(weights, axis=0) for own in data), cluster=False)
    assert hidden_icp(*data, weights=weights).coef == pytest.approx(repeated.coef)
