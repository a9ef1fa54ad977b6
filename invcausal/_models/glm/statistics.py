"""Tests of whether a pooled model with a link holds in every environment.

One step of Newton's method from the pooled fit is a weighted regression, of the working residuals
on the design. The mean test on that regression is the score test, with a sandwich variance.

The regression leaves out the law's own parameters, the controls, and the other classes' slopes.
Having fitted them can only lower a score's variance, so the test errs on the safe side.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import INDEPENDENT
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._data.problem import Problem
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import Factor, new_factor, push, restart
from invcausal._linalg.vectors import aligned, dot, fill
from invcausal._models.classic import welch_log_p
from invcausal._models.glm.fitting import fit_set
from invcausal._models.glm.laws.choice import take_deviance
from invcausal._models.glm.ratio import LOG_LOWEST, LOG_WORTH_FITTING, RatioTest, ratio_log_p
from invcausal._models.glm.state import Design, Fit, Likelihood
from invcausal._models.nested_fits import (
    INTERCEPTS,
    Statistics,
    compare_placed_set,
    statistics_for_one,
)
from invcausal._models.sandwich import (
    LOG_SHARES,
    Rows,
    Scratch,
    add_gram,
    inflation_of,
    lower_by_parts,
    new_scratch,
)

# A row whose residual and variance are both below this is fitted exactly, by an infinite estimate.
# How far the fit ran towards it depends on the coding of the design, so the row gets no weight.
_SEPARATED = 1e-6


class WorkingRegression(NamedTuple):
    """The weighted regression of one set. Its columns come first, and its response last."""

    rows: Rows
    absorbed: Floats  # each row's leverage in the fit on the controls
    factor: Factor
    statistics: Statistics
    scratch: Scratch
    columns: Ints  # scratch
    gram: Floats


class TestedSets(NamedTuple):
    """Sets to test, and what was found.

    A set that can be neither accepted nor a record may get an upper bound for its log p-value.
    """

    sets: Ints
    cut: float  # a set is accepted above this
    lacks: Bools  # (sets, records): which records each set competes for
    best: Floats  # the records, which are kept up to date
    most_effort: float  # the fits give up after so much
    log_ps: Floats
    worst: Ints  # the class whose scores differ most


def new_tested_sets(
    sets: Ints, cut: float, lacks: Bools, best: Floats, most_effort: float
) -> TestedSets:
    """Sets that count as rejected until they are reached."""
    log_ps, worst = np.full(len(sets), -np.inf), np.zeros(len(sets), np.int64)
    return TestedSets(sets, cut, lacks, best.copy(), float(most_effort), log_ps, worst)


def new_working_regression(data: Problem, design: Design, columns: int) -> WorkingRegression:
    """Allocate the regression for sets of up to so many columns.

    `data` has its controls partialled out.
    """
    environments, fits, width = len(data.sizes), len(data.sizes) + SEPARATE, columns + 1
    dependence = data.dependence or INDEPENDENT
    centers, means = np.zeros((2, environments, width))
    rows = Rows(
        values=design.values,
        sources=np.zeros(width, np.int64),
        response=aligned(data.rows),
        centers=centers,
        scale=np.ones(width),
        means=means,
        edges=data.edges,
        roots=aligned(data.rows),
        totals=np.empty(environments),
        dependence=dependence,
        inflation=inflation_of(data),
    )
    return WorkingRegression(
        rows=rows,
        absorbed=np.zeros(data.rows) if data.absorbed is None else data.absorbed,
        factor=new_factor(np.zeros((fits, width, width)), np.zeros(fits, np.int64), width),
        statistics=statistics_for_one(fits, LOG_SHARES),
        scratch=new_scratch(width, dependence),
        columns=np.empty(width, np.int64),
        gram=np.empty((width + 1, width + 1)),
    )


@routine
def _weigh_rows(residuals: Floats, weights: Floats, working: WorkingRegression, steps: int) -> None:
    """Set the response, the weights, and each environment's centres and degrees of freedom."""
    rows, freedom = working.rows, working.factor.freedom
    freedom[POOLED], freedom[WITHIN] = -1, 0
    for e in range(len(rows.totals)):
        start, stop, counted, total, score = rows.edges[e], rows.edges[e + 1], 0.0, 0.0, 0.0
        weight, residual = weights[start:stop], residuals[start:]
        response, roots, spent = rows.response[start:], rows.roots[start:], working.absorbed[start:]
        for i in range(len(weight)):
            counts = (weight[i] > _SEPARATED) | (abs(residual[i]) > _SEPARATED)
            response[i] = residual[i] / weight[i] if counts else 0.0
            weight[i] = weight[i] if counts else 0.0
            roots[i] = math.sqrt(weight[i])
            counted += 1 - spent[i] if counts else 0.0
            total, score = total + weight[i], score + weight[i] * response[i]
        rows.totals[e], unit = total, 1 / total if total > 0 else 0.0
        for j in range(steps):
            rows.centers[e, j] = dot(weight, rows.values[rows.sources[j], start:]) * unit
        rows.centers[e, -1] = score * unit
        freedom[SEPARATE + e] = max(int(counted - 0.5), 0)
        freedom[POOLED] += freedom[SEPARATE + e] + (total > 0)
        freedom[WITHIN] += freedom[SEPARATE + e]


@routine
def _take_moments(working: WorkingRegression, steps: int) -> None:
    """Form the Gram matrices of all the fits, and factor them."""
    rows, factor, gram = working.rows, working.factor, working.gram
    grams, columns, total = factor.grams, working.columns[: steps + 1], 1e-300
    for j in range(steps + 1):
        columns[j] = j if j < steps else len(rows.scale) - 1
    for e in range(len(rows.totals)):
        total += rows.totals[e]
    for j in columns:
        overall = 0.0
        for e in range(len(rows.totals)):
            overall += rows.totals[e] * rows.centers[e, j] / total
        for e in range(len(rows.totals)):
            # A spread of a few units in the last place is a constant.
            difference = rows.centers[e, j] - overall
            rows.means[e, j] = difference if abs(difference) > 1e-13 else 0.0
        fill(grams[POOLED, j], 0.0)
        fill(grams[WITHIN, j], 0.0)
    for e in range(len(rows.totals)):
        for i in range(steps + 2):
            fill(gram[i], 0.0)
        add_gram(rows, e, columns, rows.roots, working.scratch.block, gram)
        means, rounding = rows.means[e], 1e-26 * rows.totals[e]
        for i in range(steps + 1):
            for j in range(steps + 1):
                one, other = columns[i], columns[j]
                varies = gram[i, i] > rounding and gram[j, j] > rounding
                entry = gram[min(i, j), max(i, j)] if varies else 0.0
                grams[SEPARATE + e, one, other] = entry
                grams[WITHIN, one, other] += entry
                grams[POOLED, one, other] += entry + rows.totals[e] * means[one] * means[other]
    restart(factor)
    for j in range(steps):
        push(factor, j)


@routine
def _form_statistics(working: WorkingRegression, steps: int, dispersion: float) -> None:
    """With the variance that the family's `dispersion` implies, if it has one."""
    factor, statistics = working.factor, working.statistics
    least_rss = 1e-13 * factor.grams[POOLED, -1, -1] + 1e-300
    compare_placed_set(statistics, factor, steps, len(working.rows.scale) - 1, least_rss)
    for part in range(2 if dispersion > 0 else 0):
        implied = statistics.df2[part, 0] * dispersion
        statistics.value[part, 0] *= statistics.noise[part, 0] / implied
        statistics.noise[part, 0] = implied


@kernel
def score_log_ps(
    likelihood: Likelihood,
    design: Design,
    fit: Fit,
    working: WorkingRegression,
    ratio_test: RatioTest,
    dispersion: float,
    listed: TestedSets,
) -> int:
    """Each set's lowest log p-value, of the score tests and the likelihood ratio test.

    `dispersion` is the family's. Returns how many sets were reached.
    """
    classes, worst = likelihood.predictors + (likelihood.predictors > 1), 0
    scratch = working.scratch
    for index in range(len(listed.sets)):
        if fit.effort[0] + ratio_test.fit.effort[0] > listed.most_effort:
            return index
        variables, lacks, floor = listed.sets[index], listed.lacks[index], listed.cut
        for j in range(len(lacks)):
            floor = min(floor, listed.best[j]) if lacks[j] else floor
        steps, log_p = fit_set(likelihood, design, fit, variables) - design.shared, math.inf
        for j in range(steps):
            working.rows.sources[j] = fit.columns[design.shared + j]
        # The class that was worst in the last set is the likeliest to settle this one.
        plain_log_p = math.inf
        for turn in range(worst, worst + classes):
            if log_p > floor:
                k, before = turn % classes, log_p
                _weigh_rows(fit.scores.residual[k], fit.scores.variance[k], working, steps)
                _take_moments(working, steps)
                _form_statistics(working, steps, dispersion)
                log_p = lower_by_parts(
                    working.rows, working.factor, steps, working.statistics, scratch, log_p, floor
                )
                worst = k if log_p < before else worst
                plain_log_p = min(
                    plain_log_p, scratch.plain_log_ps[INTERCEPTS] + ratio_test.log_classes
                )
        may_matter = log_p > max(floor, LOG_LOWEST) and plain_log_p < LOG_WORTH_FITTING
        if may_matter and steps <= ratio_test.most_columns:
            fit_set(likelihood, ratio_test.design, ratio_test.fit, variables)
            ratio = take_deviance(likelihood, fit.scores)
            ratio -= take_deviance(likelihood, ratio_test.fit.scores)
            log_p = min(log_p, ratio_log_p(ratio_test, ratio, variables, steps))
        listed.log_ps[index], listed.worst[index] = log_p, worst
        for j in range(len(lacks)):
            listed.best[j] = max(listed.best[j], log_p) if lacks[j] else listed.best[j]
    return len(listed.sets)


@kernel
def welch_log_ps(
    likelihood: Likelihood, design: Design, fit: Fit, edges: Ints, sets: Ints, log_ps: Floats
) -> None:
    """For each set, the lowest log p-value of Welch's test of one environment against the rest."""
    residuals, ones, rows = fit.scores.residual[0], design.values[-1], len(likelihood.y)
    for index in range(len(sets)):
        fit_set(likelihood, design, fit, sets[index])
        total, squares = dot(residuals, ones), dot(residuals, residuals)
        log_ps[index] = 0.0
        # A set that separates the classes leaves no residuals to compare.
        for e in range(len(edges) - 1 if squares > 1e-8 else 0):
            group = residuals[edges[e] : edges[e + 1]]
            n, m = float(len(group)), float(rows - len(group))
            mean, group_squares = dot(group, ones) / n, dot(group, group)
            other = (total - n * mean) / m
            inside = max(group_squares - n * mean**2, 1e-14)
            outside = max(squares - group_squares - m * other**2, 1e-14)
            if n > 1 and m > 1:
                welch = (mean - other) ** 2 / (inside / (n * (n - 1)) + outside / (m * (m - 1)))
                log_ps[index] = min(log_ps[index], welch_log_p(welch, inside / outside, n, m))
