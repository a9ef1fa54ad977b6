"""The default test: linear, but for columns of labels or counts, which get `icp`'s own models."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np

from invcausal._budget import CALL_WORK, pass_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.outcome import MOST_UNORDERED_CLASSES, Outcome
from invcausal._data.problem import Problem
from invcausal._jci.contexts import are_small_counts
from invcausal._jci.independence.linear import LinearIndependence, fisher
from invcausal._linalg.tails import CHI_SQUARED, log_tails
from invcausal._models.choice import choose_model

# The families that may suit each kind of column. One of them that fits is enough.
_LABELS, _COUNTS = ("auto",), ("gaussian", "poisson")


class TypedIndependence(LinearIndependence):
    """A linear fit to labels or counts changes whenever their causes move, and that is no change.

    So where the linear test finds a dependence given other variables, the column's own model must
    find it too. That model compares groups of rows: a context's values, another column's labels,
    or its low and high counts. Where all the columns are labels, their table takes its place.
    A numeric column needs none of this, since its own linear fit makes a partial correlation valid.
    """

    guided = True
    model_test = "auto"  # as `icp` names it

    @cached_property
    def _families(self) -> list[tuple[str, ...]]:
        """For each node; none for a context or an ordinary number."""
        data, families = self.system.given, []
        for levels, values in zip(data.levels, data.values[data.starts[:-1]], strict=True):
            low, high = values.min(), values.max()
            if levels or (low < high and ((values == low) | (values == high)).all()):
                families.append(_LABELS * (len(levels) <= MOST_UNORDERED_CLASSES))
            else:
                families.append(_COUNTS * are_small_counts(values))
        return families + [()] * len(self.system.contexts.names)

    def misfits(self, edges: Bools) -> Bools:
        return np.array(list(map(bool, self._families)))

    def work(self, tests: int, size: int, contexts: int) -> float:
        share, strata = np.mean(list(map(bool, self._families))), len(self.system.data.sizes)
        fits = strata * CALL_WORK + 10 * pass_work(self.system.data.rows, size)
        return super().work(tests, size, contexts) + share * tests * fits

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        p = self.system.variables
        log_ps = super().log_ps(questions, floor)
        families = self._families
        if not any(families):
            return log_ps
        alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for i in np.flatnonzero(log_ps <= floor).tolist():
            a, b, *listed = questions[i].tolist()
            given, (a, b) = [v for v in listed if 0 <= v < p], sorted((a, b))
            if (
                (given or self.system.given.controls is not None)
                and families[a]
                and (b >= p or families[b])
            ):
                contexts = self.given_contexts(a, b, listed)
                if self._is_a_table([a, b, *given]):
                    log_ps[i] = np.fmax(log_ps[i], self._table_log_p(a, b, given, contexts))
                else:
                    alike[a, b, *contexts].append(i)
        sets = np.where(questions[:, 2:] < p, questions[:, 2:], -1)
        for (a, b, *contexts), rows in alike.items():
            for target, other in ((a, b), (b, a)):
                for family in families[target]:
                    if rows := [i for i in rows if log_ps[i] <= floor]:
                        found = self._model_log_ps(
                            target, other, family, sets[rows], contexts, floor
                        )
                        log_ps[rows] = np.fmax(log_ps[rows], found)
        return log_ps

    @cached_property
    def _codes(self) -> Floats:
        """Each variable as one column, in which labels are numbered."""
        data = self.system.given
        blocks = np.split(data.values, data.starts[1:-1])
        return np.array([np.arange(1, len(block) + 1) @ block for block in blocks])

    def _groups(self, node: int) -> Ints:
        """Each row's label or value of a context, numbered; or whether its count is high."""
        if (context := node - self.system.variables) >= 0:
            return self.system.contexts.codes[self.system.given.codes, context]
        values = self._codes[node]
        if self._families[node] == _COUNTS:
            return 1 * (values > min(np.median(values), values.max() - 1))
        return (values if self.system.given.levels[node] else values > values.min()).astype(
            np.int64
        )

    def _strata(self, contexts: list[int]) -> list[list[int]]:
        return self.system.contexts.strata(c - self.system.variables for c in contexts)

    def _is_a_table(self, nodes: list[int]) -> bool:
        """Whether a count of the rows in each cell holds all that is known of these nodes."""
        data, p = self.system.given, self.system.variables
        plain = data.weights is None and data.dependence is None and data.controls is None
        return plain and all(v >= p or self._families[v] == _LABELS for v in nodes)

    def _table_log_p(self, a: int, b: int, given: list[int], contexts: list[int]) -> float:
        data, strata = self.system.given, np.empty(len(self.system.given.sizes), np.int64)
        for number, environments in enumerate(self._strata(contexts)):
            strata[environments] = number
        cells = strata.repeat(data.sizes)
        for labels in map(self._groups, given):
            cells = cells * (labels.max() + 1) + labels
            cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]
        return mantel_haenszel_log_p(self._groups(a), self._groups(b), cells)

    def _model_log_ps(
        self, target: int, other: int, family: str, sets: Ints, contexts: list[int], floor: float
    ) -> Floats:
        """The strata are combined by Fisher's method. Those that a set's rejection does not need
        are spared, as if their p-values were 1."""
        used = np.unique(sets[sets >= 0])
        sets = np.where(sets >= 0, used.searchsorted(sets), -1)
        strata = self._telling_strata(target, other, contexts)
        predictors = self.system.given.select(used.tolist())
        log_ps = np.zeros((len(strata), len(sets)))
        columns, open_ = np.append(predictors.widths, 0)[sets].sum(axis=1), np.ones(len(sets), bool)
        for place, (rows, groups) in enumerate(strata):
            log_ps[place, columns + 3 >= len(rows)] = np.nan
            if (asked := open_ & (columns + 3 < len(rows))).any():
                problem = self._with_target(predictors.take(rows), target, rows).regrouped(groups)
                model = choose_model(problem, self.model_test, family).model
                found = model.log_ps(-np.sort(-sets[asked], axis=1))
                log_ps[place, asked] = np.minimum(found + math.log(model.comparisons), 0)
                if not (open_ := open_ & ~(fisher(log_ps) <= floor)).any():
                    break
        return fisher(log_ps)

    def _telling_strata(
        self, target: int, other: int, contexts: list[int]
    ) -> list[tuple[Ints, Ints]]:
        """The rows of each stratum in which both vary, the largest first, with their groups."""
        codes, groups = self.system.given.codes, self._groups(other)
        strata = [np.flatnonzero(np.isin(codes, stratum)) for stratum in self._strata(contexts)]
        return [
            (rows, groups[rows])
            for rows in sorted(strata, key=len, reverse=True)
            if np.ptp(groups[rows]) and np.ptp(self._codes[target, rows])
        ]

    def _with_target(self, predictors: Problem, target: int, rows: Ints) -> Problem:
        y, levels = self._codes[target, rows], np.empty(0)
        if self._families[target] == _LABELS:
            levels, y = np.unique(y, return_inverse=True)
        outcome = Outcome(self.system.names[target], tuple(levels.tolist()))
        return replace(predictors, outcome=outcome, values=np.vstack([predictors.values, y]))


def mantel_haenszel_log_p(first: Ints, second: Ints, cells: Ints) -> float:
    """For an association of two columns of labels within the cells, however small those are.

    This is the generalised test of Cochran, Mantel and Haenszel (Landis, Heyman and Koch 1978).
    Given its margins, each cell's table is hypergeometric. Their departures are summed.
    """
    shape = cells.max() + 1, first.max() + 1, second.max() + 1
    counts = np.bincount(
        np.ravel_multi_index((cells, first, second), shape), None, math.prod(shape)
    )
    counts = counts.reshape(shape)[counts.reshape(shape).sum(axis=(1, 2)) > 1]
    sizes = counts.sum(axis=(1, 2))[:, None]
    across, down = counts.sum(axis=2) / sizes, counts.sum(axis=1) / sizes
    departures = (counts.sum(axis=0) - (sizes * across).T @ down).ravel()
    spreads = [
        share[:, :, None] * (np.eye(share.shape[1]) - share[:, None]) for share in (across, down)
    ]
    weighted = spreads[0] * (sizes**2 / (sizes - 1))[..., None]
    covariance = np.tensordot(weighted, spreads[1], (0, 0)).transpose(0, 2, 1, 3)
    variances, axes = np.linalg.eigh(covariance.reshape(len(departures), -1))
    if not (free := variances > RANK_TOLERANCE * max(variances[-1], 1)).any():
        return math.nan
    statistic = np.sum((departures @ axes[:, free]) ** 2 / variances[free])
    return float(log_tails(statistic, free.sum(), CHI_SQUARED))
