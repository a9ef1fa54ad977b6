"""Checks of the model's assumptions on one set, through statsmodels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.diagnostic import acorr_ljungbox, het_breuschpagan
from statsmodels.tsa.stattools import acf

from invcausal._data.arrays import Floats
from invcausal._data.moments import POOLED
from invcausal._models.protocol import Model

# A check raises a flag if it is this significant, and large enough to matter.
_LEVEL = 1e-3
_LEAST_SHARE = 0.01
_LEAST_AUTOCORRELATION = 0.1
_NEAR_IDENTITY = 0.97
_MOST_CELLS = 2_000_000


class Check(NamedTuple):
    """The outcome of one check."""

    flagged: bool = False
    effect: float = np.nan
    pvalue: float = np.nan
    variables: tuple[int, ...] = ()  # -1 is the target


def check_assumptions(model: Model, source: Model, variables: Sequence[int]) -> dict[str, Check]:
    """All checks. `source` has the variables as given, where `test` has their splines."""
    data = source.data
    residuals, variance = model.residuals(variables)
    pearson = residuals / np.sqrt(variance)
    pearson = pearson - data.environment_means(pearson)
    pearson /= np.sqrt(data.environment_means(pearson**2)) + 1e-300
    checks = dict.fromkeys(["nonlinearity", "heteroscedasticity", "autocorrelation"], Check())
    checks["near-identity"] = _near_identity(source)
    if not pearson.any():
        return checks
    checks["autocorrelation"] = _autocorrelation(pearson, len(data.sizes))

    columns = data.columns(variables)
    rows = slice(None, None, 1 + data.rows * len(columns) // _MOST_CELLS)
    design = source.moments.standardise(data, columns)
    design /= design.std(axis=1, keepdims=True) + 1e-300
    owners = data.owners[columns]
    curved = [i for i, column in enumerate(design) if len(np.unique(column[rows])) > 3]

    def within(vectors: Floats) -> Floats:
        return (vectors - np.array([data.environment_means(v) for v in vectors]))[:, rows].T

    if data.rows > len(data.sizes) + 4 * len(columns) + 10:
        weight = np.sqrt(variance)
        if curved and model.linear:
            clipped = np.clip(design, -3, 3)
            bends = {int(owners[i]): within(weight * clipped[i] ** [[2], [3]]) for i in curved}
            response = within((residuals / weight)[None])[:, 0]
            checks["nonlinearity"] = _nonlinearity(response, within(weight * design), bends)
        if columns and model.family.additive:
            checks["heteroscedasticity"] = _heteroscedasticity(
                pearson[rows], within(design), owners
            )
    return checks


def _basis(columns: Floats) -> Floats:
    """Orthonormal columns with the same span."""
    vectors, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular > 1e-6]


def _nonlinearity(response: Floats, design: Floats, bends: dict[int, Floats]) -> Check:
    """The share of the residual variance that one variable's square and cube explain."""
    basis, found = _basis(design), []
    response = response - basis @ (basis.T @ response)
    for variable, powers in bends.items():
        extra = _basis(powers - basis @ (basis.T @ powers))
        if extra.size:
            fit = OLS(response, extra, hasconst=False).fit(cov_type="HC1")
            wald = fit.params @ np.linalg.pinv(fit.cov_params()) @ fit.params
            found.append((fit.rsquared, chdtrc(extra.shape[1], abs(wald)), variable))
    return _strongest(found)


def _heteroscedasticity(residuals: Floats, design: Floats, owners: np.ndarray) -> Check:
    """Breusch and Pagan's test on each variable, with the share of variance that it explains."""
    found, clipped = [], np.clip(residuals, -3, 3)
    for variable in dict.fromkeys(owners.tolist()):
        own = np.clip(design[:, owners == variable], -3, 3)
        features = np.hstack([own, np.abs(own)])
        basis = _basis(features - features.mean(axis=0))
        if basis.size:
            statistic, pvalue, _, _ = het_breuschpagan(
                clipped, np.column_stack([np.ones(len(own)), basis])
            )
            found.append((statistic / len(own), pvalue, variable))
    return _strongest(found)


def _strongest(found: list[tuple[float, float, int]]) -> Check:
    if not found:
        return Check()
    share, pvalue, variable = max(found)
    pvalue = min(float(pvalue) * len(found), 1.0)
    return Check(bool(pvalue < _LEVEL and share > _LEAST_SHARE), float(share), pvalue, (variable,))


def _autocorrelation(residuals: Floats, environments: int) -> Check:
    """Between neighbouring rows of an environment, in the order that they were given."""
    correlation = float(acf(residuals, nlags=1)[1])
    pvalue = float(acorr_ljungbox(residuals, lags=[1])["lb_pvalue"].iloc[0])
    # Centring makes an environment's residuals correlate negatively, by one part in its rows.
    bias = environments / len(residuals)
    large = not -_LEAST_AUTOCORRELATION - 2 * bias < correlation < _LEAST_AUTOCORRELATION
    return Check(pvalue < _LEVEL and large, correlation, pvalue)


def _near_identity(source: Model) -> Check:
    """The highest R-squared of a column on all the others, and the columns that share in it."""
    data = source.data
    if data.rows < 3 * len(data.values):
        return Check()
    correlation, factor = source.moments.correlation(POOLED)
    varies = np.flatnonzero(factor)
    precision = np.linalg.inv(correlation[np.ix_(varies, varies)] + 1e-10 * np.eye(len(varies)))
    worst = int(np.diag(precision).argmax())
    explained = float(1 - 1 / precision[worst, worst])
    partners = varies[np.abs(precision[worst]) > 0.2 * precision[worst, worst]]
    involved = tuple(dict.fromkeys(np.append(data.owners, -1)[partners].tolist()))
    return Check(explained > _NEAR_IDENTITY and len(involved) > 1, explained, variables=involved)
