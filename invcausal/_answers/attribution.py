"""The size of each mechanism's change, and its contribution to the change in a target.

Let d be the shift in the columns' means, and B the slopes. What the parents do not explain of it is
s = d - B d. So d = (I - B)^-1 s, and the target's shift is the sum over the variables of s times
their total effect on the target (Budhathoki et al. 2021; Oaxaca and Blinder). That holds whatever B
is, so the contributions of every draw add up to its difference.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, expit

from invcausal._answers.origins import Design, weigh_origins
from invcausal._answers.system import DRAWS, System, noise_draws
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.messages import listing
from invcausal._data.problem import Problem

_RULE_ROWS = 10  # the shift model's rule was not measured on fewer independent ones
_MOST_PARTS = 8  # of a waterfall


class Measured(NamedTuple):
    """By environment and variable, in the data's units. Intervals have three entries first: the
    estimate and its two ends."""

    probabilities: Floats
    ranks: Ints  # each environment's variables, the likeliest origin first
    sizes: Floats
    spreads: Floats  # the noise's standard deviation, over the baseline's
    target: int | None  # as a variable; the rest is empty without one
    contributions: Floats
    differences: Floats  # (3, environments): in the target's mean
    named: Bools  # the parts that stand out, or come from a change that is more likely than not
    remainders: Floats  # like the differences: the sum of the other parts


def measure_changes(system: System, target: int | None, design: Design) -> Measured:
    """`target` is a column."""
    everything, counted = _all_rows(system)
    data = everything.take(np.flatnonzero(counted))
    means = _observed_means(data)
    probabilities, ranks = _rank_origins(system, everything, counted, design)
    sizes, spreads = _sizes(system, data, means)
    if target is None:
        return Measured(probabilities, ranks, sizes, spreads, None, *np.empty((4, 0)))
    parts, differences, named, rest = _contributions(
        system, everything, counted, target, probabilities
    )
    # The origin of the target's change is what is expected to push it furthest in that direction.
    pushes = probabilities * parts[0] * np.sign(differences[0, :, None])
    ranks = np.lexsort([ranks.argsort(axis=1), -pushes])
    variable = int(data.owners[target])
    return Measured(probabilities, ranks, sizes, spreads, variable, parts, differences, named, rest)


def _rank_origins(
    system: System, everything: Problem, counted: Bools, design: Design
) -> tuple[Floats, Ints]:
    """`Measured.probabilities` and `ranks`, from the shift model's rule and from the rows."""
    baseline, in_baseline = system.baseline, everything.codes == system.baseline
    # Gross rows that recur in the baseline are part of what is normal.
    recur = (in_baseline & ~counted).sum() > 2 + in_baseline.sum() / 100
    data = everything.take(np.flatnonzero(counted | in_baseline & recur))
    graphs = system.sampled, system.knowledge.required
    log_odds, worth = weigh_origins(data, _observed_means(data), baseline, *graphs, design)
    # Up to a half, the rule's figure may only be its cap on what it cannot decide.
    by_rule = system.shifts.change_probabilities.T
    by_rule = by_rule * ((by_rule > 0.5) & (worth >= _RULE_ROWS))
    probabilities = np.maximum(expit(log_odds), by_rule)
    return probabilities, np.lexsort([-log_odds.round(6), -probabilities.clip(0.01, 0.99).round(2)])


def _all_rows(system: System) -> tuple[Problem, Bools]:
    """Every row, with draws in its gaps and without the controls; and which of them count.

    Gross rows may be the fault itself. They count where an environment has plainly more of them
    than the baseline.
    """
    given = system.given
    gross, values = np.isin(given.source_rows, system.set_aside), given.values.copy()
    values[:, ~gross] = system.completed.values
    found, baseline = np.add.reduceat(gross, given.edges[:-1], dtype=np.int64), system.baseline
    shares = given.sizes / (given.sizes + given.sizes[baseline])
    faulty = bdtrc(found - 1, found + found[baseline], shares) < system.alpha / len(found)
    return without_controls(replace(given, values=values)), ~gross | faulty[given.codes]


def _observed_means(data: Problem) -> Floats:
    """By environment and column. The draws count only where a column has nothing else."""
    weights = np.where(data.gaps_by_column(), 1e-12, 1.0)
    weights *= 1 if data.weights is None else data.weights
    sums, totals = np.add.reduceat([data.values * weights, weights], data.edges[:-1], axis=2)
    return (sums / totals).T


def _draw_changes(
    system: System, data: Problem, means: Floats
) -> Iterator[tuple[int, Floats, Floats, Floats]]:
    """For each environment, on the scale of the moments and as (draws, columns): what the parents
    do not explain of the shift in each mean, and its sampling error. Then each noise's spread."""
    scale, baseline, rng = system.moments.scale, system.baseline, np.random.default_rng(1)
    values = data.centred(data.values * scale[:, None])
    squares = (values - system.central_slopes @ values) ** 2
    squares *= 1 if data.weights is None else data.weights
    variances = np.add.reduceat(squares, data.edges[:-1], axis=1).T / data.totals[:, None]
    # A few rows say little of their own noise, so the baseline's is mixed in.
    rows = data.sizes[:, None]
    steadied = (rows * variances + 2 * variances[baseline]) / (rows + 1)
    seen = np.add.reduceat(~data.gaps_by_column(), data.edges[:-1], axis=1).T
    errors = steadied * system.level_errors * (system.data.sizes / data.sizes)[:, None]
    errors = np.maximum(errors, steadied / seen.clip(1))
    normal = noise_draws(rng, len(scale))
    for e in range(len(means)):
        shifts = np.broadcast_to((means[e] - means[baseline]) * scale, normal.shape)
        noise = normal * np.sqrt(errors[e] + errors[baseline])
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.where(rows[e] > 1, np.sqrt(variances[e] / variances[baseline]), np.nan)
        yield e, shifts - system.pass_on(shifts), noise, ratios


def _sizes(system: System, data: Problem, means: Floats) -> tuple[Floats, Floats]:
    """Of a variable with several columns, the one whose share changed most stands for it."""
    sizes = np.empty((3, len(means), len(data.names)))
    spreads = np.empty_like(sizes[0])
    for e, draws, noise, ratios in _draw_changes(system, data, means):
        summary = system.summarise(draws + noise) / system.moments.scale
        shown = np.lexsort([-np.abs(summary[0]), data.owners])[data.starts[:-1]]
        sizes[:, e], spreads[e] = summary[:, shown], ratios[shown]
    return sizes, spreads


def _contributions(
    system: System, everything: Problem, counted: Bools, target: int, probabilities: Floats
) -> tuple[Floats, Floats, Bools, Floats]:
    """The last four fields of `Measured`.

    They are among the rows that have the target, so that they add up to what the user sees. What
    the gross rows that do not count add to that goes to the target's own part, and to its interval.
    """
    has_target, baseline = ~everything.gaps_by_column()[target], system.baseline
    observed_in = np.logical_or.reduceat(has_target & counted, everything.edges[:-1])
    if lacking := np.flatnonzero(~observed_in).tolist():
        labels = listing([everything.environments[e] for e in lacking])
        raise ValueError(f"The target has no value in {labels}. Drop those rows.")
    data = everything.take(np.flatnonzero(has_target & counted))
    means = _observed_means(replace(data, gaps=None))
    observed = _observed_means(everything)[:, target] - means[:, target]
    from_gross = (observed - observed[baseline]) * system.moments.scale[target]
    unit = np.broadcast_to(np.eye(1, len(data.values), target), (DRAWS, len(data.values)))
    totals, j = system.propagate(unit, backward=True), data.owners[target]
    parts, named = np.empty((3, *probabilities.shape)), np.empty(probabilities.shape, bool)
    differences, remainders = np.empty((2, 3, len(named)))
    for e, draws, noise, _ in _draw_changes(system, data, means):
        draws = np.add.reduceat((draws + noise) * totals, data.starts[:-1], axis=1)
        draws[::2, j] += from_gross[e]
        parts[:, e], differences[:, e] = map(system.summarise, (draws, draws.sum(axis=1)))
        estimate, low, high = parts[:, e]
        large = np.abs(estimate) > np.abs(differences[0, e]) / 4
        named[e] = (low * high > 0) | (probabilities[e] > 0.5) & (estimate != 0)
        named[e] |= large & (differences[1:, e].prod() > 0)
        named[e, np.argsort(-np.abs(estimate) * named[e])[_MOST_PARTS:]] = False
        remainders[:, e] = system.summarise(draws @ ~named[e])
    scale = system.moments.scale[target]
    return parts / scale, differences / scale, named, remainders / scale
