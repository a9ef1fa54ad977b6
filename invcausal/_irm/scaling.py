"""Columns on a common scale, so that one ridge suits them all whatever their units."""

from dataclasses import replace

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.problem import Problem
from invcausal._linalg.basis import Linear


def with_columns(data: Problem, columns: Floats) -> Problem:
    """The same rows and outcome, with these numeric variables, given as (columns, rows)."""
    count = len(columns)
    return replace(
        data,
        names=tuple(range(count)),
        levels=((),) * count,
        starts=np.arange(count + 1),
        values=np.vstack([columns, data.y]),
    )


def rescaled(data: Problem, centred: bool = True) -> tuple[Floats, Linear]:
    """The columns in units of their typical deviation, and the map from the data's own to them.

    The unit is mean(d**2) / mean(|d|), for deviations d from the mean. That is 1.25 standard
    deviations of a normal variable. Unlike the standard deviation, it does not vanish for a column
    that is nearly always zero, such as a rare level or a pixel at the border, so it does not
    magnify those. Every level gets an indicator, so that none is treated as special.
    """
    columns = data.with_all_levels().values[:-1].copy()
    centers, units = np.zeros(len(columns)), np.ones(len(columns))
    for j, column in enumerate(columns):
        mean, span = np.average(column, weights=data.weights), np.ptp(column)
        if span:
            sizes = np.abs(column - mean) / span
            squares, plain = (np.average(own, weights=data.weights) for own in (sizes**2, sizes))
            units[j] = span * squares / plain
        else:
            mean, units[j] = column[0], abs(column[0]) or 1.0
        centers[j] = mean if centred else 0.0
        column -= centers[j]
        column /= units[j]

    wide = np.flatnonzero(data.widths > 1)
    # A first level's indicator is 1, less those of the other levels.
    firsts = -1.0 * (data.owners == wide[:, None])
    coef = np.insert(np.eye(len(data.owners)), data.starts[wide], firsts, axis=0)
    constant = np.insert(np.zeros(len(data.owners)), data.starts[wide], 1.0)
    return columns, Linear(coef / units[:, None], (constant - centers) / units)


def composed(outer: Linear, inner: Linear) -> Linear:
    """The predictor `outer` of the values that `inner` gives, as one of the columns of `inner`."""
    return Linear(outer.coef @ inner.coef, outer.intercept + outer.coef @ inner.intercept)
