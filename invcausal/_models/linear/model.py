"""The linear test: equal intercepts, slopes and residual spread in all environments."""

import math
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import POOLED, WITHIN, Moments
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._linalg.tails import new_memo
from invcausal._models.effects import most_columns
from invcausal._models.linear.heavy_tails import describe_rows, discounts
from invcausal._models.linear.kurtosis import new_references
from invcausal._models.linear.scan import scan_linear
from invcausal._models.linear.statistics import PARTS, Allowances, new_statistics
from invcausal._models.protocol import Chunk, Model, Scan
from invcausal._models.records import new_records

# The kernel comes back to Python, where Ctrl-C is heard, after reading this many cells of data.
_CELLS_PER_CALL = 200_000_000
_DEAR_PASS = 200_000


def floors(distinct: Floats, moments: Moments, column: int) -> tuple[float, float]:
    """The least variance and the least sum of squares for a column with these sorted values.

    Rounded values can agree by chance in a small environment; the law behind them still has the
    variance of the rounding.
    """
    least_rss = 1e-13 * float(moments.grams[POOLED, column, column])
    resolution = float((np.diff(distinct) * moments.scale[column]).min(initial=1))
    return max(resolution**2 / 12, least_rss / float(moments.freedom[POOLED] + 1)), least_rss


class LinearModel(Model):
    """Two F-tests and Bartlett's test, discounted for heavy tails and combined by Šidák's rule."""

    name = "linear"
    most_varying = 11

    @cached_property
    def allowances(self) -> Allowances:
        rows = describe_rows(self.data, self.moments)
        discount = discounts(self.data.sizes, len(rows.gram), rows.step, rows.top_grade)
        return Allowances(
            rows, discount, *floors(np.unique(self.data.values[-1]), self.moments, -1)
        )

    def only(self, *parts: int) -> "LinearModel":
        """The same test, with just these of INTERCEPTS, SLOPES and SPREAD."""
        other = self.on(self.data, self.moments)
        other.allowances = self.allowances._replace(
            discount=self.allowances.discount * np.isin(range(PARTS), parts)
        )
        return other

    @property
    def pass_work(self) -> float:
        """The work of measuring one residual's kurtosis."""
        return 0.25 * self.data.values.size + 3 * self.data.rows

    def work(self, size: int, varying: int) -> float:
        per_fit = 60 + size * (len(self.data.values) / 4 + varying**2 / 2) + 15 * varying**2
        return (len(self.data.sizes) + 2) * (per_fit + 2 * 2**varying) + 10 * 2**varying

    def scan(self, chunk: Chunk, alpha: float, max_size: int, best: Floats) -> Scan:
        allowances = self.allowances
        foreseen = len(chunk.fixed) * self.work(chunk.fixed.shape[1] // 2, len(chunk.varying))
        if len(chunk.varying) and self.pass_work > max(foreseen / 20, _DEAR_PASS):
            # With so many rows, it pays to know the records roughly before measuring any
            # kurtosis. Log p-values without the discount are too low, and so safe to start from.
            undiscounted = allowances._replace(rows=allowances.rows._replace(top_grade=0))
            rough = self._scan(undiscounted, chunk, alpha, max_size, best).best
            best = np.maximum(best, rough * (1 + 1e-9) - 1e-9)
        return self._scan(allowances, chunk, alpha, max_size, best)

    def _scan(
        self, allowances: Allowances, chunk: Chunk, alpha: float, max_size: int, best: Floats
    ) -> Scan:
        grams, freedom = self.moments.grams, self.moments.freedom
        steps, sets = most_columns(self.data, *chunk), 1 << len(chunk.varying)
        records = new_records(self.to_log_p(alpha), max_size, best, len(chunk.fixed), sets)
        workspace = (
            new_statistics(sets, grams.shape[1]),
            new_batch(self.data.starts, chunk.varying, steps),
            new_factor(grams, freedom, steps),
            new_factor(grams[WITHIN : WITHIN + 1], freedom[WITHIN : WITHIN + 1], steps),
            references := new_references(allowances.rows),
            new_memo(),
        )
        position, passes = 0, 1 + _CELLS_PER_CALL // self.data.values.size
        while position < records.accepted.size:
            position = scan_linear(allowances, *workspace, records, chunk.fixed, position, passes)
        # The brackets tried before a pass cost about as much again.
        extra_work = int(references.measured[0]) * (2 * self.pass_work + 1000)
        return Scan(records.accepted, records.best, extra_work)

    def to_pvalue(self, log_p: Floats) -> Floats:
        smallest = np.exp(log_p)
        return np.minimum(smallest * (3 - smallest * (3 - smallest)), 1.0)  # 1 - (1 - p)**3

    def to_log_p(self, pvalue: float) -> float:
        return math.log(-math.expm1(math.log1p(-pvalue) / PARTS))
