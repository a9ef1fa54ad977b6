"""Tests that compare three nested least-squares fits, and their scan over many sets.

The fits have one intercept; an intercept for each environment; and each environment on its own.
The intercepts' part of a test compares the first two, and the slopes' part the last two. A third
part, for the linear test, compares the environments' variances.

All these statistics come from the moments. Each is then multiplied by a discount of at most 1,
which allows for noise that is not Gaussian and steady. Only the discounts need the rows.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from invcausal._budget import CALL_WORK, SECOND, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.least_squares import Factor
from invcausal._linalg.tails import CHI_SQUARED, log_tail, log_tails
from invcausal._linalg.vectors import log
from invcausal._models.protocol import Chunk, Model, Scan, lacking

INTERCEPTS, SLOPES, SPREAD = 0, 1, 2
WORK_PER_CALL = SECOND / 5  # on the rows, before a kernel comes back to Python


class Statistics(NamedTuple):
    """The fits of some sets, and their statistics before any discount."""

    rss: Floats  # (fits, sets)
    ranks: Floats
    log_shares: Floats  # by part: its p-value is divided by its share before the parts compare
    value: Floats  # (parts, sets), as `log_tail` takes them
    df1: Floats
    df2: Floats
    noise: Floats  # (parts, sets): the RSS of the larger fit, by which `value` was divided


def new_statistics(rss: Floats, ranks: Floats, log_shares: Floats) -> Statistics:
    """For fits that are there already, or that a kernel will put in `rss` and `ranks`."""
    return Statistics(rss, ranks, log_shares, *np.empty((4, len(log_shares), rss.shape[1])))


def statistics_for_one(fits: int, log_shares: Floats) -> Statistics:
    """For a kernel that takes one set at a time, by `compare_placed_set`."""
    return new_statistics(np.empty((fits, 1)), np.empty((fits, 1)), log_shares)


@kernel
def compare_fits(statistics: Statistics, freedom: Ints, least_rss: float) -> None:
    """Form the two F statistics. Below `least_rss`, a sum of squares is rounding."""
    rss, ranks, _, value, df1, df2, noise = statistics
    for s in range(rss.shape[1]):
        separate_rss, separate_df = 0.0, 0.0
        for fit in range(SEPARATE, len(rss)):
            df = freedom[fit] - ranks[fit, s]
            separate_rss += rss[fit, s] if df > 0 and rss[fit, s] > 0 else 0.0
            separate_df += df
        within_df = freedom[WITHIN] - ranks[WITHIN, s]
        noise[INTERCEPTS, s] = abs(rss[WITHIN, s]) + least_rss
        value[INTERCEPTS, s] = (rss[POOLED, s] - rss[WITHIN, s]) / noise[INTERCEPTS, s]
        df1[INTERCEPTS, s] = freedom[POOLED] - ranks[POOLED, s] - within_df
        df2[INTERCEPTS, s] = within_df
        noise[SLOPES, s] = separate_rss + least_rss
        value[SLOPES, s] = (rss[WITHIN, s] - separate_rss) / noise[SLOPES, s]
        df1[SLOPES, s], df2[SLOPES, s] = within_df - separate_df, separate_df


@routine
def compare_spreads(statistics: Statistics, freedom: Ints, least_variance: float) -> None:
    """Form Bartlett's statistic. No variance counts as less than `least_variance`."""
    for s in range(statistics.rss.shape[1]):
        contrasts, total_df, squares, logs, reciprocals = -1, 0.0, 0.0, 0.0, 0.0
        for fit in range(SEPARATE, len(freedom)):
            df = freedom[fit] - statistics.ranks[fit, s]
            if df > 0:  # an environment that is fitted exactly says nothing of the spread
                variance = max(statistics.rss[fit, s] / df, least_variance)
                contrasts = contrasts + 1
                total_df = total_df + df
                reciprocals = reciprocals + 1 / df
                squares, logs = squares + df * variance, logs + df * log(variance)
        correction = 1 + (reciprocals - 1 / total_df) / (3 * contrasts)
        statistics.value[SPREAD, s] = (total_df * log(squares / total_df) - logs) / correction
        statistics.df1[SPREAD, s], statistics.df2[SPREAD, s] = contrasts, CHI_SQUARED


@routine
def compare_placed_set(
    statistics: Statistics, factor: Factor, steps: int, target: int, least_rss: float
) -> None:
    """`compare_fits` for the regression of one column on a factor's first pivots."""
    for fit in range(len(factor.grams)):
        statistics.rss[fit, 0] = factor.left[steps, fit, target]
        statistics.ranks[fit, 0] = factor.rank[steps, fit]
    compare_fits(statistics, factor.freedom, least_rss)


@inlined
def part_log_p(statistics: Statistics, part: int, discount: float, s: int) -> float:
    """The log p-value of one part of set `s`, with its statistic times `discount`."""
    value, df1, df2 = statistics.value[part, s], statistics.df1[part, s], statistics.df2[part, s]
    return log_tail(value * discount, df1, df2) - statistics.log_shares[part]


def part_log_ps(statistics: Statistics, part: int, discounts: Floats | float = 1.0) -> Floats:
    """The same for all the sets."""
    value, df1, df2 = statistics.value[part], statistics.df1[part], statistics.df2[part]
    return log_tails(value * discounts, df1, df2) - statistics.log_shares[part]


def rounding_floors(distinct: Floats, moments: Moments, column: int) -> tuple[float, float]:
    """The least variance and the least sum of squares for a column with these sorted values.

    Rounded values can agree by chance in a small environment; the law behind them still has the
    variance of the rounding.
    """
    least_rss = 1e-13 * float(moments.grams[POOLED, column, column])
    resolution = float((np.diff(distinct) * moments.scale[column]).min(initial=1))
    return max(resolution**2 / 12, least_rss / float(moments.freedom[POOLED] + 1)), least_rss


class Examined(NamedTuple):
    """What the rows said of some sets."""

    log_ps: Floats
    discounts: Floats  # by part, of the last set
    passes: int  # through the rows


# For some sets, a lower and an upper bound on each one's log p-value.
Bracket = Callable[[Ints], tuple[Floats, Floats]]


class NestedModel(Model):
    """A test of nested fits. It reads the rows for as few sets as may be."""

    most_varying = 11
    log_shares: Floats  # as in Statistics
    least_variance = 0.0  # matters only to the spread's part

    @cached_property
    def least_rss(self) -> float:
        """Below this, a sum of squares is rounding."""
        return rounding_floors(np.empty(0), self.moments, -1)[1]

    @abstractmethod
    def examine(self, sets: Ints, floors: Floats) -> Examined:
        """Test each set. A log p-value at or below its floor may be overstated, up to that."""

    def brackets(self, sets: int, size: int) -> list[Bracket]:
        """Those that pay for so many sets of about this size, the cheapest first."""
        return []

    @abstractmethod
    def pass_work(self, size: int) -> float:
        """Of taking one discount from the rows, for a set of this size."""

    def most_noise(self, smallest: Bools, largest: Bools) -> float:
        """For all sets between these two: no estimate varies more than least squares says it would
        with this RSS. It is 0 where the intervals are those of least squares."""
        return 0.0

    def log_p(self, variables: Sequence[int]) -> float:
        return float(self.log_ps(Chunk.of([variables]).fixed)[0])

    def log_ps(self, sets: Ints) -> Floats:
        return self.examine(sets, np.full(len(sets), -np.inf)).log_ps

    def fitting_work(self, size: int) -> float:
        """Of one set's statistics, if it differs from the set before it in one variable."""
        return step_work(len(self.data.values), self.columns_in(size), len(self.moments.grams))

    def listed_work(self, size: int) -> float:
        return self.fitting_work(size) + 2 * self.pass_work(size)

    def single_work(self, size: int) -> float:
        return 3 * CALL_WORK + size * self.fitting_work(size) + 2 * self.pass_work(size)

    def columns_in(self, size: int) -> int:
        """About how many columns a set of this size has."""
        return round(len(self.data.owners) * min(size / max(len(self.data.names), 1), 1))

    def foreseen_passes(self, sets: int, size: int) -> int:
        """How many passes through the rows `work` has allowed for, in a scan of so many sets."""
        return 0

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        """Bracket every set's log p-value, and read the rows only where that leaves a doubt."""
        sets = chunk.listed()
        sizes = np.count_nonzero(sets >= 0, axis=1)
        known = _LogPBounds(sets, self.to_log_p(alpha), best)
        doubtful, size = np.flatnonzero(sizes <= max_size), round(sizes.mean())
        brackets = self.brackets(len(doubtful), size)
        passes, pass_work = -self.foreseen_passes(len(doubtful), size), self.pass_work(size)

        def read_rows(places: Ints) -> int:
            floors = known.floors(places)
            log_ps, _, used = self.examine(sets[places], floors)
            known.narrow(places, np.where(log_ps > floors, log_ps, -np.inf), log_ps)
            return used

        for number, bracket in enumerate(brackets):
            known.narrow(doubtful, *bracket(sets[doubtful]))
            if number == 0:  # early records settle most sets before the dearer brackets
                passes += read_rows(known.favourites(known.in_doubt(doubtful)))
            doubtful = known.in_doubt(doubtful)

        # The most hopeful sets go first. Python hears Ctrl-C between two rounds.
        doubtful, length = doubtful[np.argsort(-known.high[doubtful], kind="stable")], 8
        while len(doubtful) and passes * pass_work <= spare:
            most = min(WORK_PER_CALL, spare - passes * pass_work) / self.listed_work(size)
            length = min(2 * length, int(most) + 1)
            passes += read_rows(np.sort(doubtful[:length]))
            doubtful = known.in_doubt(doubtful[length:]) if brackets else doubtful[length:]
        accepted = (known.low > known.cut).reshape(len(chunk.fixed), -1)
        return Scan(accepted, known.best, max(passes, 0) * pass_work, not len(doubtful))


class _LogPBounds:
    """Bounds on each set's log p-value, and the records that they prove.

    Two things are asked of a set: whether it is accepted, and whether it sets a record for one of
    the variables that it lacks.
    """

    def __init__(self, sets: Ints, cut: float, best: Floats) -> None:
        self.cut, self.best = cut, best
        self.low, self.high = np.full(len(sets), -np.inf), np.full(len(sets), np.inf)
        self._lacks = lacking(sets, len(best)).T.copy()

    def narrow(self, places: Ints, low: Floats, high: Floats) -> None:
        """Take in new bounds for the sets at these places."""
        self.low[places] = np.maximum(self.low[places], low)
        self.high[places] = np.minimum(self.high[places], high)
        found = np.where(self._lacks.take(places, axis=1), low, -np.inf)
        self.best = np.maximum(self.best, found.max(axis=1, initial=-np.inf))

    def floors(self, places: Ints) -> Floats:
        """What each set's log p-value must exceed, in order to change anything."""
        to_beat = np.where(self._lacks.take(places, axis=1), self.best[:, None], np.inf).min(axis=0)
        return np.where(self.low[places] > self.cut, to_beat, np.minimum(to_beat, self.cut))

    def in_doubt(self, places: Ints) -> Ints:
        """Those that may still change something."""
        return places[self.high[places] > self.floors(places)]

    def favourites(self, places: Ints) -> Ints:
        """For each record, the one with the highest upper bound."""
        highs = np.where(self._lacks.take(places, axis=1), self.high[places], -np.inf)
        return places[np.unique(highs.argmax(axis=1))] if len(places) else places
