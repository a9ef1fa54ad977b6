"""The effects that intervals are reported for, and their least-squares intervals."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._models.records import Intervals, widen_intervals


class Effects(NamedTuple):
    """Linear functions of the coefficients that do not depend on any reference level.

    A variable of one column has one effect, its coefficient. A variable with more than two levels
    has one for each level: its difference from the average over all rows.
    """

    owners: Ints
    contrasts: Floats  # (effects, columns), on the scale of the moments
    units: Floats  # from that scale to the data's own


def effect_counts(data: Problem) -> Ints:
    """How many effects each variable has."""
    return data.widths + (data.widths > 1)


def list_effects(data: Problem, moments: Moments) -> Effects:
    """The effects of all variables, in column order."""
    owners = np.repeat(np.arange(len(data.names)), effect_counts(data))
    contrasts = np.zeros((len(owners), len(data.values)))
    row = 0
    for first, width in zip(data.starts.tolist(), data.widths.tolist(), strict=False):
        columns = slice(first, first + width)
        if width > 1:
            contrasts[row : row + width + 1, columns] = -moments.center[columns]
            row += 1
        contrasts[row : row + width, columns] += np.eye(width)
        row += width
    units = moments.scale[data.starts[owners]] / moments.scale[-1]
    return Effects(owners, contrasts, units)


def most_columns(data: Problem, fixed: Ints, varying: Ints) -> int:
    """The number of columns in a chunk's widest set."""
    widths = np.append(data.widths, 0)
    return int(widths[fixed].sum(axis=1).max(initial=0) + widths[varying].sum())


def least_squares_intervals(
    data: Problem, moments: Moments, fixed: Ints, varying: Ints, accepted: Bools, quantiles: Floats
) -> Floats:
    """The union of the pooled fit's intervals over a chunk's accepted sets, as (effects, 2)."""
    effects = list_effects(data, moments)
    steps = most_columns(data, fixed, varying)
    low, high = np.full(len(effects.owners), np.inf), np.full(len(effects.owners), -np.inf)
    widen_intervals(
        Intervals(effects.contrasts, effects.owners, quantiles, low, high),
        new_batch(data.starts, varying, steps),
        new_factor(moments.grams[:1], moments.freedom[:1], steps),
        fixed,
        accepted,
        np.empty(len(data.names), bool),
        np.empty(accepted.shape[1]),
    )
    return np.column_stack([low, high]) * effects.units[:, None]
