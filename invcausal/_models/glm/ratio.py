"""A cautious likelihood ratio test of equal intercepts, which can speak for many sets at once.

Let D0(S) be the deviance of a set's pooled fit, and D1(S) that with an intercept for each
environment. Each is a minimum over the coefficients, so more variables can only lower it. For every
set S between a smallest A and a largest B, D0(S) >= D0(B) and D1(S) <= D1(A), and so

    ratio(S) = D0(S) - D1(S) >= D0(B) - D1(A).

The degrees of freedom are the same for all sets. The score test has no such bound. A set's p-value
is the lower of the two tests', so a bound on this one is a bound on that.

The statistic is halved. That covers the ratio's excess in small samples, and leaves this test next
to no chance of rejecting a true set that the score test accepts. For counts it is also divided by
the largest dispersion in any environment. That is taken about a straight line, which leaves at
least as much variance as the true mean does, and which more variables can only lower too. With
RSS(S) that line's sum of squares in an environment of n rows, and k(S) the number of columns,

    dispersion(S) = RSS(S) / (n - 1 - k(S)) / mean <= RSS(A) / (n - 1 - k(B)) / mean.

The two inequalities are exact, up to the fits' tolerance. The halving is a margin, and no theorem
says that it is enough. Nor is it proved that a set's own test always takes the ratio where the
bound counts on it. It skips the second fit if the plain score test finds nothing, by the
approximate argument at `LOG_WORTH_FITTING`, and it ignores the ratio if the dispersion vanishes.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import SEPARATE, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.jit import kernel
from invcausal._linalg.least_squares import Factor, new_factor, place, solve
from invcausal._linalg.tails import CHI_SQUARED, log_tail
from invcausal._linalg.vectors import dot, fill
from invcausal._models.glm.fitting import fit_set
from invcausal._models.glm.laws.choice import take_deviance
from invcausal._models.glm.state import Comparisons, Design, Events, Fit, Likelihood, new_fit
from invcausal._models.nested_fits import INTERCEPTS
from invcausal._models.sandwich import LOG_SHARES

_MOST_ENVIRONMENTS = 32  # each is a column
_CASES_A_PARAMETER = 4
_ROWS_FOR_DISPERSION = 20
_DISCOUNT = 2.0
# The test counts only where its p-value is at most 0.1. The score statistic is the first Newton
# step towards the ratio, which is at most twice that if the step keeps the means in their range.
# So where the plain score test's p-value is above 0.25, the fit is not taken further.
_LOG_HIGHEST, LOG_WORTH_FITTING = math.log(0.1), math.log(0.25)
# Nor does it go below this, so that a set which the score test rejects by far needs no second fit.
LOG_LOWEST = math.log(1e-10)
DEVIANCE_TOLERANCE = 1e-6


class RatioTest(NamedTuple):
    """What the test reads, and the fits that it writes to."""

    most_columns: int  # it says nothing of a wider set; negative if it says nothing at all
    df: float
    log_classes: float  # the model multiplies every p-value by the number of unordered classes
    design: Design  # with an intercept for each environment
    fit: Fit
    lines: Factor  # for counts, least squares in each environment
    units: Floats  # by environment: from a variance about its line to a dispersion


def most_ratio_columns(data: Problem, likelihood: Likelihood, shared: int, moments: Moments) -> int:
    """The widest set whose ratio can be trusted, beside `shared` columns; negative if none.

    It needs a full likelihood of independent rows, with several cases for each parameter.
    """
    plain = data.weights is None and data.dependence is None
    if isinstance(likelihood.law, Comparisons) or not (
        plain and 1 < len(data.sizes) <= _MOST_ENVIRONMENTS
    ):
        return -1
    if likelihood.counts or isinstance(likelihood.law, Events):
        cases = int(np.count_nonzero(likelihood.y))
    else:
        cases = data.rows - np.bincount(likelihood.y.astype(np.int64)).max()
    most = cases // (_CASES_A_PARAMETER * likelihood.predictors) - shared - len(data.sizes) + 1
    if likelihood.counts:
        freedom = moments.freedom[SEPARATE:].min()
        most = min(most, freedom // 2) if freedom >= _ROWS_FOR_DISPERSION else -1
    return int(most)


def new_ratio_test(
    data: Problem,
    likelihood: Likelihood,
    design: Design,
    moments: Moments,
    columns: int,
    most_columns: int,
) -> RatioTest:
    """Set up the test, with a fit for sets of up to so many columns.

    If the test applies, `design` has the environments' indicators before its shared columns.
    """
    design = design._replace(shared=len(design.values) - int(data.starts[-1]))
    fits, units = slice(0), np.empty(0)
    if likelihood.counts:
        means = np.add.reduceat(likelihood.y, data.edges[:-1]) / data.sizes
        unit = (moments.scale[-1] * (data.y.mean() or 1)) ** -2 if moments.scale[-1] else 0.0
        fits, units = slice(SEPARATE, None), unit / np.where(means > 0, means, np.inf)
    return RatioTest(
        most_columns=most_columns,
        df=(len(data.sizes) - 1.0) * likelihood.predictors,
        log_classes=math.log(likelihood.predictors + (likelihood.predictors > 1)),
        design=design,
        fit=new_fit(likelihood, design, columns, DEVIANCE_TOLERANCE),
        lines=new_factor(moments.grams[fits], moments.freedom[fits], columns),
        units=units,
    )


@kernel
def ratio_log_p(test: RatioTest, ratio: float, smallest: Ints, columns: int) -> float:
    """The highest log p-value of a set with this ratio that holds `smallest`, and has at most so
    many columns."""
    dispersion, lines = 1.0, test.lines
    if len(test.units):
        dispersion, steps = 0.0, place(lines, test.design.starts, smallest)
        for e in range(len(test.units)):
            variance = lines.left[steps, e, -1] / (lines.freedom[e] - columns)
            dispersion = max(dispersion, variance * test.units[e])
    if columns > test.most_columns or not dispersion > 1e-9:
        return math.inf
    log_p = (
        log_tail(ratio / (_DISCOUNT * dispersion), test.df, CHI_SQUARED) - LOG_SHARES[INTERCEPTS]
    )
    return max(log_p - test.log_classes, LOG_LOWEST) if log_p <= _LOG_HIGHEST else math.inf


@kernel
def deviance_and_stakes(
    likelihood: Likelihood, design: Design, fit: Fit, variables: Ints, stakes: Floats
) -> float:
    """A set's deviance. `stakes` gets roughly how much each column's going or coming changes it.

    That is Wald's statistic for a column in the set, and for any other its score statistic, taken
    as if it were orthogonal to the set. They only guide the choice of a variable to branch on.
    """
    width, scores = fit_set(likelihood, design, fit, variables), fit.scores
    count = likelihood.predictors * width
    fill(stakes, 0.0)
    for column in range(len(stakes)):
        values = design.values[column]
        for k in range(likelihood.predictors):
            variance, information = scores.variance[k], 1e-300
            for i in range(len(variance)):
                information += variance[i] * values[i] * values[i]
            stakes[column] += dot(scores.residual[k], values) ** 2 / information
    for parameter in range(count):
        if parameter % width >= design.shared:
            fill(fit.gradient, 0.0)
            fit.gradient[parameter] = 1.0
            spread = solve(fit.hessian, fit.gradient, count, fit.step)
            stakes[fit.columns[parameter % width]] += fit.parameters[parameter] ** 2 / spread
    return take_deviance(likelihood, scores)
