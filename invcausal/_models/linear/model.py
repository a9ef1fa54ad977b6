"""The linear test: equal intercepts, slopes and residual spread in all environments."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import WITHIN
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._linalg.tails import new_memo
from invcausal._models.cells import Bounds
from invcausal._models.effects import most_columns
from invcausal._models.linear.explorer import LinearExplorer
from invcausal._models.linear.heavy_tails import describe_rows, discounts
from invcausal._models.linear.kurtosis import Allowances, new_references
from invcausal._models.linear.scan import examine_linear, new_grades, scan_linear
from invcausal._models.nested.model import WORK_PER_CALL, NestedModel, floors
from invcausal._models.nested.statistics import new_statistics
from invcausal._models.protocol import Chunk, Scan
from invcausal._models.records import new_records

LOG_SHARES = np.zeros(3)  # the three parts count alike
_DEAR_PASS = 200_000


class LinearModel(NestedModel):
    """Two F-tests and Bartlett's test, discounted for heavy tails and combined by Šidák's rule."""

    name = "linear"
    handles_sampling = False
    log_shares = LOG_SHARES

    @cached_property
    def least_variance(self) -> float:  # type: ignore[override]
        return floors(np.unique(self.data.y), self.moments, -1)[0]

    @cached_property
    def allowances(self) -> Allowances:
        rows = describe_rows(self.data, self.moments)
        discount = discounts(self.data.sizes, len(rows.gram), rows.step, rows.top_grade)
        return Allowances(rows, discount, self.least_variance, self.least_rss)

    def bounds(self) -> Bounds:
        return LinearExplorer(self, self.allowances)

    def pass_work(self, size: int = 0) -> float:
        return 0.25 * self.data.values.size + 3 * self.data.rows

    def examine(self, variables: Sequence[int]) -> tuple[float, Floats]:
        moments, allowances = self.moments, self.allowances
        log_p, grade, rank = examine_linear(
            allowances,
            new_statistics(1, LOG_SHARES),
            new_factor(moments.grams, moments.freedom, len(self.data.columns(variables))),
            new_references(allowances.rows),
            self.data.starts,
            np.array(variables, np.int64),
            np.empty(len(self.data.values)),
        )
        return log_p, allowances.discount[grade, rank]

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        allowances = self.allowances
        foreseen = len(chunk.fixed) * self.work(chunk.fixed.shape[1] // 2, len(chunk.varying))
        if len(chunk.varying) and self.pass_work() > max(foreseen / 20, _DEAR_PASS):
            # With so many rows, it pays to know the records roughly before measuring any
            # kurtosis. Log p-values without the discount are too low, and so safe to start from.
            undiscounted = allowances._replace(rows=allowances.rows._replace(top_grade=0))
            rough = self._scan(undiscounted, chunk, alpha, max_size, best, np.inf).best
            best = np.maximum(best, rough * (1 + 1e-9) - 1e-9)
        return self._scan(allowances, chunk, alpha, max_size, best, spare)

    def _scan(
        self,
        allowances: Allowances,
        chunk: Chunk,
        alpha: float,
        max_size: int,
        best: Floats,
        spare: float,
    ) -> Scan:
        grams, freedom = self.moments.grams, self.moments.freedom
        steps, sets = most_columns(self.data, *chunk), 1 << len(chunk.varying)
        records = new_records(self.to_log_p(alpha), max_size, best, len(chunk.fixed), sets)
        within = slice(WITHIN, WITHIN + 1)
        workspace = (
            new_statistics(sets, LOG_SHARES),
            new_batch(self.data.starts, chunk.varying, steps),
            new_factor(grams, freedom, steps),
            new_grades(sets, new_factor(grams[within], freedom[within], steps)),
            references := new_references(allowances.rows),
            new_memo(),
        )
        position, passes = 0, 1 + int(WORK_PER_CALL / self.pass_work())
        extra_work = 0.0
        while position < records.accepted.size and extra_work <= spare:
            position = scan_linear(allowances, *workspace, records, chunk.fixed, position, passes)
            # The brackets tried before a pass cost about as much again.
            extra_work = int(references.measured[0]) * (2 * self.pass_work() + 1000)
        return Scan(records.accepted, records.best, extra_work, position >= records.accepted.size)

    def to_pvalue(self, log_p: Floats) -> Floats:
        smallest = np.exp(log_p)
        return np.minimum(smallest * (3 - smallest * (3 - smallest)), 1.0)  # 1 - (1 - p)**3

    def to_log_p(self, pvalue: float) -> float:
        return math.log(-math.expm1(math.log1p(-pvalue) / len(LOG_SHARES)))
