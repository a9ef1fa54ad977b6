"""The linear test: equal intercepts, slopes and residual spread in all environments."""

import math
from functools import cached_property

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.dataset import Dataset
from invcausal.data.moments import POOLED, WITHIN, Moments, leverages
from invcausal.invariance.base import Chunk, Scan, Test
from invcausal.invariance.effects import most_columns
from invcausal.kernels.batch import new_batch
from invcausal.kernels.factor import new_factor
from invcausal.kernels.kurtosis import Rows, new_references
from invcausal.kernels.ledger import new_ledger
from invcausal.kernels.linear import PARTS, Model, new_statistics, scan_linear
from invcausal.kernels.tails import new_memo

# The kernel comes back to Python, where Ctrl-C is heard, after reading this many cells of data.
_CELLS_PER_CALL = 200_000_000


class LinearTest(Test):
    """Two F-tests and Bartlett's test, discounted for heavy tails and combined by Šidák's rule."""

    name = "linear"
    most_varying = 11

    @cached_property
    def model(self) -> Model:
        rows = _rows(self.data, self.moments)
        total = self.moments.grams[POOLED, -1, -1]
        # Rounded values can agree by chance in a small environment; the law behind them still has
        # the variance of the rounding.
        resolution = np.diff(np.unique(self.data.values[-1])).min() * self.moments.scale[-1]
        return Model(
            rows=rows,
            discount=_discounts(self.data.sizes, len(rows.gram), rows.step, rows.top_grade),
            least_variance=max(resolution**2 / 12, 1e-13 * total / self.data.rows),
            least_rss=1e-13 * total,
        )

    def work(self, size: int, varying: int) -> float:
        per_fit = 60 + size * (len(self.data.values) / 4 + varying**2 / 2) + 15 * varying**2
        return (len(self.data.sizes) + 2) * (per_fit + 2 * 2**varying) + 10 * 2**varying

    def scan(self, chunk: Chunk, alpha: float, max_size: int, best: Floats) -> Scan:
        grams, freedom = self.moments.grams, self.moments.freedom
        steps, sets = most_columns(self.data, *chunk), 1 << len(chunk.varying)
        ledger = new_ledger(self.to_level(alpha), max_size, best, len(chunk.fixed), sets)
        workspace = (
            new_statistics(sets, grams.shape[1]),
            new_batch(self.data.starts, chunk.varying, steps),
            new_factor(grams, freedom, steps),
            new_factor(grams[WITHIN : WITHIN + 1], freedom[WITHIN : WITHIN + 1], steps),
            new_references(self.model.rows),
            new_memo(),
        )
        position, passes = 0, 1 + _CELLS_PER_CALL // self.data.values.size
        while position < ledger.accepted.size:
            position = scan_linear(self.model, *workspace, ledger, chunk.fixed, position, passes)
        return Scan(ledger.accepted, ledger.best)

    def to_pvalue(self, level: Floats) -> Floats:
        smallest = np.exp(level)
        return np.minimum(smallest * (3 - smallest * (3 - smallest)), 1.0)  # 1 - (1 - p)**3

    def to_level(self, pvalue: float) -> float:
        return math.log(-math.expm1(math.log1p(-pvalue) / PARTS))


def _rows(data: Dataset, moments: Moments) -> Rows:
    gram = moments.grams[WITHIN]
    spread = np.sqrt(np.diag(gram))
    inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    # The ridge is far below the rank tolerance, and the 2% covers what it takes off.
    ridged = gram * inverse * inverse[:, None] + 1e-12 * np.eye(len(gram))
    whitener = 1.01 * np.linalg.inv(np.linalg.cholesky(ridged)) * inverse
    leverage = np.minimum(leverages(data, moments, whitener), 1.0)
    informative = float(data.rows - (data.sizes == 1).sum())
    # A tenth of the relative spread of Bartlett's statistic, so rounding to it goes unnoticed.
    step = 0.1 * math.sqrt(2 / (len(data.sizes) - 1))
    top = float(leverage.max())
    return Rows(
        values=data.values,
        center=moments.center,
        scale=moments.scale,
        edges=data.edges,
        gram=gram,
        whitener=whitener,
        leverage=leverage,
        top_leverage=top,
        informative=informative,
        step=step,
        top_grade=math.ceil(math.log(max((informative * top - 1) / 2, 1)) / step),
    )


def _discounts(sizes: Ints, ranks: int, step: float, top_grade: int) -> Floats:
    """The factor on each statistic, by the kurtosis' grade and the rank of the set.

    With D = (kurtosis - 1) / 2, Bartlett's statistic is D times too large. An F statistic keeps
    its mean, but its variance is 1 + (D - 1) * w times too large, where w measures how unequal
    the rows' leverages are (Box and Watson's argument). Its factor takes the point 2.5 standard
    deviations out back to where it lies under Gaussian noise.
    """
    inflation = np.exp(step * np.arange(top_grade + 1))[:, None]
    n, times = np.unique(sizes, return_counts=True)
    rows, k = sizes.sum(), np.arange(ranks)
    own = np.minimum(k[:, None], n - 1)
    slopes = own @ times
    spare = np.maximum(rows - len(sizes) - slopes, 1)
    # An environment's squared leverages, on average, if the columns have tails like the noise's.
    heavy = (2 * inflation + 1) / (n + 2 * inflation) * times @ own.T
    unequal_slopes = heavy + own * (own - 1) / (n + 2) @ times - slopes**2 / rows
    unequal_means = times @ (1 / n) - len(sizes) ** 2 / rows

    def factor(unequal: Floats, df1: Ints, df2: Ints) -> Floats:
        w = np.clip(unequal * (1 / df1 + 1 / df2), 0, 1)
        reach = 2.5 * np.sqrt(2 / df1 + 2 / df2)
        return (1 + reach) / (1 + reach * np.sqrt(1 + (inflation - 1) * w))

    return np.stack(
        np.broadcast_arrays(
            factor(unequal_means, np.array(len(sizes) - 1), np.maximum(rows - len(sizes) - k, 1)),
            factor(unequal_slopes, np.maximum(slopes - k, 1), spare),
            1 / inflation,
        ),
        axis=-1,
    )
