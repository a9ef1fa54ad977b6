"""The default model: a linear mean that is the same in every environment, and any noise."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from invcausal._budget import CALL_WORK, pass_work, product_work, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import SEPARATE
from invcausal._linalg.least_squares import FittedSets, fit_sets, most_columns, new_factor
from invcausal._models.fourth_moments import (
    FourthMoments,
    Spaces,
    bound_variances,
    count_pairs,
    describe_spaces,
    take_fourth_moments,
)
from invcausal._models.nested_fits import (
    INTERCEPTS,
    SLOPES,
    Bracket,
    Examined,
    NestedModel,
    Statistics,
    compare_fits,
    new_statistics,
    part_log_ps,
    statistics_for_one,
)
from invcausal._models.pooled_sandwich import PooledSandwiches
from invcausal._models.protocol import Bounds, Chunk, lacking
from invcausal._models.sandwich import (
    LOG_SHARES,
    Rows,
    examine_means,
    least_squares_rows,
    new_scratch,
)

_MOST_MOMENT_CELLS = 10_000_000
_ROWS_A_COLUMN = 3  # in an environment; with fewer, the greatest leverages say next to nothing
_BLOCK_CELLS = 1 << 16  # of the sets that are bracketed together, so that they stay in the cache


class MeanModel(NestedModel):
    """F-tests of equal intercepts and of equal slopes, with sandwich variances."""

    name = "mean"
    sees_spread = False
    log_shares = LOG_SHARES

    @cached_property
    def rows(self) -> Rows:
        return least_squares_rows(self.data, self.moments)

    @cached_property
    def spaces(self) -> Spaces:
        return describe_spaces(self.data, self.moments, self.rows, self.least_rss)

    @cached_property
    def fourth_moments(self) -> FourthMoments:
        return take_fourth_moments(self.data, self.spaces)

    def examine(self, sets: Ints, floors: Floats) -> Examined:
        grams, starts, log_ps = self.moments.grams, self.data.starts, floors.copy()
        factor = new_factor(grams, self.moments.freedom, most_columns(starts, sets))
        statistics = statistics_for_one(len(grams), LOG_SHARES)
        scratch = new_scratch(len(self.data.values), self.rows.dependence)
        examine_means(self.rows, factor, starts, sets, statistics, self.least_rss, scratch, log_ps)
        return Examined(log_ps, scratch.discounts, int(scratch.passes[0]))

    def brackets(self, sets: int, size: int) -> list[Bracket]:
        """A wrong set nearly always fails in the intercepts, whose bound is also the cheaper."""
        if self.foreseen_passes(sets, size):
            return [self._lower_bound] if sets > 1 else []
        return [
            partial(self._upper_bound, INTERCEPTS),
            self._lower_bound,
            partial(self._upper_bound, SLOPES),
        ]

    def _lower_bound(self, sets: Ints) -> tuple[Floats, Floats]:
        """The plain F-tests, since a discount only raises a p-value."""
        low = np.empty(len(sets))
        for block, _, statistics in self._compared(sets, len(self.moments.grams), targets=()):
            low[block] = np.minimum(*(part_log_ps(statistics, part) for part in range(2)))
        return low, np.full(len(sets), np.inf)

    def _upper_bound(self, part: int, sets: Ints) -> tuple[Floats, Floats]:
        """One part's test, with a bound on its variance."""
        high, ceiling = np.full(len(sets), np.inf), self.rows.ceilings[part]
        fits = SEPARATE if part == INTERCEPTS else len(self.moments.grams)
        for block, fitted, statistics in self._compared(sets, fits) if ceiling < np.inf else ():
            variances = ceiling * bound_variances(self.spaces, self.fourth_moments, fitted, part)
            noise, df = statistics.noise[part], np.maximum(statistics.df2[part], 1)
            high[block] = part_log_ps(statistics, part, noise / np.maximum(df * variances, noise))
        return np.full(len(sets), -np.inf), high

    def _compared(
        self, sets: Ints, fits: int, targets: Sequence[int] = (-1,)
    ) -> Iterator[tuple[slice, FittedSets, Statistics]]:
        """The first so many fits and their statistics, a block of sets at a time."""
        grams, freedom = self.moments.grams[:fits], self.moments.freedom[:fits]
        cells = (fits - 1) * (count_pairs(grams.shape[1]) if targets else 1)
        length = max(_BLOCK_CELLS // cells, 32)
        for block in (slice(start, start + length) for start in range(0, len(sets), length)):
            fitted = fit_sets(grams, freedom, self.data.starts, sets[block], targets)
            statistics = new_statistics(fitted.rss, fitted.ranks, LOG_SHARES)
            compare_fits(statistics, freedom, self.least_rss)
            yield block, fitted, statistics

    def bounds(self) -> Bounds | None:
        if not self._bounded:
            return None
        from invcausal._models.bounds.explorer import MeanExplorer

        return MeanExplorer(self, self.spaces)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        sets, reaches = chunk.listed()[accepted.ravel()], self.reaches(alpha)
        if self._sandwiches.work(sets) <= work:
            return self._sandwiches.intervals(sets, reaches)
        holds = ~lacking(sets, len(self.data.names) + 1)[:, :-1]
        ends = np.logical_and.reduce(holds), np.logical_or.reduce(holds)
        inflation = self._sandwiches.most_inflation(*ends)
        return self.least_squares_intervals(chunk, accepted, reaches * inflation)

    def most_noise(self, smallest: Bools, largest: Bools) -> float:
        return self._sandwiches.most_noise(smallest, largest)

    @cached_property
    def _sandwiches(self) -> PooledSandwiches:
        return PooledSandwiches(self.data, self.moments)

    @cached_property
    def _bounded(self) -> bool:
        """Whether bounds for independent rows say anything of these."""
        return self.data.dependence is None or bool(np.isfinite(self.rows.ceilings).any())

    def pass_work(self, size: int) -> float:
        data = self.data
        work = pass_work(data.rows + 50 * len(data.sizes), self.columns_in(size))
        if data.dependence is None:
            return work
        return work + pass_work(
            data.rows + data.dependence.size * (4 if data.dependence.lags else 1)
        )

    def work(self, size: int, varying: int) -> float:
        typical, all_sets = size + varying // 2, 2 ** min(len(self.data.names), 60)
        by_moments = self._bracket_work + self._moments_work / all_sets
        return 2**varying * (self.fitting_work(typical) + min(by_moments, self.pass_work(typical)))

    def foreseen_passes(self, sets: int, size: int) -> int:
        """None, if the fourth moments are at hand or worth taking."""
        to_take = 0 if "fourth_moments" in vars(self) else self._moments_work
        return sets * bool(to_take + sets * self._bracket_work > sets * self.pass_work(size))

    @cached_property
    def _moments_work(self) -> float:
        """Of taking the fourth moments; infinite if too large, or too loose a bound."""
        pairs, environments = count_pairs(len(self.data.values)), len(self.data.sizes)
        loose = self.data.rows < _ROWS_A_COLUMN * environments * len(self.data.values)
        if pairs**2 * environments > _MOST_MOMENT_CELLS or loose or not self._bounded:
            return np.inf
        in_each = CALL_WORK + step_work(pairs**2)
        return environments * in_each + product_work(self.data.rows * pairs * (pairs + 50))

    @cached_property
    def _bracket_work(self) -> float:
        """Of one set's brackets. About a tenth of the sets need that of the slopes."""
        pairs, tables = count_pairs(len(self.data.values)), 1 + len(self.data.sizes) / 10
        return tables * (step_work(2 * pairs) + product_work(pairs**2))
