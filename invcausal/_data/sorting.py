"""Rows that were sorted by their own values, which makes independent neighbours look alike."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.column import Column
from invcausal._data.labels import encode
from invcausal._data.problem import Problem
from invcausal._data.variables import numbers_in

_STRETCH = 32  # rows, over which the effect of a sorted column counts as linear
_MOST_LEVELS = 50  # a numeric column with more values than this counts as continuous
_FEWEST_TIES = 20  # in fewer pairs of neighbours, a column may be in order by chance


class Sorting(NamedTuple):
    """Short stretches of rows, in which the sorting explains no more than a line."""

    starts: Ints
    trend: Floats  # by row: the continuous column that they were sorted by, or zeros
    sorted_by: Bools  # for the target; without one, for each column

    def evidence(self, residuals: Floats) -> Floats:
        """By how many standard errors neighbours are too alike within the stretches.

        This is Durbin and Watson's statistic, for a line in each stretch.
        """
        sizes = np.diff(self.starts, append=len(self.trend))
        inner = np.ones(len(self.trend), bool)
        inner[self.starts] = False

        def total(values: Floats) -> Floats:
            return np.add.reduceat(values, self.starts, axis=-1)

        def spread(values: Floats) -> Floats:
            return np.repeat(values, sizes, axis=-1)

        def steps(values: Floats) -> Floats:
            return total(np.diff(values, prepend=0) ** 2 * inner)

        line = self.trend - spread(self.trend[self.starts])
        line -= spread(total(line) / sizes)
        line /= spread(np.sqrt(total(line**2))) + 1e-300
        left = residuals - spread(total(residuals) / sizes) - line * spread(total(residuals * line))
        squares, df = total(left**2), sizes - 1 - total(line**2).round()
        counted = (squares > 1e-16 * total(residuals**2)) & (df > 2)
        expected = (2 * (sizes - 1) - steps(line)) / np.maximum(df, 1)
        shortfall = (expected - steps(left) / (squares + 1e-300)) * df * counted
        evidence = shortfall.sum(axis=1) / np.sqrt(4 * (df * counted).sum(axis=1) + 1e-300)
        return np.where(self.sorted_by, 0.0, evidence)


def find_sorting(data: Problem, tables: Tables) -> Sorting | None:
    """How the rows were sorted within environments, by one column or several; None if not."""
    roles = [role for role in ("X", "y", "controls", "weights") if role in tables]
    columns = [column for role in roles for column in tables[role].columns]
    rises = np.array([_rises(_ranks(column)[data.source_rows]) for column in columns])
    tied = np.diff(data.codes) == 0
    runs, trend, keys = tied, None, np.zeros(len(columns), bool)
    while tied.sum() >= _FEWEST_TIES:
        among = rises[:, tied]
        in_order = (among > 0).any(axis=1) != (among < 0).any(axis=1)
        if not in_order.any():
            break
        keys |= in_order
        # Of those in order, the one with the most ties came first.
        key = min(np.flatnonzero(in_order), key=lambda j: np.count_nonzero(among[j]))
        tied = tied & (rises[key] == 0)
        if trend is None and _is_discrete(columns[key]):
            runs = tied
        elif trend is None:
            trend = _ranks(columns[key])[data.source_rows]
    if not keys.any():
        return None
    first = np.flatnonzero(np.append(True, ~runs))
    position = np.arange(data.rows) - np.repeat(first, np.diff(first, append=data.rows))
    if "y" in tables:
        of_y = keys[len(data.names) :][: len(tables["y"].columns)].any()
        sorted_by = np.array([of_y])
    else:
        sorted_by = keys[data.owners]
    line = np.zeros(data.rows) if trend is None else trend / np.abs(trend).max()
    return Sorting(np.flatnonzero(position % _STRETCH == 0), line, sorted_by)


def _is_discrete(column: Column) -> bool:
    numbers = numbers_in(column, "X", "")
    return numbers is None or len(np.unique(numbers)) <= _MOST_LEVELS


def _ranks(column: Column) -> Floats:
    """Numbers that sort as the column does."""
    numbers = numbers_in(column, "X", "")
    return (encode(column, "X").codes if numbers is None else numbers).astype(float)


def _rises(values: Floats) -> np.ndarray:
    """1, 0 or -1 for each step from a row to the next."""
    return (values[1:] > values[:-1]).astype(np.int8) - (values[1:] < values[:-1])
