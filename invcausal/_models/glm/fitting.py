"""Generalised linear models with a canonical link, fitted to one set after another.

A set's design is a row of ones, then its columns.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.vectors import aligned, dot, exp, fill

GAUSSIAN, BINOMIAL, POISSON = 0, 1, 2

_BLOCK = 512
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
    products: Floats  # Gaussian only: values @ values.T in each environment, then in all
    null_intercept: float


class Fit(NamedTuple):
    """The current set's fit. Coefficients stay in place, to start the next set's fit from."""

    columns: Ints  # the design's rows of `values`
    coefficients: Floats  # by row of `values`
    residual: Floats
    variance: Floats
    hessian: Floats  # with one more row and column, for the gradient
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
        hessian=np.empty((width + 1, width + 1)),
        step=np.empty(width),
        gradient=np.empty(width),
        block=aligned(_BLOCK),
    )


@routine
def eliminate(matrix: Floats, size: int, pivots: int) -> int:
    """Gaussian elimination on the first `pivots` columns of an upper triangle. Returns the rank.

    A redundant column's row becomes zero.
    """
    rank = 0
    for pivot in range(pivots):
        row, whole = matrix[pivot], matrix[pivot, pivot]
        for earlier in range(pivot):
            if matrix[earlier, earlier] != 0:
                whole += matrix[earlier, pivot] ** 2 / matrix[earlier, earlier]
        if not row[pivot] > RANK_TOLERANCE * whole + 1e-280:
            fill(row[pivot:size], 0.0)
            continue
        rank += 1
        for i in range(pivot + 1, size):
            share = row[i] / row[pivot]
            for j in range(i, size):
                matrix[i, j] -= share * row[j]
    return rank


@routine
def weighted_products(
    observations: Observations,
    fit: Fit,
    width: int,
    weights: Floats,
    start: int,
    stop: int,
    out: Floats,
) -> None:
    """The upper triangle of the design's Gram matrix over some rows, with weights."""
    for i in range(width):
        fill(out[i, :width], 0.0)
    for first in range(start, stop, _BLOCK):
        block, weight = fit.block[: min(_BLOCK, stop - first)], weights[first:]
        for i in range(width):
            column = observations.values[fit.columns[i], first:]
            for n in range(len(block)):
                block[n] = weight[n] * column[n]
            for j in range(i, width):
                out[i, j] += dot(block, observations.values[fit.columns[j], first:])


@routine
def information(observations: Observations, fit: Fit, width: int, group: int, out: Floats) -> None:
    """Fisher's information from one environment, or from all if `group` is past the last."""
    if observations.family == GAUSSIAN:
        for i in range(width):
            for j in range(i, width):
                out[i, j] = observations.products[group, fit.columns[i], fit.columns[j]]
        return
    edges, whole = observations.edges, group == len(observations.edges) - 1
    start, stop = (edges[0], edges[-1]) if whole else (edges[group], edges[group + 1])
    weighted_products(observations, fit, width, fit.variance, start, stop, out)


@routine
def _evaluate(observations: Observations, fit: Fit, width: int) -> None:
    """The residuals, their variances and the gradient at the current coefficients."""
    fill(fit.gradient, 0.0)
    for first in range(0, len(observations.y), _BLOCK):
        residual = fit.residual[first : first + _BLOCK]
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
        elif observations.family == POISSON:
            for n in range(len(residual)):
                variance[n] = exp(residual[n])
                residual[n] = y[n] - variance[n]
        else:
            for n in range(len(residual)):
                residual[n], variance[n] = y[n] - residual[n], 1.0
        for i in range(width):
            fit.gradient[i] += dot(residual, observations.values[fit.columns[i], first:])


@routine
def _solve(hessian: Floats, right: Floats, width: int, out: Floats) -> float:
    """Solve with an eliminated matrix. Returns right'out, or infinity if there is no solution."""
    aliased = False
    for i in range(width):
        out[i] = right[i]
        for k in range(i):
            out[i] -= hessian[k, i] * out[k]
        aliased |= hessian[i, i] == 0 and abs(out[i]) > 1e-4
        out[i] = out[i] / hessian[i, i] if hessian[i, i] != 0 else 0.0
    for i in range(width - 1, -1, -1):
        for k in range(i + 1, width if hessian[i, i] != 0 else 0):
            out[i] -= hessian[i, k] * out[k] / hessian[i, i]
    return math.inf if aliased else dot(right[:width], out)


@routine
def fit_set(observations: Observations, fit: Fit, variables: Ints) -> int:
    """Fit a set, padded with -1, by Newton's method from the last fit. Returns the design's width.

    A Hessian serves for as long as its steps converge quickly.
    """
    columns, coefficients, step = fit.columns, fit.coefficients, fit.step
    columns[0], width = len(coefficients) - 1, 1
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

    slope, stale, pooled = math.inf, True, len(observations.edges) - 1
    for attempt in range(_MOST_STEPS):
        _evaluate(observations, fit, width)
        if attempt and not dot(fit.gradient[:width], step) >= -0.25 * slope:
            slope, stale = slope / 2, True
            for i in range(width):  # it went far past the maximum: take half of it back
                step[i] /= 2
                coefficients[columns[i]] -= step[i]
            continue
        if stale:
            information(observations, fit, width, pooled, fit.hessian)
            eliminate(fit.hessian, width, width)
        _solve(fit.hessian, fit.gradient, width, step)
        previous, slope = slope, dot(fit.gradient[:width], step)
        if slope < _CONVERGED and observations.family != GAUSSIAN:
            break
        for i in range(width):
            coefficients[columns[i]] += step[i]
        if observations.family == GAUSSIAN:
            _evaluate(observations, fit, width)
            break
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
    for variables in sets:
        width = fit_set(observations, fit, variables)
        information(observations, fit, width, len(observations.edges) - 1, fit.hessian)
        eliminate(fit.hessian, width, width)
        for c in range(len(contrasts)):
            estimate, present = 0.0, False
            for i in range(width):
                fit.gradient[i] = contrasts[c, fit.columns[i]] if i else 0.0
                estimate += fit.gradient[i] * fit.coefficients[fit.columns[i]]
                present |= fit.gradient[i] != 0
            variance = _solve(fit.hessian, fit.gradient, width, fit.step)
            if observations.family != GAUSSIAN and variance > _SEPARATED**2:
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
