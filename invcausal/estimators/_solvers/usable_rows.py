"""The rows that a set is chosen on: without wild values, and with a draw in each gap."""

from dataclasses import replace

import numpy as np
import pandas as pd

from invcausal._data.arrays import Bools, Floats
from invcausal._data.column import Column
from invcausal._data.messages import count, listing, warn
from invcausal._data.problem import Problem
from invcausal._data.table import Table

# A wild value is so many times as far from its environment's median as all but this share of rows.
_WILD, _FURTHEST = 10.0, 0.02
_SWEEPS = 10


def without_wild_rows(data: Problem) -> Problem:
    """One wild value can hold nearly all of a column's variance, and so hide what it goes with."""
    wild, names = np.zeros(data.rows, bool), []
    for name, column in zip([*data.owners, None], data.values, strict=True):
        medians = [np.median(own) for own in np.split(column, data.edges[1:-1])]
        distances = np.abs(column - np.repeat(medians, data.sizes))
        if (apart := distances[distances > 0]).size > 2:
            far = distances / _WILD > np.quantile(apart, 1 - _FURTHEST, method="lower")
            wild |= far
            names += [data.target if name is None else data.names[name]] * bool(far.any())
    wild &= np.logical_or.reduceat(~wild, data.edges[:-1])[data.codes]  # no environment is emptied
    if not wild.any():
        return data
    warn(
        f"Set aside {count(int(wild.sum()), 'row')} with wild values of {listing(names)}, at the "
        f"positions {listing(np.sort(data.source_rows[wild]).tolist())}."
    )
    return data.take(np.flatnonzero(~wild))


def find_gaps(table: Table) -> Bools:
    """The missing entries, as (variables, rows). Infinity is no gap."""
    return np.array([pd.isna(column.values) for column in table.columns]).reshape(-1, table.rows)


def with_placeholders(table: Table, gaps: Bools) -> Table:
    """With one of the column's other entries in each gap, so that the table can be read."""
    rng, columns = np.random.default_rng(0), []
    for column, own in zip(table.columns, gaps, strict=True):
        if own.all():
            column = Column(column.name, np.zeros(table.rows))
        elif own.any():
            values = column.values.copy()
            values[own] = rng.choice(values[~own], own.sum())
            column = Column(column.name, values, column.categorical)
        columns.append(column)
    return table._replace(columns=columns)


def imputed(data: Problem, gaps: Bools) -> Problem:
    """With each placeholder drawn anew, given the rest of its row, by stochastic EM.

    Each environment has its own normal law, which includes y. A mean or a pooled law would change
    how y depends on the column, by as much as the environments differ. The pooled law only starts
    the draws, and stands in where an environment shows little.
    """
    rng = np.random.default_rng(0)
    missing = np.vstack([gaps[data.owners][:, data.source_rows], np.zeros(data.rows, bool)])
    center, unit = data.values.mean(axis=1)[:, None], data.values.std(axis=1)[:, None]
    values = (data.values - center) / np.where(unit > 0, unit, 1)
    _redraw(values, missing, np.eye(len(values)) / data.rows, rng)
    pooled = np.cov(values)
    for _, rows in data.blocks(data.rows):
        _redraw(values[:, rows], missing[:, rows], pooled + 1e-6 * np.eye(len(values)), rng)
    return replace(data, values=np.where(missing, values * unit + center, data.values))


def _redraw(values: Floats, missing: Bools, prior: Floats, rng: np.random.Generator) -> None:
    """Gibbs's sampler, in place. The `prior` covariance counts as one row."""
    for _ in range(_SWEEPS):
        mean = values.mean(axis=1, keepdims=True)
        centred = values - mean
        precision = np.linalg.inv((centred @ centred.T + prior) / values.shape[1])
        for j in np.flatnonzero(missing.any(axis=1)):
            own = missing[j]
            pull = precision[j] @ (values[:, own] - mean) / precision[j, j]
            values[j, own] += rng.normal(-pull, precision[j, j] ** -0.5)
