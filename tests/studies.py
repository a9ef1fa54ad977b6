"""Small studies of each kind of outcome, and their fits in statsmodels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

FAMILIES = ["binomial", "poisson", "multinomial", "ordinal", "cox"]


class Study(NamedTuple):
    X: pd.DataFrame  # the parent "dose", its effect's child "marker", and columns of noise
    y: Any
    env: np.ndarray


def study(family, seed, rows=600, noise=0, change=0.0, cluster=1, offset=0.0):
    """Three sites, of which site 1 adds `change`. Runs of `cluster` rows share half their noise."""
    rng, env = np.random.default_rng(seed), np.arange(rows) * 3 // rows

    def normal():
        shared = rng.normal(size=rows)[np.arange(rows) // cluster]
        return (rng.normal(size=rows) + shared) / np.sqrt(2)

    dose = normal() + env - 1
    predictor = 0.8 * dose + change * (env == 1) + offset
    y, trace = _outcome(family, predictor, special.ndtr(normal()), rng)
    X = pd.DataFrame({"dose": dose, "marker": trace / trace.std() + normal() + 2 * (env == 1)})
    for j in range(noise):
        X[f"noise{j}"] = normal() + rng.normal(0, 0.5, 3)[env]
    return Study(X, y, env)


def _outcome(family, predictor, quantile, rng):
    if family == "cox":
        time, end = -np.log(quantile) * np.exp(-predictor), rng.uniform(0, 4, len(predictor))
        return np.column_stack([np.minimum(time, end), time <= end]), -np.log(time)
    if family == "poisson":
        y = stats.poisson.ppf(quantile, np.exp(predictor))
    elif family == "multinomial":
        chances = special.softmax(predictor[:, None] * [-0.5, 0, 1], axis=1)
        y = (quantile[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    else:
        cuts = [0] if family == "binomial" else [-1, 0.3, 1.5]
        y = np.digitize(predictor + special.logit(quantile), cuts)
    return y, np.log1p(y)


def fit(family, y, X, **options):
    """The pooled fit by Newton's method. An intercept comes last."""
    if family == "cox":
        return sm.PHReg(y[:, 0], X, y[:, 1], ties="efron").fit(**options)
    if family == "ordinal":
        return OrderedModel(y, X, distr="logit").fit(method="newton", disp=False, **options)
    model = {"binomial": sm.Logit, "poisson": sm.Poisson, "multinomial": sm.MNLogit}[family]
    return model(y, X.assign(one=1.0)).fit(disp=False, **options)
