"""Tests that go through the rows for every set."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.vectors import aligned
from invcausal._models.protocol import Chunk, Model, Scan


def log_of(pvalues: Floats) -> Floats:
    """Log p-values for plain p-values."""
    with np.errstate(divide="ignore"):
        return np.log(pvalues)


def lacking(chunk: Chunk, records: int) -> Bools:
    """Which records each set competes for: those of the variables it lacks, and the last."""
    lacks = np.ones((len(chunk.fixed), records), bool)
    lacks[:, :-1] = ~chunk.holds(records - 1)[0]
    return lacks


class RowwiseModel(Model):
    """A test that gives the log p-value of each set in a list."""

    @abstractmethod
    def log_ps(self, sets: Ints) -> Floats:
        """The log p-values of these sets, each a row of variables padded with -1."""

    def listed_work(self, size: int) -> float:
        return self.work(size, 0)

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        log_ps = self.log_ps(chunk.fixed)
        found = np.where(lacking(chunk, len(best)), log_ps[:, None], -np.inf).max(axis=0)
        return Scan((log_ps > self.to_log_p(alpha))[:, None], np.maximum(best, found))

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
