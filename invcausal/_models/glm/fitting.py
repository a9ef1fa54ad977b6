"""Newton's method for any of the laws, on one set after another."""

import math

from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import cholesky, solve
from invcausal._linalg.vectors import add_products, dot, fill
from invcausal._models.glm.laws.choice import apply_information, take_scores
from invcausal._models.glm.state import Design, Fit, Likelihood
from invcausal._models.sandwich import BLOCK

_MOST_STEPS = 200


@kernel
def effort_of(parameters: int, gradients: int, hessians: int) -> float:
    """In proportion to the time that a fit takes. Near separation it needs many more steps."""
    return gradients * (6 + parameters) + hessians * (6 + parameters**2 / 7)


@routine
def _add_diagonal_information(design: Design, fit: Fit, width: int) -> None:
    """For one predictor and no strata, the information is a weighted Gram matrix."""
    block, variances = fit.block, fit.scores.variance[0]
    for first in range(0, len(variances), BLOCK):
        variance = variances[first : first + BLOCK]
        for n in range(len(variance)):
            block[0, n] = math.sqrt(variance[n])
        for i in range(1, width):
            column = design.values[fit.columns[i], first:]
            for n in range(len(variance)):
                block[i, n] = block[0, n] * column[n]
        add_products(block, width, len(variance), fit.hessian)


@routine
def _add_information(likelihood: Likelihood, design: Design, fit: Fit, width: int) -> None:
    """A row at a time, from the residuals' response to each parameter."""
    hessian, rows = fit.hessian, len(likelihood.y)
    # The parameters of a law with strata include the intercept.
    first = 1 if len(likelihood.strata.members) else 0
    for k in range(likelihood.predictors):
        variance = fit.scores.variance[k]
        for i in range(first, width):
            column, row = design.values[fit.columns[i], :rows], k * width + i
            apply_information(likelihood, fit.scores, k, column, fit.change)
            for other in range(k, likelihood.predictors):
                for j in range(i if other == k else first, width):
                    entry = dot(fit.change[other], design.values[fit.columns[j]])
                    hessian[row, other * width + j] = entry
            whole = 0.0
            for n in range(rows):
                whole += variance[n] * column[n] * column[n]
            if hessian[row, row] < RANK_TOLERANCE * whole:
                hessian[row, row] = 0.0  # the strata take up all of this column


@routine
def factor_information(likelihood: Likelihood, design: Design, fit: Fit, width: int) -> None:
    """Put the Cholesky rows of the information in `fit.hessian`."""
    parameters = likelihood.predictors * width
    for i in range(parameters):
        fill(fit.hessian[i], 0.0)
    if likelihood.predictors == 1 and len(likelihood.strata.members) == 0:
        _add_diagonal_information(design, fit, width)
    else:
        _add_information(likelihood, design, fit, width)
    cholesky(fit.hessian, parameters, parameters, RANK_TOLERANCE)


@routine
def combine_columns(design: Design, columns: Ints, weights: Floats, out: Floats) -> None:
    """The sum of these columns, each times its weight."""
    for first in range(0, len(out), BLOCK):
        part = out[first : first + BLOCK]
        fill(part, weights[0])
        for i in range(1, len(columns)):
            column, weight = design.values[columns[i], first:], weights[i]
            for n in range(len(part)):
                part[n] += weight * column[n]


@routine
def _evaluate(likelihood: Likelihood, design: Design, fit: Fit, width: int) -> None:
    """The scores and the gradient at the current parameters."""
    columns = fit.columns[:width]
    for k in range(likelihood.predictors):
        combine_columns(design, columns, fit.parameters[k * width :], fit.scores.predictor[k])
    take_scores(likelihood, fit.scores)
    for k in range(likelihood.predictors):
        for i in range(width):
            fit.gradient[k * width + i] = dot(fit.scores.residual[k], design.values[columns[i]])


@routine
def _start(likelihood: Likelihood, design: Design, fit: Fit, variables: Ints) -> int:
    """List a set's columns, and take their coefficients from the last fit. Returns how many."""
    columns, width = fit.columns, design.shared
    for i in range(width):
        columns[i] = len(design.values) - 1 - i
    for variable in variables:
        for column in range(design.starts[variable], design.starts[variable + 1]):
            columns[width] = column
            width += 1
    diverged = False
    for k in range(likelihood.predictors):
        for i in range(width):
            fit.parameters[k * width + i] = coefficient = fit.coefficients[k, columns[i]]
            diverged |= not abs(coefficient) < 50
    # A fit that ran off to infinity is no place to start from.
    if diverged:
        fill(fit.parameters, 0.0)
        fit.parameters[0] = likelihood.null_intercept
    return width


@routine
def fit_set(likelihood: Likelihood, design: Design, fit: Fit, variables: Ints) -> int:
    """Fit a set, padded with -1, by Newton's method from the last fit. Returns the design's width.

    A Hessian serves for as long as its steps converge quickly.
    """
    width = _start(likelihood, design, fit, variables)
    count = likelihood.predictors * width
    parameters, step, gradient = fit.parameters[:count], fit.step[:count], fit.gradient[:count]
    slope, stale, gradients, hessians = math.inf, True, 0, 0
    for attempt in range(_MOST_STEPS):
        _evaluate(likelihood, design, fit, width)
        gradients += 1
        if attempt and not dot(gradient, step) >= -0.25 * slope:
            slope, stale = slope / 2, True
            for i in range(count):  # it went far past the maximum: take half of it back
                step[i] /= 2
                parameters[i] -= step[i]
            continue
        if stale:
            factor_information(likelihood, design, fit, width)
            hessians += 1
        solve(fit.hessian, gradient, count, step)
        previous, slope = slope, dot(gradient, step)
        if slope < fit.tolerance:
            break
        for i in range(count):
            parameters[i] += step[i]
        stale = slope > 2 or slope > 0.02 * previous
    fit.effort[0] += effort_of(count, gradients, hessians)
    for k in range(likelihood.predictors):
        fill(fit.coefficients[k], 0.0)
        for i in range(width):
            fit.coefficients[k, fit.columns[i]] = parameters[k * width + i]
    return width


@kernel
def fit_one(likelihood: Likelihood, design: Design, fit: Fit, variables: Ints) -> int:
    """`fit_set`, for Python."""
    return fit_set(likelihood, design, fit, variables)
