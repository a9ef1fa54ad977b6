"""How many independent rows each test is worth, where rows depend on each other.

One column can be constant within clusters while the others hardly depend at all, and neighbours in
different environments blur no difference between those. To count all rows by the worst test would
leave next to none.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Ints
from invcausal._data.design_effect import (
    design_effects,
    effective_rows,
    independent_moments,
    recounted,
)
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem

_GRADES_TO_DOUBLE = 4


class Worth(NamedTuple):
    """Design effects are rounded up to a few grades, the least dependent first."""

    grades: Ints  # (2, variables): for a test with a context, and with another variable
    rows: Ints  # (grades, environments)

    def of_pairs(self, pairs: Ints) -> Ints:
        """The grade for a test of each pair of nodes, of which the later may be a context.

        A product of two columns is about as dependent as the less dependent one.
        """
        last = self.grades.shape[1] - 1
        first, second = np.minimum(np.sort(pairs, axis=1), last).T
        of_variables = np.minimum(self.grades[1, first], self.grades[1, second])
        return np.where(pairs.max(axis=1) > last, self.grades[0, first], of_variables)


def measure_worth(data: Problem) -> tuple[Moments, Worth | None]:
    """The moments, counted for the variable in the middle; and each test's own worth."""
    moments = compute_moments(data)
    if data.dependence is None:
        return independent_moments(data, moments), None
    effects = np.maximum.reduceat(design_effects(data), data.starts[:-1], axis=1)
    # A pair can be more dependent than either's slope on all the others shows.
    effects[1] = effects.max(axis=0)
    steps, grades = np.unique(np.ceil(_GRADES_TO_DOUBLE * np.log2(effects)), return_inverse=True)
    grades = grades.reshape(effects.shape)
    rows = effective_rows(data, moments, 2 ** (steps / _GRADES_TO_DOUBLE))
    middle = np.sort(grades[0])[len(data.names) // 2]
    return recounted(data, moments, rows[middle]), Worth(grades, rows)
