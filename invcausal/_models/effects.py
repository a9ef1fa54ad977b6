"""The effects that intervals are reported for."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem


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


def by_variable(data: Problem, ends: Floats) -> list[Floats]:
    """The rows of a table of effects, for each variable."""
    return np.split(ends, np.cumsum(effect_counts(data))[:-1])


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
