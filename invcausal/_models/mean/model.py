"""The default model: a linear mean that is the same in every environment, and any noise."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, RANK_TOLERANCE
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._linalg.tails import new_memo
from invcausal._models.cells import Bounds
from invcausal._models.effects import list_effects, most_columns
from invcausal._models.intervals import ends_of, new_intervals
from invcausal._models.mean.fourth_moments import (
    FourthMoments,
    count_pairs,
    no_fourth_moments,
    take_fourth_moments,
)
from invcausal._models.mean.intervals import (
    Meat,
    few_runs,
    find_meat,
    new_meat,
    pooled_rss,
    widen_robust_intervals,
)
from invcausal._models.mean.rows import Rows, least_squares_rows
from invcausal._models.mean.sandwich import LOG_SHARES, examine_mean, new_room
from invcausal._models.mean.scan import new_discounts, scan_mean
from invcausal._models.mean.spaces import Spaces, describe_spaces
from invcausal._models.nested.model import WORK_PER_CALL, NestedModel
from invcausal._models.nested.statistics import new_statistics
from invcausal._models.protocol import Chunk, Scan
from invcausal._models.records import new_records

_MOST_MOMENT_CELLS = 10_000_000
_RUN_WORK = 10_000  # for the intervals of a run of sets, apart from its pass through the rows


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
        return describe_spaces(self.rows, self.moments, self.least_rss)

    @cached_property
    def fourth_moments(self) -> FourthMoments:
        return take_fourth_moments(self.spaces)

    def bounds(self) -> Bounds | None:
        if not self._bounded:
            return None
        from invcausal._models.mean.explorer import MeanExplorer

        return MeanExplorer(self, self.spaces)

    def pass_work(self, size: int) -> float:
        return 2 * float(self._read_work[self._columns_in(size)])

    def work(self, size: int, varying: int) -> float:
        typical = size + varying // 2
        by_moments = self._bound_work(typical) + self._moments_work / 2 ** min(
            len(self.data.names), 60
        )
        by_rows = float(self._read_work[self._columns_in(typical)])
        return super().work(size, varying) + 2**varying * min(by_moments, by_rows)

    def examine(self, variables: Sequence[int]) -> tuple[float, Floats]:
        log_ps, discounts = self._examine(Chunk.of([variables]).fixed)
        return float(log_ps[0]), discounts

    def log_ps(self, sets: Ints) -> Floats:
        return self._examine(sets)[0]

    def listed_work(self, size: int) -> float:
        return self.pass_work(size) + super().work(size, 0)

    def _examine(self, sets: Ints) -> tuple[Floats, Floats]:
        data, moments, discounts, log_ps = self.data, self.moments, np.empty(2), np.empty(len(sets))
        steps = most_columns(data, sets, np.empty(0, np.int64))
        examine_mean(
            self.rows,
            new_factor(moments.grams, moments.freedom, steps),
            data.starts,
            sets,
            new_statistics(1, LOG_SHARES),
            self.least_rss,
            new_room(len(data.values), self.rows.dependence),
            discounts,
            log_ps,
        )
        return log_ps, discounts

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        grams, freedom = self.moments.grams, self.moments.freedom
        steps, sets = most_columns(self.data, *chunk), 1 << len(chunk.varying)
        records = new_records(self.to_log_p(alpha), max_size, best, len(chunk.fixed), sets)
        by_rows = records.accepted.size * self._read_work[steps // 2]
        paying = "fourth_moments" in vars(self) or by_rows > self._moments_work
        fourth = self.fourth_moments if paying else no_fourth_moments()
        discounts = new_discounts(self.spaces, self.moments, fourth, steps, self._read_work)
        workspace = (
            new_statistics(sets, LOG_SHARES),
            new_batch(self.data.starts, chunk.varying, steps),
            new_factor(grams, freedom, steps),
            new_memo(),
        )
        position, read, foreseen = 0, discounts.read, 0.0 if paying else float(by_rows)
        while position < records.accepted.size and read[0] < foreseen + spare:
            until = min(read[0] + WORK_PER_CALL, foreseen + spare)
            position = scan_mean(discounts, *workspace, records, chunk.fixed, position, until)
        extra_work = max(float(read[0]) - foreseen, 0.0)
        return Scan(records.accepted, records.best, extra_work, position >= records.accepted.size)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        data, steps = self.data, most_columns(self.data, *chunk)
        gram, freedom = self.moments.grams[:1], self.moments.freedom[:1]
        factors = new_factor(gram, freedom, steps), new_factor(gram.copy(), freedom, steps)
        rss = np.empty(accepted.shape)
        pooled_rss(new_batch(data.starts, chunk.varying, steps), factors[0], chunk.fixed, rss)
        effects, columns = list_effects(data, self.moments), len(data.values)
        intervals = new_intervals(effects, self.reaches(alpha))
        scratch = np.empty(columns), np.empty(columns, np.int64), self._new_meat()
        run_work = _RUN_WORK + self._read_work[steps] / 3
        if data.dependence is not None:
            run_work += steps * (2 * data.rows + steps * data.dependence.size)
        most_runs = work / run_work
        for (fixed, varying), flags in few_runs(chunk, accepted, rss, most_runs):
            batches = new_batch(data.starts, varying, steps), new_batch(data.starts, varying, steps)
            widen_robust_intervals(
                intervals, self._pooled_rows, batches, factors, fixed, flags, scratch
            )
        return ends_of(intervals, effects)

    def most_inflation(self, smallest: Bools, largest: Bools) -> float:
        """The smallest set's residuals stand in for the others', in the worst direction."""
        data, (correlation, factor) = self.data, self.moments.correlation(POOLED)
        weights = self.moments.residual_weights(data, np.flatnonzero(smallest), POOLED)
        columns = np.flatnonzero(largest[data.owners])
        find_meat(self._pooled_rows, weights, columns, meat := self._new_meat())
        spreads, axes = np.linalg.eigh(correlation[np.ix_(columns, columns)])
        kept = spreads > RANK_TOLERANCE
        whitener = factor[columns, None] * axes[:, kept] / np.sqrt(spreads[kept])
        upper = np.triu(meat.matrix[: len(columns), : len(columns)])
        peak = np.linalg.eigvalsh(whitener.T @ (upper + np.triu(upper, 1).T) @ whitener).max(
            initial=0
        )
        rss = np.sum((meat.residuals / self.rows.roots) ** 2)
        return max(peak * meat.correction / (rss + 1e-300), 1.0)

    @cached_property
    def _read_work(self) -> Floats:
        """Of one part's sandwich variance from the rows, by the set's number of columns."""
        columns = np.arange(len(self.data.values) + 1.0)
        by_row = 4 + 0.4 * columns + 0.04 * columns**2
        work = 500 + (self.data.rows + 50 * len(self.data.sizes)) * by_row
        if (dependence := self.data.dependence) is None:
            return work
        return work + 4 * self.data.rows + (15 if dependence.lags else 3) * dependence.size

    @cached_property
    def _bounded(self) -> bool:
        """Whether bounds for independent rows say anything of these."""
        return self.data.dependence is None or bool(np.isfinite(self.rows.ceilings).any())

    @cached_property
    def _moments_work(self) -> float:
        """Of taking the fourth moments; infinite if they would take too much memory."""
        cells, environments = count_pairs(len(self.data.values)) ** 2, len(self.data.sizes)
        if cells * environments > _MOST_MOMENT_CELLS or not self._bounded:
            return np.inf
        return environments * (20_000 + 3 * cells) + self.data.rows * (30 + 0.04 * cells)

    def _bound_work(self, size: int) -> float:
        """Of bounding a set's sandwich variances from the fourth moments."""
        terms = count_pairs(self._columns_in(size) + 1) * count_pairs(len(self.data.values))
        return (2 + len(self.data.sizes) / 2) * (150 + 0.05 * terms)

    def _columns_in(self, size: int) -> int:
        """About how many columns a set of this size has."""
        return round(len(self.data.owners) * min(size / max(len(self.data.names), 1), 1))

    @cached_property
    def _pooled_rows(self) -> Rows:
        """The same rows as one environment."""
        center, edges = self.moments.center[None].copy(), self.data.edges[[0, -1]]
        return self.rows._replace(centers=center, edges=edges)

    def _new_meat(self) -> Meat:
        return new_meat(self.rows, int(self.moments.rows.sum()))
