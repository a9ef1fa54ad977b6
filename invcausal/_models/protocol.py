"""The protocol: what a search, a result and a diagnosis may ask of a model and of its bounds.

With it comes what several models share: a base for tests that read the rows for every set, the
checks for tests that need independent rows, and a greedy search that needs only the protocol.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from invcausal._budget import CALL_WORK
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.row_order import DETECTED
from invcausal._data.subsets import Subset, climb
from invcausal._linalg.batch import new_batch
from invcausal._linalg.least_squares import most_columns, new_factor
from invcausal._linalg.tails import LOG_ZERO
from invcausal._linalg.vectors import aligned
from invcausal._models.effects import ends_of, list_effects, new_intervals, widen_intervals
from invcausal._models.families import Family

LOWEST_LOG_P = -1e300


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

    def listed(self) -> Ints:
        """Every set as a row, with -1 in the place of a variable that it lacks.

        The highest bit comes first, so that neighbouring sets start alike and share their steps.
        """
        bits = np.arange(1 << len(self.varying))[:, None] >> np.arange(len(self.varying))[::-1] & 1
        subsets = np.tile(np.where(bits, self.varying[::-1], -1), (len(self.fixed), 1))
        return np.hstack([self.fixed.repeat(len(bits), axis=0), subsets])

    def most_columns(self, data: Problem) -> int:
        """The number of columns in the widest set."""
        return most_columns(data.starts, self.fixed) + int(data.widths[self.varying].sum())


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
        """The work for one row of a chunk, with so many variables fixed and varying."""

    def single_work(self, size: int) -> float:
        """The work of `log_p` for one set of this size, with the call from Python."""
        return 3 * CALL_WORK + self.work(size, 0)

    @abstractmethod
    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        """Test a chunk's sets of up to `max_size` variables, and improve on `best`.

        It gives up once it has done `spare` more work than was foreseen.
        """

    def bounds(self) -> "Bounds | None":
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
        return np.array([self.log_p(padded[padded >= 0].tolist()) for padded in sets])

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

    def least_squares_intervals(self, chunk: Chunk, accepted: Bools, reaches: Floats) -> Floats:
        """`intervals`, with the variances of plain least squares."""
        effects, steps = list_effects(self.data, self.moments), chunk.most_columns(self.data)
        intervals = new_intervals(effects, reaches)
        factor = new_factor(self.moments.grams[:1], self.moments.freedom[:1], steps)
        batch = new_batch(self.data.starts, chunk.varying, steps)
        widen_intervals(intervals, batch, factor, chunk.fixed, accepted)
        return ends_of(intervals, effects)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        """For each effect, the lowest and highest end of its intervals in the accepted sets.

        A model may give wider intervals in order to stay within `work`.
        """
        return self.least_squares_intervals(chunk, accepted, self.reaches(alpha))


def uncached(instance: object) -> dict[str, Any]:
    """An object's attributes, less the values of its cached properties."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


# --------------------------------------------------------------------------------------------------
# The terms in which a search and a model's bounds talk about many sets at once.
#
# A cell is an interval of sets, written as a state for each variable: in, out or free.
# --------------------------------------------------------------------------------------------------

OUT, FREE, IN = -1, 0, 1


class Quotas(NamedTuple):
    """A set may hold at most `limits[g]` of the variables in `groups[g]`."""

    groups: Bools
    limits: Ints


class Question(NamedTuple):
    """Is there a set in this cell, within the quotas, whose p-value is above alpha?"""

    cell: Ints
    quotas: Quotas
    alpha: float


class Finding(NamedTuple):
    """What a task brings back."""

    witness: Subset | None
    open_cells: list[Ints]
    work: float
    nodes: int


class Bounds(Protocol):
    """What a model offers in order to be searched without testing every set."""

    task_work: float  # a task may take this long, however little it is given
    node_work: float

    def prove(self, question: Question, cells: list[Ints], work: float, nodes: float) -> Finding:
        """Rule these cells out, last first, until a witness turns up or the work or nodes end."""

    def search_locally(
        self, question: Question, origins: Sequence[Bools], unwanted: Bools, seed: int, work: float
    ) -> Finding:
        """Look for a witness near these sets, with as few `unwanted` variables as may be."""

    def intervals(self, question: Question, work: float) -> Floats:
        """For each effect, the ends of an interval that allows for every set in question."""


# --------------------------------------------------------------------------------------------------
# Tests that go through the rows for every set.
# --------------------------------------------------------------------------------------------------


def log_of(pvalues: Floats) -> Floats:
    """Log p-values for plain p-values."""
    with np.errstate(divide="ignore"):
        return np.log(pvalues)


def lacking(sets: Ints, records: int) -> Bools:
    """Which records each set competes for: those of the variables it lacks, and the last."""
    lacks = np.ones((len(sets), records), bool)
    np.put_along_axis(lacks, sets, False, axis=1)
    lacks[:, -1] = True
    return lacks


class RowwiseModel(Model):
    """A test that gives the log p-value of each set in a list."""

    @abstractmethod
    def log_ps(self, sets: Ints) -> Floats:
        """The log p-values of these sets, each a row of variables padded with -1."""

    def listed_work(self, size: int) -> float:
        return self.work(size, 0)

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        log_ps = self.log_ps(chunk.fixed)
        found = np.where(lacking(chunk.fixed, len(best)), log_ps[:, None], -np.inf).max(axis=0)
        return Scan((log_ps > self.to_log_p(alpha))[:, None], np.maximum(best, found))

    @cached_property
    def standardised(self) -> Floats:
        """The columns on the scale of the moments, then y likewise, then a row of ones."""
        # Padding to whole cache lines keeps every row's vector loads aligned.
        columns, rows = self.data.values.shape
        values = aligned(columns + 1, -(-rows // 8) * 8)
        np.subtract(self.data.values, self.moments.center[:, None], out=values[:-1, :rows])
        values[:, rows:] = 0.0
        values[:-1] *= self.moments.scale[:, None]
        values[-1] = 1.0
        return values


# --------------------------------------------------------------------------------------------------
# For the tests that need independent rows of equal weight.
# --------------------------------------------------------------------------------------------------

_MOST_ABSORBED = 0.05
_ADVICE = "Use test='auto' or 'nonlinear'"


def as_plain_rows(data: Problem) -> Problem:
    """Refuse weights and dependence that the user declared. Of detected dependence, say so."""
    if data.weights is not None:
        raise ValueError(f"This test cannot allow for weights. {_ADVICE}.")
    if data.dependence is None:
        return data
    if not data.detected:
        raise ValueError(
            f"This test cannot allow for the dependence that cluster or time declares. {_ADVICE}, "
            "or pass cluster=False if the rows are independent."
        )
    note = f"{DETECTED} This test cannot allow for that, so it may reject the true set. {_ADVICE}."
    notes = tuple(note if earlier.startswith(DETECTED) else earlier for earlier in data.notes)
    return replace(data, dependence=None, notes=notes)


def require_few_controls(data: Problem) -> None:
    """Refuse controls that take so much of the noise that the residuals understate it."""
    if data.absorbed is not None and data.absorbed.mean() > _MOST_ABSORBED:
        raise ValueError(
            f"This test cannot allow for controls with {round(data.absorbed.sum()):,} levels and "
            f"columns in {data.rows:,} rows. {_ADVICE}."
        )


# --------------------------------------------------------------------------------------------------
# The greedy search for an invariant set.
# --------------------------------------------------------------------------------------------------


class Climber:
    """Climbs towards the highest p-value, and counts the work."""

    def __init__(self, model: Model, work: float) -> None:
        self.model, self.allowed, self.spent, self.tested = model, work, 0.0, 0

    def climb(
        self,
        start: Subset,
        neighbours: Callable[[Subset, float], list[Subset]],
        enough: float = math.inf,
    ) -> tuple[float, Subset]:
        """The last set, and its log p-value. `neighbours` is told both of the present set.

        Above `enough` it goes on to the best of any neighbours that are above that too.
        """
        reached, steps = LOWEST_LOG_P, 0

        def best_of(sets: list[Subset]) -> tuple[int, Subset]:
            nonlocal reached, steps
            best = self._records(sets, min(reached, enough))
            if best[-1] > min(reached, enough):
                reached, steps = float(best[-1]), steps + 1
            return steps, sets[0] if len(sets) == 1 else best_members(best, range(len(best) - 1))

        def near(subset: Subset) -> list[Subset]:
            return neighbours(subset, reached) if self.spent < self.allowed else []

        subset = climb(start, near, best_of)[1]
        return reached, subset

    def _records(self, sets: list[Subset], to_beat: float) -> Floats:
        model, size = self.model, len(sets[0])
        records = np.full(len(model.data.names) + 1, to_beat)
        scan = model.scan(Chunk.of([sorted(subset) for subset in sets]), 0.999, size + 2, records)
        self.spent += 4 * CALL_WORK + len(sets) * model.work(size, 0) + scan.extra_work
        self.tested += len(sets)
        return scan.best


def best_members(best: Floats, variables: Iterable[int]) -> Subset:
    """The best set, which holds just the variables that no set can lack and do as well."""
    return frozenset(j for j in variables if best[j] < best[-1])
