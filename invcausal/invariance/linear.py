"""The linear test: equal intercepts, slopes and residual spread in all environments."""

import math
from functools import cached_property

import numpy as np

from invcausal.data.arrays import Floats
from invcausal.data.moments import POOLED, WITHIN, Moments
from invcausal.invariance.base import Chunk, Scan, Test
from invcausal.invariance.effects import most_columns
from invcausal.invariance.heavy_tails import describe_rows, discounts
from invcausal.kernels.batch import new_batch
from invcausal.kernels.factor import new_factor
from invcausal.kernels.kurtosis import new_references
from invcausal.kernels.ledger import new_ledger
from invcausal.kernels.linear import PARTS, Model, new_statistics
from invcausal.kernels.linear_scan import scan_linear
from invcausal.kernels.tails import new_memo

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


class LinearTest(Test):
    """Two F-tests and Bartlett's test, discounted for heavy tails and combined by Šidák's rule."""

    name = "linear"
    most_varying = 11

    @cached_property
    def model(self) -> Model:
        rows = describe_rows(self.data, self.moments)
        discount = discounts(self.data.sizes, len(rows.gram), rows.step, rows.top_grade)
        return Model(rows, discount, *floors(np.unique(self.data.values[-1]), self.moments, -1))

    def only(self, *parts: int) -> "LinearTest":
        """The same test, with just these of INTERCEPTS, SLOPES and SPREAD."""
        other = self.on(self.data, self.moments)
        other.model = self.model._replace(
            discount=self.model.discount * np.isin(range(PARTS), parts)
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
        model = self.model
        foreseen = len(chunk.fixed) * self.work(chunk.fixed.shape[1] // 2, len(chunk.varying))
        if len(chunk.varying) and self.pass_work > max(foreseen / 20, _DEAR_PASS):
            # With so many rows, it pays to know the records roughly before measuring any
            # kurtosis. Levels without the discount are too low, and so safe to start from.
            undiscounted = model._replace(rows=model.rows._replace(top_grade=0))
            rough = self._scan(undiscounted, chunk, alpha, max_size, best).best
            best = np.maximum(best, rough * (1 + 1e-9) - 1e-9)
        return self._scan(model, chunk, alpha, max_size, best)

    def _scan(self, model: Model, chunk: Chunk, alpha: float, max_size: int, best: Floats) -> Scan:
        grams, freedom = self.moments.grams, self.moments.freedom
        steps, sets = most_columns(self.data, *chunk), 1 << len(chunk.varying)
        ledger = new_ledger(self.to_level(alpha), max_size, best, len(chunk.fixed), sets)
        workspace = (
            new_statistics(sets, grams.shape[1]),
            new_batch(self.data.starts, chunk.varying, steps),
            new_factor(grams, freedom, steps),
            new_factor(grams[WITHIN : WITHIN + 1], freedom[WITHIN : WITHIN + 1], steps),
            references := new_references(model.rows),
            new_memo(),
        )
        position, passes = 0, 1 + _CELLS_PER_CALL // self.data.values.size
        while position < ledger.accepted.size:
            position = scan_linear(model, *workspace, ledger, chunk.fixed, position, passes)
        # The brackets tried before a pass cost about as much again.
        extra_work = int(references.measured[0]) * (2 * self.pass_work + 1000)
        return Scan(ledger.accepted, ledger.best, extra_work)

    def to_pvalue(self, level: Floats) -> Floats:
        smallest = np.exp(level)
        return np.minimum(smallest * (3 - smallest * (3 - smallest)), 1.0)  # 1 - (1 - p)**3

    def to_level(self, pvalue: float) -> float:
        return math.log(-math.expm1(math.log1p(-pvalue) / PARTS))
