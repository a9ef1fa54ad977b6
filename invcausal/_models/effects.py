"""The effects that intervals are reported for."""

from collections.abc import Hashable
from itertools import product
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem


class Effects(NamedTuple):
    """Linear functions of the coefficients that do not depend on any reference level.

    A variable of one column has one effect, its coefficient. A variable with more than two levels
    has one for each level: its difference from the average over all rows. If the outcome has
    unordered classes, each of those effects comes once for each class.
    """

    owners: Ints
    contrasts: Floats  # (effects, columns), on the scale of the moments
    units: Floats  # from that scale to the data's own


def effect_counts(data: Problem) -> Ints:
    """How many effects each variable has."""
    return (data.widths + (data.widths > 1)) * max(len(data.outcome.classes), 1)


def by_variable(data: Problem, ends: Floats) -> list[Floats]:
    """The rows of a table of effects, for each variable."""
    return np.split(ends, np.cumsum(effect_counts(data))[:-1])


def effect_labels(data: Problem, variable: int) -> list[tuple[Hashable | None, Hashable | None]]:
    """For each of a variable's effects, its level and the outcome's class, where it has them."""
    levels = data.levels[variable]
    shown = levels[1:] if len(levels) == 2 else levels
    return list(product(shown or [None], data.outcome.classes or [None]))


def effect_name(data: Problem, variable: int, level: Hashable | None, own: Hashable | None) -> str:
    """One of `effect_labels`, in words."""
    name = str(data.names[variable]) + ("" if level is None else f" = {level}")
    return name if own is None else f"{name}, for {own}"


def list_effects(data: Problem, moments: Moments) -> Effects:
    """The effects of all variables, in column order."""
    owners = np.repeat(np.arange(len(data.names)), effect_counts(data))
    repeats = max(len(data.outcome.classes), 1)
    contrasts = np.zeros((len(owners) // repeats, len(data.values)))
    row = 0
    for first, width in zip(data.starts.tolist(), data.widths.tolist(), strict=False):
        columns = slice(first, first + width)
        if width > 1:
            contrasts[row : row + width + 1, columns] = -moments.center[columns]
            row += 1
        contrasts[row : row + width, columns] += np.eye(width)
        row += width
    units = moments.scale[data.starts[owners]] / moments.scale[-1]
    return Effects(owners, np.repeat(contrasts, repeats, axis=0), units)


def most_columns(data: Problem, fixed: Ints, varying: Ints) -> int:
    """The number of columns in a chunk's widest set."""
    widths = np.append(data.widths, 0)
    return int(widths[fixed].sum(axis=1).max(initial=0) + widths[varying].sum())
