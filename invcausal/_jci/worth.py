"""How many independent rows each variable is worth, where rows depend on each other.

One column can be constant within clusters while the others hardly depend at all. To count all rows
by the worst column would then leave next to none.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Ints
from invcausal._data.design_effect import design_effects, independent_moments
from invcausal._data.moments import Moments, compute_moments, counted_as
from invcausal._data.problem import Problem


class Worth(NamedTuple):
    """Variables are put in grades by their design effects, the most dependent first."""

    grades: Ints  # by variable
    rows: Ints  # (grades, environments)

    def of_pairs(self, pairs: Ints) -> Ints:
        """The grade for a test of each pair of nodes.

        A product of two columns is about as dependent as the less dependent one. A context is
        constant in its environments, so there the variable decides.
        """
        return np.append(self.grades, 0)[np.minimum(pairs, len(self.grades))].max(axis=1)


def measure_worth(data: Problem) -> tuple[Moments, Worth | None]:
    """The moments, counted for the variable in the middle; and each one's worth, if they differ."""
    moments = compute_moments(data)
    least = independent_moments(data, moments)
    if data.dependence is None:
        return least, None
    effects = np.maximum.reduceat(design_effects(data), data.starts[:-1])
    doublings = np.floor(np.log2(effects.max() / effects) + 1e-9)
    gains, grades = np.unique(2**doublings, return_inverse=True)
    most = independent_moments(replace(data, dependence=None), moments).rows / effects.max()
    rows = np.maximum(np.outer(gains, np.minimum(least.rows, most)).astype(np.int64), least.rows)
    middle = np.sort(grades)[(len(grades) - 1) // 2]
    return counted_as(moments, rows[middle]), Worth(grades, rows)
