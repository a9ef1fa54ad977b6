"""Wald's intervals and covariances for a fitted set."""

import math
from typing import NamedTuple

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import Dependence
from invcausal._linalg.cholesky import solve
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.sums import variance_of_sum
from invcausal._linalg.vectors import fill
from invcausal._models.glm.fitting import combine_columns, factor_information, fit_set
from invcausal._models.glm.laws.choice import add_influence
from invcausal._models.glm.state import Design, Fit, Likelihood

# A standard error this large, for a column whose range is 1, belongs to an infinite estimate.
_SEPARATED = 1e3


class Variance(NamedTuple):
    """Which variances to take. If both, the larger counts."""

    of_model: bool
    sandwich: bool
    dependence: Dependence
    freedom: float  # the rows, less the intercepts that were absorbed
    sums: Floats  # scratch, by group


@routine
def _solve_contrast(
    likelihood: Likelihood, fit: Fit, width: int, contrast: Floats
) -> tuple[float, float]:
    """A contrast's estimate, and the model's variance of it. Its direction goes to `fit.step`."""
    estimate = 0.0
    for k in range(likelihood.predictors):
        for i in range(width):
            fit.gradient[k * width + i] = weight = contrast[k, fit.columns[i]]
            estimate += weight * fit.parameters[k * width + i]
    variance = solve(fit.hessian, fit.gradient, likelihood.predictors * width, fit.step)
    return estimate, variance if variance < _SEPARATED**2 else math.inf


@routine
def _take_influence(
    likelihood: Likelihood, design: Design, fit: Fit, width: int, out: Floats
) -> None:
    """How much each row adds to the estimate of the contrast that was solved last."""
    fill(out, 0.0)
    for k in range(likelihood.predictors):
        combine_columns(design, fit.columns[:width], fit.step[k * width :], fit.change[0])
        add_influence(likelihood, fit.scores, k, fit.change[0], out)


@kernel
def wald_intervals(
    likelihood: Likelihood,
    design: Design,
    fit: Fit,
    sets: Ints,
    contrasts: Floats,
    kind: Variance,
    quantile: float,
    ends: Floats,
) -> None:
    """Widen the `ends` of each contrast, (predictors, columns), by its interval in each set."""
    influence, groups = fit.change[1], kind.dependence.size
    for index in range(len(sets)):
        width = fit_set(likelihood, design, fit, sets[index])
        factor_information(likelihood, design, fit, width)
        correction = len(influence) / max(kind.freedom - width, 1.0)
        if groups:
            correction = groups / max(groups - 1, 1)
        for c in range(len(contrasts)):
            estimate, variance = _solve_contrast(likelihood, fit, width, contrasts[c])
            if kind.sandwich and 0 < variance < math.inf:
                _take_influence(likelihood, design, fit, width, influence)
                sandwich = correction * variance_of_sum(kind.dependence, influence, kind.sums)
                variance = max(sandwich, variance if kind.of_model else 0.0)
            reach = quantile * math.sqrt(variance)
            ends[c, 0] = min(ends[c, 0], estimate - reach)
            ends[c, 1] = max(ends[c, 1], estimate + reach)


@kernel
def describe_contrasts(
    likelihood: Likelihood,
    design: Design,
    fit: Fit,
    variables: Ints,
    contrasts: Floats,
    estimates: Floats,
    influences: Floats,
) -> None:
    """For one set, each contrast's estimate and each row's influence on it.

    Both are NaN for a contrast that the data do not identify.
    """
    width = fit_set(likelihood, design, fit, variables)
    factor_information(likelihood, design, fit, width)
    for c in range(len(contrasts)):
        estimates[c], variance = _solve_contrast(likelihood, fit, width, contrasts[c])
        _take_influence(likelihood, design, fit, width, influences[c])
        if variance == math.inf:
            estimates[c] = math.nan
            fill(influences[c], math.nan)
