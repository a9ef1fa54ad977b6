"""Each family's regression in statsmodels; None where that lacks the model or is too slow."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.tools.sm_exceptions import SpecificationWarning

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import Dependence
from invcausal._data.outcome import Outcome
from invcausal._models.glm.laws.cox import LEAST_GROUPED

# Past these, statsmodels takes more than a few seconds: PHReg loops over the events in Python, and
# OrderedModel differentiates numerically, for each row and pair of parameters.
_MOST_COX_ROWS = 10_000
_MOST_ORDINAL_CELLS = 2_000_000


class RefitProblem(NamedTuple):
    """What is to be fitted."""

    outcome: Outcome
    y: Floats
    design: pd.DataFrame  # the intercept first
    weights: Floats | None
    dependence: Dependence | None
    groups: Ints | None  # each has an intercept or a baseline hazard, and no column
    absorbed: int  # how many controls were partialled out of `y` and `design`
    robust: bool  # the noise may have any variance

    def series(self, values: Any) -> pd.Series:
        return pd.Series(values, self.design.index, name=str(self.outcome.name))

    def labels(self) -> pd.Series:
        """`y` as its classes, in order."""
        levels = pd.Index(self.outcome.levels, tupleize_cols=False)
        return self.series(pd.Categorical.from_codes(self.y.astype(int), levels, ordered=True))


def covariance_options(dependence: Dependence | None, otherwise: str) -> dict[str, Any]:
    """The options of a `fit` that allow for the rows' dependence, if they have any."""
    if dependence is None:
        return {"cov_type": otherwise}
    groups, lags = dependence.groups, dependence.lags
    if not lags:
        return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    options = {"time": groups, "maxlags": lags, "df_correction": False, "use_correction": False}
    return {"cov_type": "hac-groupsum", "cov_kwds": options}


def _least_squares(regression: RefitProblem) -> Any:
    y, design, weights = regression.series(regression.y), regression.design, regression.weights
    model = OLS(y, design) if weights is None else WLS(y, design, weights)
    if regression.absorbed:
        model.df_resid -= regression.absorbed
    robust = regression.robust or weights is not None
    return model.fit(
        **covariance_options(regression.dependence, "HC1" if robust else "nonrobust"), use_t=True
    )


def _generalised(regression: RefitProblem, y: Floats, law: Any, otherwise: str) -> Any:
    if regression.groups is not None:
        return None
    model = GLM(regression.series(y), regression.design, law, var_weights=regression.weights)
    # It warns of any sandwich with such weights, though its scores and Hessian both have them.
    with warnings.catch_warnings(action="ignore", category=SpecificationWarning):
        return model.fit(**covariance_options(regression.dependence, otherwise))


def _binomial(regression: RefitProblem) -> Any:
    events = (regression.y == regression.y.max()).astype(float)
    otherwise = "nonrobust" if regression.weights is None else "HC0"
    return _generalised(regression, events, families.Binomial(), otherwise)


def _poisson(regression: RefitProblem) -> Any:
    return _generalised(regression, regression.y, families.Poisson(), "HC0")


def _multinomial(regression: RefitProblem) -> Any:
    if regression.groups is not None or regression.weights is not None:
        return None
    model = MNLogit(regression.labels(), regression.design)
    return model.fit(
        disp=False, maxiter=100, **covariance_options(regression.dependence, "nonrobust")
    )


def _ordinal(regression: RefitProblem) -> Any:
    if regression.groups is not None or regression.weights is not None:
        return None
    slopes = regression.design.iloc[:, 1:]
    parameters = slopes.shape[1] + len(regression.outcome.levels)
    if slopes.size and len(slopes) * parameters**2 > _MOST_ORDINAL_CELLS:
        return None
    model = OrderedModel(regression.labels(), slopes if slopes.shape[1] else None, distr="logit")
    return model.fit(
        method="newton", disp=False, **covariance_options(regression.dependence, "nonrobust")
    )


def _cox(regression: RefitProblem) -> Any:
    slopes = regression.design.iloc[:, 1:]
    if regression.weights is not None or regression.dependence is not None or slopes.empty:
        return None
    times, events = np.transpose(regression.y)
    strata = np.zeros(len(times)) if regression.groups is None else regression.groups
    tied = np.unique(np.column_stack([strata, times])[events > 0], axis=0, return_counts=True)[1]
    if len(times) > _MOST_COX_ROWS or tied.max() >= LEAST_GROUPED:  # it lacks grouped times
        return None
    return PHReg(
        regression.series(times), slopes, events, strata=regression.groups, ties="efron"
    ).fit()


FITS: dict[str, Callable[[RefitProblem], Any]] = {
    "gaussian": _least_squares,
    "binomial": _binomial,
    "poisson": _poisson,
    "multinomial": _multinomial,
    "ordinal": _ordinal,
    "cox": _cox,
}
