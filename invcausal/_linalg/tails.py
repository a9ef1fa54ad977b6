"""Upper tails of the F and chi-squared laws, as logarithms, and a memo that spares most of them.

scipy's versions would make every caller uncacheable.
"""

import math
from typing import Any

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._linalg.jit import inlined, kernel, routine

CHI_SQUARED = math.inf  # in place of the second degrees of freedom
LOG_ZERO = -745.2  # its exponential is 0.0


@routine
def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for n in range(1, 1_000_000):
        m = n // 2
        term = (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n))
        lower = 1 / (1 + term * lower)
        upper = 1 + term / upper
        value *= upper * lower
        if n % 2 and abs(upper * lower - 1) < 1e-15:
            break
    return value


@routine
def _log_gamma_tail(a: float, x: float) -> float:
    """By the power series below the mean, and by Legendre's continued fraction above it."""
    front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:
        term = total = 1 / a
        while term > 1e-17 * total:
            a += 1
            term *= x / a
            total += term
        return math.log1p(-math.exp(front) * total)
    value = upper = x + 1 - a
    lower = 0.0
    for n in range(1, 1_000_000):
        step = x + 2 * n + 1 - a
        lower = 1 / (step + n * (a - n) * lower)
        upper = step + n * (a - n) / upper
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return front - math.log(value)


@routine
def log_tail(statistic: float, df1: float, df2: float) -> float:
    """Log P(U / V > statistic) for chi-squared U and V, or log P(U > statistic) if df2 is inf.

    A test with no degrees of freedom has seen nothing, and its p-value is 1.
    """
    if df1 <= 0 or df2 <= 0 or not statistic > 0:
        return 0.0
    if statistic == math.inf:
        return -math.inf
    if df2 == CHI_SQUARED:
        return _log_gamma_tail(df1 / 2, statistic / 2)
    a, b, x = df2 / 2, df1 / 2, 1 / (1 + statistic)
    front = b * math.log(statistic) - (a + b) * math.log1p(statistic)
    front += math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    if x < (a + 1) / (a + b + 2):
        return front - math.log(a * _beta_fraction(a, b, x))
    return math.log1p(-math.exp(front) / (b * _beta_fraction(b, a, statistic * x)))


def log_tails(statistics: Any, df1: Any, df2: Any) -> Floats:
    """`log_tail` of arrays, which broadcast."""
    arguments = np.array(np.broadcast_arrays(statistics, df1, df2), float, order="C")
    tails = np.empty(arguments.shape[1:])
    _log_tails(arguments.reshape(3, -1), tails.reshape(-1))
    return tails


@kernel
def _log_tails(arguments: Floats, tails: Floats) -> None:
    for i in range(len(tails)):
        tails[i] = log_tail(arguments[0, i], arguments[1, i], arguments[2, i])


def new_memo(bits: int = 12) -> Floats:
    """Rows of (df1, df2, log_p, largest statistic known to pass, smallest known to fail)."""
    return np.full((1 << bits, 5), -1.0)


@inlined
def rejects(memo: Floats, statistic: float, df1: float, df2: float, log_p: float) -> bool:
    """Whether log_tail(statistic, df1, df2) <= log_p.

    The tail is monotone, so each evaluation narrows a bracket around the critical value, and
    soon nearly every statistic falls outside it.
    """
    key = np.float64(log_p + 0.7548776662 * df1 + 0.5698402909 * min(df2, 1e9)).view(np.uint64)
    slot = (key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & np.uint64(len(memo) - 1)
    if memo[slot, 0] != df1 or memo[slot, 1] != df2 or memo[slot, 2] != log_p:
        memo[slot, 0], memo[slot, 1], memo[slot, 2] = df1, df2, log_p
        memo[slot, 3], memo[slot, 4] = -math.inf, math.nan
    if statistic >= memo[slot, 4]:
        return True
    if statistic <= memo[slot, 3]:
        return False
    rejected = log_tail(statistic, df1, df2) <= log_p
    memo[slot, 4 if rejected else 3] = statistic
    return rejected
