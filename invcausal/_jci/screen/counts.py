"""Counts, as from sequencing: telling them from other numbers, and the depth of each row."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.controls import Controls
from invcausal._data.gram import unit_diagonal
from invcausal._data.tables import Table
from invcausal._jci.screen.reading import Screen
from invcausal._jci.screen.stratified import ratio

FEWEST_FOR_DEPTH = 10  # with fewer columns, a change in most of them may well be an effect
_LEAST_DISPERSION = 0.75  # Poisson's variance is its mean; ratings and rounded measures have less
_OUTLYING = 3  # times the largest counts but a few
_PANEL = 500
_RESTATED = 0.9  # a correlation with the logarithm of depth


class Counts(NamedTuple):
    """What one pass through a matrix of counts shows."""

    ceilings: Floats  # by variable: a higher count is an outlier, and is taken as this
    depths: Floats  # by row, with a mean of 1. Effects have a part in them
    halves: Floats  # (2, rows): the same from the even and the odd variables
    panel: Ints  # the variables that say most about depth; none if it is not allowed for


def has_depth(table: Table) -> bool:
    """Whether a table holds counts, in enough columns for their depth to be allowed for."""
    columns = table.columns
    if len(columns) < FEWEST_FOR_DEPTH or any(
        column.categorical or column.entries.dtype.kind not in "iuf" for column in columns
    ):
        return False
    seen = [column.values[np.isfinite(column.values)] for column in columns]
    if not all(len(values) and _whole(values) for values in seen):
        return False
    return _dispersed(*np.transpose([(values.mean(), values.var()) for values in seen]))


def _whole(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and (values == np.floor(values)).all())


def _dispersed(means: Floats, variances: Floats) -> bool:
    varied = variances > 0
    return bool(varied.any() and np.median(variances[varied] / means[varied]) >= _LEAST_DISPERSION)


def read_counts(screen: Screen) -> Counts | None:
    """None unless all values are whole and not negative, and most vary as counts do.

    A row's depth is its total, with each variable weighted by its mean over its variance, so that
    no large or erratic one decides it.
    """
    rows = screen.rows.rows
    # Too few to be an experiment's effect.
    few = min(int(np.median(screen.sizes)) // 4, rows // 100)
    seen, expected, parts = np.zeros((2, rows)), np.zeros((2, rows)), []
    for part, values in screen.blocks():
        present = ~np.isnan(values)
        values[~present] = 0
        if not _whole(values):
            return None
        ceilings = _OUTLYING * np.partition(values, -1 - few, axis=1)[:, -1 - few].clip(1)
        np.minimum(values, ceilings[:, None], out=values)
        sizes = present.sum(axis=1).clip(1)
        means = values.sum(axis=1) / sizes
        variances = np.vecdot(values, values) / sizes - means**2
        weights = means / np.maximum(variances, means).clip(1e-300)
        halves = weights * (part % 2 == [[0], [1]])
        seen += halves @ values
        expected += (halves @ means)[:, None] if present.all() else halves * means @ present
        parts.append([ceilings, means, variances, weights * means])
    ceilings, means, variances, precisions = np.hstack(parts)
    varied = variances > 0
    if not _dispersed(means, variances):
        return None
    if varied.sum() < FEWEST_FOR_DEPTH:
        return Counts(ceilings, np.ones(rows), np.ones((2, rows)), np.empty(0, np.int64))
    panel = np.argsort(-precisions * varied, kind="stable")[: min(_PANEL, varied.sum())]
    depths = ratio(seen.sum(axis=0), expected.sum(axis=0))
    return Counts(ceilings, depths, ratio(seen, expected), np.sort(panel))


def without_depth(controls: Controls | None, counts: Counts | None) -> Controls | None:
    """The controls, less those that only restate the depth, if that is allowed for anyway.

    The usual one is the row's total. Effects have a part in it, and would pass to every variable.
    """
    if controls is None or counts is None or not len(counts.panel):
        return controls
    seen, kept = counts.depths > 0, []
    for k, values in enumerate(controls.numeric[:, seen]):
        table = np.log([values if values.min() > 0 else np.ones(len(values)), counts.depths[seen]])
        correlations = unit_diagonal(np.cov([values, *table]))[0]
        if correlations[-1, :-1].max() < _RESTATED:
            kept.append(k)
    return controls._replace(numeric=controls.numeric[kept])


def common_shifts(shifts: Floats, precisions: Floats) -> Floats:
    """For each row, the shift on which most of its entries agree, within their errors.

    Depth multiplies all counts alike, while effects have their own sizes. So this is a mode, which
    effects do not pull as they do a total or a median. It is climbed to from several starts.
    """
    modes, heights = [], []
    for mode in np.quantile(shifts, [0.5, 0.3, 0.7, 0.1, 0.9], axis=1, keepdims=True):
        for _ in range(10):
            # A kernel two standard errors wide loses little of the mean's efficiency.
            votes = np.exp(-precisions * (shifts - mode) ** 2 / 8)
            weights = votes * precisions
            total = weights.sum(axis=1, keepdims=True)
            mode = (weights * shifts).sum(axis=1, keepdims=True) / total.clip(1e-300)
        modes.append(mode[:, 0])
        heights.append(votes.sum(axis=1))
    return np.choose(np.argmax(heights, axis=0), modes)
