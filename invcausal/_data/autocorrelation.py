"""Whether the entries of a series depend on those before them, and how far back.

Steps in a series' level can be found and removed first, so that they do not pass for dependence.
"""

import math

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.gram import regress
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, best_by, climb, flips

SIGN = 1.9  # a normal deviate: enough of a sign of dependence where it is expected anyway
FEW_PARTS = 10  # independent ones: fewer tell little of a variance
_WINDOWS = (2, 8, 32)
_LEAST_RATIO = 1.1  # dependence that adds less to a variance does no harm
_MOST_BANDWIDTH = (
    20  # lags, for each unit of the design effect: a faint drift does not get them all
)
_AMPLE_PARTS = 100  # with so many independent parts, a longer reach costs next to nothing


def tamed(data: Problem, columns: Floats) -> Floats:
    """On one scale in every environment, and without outliers, so that no few rows decide."""
    sizes = np.add.reduceat(np.abs(columns), data.edges[:-1], axis=1)
    sizes[sizes < 1e-9 * sizes.max(axis=1, keepdims=True) + 1e-12] = np.inf
    tamed = np.clip(columns * np.repeat(data.sizes / sizes, data.sizes, axis=1), -2.5, 2.5)
    return data.centred(tamed)


def evidence_of_dependence(series: Floats) -> Floats:
    """For each series, by how many standard errors its moving sums vary too much."""
    length = series.shape[1]
    squares, evidence = np.einsum("si,si->s", series, series) + 1e-300, np.zeros(len(series))
    # Where few entries are far from zero, a few neighbours can make up the whole sum.
    powers = series * series
    sparse = length * np.einsum("si,si->s", powers, powers) / (squares**2 + 1e-300) / 3
    running = np.cumsum(series, axis=1)
    for window in (w for w in _WINDOWS if 4 * w <= length):
        sums = running[:, window:] - running[:, :-window]
        ratio = np.einsum("si,si->s", sums, sums) / (window * squares) * length / sums.shape[1]
        variance = 2 * (2 * window - 1) * (window - 1) / (3 * window * length)
        variance *= np.maximum(sparse, 1)
        # The cube root makes a scaled chi-squared nearly normal (Wilson and Hilferty).
        deviate = (np.cbrt(ratio) - 1 + variance / 9) * 3 / np.sqrt(variance)
        evidence = np.maximum(evidence, deviate * (ratio > _LEAST_RATIO))
    return evidence


def threshold(deviate: float, series: int) -> float:
    """The normal deviate that is as unlikely in any of so many series as this one is in one."""
    return math.sqrt(deviate**2 + 2 * math.log(max(series, 1)))


def choose_lags(series: Floats, likeness: float = 1.0) -> int:
    """How many lags Bartlett's weights should reach over, for the most persistent series.

    They miss a share of the variance of about the mean lag of the correlations, over that reach.
    The cube root balances this against the estimate's noise, as in Andrews (1991).

    A long reach costs power. So it is given only as far as the dependence can sway a test, which
    takes a `likeness` of neighbours in the test's contrast too. A slow drift does little harm if
    the environments' rows are mixed.
    """
    length, lags = series.shape[1], 0.0
    for dependent in series[evidence_of_dependence(series) > threshold(SIGN, len(series))]:
        spectrum = np.abs(np.fft.rfft(dependent, 2 << length.bit_length())) ** 2
        covariances = np.fft.irfft(spectrum)[: length // 2]
        correlations = _leading(covariances[1:] / covariances[0])
        mean_lag = np.average(np.arange(1, len(correlations) + 1), weights=correlations)
        reach = mean_lag * max(1.5 * (length / mean_lag) ** (1 / 3), 6)
        needed = _MOST_BANDWIDTH * (1 + 2 * correlations.sum() * likeness)
        lags = max(lags, min(reach, max(needed, length / _AMPLE_PARTS)))
    return min(round(lags), length // 4)


def _leading(correlations: Floats) -> Floats:
    """The correlations from lag 1 until their sum stops growing, with none below zero."""
    totals = np.cumsum(correlations)
    lags = np.arange(1, len(totals) + 1)
    # The sum has stopped if going half as far again, and two lags more, does not add to it.
    ahead = totals[np.minimum(lags * 3 // 2 + 1, len(totals) - 1)]
    stopped = np.append(ahead[:-1] <= totals[:-1], True)
    return np.maximum(correlations[: np.argmax(stopped) + 1], 1e-300)


def caution(dependence: Dependence) -> str:
    """A warning if the independent parts of the data are very few."""
    parts = round(dependence.size / (dependence.lags + 1))
    if parts >= FEW_PARTS:
        return ""
    return f"That leaves about {parts} independent parts, so the tests have little power."


# --------------------------------------------------------------------------------------------------
# Lasting changes in the level of a series, told apart from its slow drift.
#
# A step makes a series look persistent. If the tests allowed for that, the very change that they
# look for would blind them.
# --------------------------------------------------------------------------------------------------

_MOST_STEPS = 8
_MOST_CHOSEN = 20
_SHORTEST_SHARE = 1 / 24  # of the series, between two steps
_LOOKBACKS = (1, 4, 16, 64)


def remove_steps(columns: Floats, times: Ints) -> int:
    """Take each column's level at each time from it, in place. Returns the most levels in one."""
    sizes, most = np.bincount(times), 1
    for column in columns:
        levels = _levels(np.bincount(times, column) / sizes)
        column -= levels[times]
        most = max(most, int(np.count_nonzero(np.diff(levels))) + 1)
    return most


def steadiest_residuals(columns: Floats, variables: int, times: Ints) -> Floats:
    """For each column after the `variables`, its residual on those that leave it the steadiest.

    A slow drift in the noise can pass for steps, and be removed with them. But the true set's
    residual has no real steps, so it needs none removed.
    """
    size = int(times.max()) + 1
    sums = independent_sums(Dependence(times, size, round(size * _SHORTEST_SHARE)), columns)
    gram, slow = columns @ columns.T, sums @ sums.T
    weights = [
        _steadiest(gram, slow, variables, target) for target in range(variables, len(columns))
    ]
    return np.array(weights) @ columns


def _steadiest(gram: Floats, slow: Floats, variables: int, target: int) -> Floats:
    """The residual's weights. One column at a time enters or leaves, while that helps."""

    def steadiness(chosen: Subset) -> float:
        weights = regress(gram, sorted(chosen), target)[0]
        return -float(weights @ slow @ weights / (weights @ gram @ weights + 1e-12))

    def neighbours(chosen: Subset) -> list[Subset]:
        return flips(chosen, range(variables)) if len(chosen) < _MOST_CHOSEN else []

    return regress(gram, sorted(climb(frozenset(), neighbours, best_by(steadiness))[1]), target)[0]


def _levels(series: Floats) -> Floats:
    """The level at each time. A step counts if it makes the next value much easier to predict."""
    length, cuts = len(series), [0, len(series)]
    shortest = max(round(length * _SHORTEST_SHARE), 4)
    best, least = series, math.inf
    for steps in range(_MOST_STEPS + 1):
        sizes = np.diff(cuts)
        levels = np.repeat(np.add.reduceat(series, cuts[:-1]) / sizes, sizes)
        # Schwarz's criterion: a step has a place and a size.
        cost = length * math.log(_prediction_error(series - levels)) + 2 * steps * math.log(length)
        if cost < least:
            best, least = levels, cost
        if (cut := _best_cut(series - levels, cuts, shortest)) is None:
            break
        cuts = sorted([*cuts, cut])
    return best


def _best_cut(left: Floats, cuts: list[int], shortest: int) -> int | None:
    """Where one more step explains most of what the others left; None if there is no room."""
    sizes = np.diff(cuts)
    before = np.arange(1, len(left) + 1) - np.repeat(cuts[:-1], sizes)
    after = np.repeat(sizes, sizes) - before
    gains = np.cumsum(left) ** 2 * (before + after) / np.maximum(before * after, 1)
    gains[np.minimum(before, after) < shortest] = 0.0
    return int(gains.argmax()) + 1 if gains.any() else None


def _prediction_error(series: Floats) -> float:
    """The squared error in predicting each value from means of the last few, and of many."""
    running = np.cumsum(np.append(0, series[:-1]))
    past = np.array([running - np.append(np.zeros(n), running)[: len(series)] for n in _LOOKBACKS])
    slopes = np.linalg.lstsq(past @ past.T, past @ series)[0]
    return float(np.sum((series - slopes @ past) ** 2)) + 1e-300
