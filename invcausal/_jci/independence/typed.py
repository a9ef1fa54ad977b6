"""The default test: linear, but for columns of labels or counts, which get `icp`'s own models."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from invcausal._budget import CALL_WORK
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.outcome import MOST_UNORDERED_CLASSES, Outcome
from invcausal._data.problem import Problem
from invcausal._jci.contexts import are_small_counts
from invcausal._jci.independence.linear import LinearIndependence, fisher
from invcausal._models.choice import choose_model

# The families that may suit each kind of column. One of them that fits is enough.
_LABELS, _COUNTS = ("auto",), ("poisson", "gaussian")


class TypedIndependence(LinearIndependence):
    """A linear fit to labels or counts changes whenever their causes move, and that is no change.

    So where the linear test finds a dependence given other variables, the column's own model must
    find it too. That model compares groups of rows: a context's values, another column's labels,
    or its low and high counts.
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
        share = np.mean(list(map(bool, self._families)))
        return super().work(tests, size, contexts) + share * tests * 30 * CALL_WORK

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        p, log_ps = self.system.variables, super().log_ps(questions, floor)
        families = self._families
        if not any(families):
            return log_ps
        for i in np.flatnonzero(log_ps <= floor).tolist():
            a, b, *listed = questions[i].tolist()
            given = sorted(v for v in listed if 0 <= v < p)
            contexts = self.given_contexts(a, b, listed)
            fitted = given or self.system.given.controls is not None
            for target, other in ((a, b), (b, a)):
                if fitted and families[target] and (other >= p or families[other]):
                    model_log_p = self._model_log_p(target, other, given, contexts)
                    log_ps[i] = np.fmax(log_ps[i], model_log_p)
        return log_ps

    def _model_log_p(self, target: int, other: int, given: list[int], contexts: list[int]) -> float:
        key = (target, other, *given, *contexts)
        if key not in self._kept:
            problems = list(self._comparisons(target, other, given, contexts))
            log_ps = [
                [self._test(problem, name) for problem in problems]
                for name in self._families[target]
            ]
            self._kept[key] = np.fmax.reduce(fisher(np.array(log_ps).T))
        return self._kept[key]

    def _test(self, data: Problem, family: str) -> float:
        model = choose_model(data, self.model_test, family).model
        return min(model.log_p(range(len(data.names))) + math.log(model.comparisons), 0.0)

    def _comparisons(
        self, target: int, other: int, given: list[int], contexts: list[int]
    ) -> Iterator[Problem]:
        """In each stratum of the contexts, the target on the given, with `other` as environment."""
        p, data, design = self.system.variables, self.system.given, self.system.contexts
        groups = _codes(data, other) if other < p else design.codes[data.codes, other - p]
        if self._families[other] == _COUNTS:
            groups = groups > min(np.median(groups), groups.max() - 1)
        labelled = self._families[target] == _LABELS
        y, predictors = _codes(data, target), data.select(given)
        for stratum in design.strata(c - p for c in contexts):
            rows = np.flatnonzero(np.isin(data.codes, stratum))
            if (
                groups[rows].min() < groups[rows].max()
                and np.ptp(y[rows])
                and len(rows) > len(predictors.values) + 3
            ):
                levels, codes = np.unique(y[rows], return_inverse=True)
                problem = predictors.take(rows)
                problem = replace(
                    problem,
                    outcome=Outcome(data.names[target], tuple(levels.tolist()) * labelled),
                    values=np.vstack([problem.values, codes if labelled else y[rows]]),
                )
                yield problem.regrouped(np.unique(groups[rows], return_inverse=True)[1])


def _codes(data: Problem, variable: int) -> Floats:
    """A variable as one column, in which labels are numbered."""
    block = data.values[data.columns([variable])]
    return np.arange(1, len(block) + 1) @ block
