"""Checks of the model's assumptions on one set, through statsmodels."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.tsa.stattools import acf

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._data.gram import RANK_TOLERANCE, precision_of
from invcausal._data.moments import POOLED
from invcausal._data.problem import Problem
from invcausal._models.protocol import Model
from invcausal._models.refit.native import covariance_options

# A check raises a flag if it is this significant, and large enough to matter.
_LEVEL = 1e-3
_LEAST_SHARE = 0.01
_LEAST_AUTOCORRELATION = 0.1
_NEAR_IDENTITY = 0.97
_MOST_CELLS = 500_000
_MOST_PAIRS, _MOST_PAIR_COLUMNS = 3, 16

Term = tuple[tuple[int, ...], Floats]  # some variables, and columns made from them


class Check(NamedTuple):
    """The outcome of one check."""

    flagged: bool = False
    effect: float = np.nan
    pvalue: float = np.nan
    variables: tuple[int, ...] = ()  # -1 is the target

    @property
    def significant(self) -> bool:
        """Whether it is there at all, however small."""
        return self.pvalue < _LEVEL


def check_assumptions(model: Model, source: Model, variables: Sequence[int]) -> dict[str, Check]:
    """All checks. `source` has the variables as given, where `model` has their splines."""
    data = without_controls(source.data)
    residuals, variance = model.residuals(variables)
    pearson = model.family.comparable(residuals, variance)
    pearson = pearson - data.environment_means(pearson)
    pearson /= np.sqrt(data.environment_means(pearson**2)) + 1e-300
    checks = dict.fromkeys(
        ["nonlinearity", "interaction", "heteroscedasticity", "autocorrelation"], Check()
    )
    checks["near-identity"] = _near_identity(source)
    if not pearson.any():
        return checks
    checks["autocorrelation"] = _autocorrelation(pearson, len(data.sizes))
    if data.dependence is not None:  # the test has allowed for it
        checks["autocorrelation"] = checks["autocorrelation"]._replace(flagged=False)
    if data.weights is not None:
        residuals, variance = residuals * data.weights, variance * data.weights
    return checks | _check_regression(model, source, data, variables, residuals, variance, pearson)


def _check_regression(
    model: Model,
    source: Model,
    data: Problem,
    variables: Sequence[int],
    residuals: Floats,
    variance: Floats,
    pearson: Floats,
) -> dict[str, Check]:
    """The checks that regress the residuals on terms made from the variables, if the rows suffice.

    `residuals` and `variance` are weighted. `pearson` is standardised in each environment.
    """
    checks: dict[str, Check] = {}
    columns = data.columns(variables)
    rows = slice(None, None, 1 + data.rows * len(columns) // _MOST_CELLS)
    design = source.moments.standardise(data, columns)[:, rows]
    design = design / (design.std(axis=1, keepdims=True) + 1e-300)
    owners, weight = data.owners[columns], np.sqrt(variance[rows])
    _, firsts, counts = np.unique(data.codes[rows], return_index=True, return_counts=True)
    if len(weight) <= len(counts) + 4 * len(columns) + 10 or not columns:
        return checks

    def within(vectors: Floats, constant: Floats = weight) -> Floats:
        """Without each environment's multiple of `constant`."""
        means = np.add.reduceat(vectors * constant, firsts, axis=1)
        means /= np.add.reduceat(constant**2, firsts)
        return (vectors - np.repeat(means, counts, axis=1) * constant).T

    missing_terms = partial(
        _missing_terms,
        within(residuals[None, rows] / weight)[:, 0],
        dependence=data.dependence and data.dependence.take(np.arange(data.rows)[rows]),
        dispersion=model.family.dispersion,
    )
    linear = within(weight * design)
    clipped = np.clip(design, -3, 3)
    curves: list[Term] = [
        ((int(j),), within(weight * np.array([column**2, column**2 * column])))
        for j, column in zip(owners, clipped, strict=True)
        if len(np.unique(column)) > 3
    ]
    if model.linear:
        checks["nonlinearity"] = missing_terms(linear, curves, 1)
    blocks = {j: design[owners == j] for j in variables}
    products = (
        ((j, k), within(weight * (blocks[j][:, None] * blocks[k]).reshape(-1, len(weight))))
        for j, k in combinations(variables, 2)
        if len(blocks[j]) * len(blocks[k]) <= _MOST_PAIR_COLUMNS
    )
    # Beyond the curves, or a square would pass for the product of two correlated variables.
    additive = np.hstack([linear, *(powers for _, powers in curves)])
    checks["interaction"] = missing_terms(additive, products, _MOST_PAIRS)
    if model.family.additive:
        centred = within(design, np.ones(len(weight)))
        checks["heteroscedasticity"] = _heteroscedasticity(pearson[rows], centred, owners)
    return checks


def _basis(columns: Floats) -> Floats:
    """Orthonormal columns with the same span."""
    vectors, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular > 1e-6]


def _missing_terms(
    response: Floats,
    design: Floats,
    terms: Iterable[Term],
    most: int,
    dependence: Dependence | None,
    dispersion: float,
) -> Check:
    """The share of the residual variance that the strongest term explains beyond the design.

    Its variables are joined by those of the next terms that matter, up to `most` terms in all.
    """
    basis, tried = _basis(design), 0
    response = response - basis @ (basis.T @ response)
    leaders: list[tuple[float, tuple[int, ...], Floats]] = []
    for variables, columns in terms:
        extra = _basis(columns - basis @ (basis.T @ columns))
        if extra.size and response.any():
            leaders.append((float(np.sum((response @ extra) ** 2)), variables, extra))
            leaders, tried = sorted(leaders, key=lambda leader: -leader[0])[:most], tried + 1
    found, total = [], dispersion * len(response) or float(response @ response)
    for gain, variables, extra in leaders:
        fit = OLS(response, extra, hasconst=False).fit(**covariance_options(dependence, "HC1"))
        wald = fit.params @ np.linalg.pinv(fit.cov_params()) @ fit.params
        pvalue = chdtrc(extra.shape[1], abs(wald)) * tried
        found.append(_judged(min(gain / total, 1.0), pvalue, variables))
    if not found:
        return Check()
    involved = {j for check in found if check.flagged for j in check.variables}
    return found[0]._replace(variables=tuple(sorted(involved.union(found[0].variables))))


def _heteroscedasticity(residuals: Floats, design: Floats, owners: np.ndarray) -> Check:
    """Breusch and Pagan's test on each variable, with the share of variance that it explains."""
    found, clipped = [], np.clip(residuals, -3, 3)
    for variable in dict.fromkeys(owners.tolist()):
        columns = np.clip(design[:, owners == variable], -3, 3)
        features = np.hstack([columns, np.abs(columns)])
        basis = _basis(features - features.mean(axis=0))
        if basis.size:
            statistic, pvalue, _, _ = het_breuschpagan(
                clipped, np.column_stack([np.ones(len(columns)), basis])
            )
            found.append((statistic / len(columns), pvalue, variable))
    if not found:
        return Check()
    share, pvalue, variable = max(found)
    return _judged(share, pvalue * len(found), (variable,))


def _judged(share: float, pvalue: float, variables: tuple[int, ...]) -> Check:
    flagged = bool(pvalue < _LEVEL and share > _LEAST_SHARE)
    return Check(flagged, float(share), min(float(pvalue), 1.0), variables)


def _autocorrelation(residuals: Floats, environments: int) -> Check:
    """Between neighbouring rows of an environment, in the order that they were given."""
    # Not acorr_ljungbox, which takes every lag, in time that grows with the square of the rows.
    correlation, rows = float(acf(residuals, nlags=1)[1]), len(residuals)
    pvalue = float(chdtrc(1, rows * (rows + 2) * correlation**2 / (rows - 1)))
    # Centring makes an environment's residuals correlate negatively, by one part in its rows.
    bias = environments / rows
    large = not -_LEAST_AUTOCORRELATION - 2 * bias < correlation < _LEAST_AUTOCORRELATION
    return Check(pvalue < _LEVEL and large, correlation, pvalue)


def _near_identity(source: Model) -> Check:
    """The highest R-squared of a column on all the others, and the columns that share in it."""
    data = source.data
    if data.rows < 3 * len(data.values):
        return Check()
    correlation, factor = source.moments.correlation(POOLED)
    varies = np.flatnonzero(factor)
    precision = precision_of(correlation[np.ix_(varies, varies)], RANK_TOLERANCE)
    worst = int(np.diag(precision).argmax())
    explained = float(1 - 1 / precision[worst, worst])
    partners = varies[np.abs(precision[worst]) > 0.2 * precision[worst, worst]]
    involved = tuple(dict.fromkeys(np.append(data.owners, -1)[partners].tolist()))
    return Check(explained > _NEAR_IDENTITY and len(involved) > 1, explained, variables=involved)
