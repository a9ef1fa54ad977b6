"""Tests on the order of the pooled residuals, each environment against the rest."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.special import kolmogorov, ndtr

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.factor import fit_sets, new_factor
from invcausal._models.effects import most_columns
from invcausal._models.ranks.statistics import (
    Design,
    kolmogorov_smirnov,
    location_and_scale,
    new_design,
    pack,
)
from invcausal._models.rowwise import RowwiseModel, log_of

_BLOCK_CELLS = 1 << 16


class OrderModel(RowwiseModel):
    """Sorts each set's residuals once, and corrects for the environments by Bonferroni's rule."""

    handles_sampling = False

    @abstractmethod
    def _smallest_pvalues(self, design: Design, sets: Ints, keys: Ints, bits: int) -> Floats:
        """For each set and its sorted keys, the smallest p-value of an environment."""

    def work(self, size: int, varying: int) -> float:
        return 1000 + self.data.rows * (8 + len(self.data.values) / 10 + self._work_per_row(size))

    def _work_per_row(self, size: int) -> float:
        """Of the statistic itself."""
        return 2 + size / 5

    def log_ps(self, sets: Ints) -> Floats:
        data, moments, environments = self.data, self.moments, len(self.data.sizes)
        steps = most_columns(data, sets, np.empty(0, np.int64))
        factor = new_factor(moments.grams[:1], moments.freedom[:1], steps)
        sums = data.sizes[:, None] * moments.means
        design = new_design(self.standardised, sums, data.edges, data.starts, factor)
        bits, done, smallest = data.rows.bit_length(), 0, []
        for residuals in self._residuals(sets):
            keys = np.empty(residuals.shape, np.int64)
            pack(residuals, bits, keys)
            keys.sort()
            smallest.append(
                self._smallest_pvalues(design, sets[done : done + len(keys)], keys, bits)
            )
            done += len(keys)
        comparisons = environments if environments > 2 else 1
        return log_of(np.minimum(np.concatenate(smallest) * comparisons, 1.0))

    def _residuals(self, sets: Ints) -> Iterator[Floats]:
        """The sets' pooled least-squares residuals, a few sets at a time."""
        grams, freedom = self.moments.grams[:1], self.moments.freedom[:1]
        steps = most_columns(self.data, sets, np.empty(0, np.int64))
        weights = np.empty((len(sets), grams.shape[1]))
        fit_sets(new_factor(grams, freedom, steps), self.data.starts, sets, weights)
        length = max(_BLOCK_CELLS // self.data.rows, 1)
        for start in range(0, len(sets), length):
            yield weights[start : start + length] @ self.standardised[:-1, : self.data.rows]


class KSModel(OrderModel):
    """Kolmogorov and Smirnov's test, by its limiting law."""

    name = "ks"

    def _work_per_row(self, size: int) -> float:
        return len(self.data.sizes) * (1 + size / 10)

    def _smallest_pvalues(self, design: Design, sets: Ints, keys: Ints, bits: int) -> Floats:
        distance = np.empty(len(keys))
        kolmogorov_smirnov(design, sets, keys, bits, distance)
        return kolmogorov(distance)


class RankModel(OrderModel):
    """Wilcoxon's test of location and Ansari and Bradley's of scale, by their normal limits."""

    name = "rank"

    def _smallest_pvalues(self, design: Design, sets: Ints, keys: Ints, bits: int) -> Floats:
        z = np.empty(len(keys))
        location_and_scale(design, sets, keys, bits, z)
        return 4 * ndtr(-z)  # two tests, each two-sided
