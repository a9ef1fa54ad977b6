"""How the linear test allows for the kurtosis of the noise."""

import math

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import WITHIN, Moments, within_blocks
from invcausal._data.problem import Problem
from invcausal._models.linear.fourth_moments import bound_fourth_moments
from invcausal._models.linear.kurtosis import Rows


def describe_rows(data: Problem, moments: Moments) -> Rows:
    """What the kernels need to measure and bound a residual's kurtosis."""
    gram = moments.grams[WITHIN]
    correlation, inverse = moments.correlation(WITHIN)
    # The ridge is far below the rank tolerance, and the 2% covers what it takes off.
    ridged = correlation + 1e-12 * np.eye(len(gram))
    whitener = 1.01 * np.linalg.inv(np.linalg.cholesky(ridged)) * inverse
    white = (whitener @ block for block in within_blocks(data, moments))
    leverage = np.minimum(np.concatenate([np.einsum("ji,ji->i", z, z) for z in white]), 1.0)
    informative = float(data.rows - (data.sizes == 1).sum())
    step, top = grade_step(len(data.sizes)), float(leverage.max())
    return Rows(
        values=data.values,
        center=moments.center,
        scale=moments.scale,
        means=moments.means,
        edges=data.edges,
        gram=gram,
        whitener=whitener,
        leverage=leverage,
        top_fourth=top,
        informative=informative,
        step=step,
        top_grade=grade_above(informative * top, step),
    )


def tighten(rows: Rows, data: Problem, moments: Moments) -> Rows:
    """The same, with a bound on all residuals' kurtosis that is far lower, and far dearer."""
    white = np.hstack([rows.whitener @ block for block in within_blocks(data, moments)])
    top = min(bound_fourth_moments(white), rows.top_fourth)
    return rows._replace(top_fourth=top, top_grade=grade_above(rows.informative * top, rows.step))


def grade_step(environments: int) -> float:
    """A tenth of the relative spread of Bartlett's statistic, so rounding to it goes unnoticed."""
    return 0.1 * math.sqrt(2 / (environments - 1))


def grade_above(kurtosis: float, step: float) -> int:
    """The lowest grade that stands for at least this kurtosis."""
    return math.ceil(math.log(max((kurtosis - 1) / 2, 1)) / step)


def discounts(sizes: Ints, ranks: int, step: float, top_grade: int) -> Floats:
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
