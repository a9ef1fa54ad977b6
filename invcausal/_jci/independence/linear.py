"""Conditional independence among variables and contexts: what FCI needs, and the linear test."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtri

from invcausal._budget import CALL_WORK, product_work, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import SEPARATE, WITHIN, Moments, counted_as, merge_moments
from invcausal._data.problem import Problem, offsets
from invcausal._jci.contexts import System
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import Factor, new_factor, place
from invcausal._linalg.tails import CHI_SQUARED, log_tail, log_tails, new_memo, rejects
from invcausal._linalg.vectors import log
from invcausal._models.linear import ComparedCells, compare_cells, new_cells
from invcausal._models.nested_fits import rounding_floors
from invcausal._models.protocol import uncached

_KEPT_CELLS = 20_000_000  # of the Gram matrices that are kept for the next batch


class Independence(ABC):
    """A test of whether two nodes are independent given others.

    If the contexts are `exogenous`, all of them are given besides those listed. That never opens
    a path, and it spares the search their subsets.
    """

    name: str
    guided = False  # whether the search may start from the shift model's graph

    def __init__(self, system: System, exogenous: bool) -> None:
        self.system, self.exogenous = system, exogenous
        self._kept: dict[Any, Any] = {}  # whatever spares work on later questions

    def misfits(self, edges: Bools) -> Bools:
        """The nodes that a linear fit on their parents in this graph does not suit."""
        return np.zeros(len(self.system.names), bool)

    def on(self, system: System) -> Self:
        """The same test on other rows."""
        other = copy(self)
        other.system = system
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out all that was computed from the rows."""
        return uncached(self) | {"_kept": {}}

    @abstractmethod
    def work(self, tests: int, size: int, contexts: int) -> float:
        """The work of so many tests given `size` nodes, drawn from a pool with so many contexts."""

    @abstractmethod
    def log_ps(self, questions: Ints, floor: float) -> Floats:
        """For each row of nodes (a, b, given..., -1...), the logarithm of a p-value.

        It is NaN if the data cannot tell. One under `floor` need only be under `floor`.
        """

    def given_contexts(self, a: int, b: int, listed: list[int]) -> list[int]:
        """The contexts that a question gives, as nodes."""
        contexts = range(self.system.variables, len(self.system.names))
        return [c for c in contexts if c not in (a, b) and (self.exogenous or c in listed)]


class Columns(NamedTuple):
    """The columns that stand for the variables. A variable that is given is given with all."""

    data: Problem
    moments: Moments
    tested: Ints  # by variable: how many of its first columns are tested
    bends: Bools  # whether the last of those is a bend, which is never the response


class SplitStratum(NamedTuple):
    """One stratum, split by the values of the context under test."""

    moments: Moments
    cells: ComparedCells


class LinearIndependence(Independence):
    """Tests within each stratum of the contexts that are given.

    Two variables are tested by their partial correlation. A variable and a context are tested as
    `LinearModel` does: for a change of intercept, slopes or spread with the context's value.
    """

    name = "linear"

    @cached_property
    def columns(self) -> Columns:
        data = self.system.data
        return Columns(data, self.system.moments, data.widths, np.zeros(len(data.names), bool))

    def work(self, tests: int, size: int, contexts: int) -> float:
        fits, columns = len(self.system.data.sizes), len(self.columns.data.values)
        designs = sum(math.comb(contexts, given) for given in range(1, min(size, contexts) + 1))
        setups, steps = min(tests, designs * (1 + contexts)), size * columns / self.system.variables
        setup = 5 * CALL_WORK + product_work(25 * fits * columns**2)
        # Neighbouring questions share nearly all their steps.
        return setups * setup + tests * step_work(columns / 15, steps**2, 2 + fits / 3)

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        if (worth := self.system.worth) is None:
            return self._log_ps(questions, floor)
        grades, log_ps = worth.of_pairs(questions[:, :2]), np.empty(len(questions))
        for grade in np.unique(grades).tolist():
            if grade not in self._kept:
                moments = counted_as(self.columns.moments, worth.rows[grade])
                counted = copy(self)
                counted.columns = self.columns._replace(moments=moments)
                self._kept[grade] = counted
            log_ps[grades == grade] = self._kept[grade]._log_ps(questions[grades == grade], floor)
        return log_ps

    def _log_ps(self, questions: Ints, floor: float) -> Floats:
        p, log_ps = self.system.variables, np.empty(len(questions))
        questions, (data, _, tested, bends) = questions.copy(), self.columns
        questions[:, :2].sort(axis=1)
        for rows, (a, b, *listed) in _by_contexts(questions, p):
            strata = self.system.contexts.strata(c - p for c in self.given_contexts(a, b, listed))
            part, moments, starts = questions[rows], self.columns.moments, data.starts
            part[part >= p] = -1
            if a >= p:
                moments, starts = self._with_indicators([a - p, b - p])
                part[:, :2] = p, p + 1
            if a < p <= b:
                test = partial(self._changes, b - p, strata)
            else:
                test = partial(_correlations, merge_moments(moments, strata), starts)
            widths = np.append(tested, np.diff(starts)[p:])
            log_ps[rows] = _over_columns(test, starts, widths, bends, part, floor)
        # What never varies within an environment depends on nothing that does.
        if self._flat.any():
            log_ps[np.isnan(log_ps) & self._flat[questions[:, :2]].any(axis=1)] = 0.0
        return log_ps

    @cached_property
    def _flat(self) -> Bools:
        spread = np.diag(self.system.moments.grams[WITHIN])
        flat = np.bincount(self.system.data.owners, spread) == 0
        return np.pad(flat, (0, len(self.system.contexts.names)))

    def _changes(self, context: int, strata: list[list[int]], part: Ints, floor: float) -> Floats:
        """The strata in which the context varies, combined by Fisher's method."""
        split = (
            self.system.contexts.strata([context], group) for group in strata if len(group) > 1
        )
        comparisons = [self._comparison(groups) for groups in split if len(groups) > 1]
        log_ps = np.empty((len(comparisons), len(part)))
        if len(comparisons) > 1:
            floor = -chdtri(2 * len(comparisons), math.exp(floor)) / 2
        starts, targets, given = self.columns.data.starts, part[:, 0].copy(), part[:, 2:].copy()
        parts = 2 + self._by_column[-1][targets]
        for (moments, cells), combined in zip(comparisons, log_ps, strict=True):
            floors = floor - np.log(parts)
            examined, telling = compare_cells(cells, moments, starts, targets, given, floors)
            lowest = np.where(telling, examined.log_ps, np.nan)
            with np.errstate(divide="ignore"):  # Šidák's rule, which is Bonferroni's far out
                sidak = np.log(-np.expm1(parts * np.log1p(-np.exp(lowest))))
            combined[:] = np.where(lowest < -30, lowest + np.log(parts), sidak)
        return fisher(log_ps)

    def _comparison(self, groups: list[list[int]]) -> SplitStratum:
        key = tuple(map(tuple, groups))
        if key in self._kept:
            return self._kept[key]
        data, moments = self.columns.data, merge_moments(self.columns.moments, groups)
        cells = new_cells(data, moments, groups, self._by_column)
        if len(self._kept) * moments.grams.size < _KEPT_CELLS:
            self._kept[key] = SplitStratum(moments, cells)
        return SplitStratum(moments, cells)

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, ...]:
        data, moments = self.columns[:2]
        columns = []
        for j, values in enumerate(map(np.unique, data.values)):
            columns.append((*rounding_floors(values, moments, j), len(values) > 2))
        return tuple(map(np.array, zip(*columns, strict=True)))

    def _with_indicators(self, contexts: list[int]) -> tuple[Moments, Ints]:
        """The moments and each variable's first column, with these contexts as variables too."""
        (data, moments, _, _), design = self.columns, self.system.contexts
        sizes = [len(design.levels[context]) for context in contexts]
        blocks = [
            np.eye(n)[design.codes[:, c], int(n == 2) :]
            for c, n in zip(contexts, sizes, strict=True)
        ]
        means = np.hstack([moments.means, *blocks])
        extra = (0, means.shape[1] - len(moments.center))
        grams = np.pad(moments.grams, [(0, 0), extra, extra])
        wider = Moments(
            np.pad(moments.center, extra), np.ones(len(means[0])), means, grams, moments.freedom
        )
        return wider, offsets([*data.widths, *(block.shape[1] for block in blocks)])


def fisher(log_ps: Floats) -> Floats:
    """Fisher's combination of each column's independent log p-values, leaving out any NaN."""
    if len(log_ps) == 1:
        return log_ps[0]
    counts = (~np.isnan(log_ps)).sum(axis=0)
    combined = log_tails(-2 * np.nansum(log_ps, axis=0), 2 * counts, CHI_SQUARED)
    return np.where(counts > 0, combined, np.nan)


def _over_columns(
    test: Callable[[Ints, float], Floats],
    starts: Ints,
    tested: Ints,
    bends: Bools,
    questions: Ints,
    floor: float,
) -> Floats:
    """Test each pair of the two variables' columns, and combine them by Bonferroni's rule."""
    if starts[-1] == len(starts) - 1:
        return test(questions, floor)
    widths = np.append(tested, 1)[questions[:, :2]]
    bent = np.pad(bends, (0, len(tested) + 1 - len(bends)))[questions[:, :2]]
    # The last pair is left out if it has no response: two bends, or a bend and a context.
    counts = widths.prod(axis=1) - (bent[:, 0] & (bent[:, 1] | (questions[:, 1] < 0)))
    firsts, pairs = offsets(counts)[:-1], np.repeat(questions, counts, axis=0)
    place = np.arange(len(pairs)) - np.repeat(firsts, counts)
    pairs[:, :2] = starts[pairs[:, :2]] + np.column_stack(
        np.divmod(place, np.repeat(widths[:, 1], counts))
    )
    lowest = np.fmin.reduceat(test(pairs, floor - math.log(counts.max())), firsts)
    return np.minimum(lowest + np.log(counts), 0)


def _correlations(moments: Moments, starts: Ints, part: Ints, floor: float) -> Floats:
    factor = new_factor(moments.grams[SEPARATE:], moments.freedom[SEPARATE:], _steps(starts, part))
    log_ps = np.empty(len(part))
    correlation_log_ps(factor, starts, part, floor, new_memo(0), log_ps)
    return log_ps


def _steps(starts: Ints, part: Ints) -> int:
    """The most columns that a question can give."""
    return int(np.sort(np.diff(starts))[::-1][: part.shape[1] - 2].sum())


def _by_contexts(questions: Ints, variables: int) -> Iterator[tuple[Ints, list[int]]]:
    """The rows that name the same contexts in the same roles, and the first of each such group."""
    keys = np.where(questions >= variables, questions, -1)
    if keys[:, 2:].max(initial=-1) < 0:
        keys = keys[:, :2]
    keys[:, 2:].sort(axis=1)
    order = np.lexsort(keys.astype(np.int16).T)
    changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
    for rows in np.split(order, changes) if len(order) else []:
        yield rows, questions[rows[0]].tolist()


# --------------------------------------------------------------------------------------------------
# Tests of partial correlation, for many questions at once.
#
# A question is a row: two columns, then the variables given, where -1 stands for none. Neighbouring
# questions that give the same ones share their regression. An answer is the logarithm of a
# p-value, or NaN where the data cannot tell.
# --------------------------------------------------------------------------------------------------


@routine
def _sidak(log_p: float, parts: int) -> float:
    """The log p-value of the lowest of so many independent tests."""
    if log_p < -30:
        return log_p + math.log(parts)
    return math.log(-math.expm1(parts * math.log1p(-math.exp(log_p))))


@kernel
def correlation_log_ps(
    factor: Factor, starts: Ints, questions: Ints, floor: float, memo: Floats, out: Floats
) -> None:
    """Test for a partial correlation in any of the factor's fits.

    Each fit gives a normal score. Their weighted sum finds a correlation of one sign, and their
    scatter about it one that changes. A log p-value well under `floor` is given as minus infinity.
    """
    for q in range(len(questions)):
        a, b = questions[q, 0], questions[q, 1]
        steps = place(factor, starts, questions[q, 2:])
        total, squares, weight, fits = 0.0, 0.0, 0.0, 0
        for fit in range(len(factor.grams)):
            left_a, left_b = factor.left[steps, fit, a], factor.left[steps, fit, b]
            df = factor.freedom[fit] - factor.rank[steps, fit] - 1.5  # with Bartlett's correction
            if df > 1 and left_a > factor.tolerance[fit, a] and left_b > factor.tolerance[fit, b]:
                shared = factor.grams[fit, a, b]
                for step in range(steps):
                    shared -= factor.rows[fit, step, a] * factor.rows[fit, step, b]
                square = max(-df * log(max(1 - shared * shared / (left_a * left_b), 1e-16)), 0.0)
                total += math.copysign(math.sqrt(df * square), shared)
                squares, weight, fits = squares + square, weight + df, fits + 1
        common = total * total / weight if fits else 0.0
        if not fits:
            out[q] = math.nan
        elif rejects(memo, common, 1.0, CHI_SQUARED, floor - 1):
            out[q] = -math.inf
        else:
            scatter = log_tail(squares - common, fits - 1.0, CHI_SQUARED)
            out[q] = _sidak(min(log_tail(common, 1.0, CHI_SQUARED), scatter), min(fits, 2))
