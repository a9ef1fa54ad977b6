"""Tests that go through the rows for every set."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.invariance.base import Chunk, Scan, Test
from invcausal.kernels.vectors import aligned


def log_of(pvalues: Floats) -> Floats:
    """Levels for plain p-values."""
    with np.errstate(divide="ignore"):
        return np.log(pvalues)


class RowwiseTest(Test):
    """A test that gives the level of each set in a list."""

    @abstractmethod
    def levels(self, sets: Ints) -> Floats:
        """The levels of these sets, each a row of variables padded with -1."""

    def scan(self, chunk: Chunk, alpha: float, max_size: int, best: Floats) -> Scan:
        levels = self.levels(chunk.fixed)
        lacks = np.ones((len(levels), len(best)), bool)
        lacks[:, :-1] = ~chunk.holds(len(best) - 1)[0]
        found = np.where(lacks, levels[:, None], -np.inf).max(axis=0)
        return Scan((levels > self.to_level(alpha))[:, None], np.maximum(best, found))

    @cached_property
    def standardised(self) -> Floats:
        """The columns on the scale of the moments, then y likewise, then a row of ones."""
        # Padding to whole cache lines keeps every row's vector loads aligned.
        columns, rows = self.data.values.shape
        values = aligned(columns + 1, -(-rows // 8) * 8)
        np.subtract(self.data.values, self.moments.center[:, None], out=values[:-1, :rows])
        values[:, rows:] = 0.0
        values[:-1] *= self.moments.scale[:, None]
        values[-1] = 1.0
        return values
