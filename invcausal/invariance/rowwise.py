"""Tests that go through the rows for every set."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.invariance.base import Chunk, Scan, Test
from invcausal.invariance.effects import most_columns
from invcausal.kernels.factor import fit_sets, new_factor


class RowwiseTest(Test):
    """A test that gives the p-value of each set in a list."""

    @abstractmethod
    def pvalues(self, sets: Ints) -> Floats:
        """The p-values of these sets, each a row of variables padded with -1."""

    def scan(self, chunk: Chunk, alpha: float, max_size: int, best: Floats) -> Scan:
        pvalues = self.pvalues(chunk.fixed)
        with np.errstate(divide="ignore"):
            levels = np.log(pvalues)
        lacks = np.ones((len(levels), len(best)), bool)
        lacks[:, :-1] = ~chunk.holds(len(best) - 1)[0]
        found = np.where(lacks, levels[:, None], -np.inf).max(axis=0)
        return Scan((pvalues > alpha)[:, None], np.maximum(best, found))

    @cached_property
    def standardised(self) -> Floats:
        """The columns and y, on the scale of the moments."""
        values = self.data.values - self.moments.center[:, None]
        values *= self.moments.scale[:, None]
        return values

    def pooled_weights(self, sets: Ints) -> Floats:
        """Each set's pooled least-squares residuals, as weights on `standardised`."""
        grams, freedom = self.moments.grams[:1], self.moments.freedom[:1]
        steps = most_columns(self.data, sets, np.empty(0, np.int64))
        weights = np.empty((len(sets), grams.shape[1]))
        fit_sets(new_factor(grams, freedom, steps), self.data.starts, sets, weights)
        return weights
