"""The protocol: what a search, a result and a diagnosis may ask of a model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._linalg.tails import LOG_ZERO
from invcausal._models.caching import uncached
from invcausal._models.cells import Bounds
from invcausal._models.effects import list_effects, most_columns
from invcausal._models.families import Family
from invcausal._models.intervals import ends_of, new_intervals, widen_intervals
from invcausal._models.plain_rows import as_plain_rows, require_few_controls

LOWEST_LOG_P = -1e300
_CALL_WORK = 2e5


class Chunk(NamedTuple):
    """Sets to test: each row of `fixed`, with every subset of `varying`.

    Set (b, s) holds the variables in row b, up to the first -1, and varying[i] for each bit i of s.
    """

    fixed: Ints
    varying: Ints

    @classmethod
    def of(cls, sets: Sequence[Sequence[int]]) -> "Chunk":
        """Just these sets."""
        fixed = np.full((len(sets), max(map(len, sets), default=0)), -1, np.int64)
        for row, variables in zip(fixed, sets, strict=True):
            row[: len(variables)] = variables
        return cls(fixed, np.empty(0, np.int64))

    def holds(self, variables: int) -> tuple[Bools, Bools]:
        """The members of each row of `fixed`, and of each subset of `varying`."""
        rows = np.zeros((len(self.fixed), variables + 1), bool)
        np.put_along_axis(rows, self.fixed, True, axis=1)
        subsets = np.zeros((1 << len(self.varying), variables), bool)
        for bit, variable in enumerate(self.varying.tolist()):
            subsets.reshape(-1, 2, 1 << bit, variables)[:, 1, :, variable] = True
        return rows[:, :-1], subsets


class Scan(NamedTuple):
    """The outcome of a chunk."""

    accepted: Bools  # (rows of fixed, subsets of varying)
    best: Floats  # the best log p-value of a set without each variable, and last of any set
    extra_work: float = 0.0  # beyond what Model.work foresaw
    complete: bool = True  # if not, the sets that were not reached count as rejected


class Model(ABC):
    """One law of y given a set of variables, and a test that it holds in every environment.

    A model must give `work` and `scan`. It may give `bounds`, and its own residuals and intervals.
    Sets are compared by `log_p`, a logarithm that rises with the p-value and does not saturate.
    """

    name: str
    linear = True  # in the variables as given, so that they have coefficients
    sees_spread = True  # whether a change in the noise's variance alone rejects a set
    caveat = ""  # why the test may reject a set for which no environment stands out
    handles_sampling = True  # whether it allows for weights, and for dependent rows
    most_varying = 0  # how many variables of a chunk may vary

    def __init__(self, data: Problem, family: Family) -> None:
        self.family = family
        self._hold(data)

    @property
    def absorbs_controls(self) -> bool:
        """Whether `data` has the controls partialled out. If not, the model must fit them."""
        return self.family.additive

    def _hold(self, data: Problem) -> None:
        data = data if self.handles_sampling else as_plain_rows(data)
        self.given = data  # with its controls, for a refit or a change of columns
        self.data = without_controls(data) if self.absorbs_controls else data
        if not self.handles_sampling:
            require_few_controls(self.data)

    @cached_property
    def moments(self) -> Moments:
        return compute_moments(self.data)

    def on(self, data: Problem, moments: Moments | None = None) -> Self:
        """The same model on other data, whose moments may be known already."""
        other = copy(self)
        other.__dict__ = uncached(self)
        other._hold(data)
        if moments is not None:
            other.moments = moments
        return other

    @abstractmethod
    def work(self, size: int, varying: int) -> float:
        """The work for one row of a chunk, in nanoseconds of a typical core.

        It is a formula, not a timing, so that a budget ends at the same point on every machine.
        """

    def single_work(self, size: int) -> float:
        """The work of `log_p` for one set of this size, with the call from Python."""
        return _CALL_WORK + self.work(size, 0)

    @abstractmethod
    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        """Test a chunk's sets of up to `max_size` variables, and improve on `best`.

        It gives up once it has done `spare` more work than was foreseen.
        """

    def bounds(self) -> Bounds | None:
        """Fresh bounds, with which a search need not test every set; None if there are none."""
        return None

    @property
    def linear_gaussian(self) -> bool:
        """Whether y is a linear function of the variables plus noise, as in the shift model."""
        return self.linear and self.family.additive

    @property
    def comparisons(self) -> int:
        """How many partial tests a log p-value is the lowest of, for Bonferroni's rule."""
        return 1

    def to_pvalue(self, log_p: Floats) -> Floats:
        return np.minimum(self.comparisons * np.exp(log_p), 1.0)

    def to_log_p(self, pvalue: float) -> float:
        return math.log(pvalue / self.comparisons)

    def no_records(self) -> Floats:
        """`best` before any set is seen."""
        return np.full(len(self.data.names) + 1, LOG_ZERO)

    def log_p(self, variables: Sequence[int]) -> float:
        """The log p-value of one set."""
        best = np.full(len(self.data.names) + 1, np.inf)
        best[-1] = LOWEST_LOG_P
        return float(self.scan(Chunk.of([variables]), 0.5, len(variables), best).best[-1])

    def log_ps(self, sets: Ints) -> Floats:
        """The log p-values of these sets, each a row of variables padded with -1."""
        return np.array([self.log_p(own[own >= 0].tolist()) for own in sets])

    def listed_work(self, size: int) -> float:
        """The work of `log_ps` for each set of this size."""
        return self.single_work(size)

    def pvalue(self, variables: Sequence[int]) -> float:
        """The p-value of one set."""
        return float(self.to_pvalue(np.array(self.log_p(variables))))

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        """The pooled fit's residuals, and their variances up to a common factor."""
        return self.moments.residuals(self.data, variables), np.ones(self.data.rows)

    def quantiles(self, alpha: float, df: Floats) -> Floats:
        """How many standard errors an interval reaches, at these residual degrees of freedom."""
        from scipy.special import stdtrit

        if self.data.dependence is not None:
            df = np.minimum(df, self.data.dependence.freedom)
        return stdtrit(np.maximum(df, 1), 1 - alpha / 4)

    def reaches(self, alpha: float) -> Floats:
        """For each rank of the pooled fit, the squared quantile over the residual df."""
        df = self.moments.freedom[POOLED] - np.arange(len(self.data.values), dtype=float)
        return np.where(df > 0, self.quantiles(alpha, df) ** 2 / np.maximum(df, 1), np.inf)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        """For each effect, the lowest and highest end of its intervals in the accepted sets.

        A model may give wider intervals in order to stay within `work`.
        """
        effects, steps = list_effects(self.data, self.moments), most_columns(self.data, *chunk)
        intervals = new_intervals(effects, self.reaches(alpha))
        factor = new_factor(self.moments.grams[:1], self.moments.freedom[:1], steps)
        batch = new_batch(self.data.starts, chunk.varying, steps)
        widen_intervals(intervals, batch, factor, chunk.fixed, accepted)
        return ends_of(intervals, effects)
