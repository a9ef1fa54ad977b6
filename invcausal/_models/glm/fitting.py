"""Generalised linear models with a canonical link, fitted to one set after another.

A set's design is a row of ones, then its columns.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.cholesky import cholesky, solve
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.vectors import add_products, aligned, dot, exp, fill
from invcausal._models.mean.rows import BLOCK, new_block

BINOMIAL, POISSON = 0, 1

_MOST_STEPS = 200
# A fit ends when the next step would move it by less than 1e-6 standard errors.
_CONVERGED = 1e-12
# A standard error this large, for a column whose range is 1, belongs to an infinite estimate.
_SEPARATED = 1e3


class Observations(NamedTuple):
    """The data of a model."""

    family: int
    values: Floats  # (columns, rows or more), ending in a row of ones
    y: Floats
    edges: Ints
    starts: Ints
    null_intercept: float


class Fit(NamedTuple):
    """The current set's fit. Coefficients stay in place, to start the next set's fit from."""

    columns: Ints  # the design's rows of `values`
    coefficients: Floats  # by row of `values`
    residual: Floats
    variance: Floats
    hessian: Floats
    step: Floats
    gradient: Floats
    block: Floats


def new_fit(observations: Observations, width: int) -> Fit:
    """Room for designs of up to `width` columns, the intercept included."""
    coefficients = np.zeros(len(observations.values))
    coefficients[-1] = observations.null_intercept
    return Fit(
        columns=np.zeros(width, np.int64),
        coefficients=coefficients,
        residual=aligned(len(observations.y)),
        variance=aligned(len(observations.y)),
        hessian=np.empty((width, width)),
        step=np.empty(width),
        gradient=np.empty(width),
        block=new_block(width),
    )


@routine
def _factor_information(observations: Observations, fit: Fit, width: int) -> None:
    """Put the Cholesky rows of Fisher's information in `fit.hessian`."""
    block = fit.block
    for i in range(width):
        fill(fit.hessian[i], 0.0)
    for first in range(0, len(observations.y), BLOCK):
        variance = fit.variance[first : first + BLOCK]
        for n in range(len(variance)):
            block[0, n] = math.sqrt(variance[n])
        for i in range(1, width):
            column = observations.values[fit.columns[i], first:]
            for n in range(len(variance)):
                block[i, n] = block[0, n] * column[n]
        add_products(block, width, len(variance), fit.hessian)
    cholesky(fit.hessian, width, width, RANK_TOLERANCE)


@routine
def _evaluate(observations: Observations, fit: Fit, width: int) -> None:
    """The residuals, their variances and the gradient at the current coefficients."""
    fill(fit.gradient, 0.0)
    for first in range(0, len(observations.y), BLOCK):
        residual = fit.residual[first : first + BLOCK]
        variance, y = fit.variance[first:], observations.y[first:]
        fill(residual, fit.coefficients[-1])
        for i in range(1, width):
            column, coefficient = (
                observations.values[fit.columns[i], first:],
                fit.coefficients[fit.columns[i]],
            )
            for n in range(len(residual)):
                residual[n] += coefficient * column[n]
        if observations.family == BINOMIAL:
            for n in range(len(residual)):
                odds = exp(-residual[n])
                mean = 1 / (1 + odds)
                residual[n], variance[n] = mean * (y[n] * odds + (y[n] - 1)), mean * mean * odds
        else:
            for n in range(len(residual)):
                variance[n] = exp(residual[n])
                residual[n] = y[n] - variance[n]
        for i in range(width):
            fit.gradient[i] += dot(residual, observations.values[fit.columns[i], first:])


@routine
def fit_set(observations: Observations, fit: Fit, variables: Ints) -> int:
    """Fit a set, padded with -1, by Newton's method from the last fit. Returns the design's width.

    A Hessian serves for as long as its steps converge quickly.
    """
    columns, coefficients, step = fit.columns, fit.coefficients, fit.step
    columns[0], width = len(coefficients) - 1, plain(1)
    for variable in variables:
        for column in range(observations.starts[variable], observations.starts[variable + 1]):
            columns[width] = column
            width += 1
    wild = False
    for i in range(width):
        step[i] = coefficients[columns[i]]
        wild |= abs(step[i]) > 50
    # A fit that ran off to infinity is no place to start from.
    fill(coefficients, 0.0)
    for i in range(width):
        coefficients[columns[i]] = 0.0 if wild else step[i]
    if wild:
        coefficients[-1] = observations.null_intercept

    slope, stale = math.inf, True
    for attempt in range(_MOST_STEPS):
        _evaluate(observations, fit, width)
        if attempt and not dot(fit.gradient[:width], step) >= -0.25 * slope:
            slope, stale = slope / 2, True
            for i in range(width):  # it went far past the maximum: take half of it back
                step[i] /= 2
                coefficients[columns[i]] -= step[i]
            continue
        if stale:
            _factor_information(observations, fit, width)
        solve(fit.hessian, fit.gradient, width, step)
        previous, slope = slope, dot(fit.gradient[:width], step)
        if slope < _CONVERGED:
            break
        for i in range(width):
            coefficients[columns[i]] += step[i]
        stale = slope > 2 or slope > 0.02 * previous
    return width


@kernel
def wald_intervals(
    observations: Observations,
    fit: Fit,
    sets: Ints,
    contrasts: Floats,
    quantile: float,
    ends: Floats,
) -> None:
    """Widen each contrast's `ends` by its interval in each set.

    Standard errors are the model's own for a binary target, and otherwise the sandwich's.
    """
    for index in range(len(sets)):
        width = fit_set(observations, fit, sets[index])
        _factor_information(observations, fit, width)
        for c in range(len(contrasts)):
            estimate, present = 0.0, False
            for i in range(width):
                fit.gradient[i] = contrasts[c, fit.columns[i]] if i else 0.0
                estimate += fit.gradient[i] * fit.coefficients[fit.columns[i]]
                present |= fit.gradient[i] != 0
            variance = solve(fit.hessian, fit.gradient, width, fit.step)
            if variance > _SEPARATED**2:
                variance = math.inf
            if present and observations.family != BINOMIAL and variance < math.inf:
                influence = fit.variance
                fill(influence, 0.0)
                for i in range(width):
                    column, weight = observations.values[fit.columns[i]], fit.step[i]
                    for n in range(len(influence)):
                        influence[n] += weight * column[n] * fit.residual[n]
                variance = (
                    dot(influence, influence) * len(influence) / max(len(influence) - width, 1)
                )
            reach = quantile * math.sqrt(variance)
            ends[c, 0], ends[c, 1] = (
                min(ends[c, 0], estimate - reach),
                max(ends[c, 1], estimate + reach),
            )


@kernel
def fit_one(observations: Observations, fit: Fit, variables: Ints) -> int:
    """`fit_set`, for Python."""
    return fit_set(observations, fit, variables)
