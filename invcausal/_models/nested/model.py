"""A model that is tested by comparing three nested least-squares fits."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.moments import POOLED, Moments
from invcausal._models.protocol import Model

# A kernel comes back to Python, where Ctrl-C is heard, after about this much work on the rows.
WORK_PER_CALL = 2e8


def floors(distinct: Floats, moments: Moments, column: int) -> tuple[float, float]:
    """The least variance and the least sum of squares for a column with these sorted values.

    Rounded values can agree by chance in a small environment; the law behind them still has the
    variance of the rounding.
    """
    least_rss = 1e-13 * float(moments.grams[POOLED, column, column])
    resolution = float((np.diff(distinct) * moments.scale[column]).min(initial=1))
    return max(resolution**2 / 12, least_rss / float(moments.freedom[POOLED] + 1)), least_rss


class NestedModel(Model):
    """Its statistics come from the moments. Each then gets a discount, at most 1, from the rows."""

    most_varying = 11
    log_shares: Floats  # as in Statistics
    least_variance = 0.0  # matters only to the spread's part

    @cached_property
    def least_rss(self) -> float:
        """Below this, a sum of squares is rounding."""
        return floors(np.empty(0), self.moments, -1)[1]

    @abstractmethod
    def pass_work(self, size: int) -> float:
        """The work of taking the discounts of a set of this size from the rows."""

    @abstractmethod
    def examine(self, variables: Sequence[int]) -> tuple[float, Floats]:
        """One set's log p-value, and the discount of each of its parts."""

    def most_inflation(self, smallest: Bools, largest: Bools) -> float:
        """How far an estimate's variance may exceed that of least squares, between two sets."""
        return 1.0

    def log_p(self, variables: Sequence[int]) -> float:
        return self.examine(variables)[0]

    def single_work(self, size: int) -> float:
        return super().single_work(size) + self.pass_work(size)

    def work(self, size: int, varying: int) -> float:
        per_fit = 60 + size * (len(self.data.values) / 4 + varying**2 / 2) + 15 * varying**2
        return (len(self.data.sizes) + 2) * (per_fit + 2 * 2**varying) + 10 * 2**varying
