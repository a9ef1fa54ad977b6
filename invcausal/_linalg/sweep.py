"""The sweep operator: a regression that variables can enter and leave in any order."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.least_squares import cholesky


class Sweep(NamedTuple):
    """Gram matrices swept on the columns of a set.

    Swept columns hold minus the inverse Gram matrix and, against y, the coefficients. The other
    columns hold their Schur complement.
    """

    starts: Ints
    matrices: Floats  # (fits, columns, columns)
    tolerance: Floats  # (fits, columns)
    freedom: Ints
    member: Bools  # by variable
    swept: Bools  # (fits, columns): a member's column stays unswept while it is redundant
    rank: Ints
    block: Floats  # scratch for one variable and y


def new_sweep(grams: Floats, freedom: Ints, starts: Ints, tolerance: float) -> Sweep:
    """The empty set."""
    widest = int(np.diff(starts).max(initial=1))
    return Sweep(
        starts=starts,
        matrices=grams.copy(),
        tolerance=tolerance * np.einsum("fii->fi", grams),
        freedom=freedom,
        member=np.zeros(len(starts) - 1, np.bool_),
        swept=np.zeros(grams.shape[:2], np.bool_),
        rank=np.zeros(len(grams), np.int64),
        block=np.empty((widest + 1, widest + 1)),
    )


@routine
def _toggle(sweep: Sweep, fit: int, pivot: int) -> None:
    matrix, row = sweep.matrices[fit], sweep.matrices[fit, pivot]
    inverse, sign = 1 / row[pivot], -1 if sweep.swept[fit, pivot] else 1
    for i in range(len(row)):
        if i != pivot:
            other, share = matrix[i], row[i] * inverse
            for j in range(len(row)):
                other[j] -= share * row[j]
            other[pivot] = sign * share
    for j in range(len(row)):
        row[j] *= sign * inverse
    row[pivot] = -inverse
    sweep.swept[fit, pivot] = sign > 0
    sweep.rank[fit] += sign


@routine
def flip(sweep: Sweep, variable: int) -> None:
    """Add a variable to the set, or take it out."""
    starts = sweep.starts
    sweep.member[variable] = not sweep.member[variable]
    for fit in range(len(sweep.matrices)):
        for column in range(starts[variable], starts[variable + 1]):
            if sweep.swept[fit, column]:
                _toggle(sweep, fit, column)
        # Columns that a departed variable made redundant come in too.
        for j in range(len(sweep.member)):
            for column in range(starts[j], starts[j + 1] if sweep.member[j] else 0):
                left = sweep.matrices[fit, column, column]
                if (
                    not sweep.swept[fit, column]
                    and left > sweep.tolerance[fit, column]
                    and sweep.rank[fit] < sweep.freedom[fit]
                ):
                    _toggle(sweep, fit, column)


@kernel
def move_to(sweep: Sweep, wanted: Bools) -> None:
    """Make the set `wanted`."""
    for variable in range(len(wanted)):
        if sweep.member[variable] != wanted[variable]:
            flip(sweep, variable)


@inlined
def flip_effect(sweep: Sweep, fit: int, variable: int) -> tuple[float, int]:
    """The change in one fit's RSS and rank if `variable` flipped and nothing took its place."""
    first, matrix, block = sweep.starts[variable], sweep.matrices[fit], sweep.block
    width = sweep.starts[variable + 1] - first
    # A member's block is minus a covariance, and its going raises the RSS.
    sign = -1 if sweep.member[variable] else 1
    for i in range(width):
        column = first + i
        counts = (
            sweep.swept[fit, column]
            if sign < 0
            else matrix[column, column] > sweep.tolerance[fit, column]
            and sweep.rank[fit] + i < sweep.freedom[fit]
        )
        block[i, width] = matrix[column, -1]
        for j in range(i, width):
            block[i, j] = sign * counts * matrix[column, first + j]
    if width == 1:  # the usual case, and the innermost loop of a local search
        return (-sign * block[0, 1] ** 2 / block[0, 0], sign) if block[0, 0] > 0 else (0.0, 0)
    rank, explained = cholesky(block, width, width + 1, RANK_TOLERANCE), 0.0
    for i in range(width):
        explained += block[i, width] ** 2
    return -sign * explained, sign * rank
