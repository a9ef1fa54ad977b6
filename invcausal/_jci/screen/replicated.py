"""What experiments moved, where each has enough rows to show its own noise.

Values become bounded scores, much as ranks are, so that no tail or outlier can fool the test. Each
experiment's mean score is compared with that of the controls and of the experiments like them.
Tables here are indexed by (experiment, variable).
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.dependence import independent_sums
from invcausal._data.problem import Problem
from invcausal._jci.screen.reading import Moves, Screen
from invcausal._jci.screen.selection import normal_log_p
from invcausal._jci.screen.sides import measure_sides

_SPREAD_SHARE = 0.1  # of the errors, which goes to the test of the spread
_ALIKE = 3.0  # in standard errors: a nearer experiment joins the reference
_MANY = 15  # so many experiments show what is usual without the help of controls
_USUAL_ROWS, _MOST_USUAL_CELLS = 2000, 100_000_000


class Summary(NamedTuple):
    """One function of the values, in each experiment."""

    means: Floats
    squares: Floats  # the sums of squares about those means
    skews: Floats  # by variable, like the next
    inflation: Floats  # of a mean's variance, by dependence between rows


def compare_experiments(screen: Screen) -> Moves:
    """Test each variable's level and spread in each experiment."""
    rows, parts = screen.rows, []
    for _, values in screen.blocks():
        values = measure_sides(values).standardise(values).clip(-1e9, 1e9).astype(np.float32)
        scores = values / np.sqrt(4 + values * values)
        parts.append([_summarise(screen, screen.less_controls(scores**k)) for k in (1, 2)])
    level, spread = (
        Summary(*map(np.hstack, zip(*own, strict=True))) for own in zip(*parts, strict=True)
    )
    del parts
    sizes = _effective_sizes(rows)
    start = _first_reference(screen, level)
    scores, alike = _compare(level, rows, sizes, start)
    log_ps = np.minimum(
        normal_log_p(scores) - np.log(1 - _SPREAD_SHARE),
        normal_log_p(_compare(spread, rows, sizes, start)[0]) - np.log(_SPREAD_SHARE),
    ).clip(max=0)
    return Moves(log_ps, scores, lambda: _plain_shifts(screen, alike, sizes, log_ps))


def _summarise(screen: Screen, values: Floats) -> Summary:
    rows, firsts = screen.rows, screen.rows.edges[:-1]
    values = values - values.mean(axis=1, keepdims=True)
    weighted = values if rows.weights is None else values * rows.weights
    means = np.add.reduceat(weighted, firsts, axis=1) / rows.totals
    products = weighted * values
    squares = np.add.reduceat(products, firsts, axis=1).astype(float)
    variances = squares.sum(axis=1) / rows.rows
    skews = np.vecdot(products, values) / rows.rows / (variances**1.5 + 1e-30)
    # Single precision leaves about this much where nothing varies.
    squares = np.maximum(squares - means**2 * rows.totals, 1e-6 * squares)
    inflation = np.ones(len(values))
    if rows.dependence is not None:
        left = values - np.repeat(means, rows.sizes, axis=1)
        left *= 1 if rows.weights is None else rows.weights
        inflation = _inflation(screen, left)
    return Summary(means.T, (squares * rows.sizes / rows.totals).T, skews, inflation)


def _inflation(screen: Screen, left: Floats) -> Floats:
    """From the residuals' sums over clusters or stretches of time, within each experiment."""
    rows, dependence = screen.rows, screen.rows.dependence
    assert dependence is not None
    if dependence.lags:
        lost = min(len(rows.sizes) * (dependence.lags + 1) / dependence.size, 0.5)
    else:
        units = screen.units()
        dependence = dependence._replace(groups=units, size=int(units.max()) + 1)
        lost = len(rows.sizes) / dependence.size
    variances = (independent_sums(dependence, left) ** 2).sum(axis=1) / max(1 - lost, 1e-9)
    return np.maximum(variances / ((left**2).sum(axis=1) + 1e-300), 1)


def _effective_sizes(rows: Problem) -> Floats:
    """Kish's, as a column."""
    weights = np.ones(rows.rows) if rows.weights is None else rows.weights
    return (rows.totals**2 / np.add.reduceat(weights**2, rows.edges[:-1]))[:, None]


def _first_reference(screen: Screen, level: Summary) -> Bools | None:
    """The controls. Failing those, the most usual experiment, or None if there are many."""
    sizes = screen.rows.sizes
    if screen.controls.any():
        return screen.controls
    if len(sizes) >= _MANY:
        return None
    distances = np.abs(level.means - np.median(level.means, axis=0)).sum(axis=1).round(4)
    acting = np.isin(range(len(sizes)), list(screen.targets))
    return np.arange(len(sizes)) == np.lexsort([-sizes, distances, acting])[0]


def _compare(
    summary: Summary, rows: Problem, sizes: Floats, start: Bools | None
) -> tuple[Floats, Bools]:
    """Normal scores for each mean against the rest of the reference, and that reference."""
    means, freedom = summary.means, rows.sizes[:, None] - 1
    overall = summary.squares.sum(axis=0) / max(freedom.sum(), 1) + 1e-30
    if start is None:
        gaps = np.abs(means - np.median(means, axis=0)) * np.sqrt(sizes)
        alike = first = gaps <= np.median(gaps, axis=0)
    else:
        alike = first = np.broadcast_to(start[:, None], means.shape)
    df = freedom.sum() if rows.dependence is None else min(freedom.sum(), _freedom(rows))
    for _ in range(2):
        others = ((alike * sizes).sum(axis=0) - alike * sizes).clip(1e-9)
        weighted = alike * sizes * means
        gaps = means - (weighted.sum(axis=0) - weighted) / others
        among = (alike * summary.squares).sum(axis=0) / ((alike * freedom).sum(axis=0) + 1)
        share = 1 / sizes + 1 / others
        scores = gaps / np.sqrt(np.maximum(overall, among) * summary.inflation * share)
        scores = np.sign(scores) * np.sqrt((df - 0.5) * np.log1p(scores**2 / df))
        scores = _unskewed(scores, summary.skews * (1 / sizes - 1 / others) / np.sqrt(share))
        scores /= _between_experiments(scores)
        alike = first | (np.abs(scores) < _ALIKE)
    return scores, alike


def _freedom(rows: Problem) -> float:
    assert rows.dependence is not None
    return max(rows.dependence.freedom - len(rows.sizes) + 1, rows.dependence.freedom / 2, 1)


def _unskewed(scores: Floats, skews: Floats) -> Floats:
    """By Wilson and Hilferty's cube root on the long side. The short side is left, to be safe."""
    size, distances = np.abs(skews) + 1e-6, np.abs(scores)
    rooted = 6 / size * (np.cbrt(1 + size * distances / 2) - 1) + size / 6
    return np.where(scores * skews > 0, np.sign(scores) * np.minimum(rooted, distances), scores)


def _between_experiments(scores: Floats) -> Floats | float:
    """How much more the bulk of many experiments differ than their rows explain, as wells do."""
    if len(scores) < _MANY:
        return 1.0
    spreads = np.median(np.abs(scores), axis=0) / 0.6745
    return np.maximum(spreads / (1 + 2.3 / np.sqrt(len(scores))), max(np.median(spreads), 1))


def _plain_shifts(
    screen: Screen, alike: Bools, sizes: Floats, log_ps: Floats
) -> tuple[Floats, np.ndarray]:
    """The usual rows are those of the controls, and of the experiments that moved least."""
    rows = screen.rows
    order = np.lexsort([-log_ps.min(axis=1), ~screen.controls])
    enough = np.searchsorted(np.cumsum(rows.sizes[order]), _USUAL_ROWS) + 1
    usual = np.flatnonzero(np.isin(rows.codes, order[:enough]))
    usual = usual[:: len(usual) * alike.shape[1] // _MOST_USUAL_CELLS + 1]
    shifts, sample = np.empty(alike.shape), np.empty((alike.shape[1], len(usual)), np.float32)
    for part, values in screen.blocks():
        values = (values - values[:, :1]) / (np.ptp(values, axis=1, keepdims=True) + 1e-300)
        values = screen.less_controls(values)
        means, _, _, inflation = _summarise(screen, values)
        own = (values[:, usual] - values.mean(axis=1, keepdims=True)) - means.T[
            :, rows.codes[usual]
        ]
        weights = alike[:, part] * sizes
        gaps = means - (weights * means).sum(axis=0) / weights.sum(axis=0)
        variances = (own**2).mean(axis=1) * inflation * (1 / sizes + 1 / weights.sum(axis=0))
        shifts[:, part], sample[part] = gaps / np.sqrt(variances + 1e-30), own
    return shifts, sample
