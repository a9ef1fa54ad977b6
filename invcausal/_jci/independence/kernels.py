"""Tests of conditional independence, for many questions at once.

A question is a row: two columns, then the variables given, where -1 stands for none. Neighbouring
questions that give the same ones share their regression. An answer is the logarithm of a
p-value, or NaN where the data cannot tell.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.factor import Factor, place, residual_weights
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.tails import CHI_SQUARED, log_tail, rejects
from invcausal._linalg.vectors import dot, fill, log
from invcausal._models.linear.kurtosis import grade_of
from invcausal._models.nested.statistics import (
    INTERCEPTS,
    SLOPES,
    SPREAD,
    Statistics,
    add_placed_set,
    lowest_log_p,
)


class Cells(NamedTuple):
    """Groups of environments that the linear test compares, and their rows."""

    values: Floats  # (columns, rows), in the user's units
    center: Floats
    scale: Floats
    means: Floats  # (cells, columns)
    runs: Ints  # for each environment: its first row, the row after its last, and its cell
    informative: float  # as in kurtosis.Rows, like the next
    step: float
    discount: Floats  # as in Allowances, like the next two, which are by column here
    least_variance: Floats
    least_rss: Floats
    has_spread: Bools  # a column with two values has none beyond its mean


@routine
def _sidak(log_p: float, parts: int) -> float:
    """The log p-value of the lowest of so many independent tests."""
    if log_p < -30:
        return log_p + math.log(parts)
    return math.log(-math.expm1(parts * math.log1p(-math.exp(log_p))))


@kernel
def correlation_log_ps(
    factor: Factor, starts: Ints, questions: Ints, floor: float, memo: Floats, out: Floats
) -> None:
    """Test for a partial correlation in any of the factor's fits.

    Each fit gives a normal score. Their weighted sum finds a correlation of one sign, and their
    scatter about it one that changes. A log p-value well under `floor` is given as minus infinity.
    """
    for q in range(len(questions)):
        a, b = questions[q, 0], questions[q, 1]
        steps = place(factor, starts, questions[q, 2:])
        total, squares, weight, fits = 0.0, 0.0, 0.0, 0
        for fit in range(len(factor.grams)):
            left_a, left_b = factor.left[steps, fit, a], factor.left[steps, fit, b]
            df = factor.freedom[fit] - factor.rank[steps, fit] - 1.5  # with Bartlett's correction
            if df > 1 and left_a > factor.tolerance[fit, a] and left_b > factor.tolerance[fit, b]:
                shared = factor.grams[fit, a, b]
                for step in range(steps):
                    shared -= factor.rows[fit, step, a] * factor.rows[fit, step, b]
                square = max(-df * log(max(1 - shared * shared / (left_a * left_b), 1e-16)), 0.0)
                total += math.copysign(math.sqrt(df * square), shared)
                squares, weight, fits = squares + square, weight + df, fits + 1
        common = total * total / weight if fits else 0.0
        if not fits:
            out[q] = math.nan
        elif rejects(memo, common, 1.0, CHI_SQUARED, floor - 1):
            out[q] = -math.inf
        else:
            scatter = log_tail(squares - common, fits - 1.0, CHI_SQUARED)
            out[q] = _sidak(min(log_tail(common, 1.0, CHI_SQUARED), scatter), min(fits, 2))


@routine
def _kurtosis(cells: Cells, weights: Floats, block: Floats) -> float:
    """Of the residual with these weights, centred in each cell."""
    squares, fourth = 0.0, 0.0
    for run in range(len(cells.runs)):
        stop, mean = cells.runs[run, 1], dot(weights, cells.means[cells.runs[run, 2]])
        for start in range(cells.runs[run, 0], stop, len(block)):
            part = block[: min(len(block), stop - start)]
            fill(part, -mean)
            for j in range(len(weights)):
                if weights[j] != 0:
                    x, center = cells.values[j, start:], cells.center[j]
                    weight = weights[j] * cells.scale[j]
                    for i in range(len(part)):
                        part[i] += weight * (x[i] - center)
            for i in range(len(part)):
                square = part[i] * part[i]
                squares, fourth = squares + square, fourth + square * square
    return cells.informative * fourth / (squares * squares)


@kernel
def change_log_ps(
    cells: Cells,
    factor: Factor,
    statistics: Statistics,
    starts: Ints,
    questions: Ints,
    floor: float,
    block: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    """The linear test of each question's first column across the cells. Its second is not read.

    A log p-value under `floor` may be overstated, though never to above it.
    """
    top = len(cells.discount) - 1
    for q in range(len(questions)):
        x, steps = questions[q, 0], place(factor, starts, questions[q, 2:])
        least_variance, least_rss = cells.least_variance[x], cells.least_rss[x]
        add_placed_set(statistics, least_variance, least_rss, factor, steps, x)
        rank, parts = factor.rank[steps, WITHIN], SPREAD + 1 if cells.has_spread[x] else SPREAD
        noisy = factor.left[steps, POOLED, x] > max(factor.tolerance[POOLED, x], least_rss)
        compared = statistics.df1[INTERCEPTS, 0] > 0 or statistics.df1[SLOPES, 0] > 0
        if not (noisy and compared and factor.freedom[WITHIN] - rank > 1):
            out[q] = math.nan
            continue
        out[q] = _sidak(
            lowest_log_p(statistics, cells.discount[top, rank, :parts], plain(0)), parts
        )
        if out[q] > floor:
            residual_weights(factor, plain(WITHIN), steps, x, weights)
            grade = grade_of(_kurtosis(cells, weights, block), cells.step, top)
            out[q] = _sidak(
                lowest_log_p(statistics, cells.discount[grade, rank, :parts], plain(0)), parts
            )
