"""The sets that come closest to invariance, and the environment that keeps them from it.

Closeness is measured by the misfit, log(alpha / p-value), of the best set that a search finds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options
from invcausal._data.moments import select_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, flips
from invcausal._icp.diagnosis.comparisons import Discrepancies, compare_environments
from invcausal._icp.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal._icp.search.ranking import Ranker
from invcausal._linalg.tails import LOG_ZERO
from invcausal._models.protocol import LOWEST_LOG_P, Climber, Model

# --------------------------------------------------------------------------------------------------
# How far a model is from being accepted: the one measure by which all remedies are compared.
# --------------------------------------------------------------------------------------------------


class ClosestFit(NamedTuple):
    """The set with the highest p-value that was found."""

    subset: Subset
    pvalue: float
    misfit: float  # log(alpha / pvalue), even where the p-value underflows; 0 if it is accepted


def best_fit(
    model: Model, pool: Sequence[int], options: Options, work: float, starts: Sequence[Subset]
) -> ClosestFit:
    """Try every subset of `pool`, or if that takes more than `work`, begin from `starts`.

    A climb follows, in case not every set was tried.
    """
    if not starts or plan_enumeration(model, pool, options).work <= work:
        starts = [best_set(model, pool, options, work)]
    starts = list(dict.fromkeys(starts))
    climbs = (_climb(model, pool, start, options, work / len(starts)) for start in starts)
    return _described(model, *max(climbs, key=lambda climb: climb[0]), options.alpha)


def fit_of(model: Model, subset: Subset, alpha: float) -> ClosestFit:
    """The fit of one set."""
    return _described(model, model.log_p(sorted(subset)), subset, alpha)


def thinned(data: Problem, step: int) -> Problem:
    """One row in `step` of each environment."""
    kept = np.flatnonzero((np.arange(data.rows) - data.edges[data.codes]) % step == 0)
    return data.take(kept)


def _described(model: Model, log_p: float, subset: Subset, alpha: float) -> ClosestFit:
    log_p = log_p if log_p > LOWEST_LOG_P else LOG_ZERO
    pvalue = float(model.to_pvalue(np.array(log_p)))
    return ClosestFit(subset, pvalue, max(model.to_log_p(alpha) - log_p, 0.0))


def _climb(
    model: Model, pool: Sequence[int], start: Subset, options: Options, work: float
) -> tuple[float, Subset]:
    """Add or drop one variable at a time, for as long as that raises the log p-value."""
    largest = options.largest(len(pool))
    start = frozenset([j for j in pool if j in start][:largest])
    return Climber(model, work).climb(start, lambda subset, _: flips(subset, pool, largest))


# --------------------------------------------------------------------------------------------------
# The search with all the environments, and again without each suspect one.
# --------------------------------------------------------------------------------------------------

_WORK = SECOND
_BEST_SETS = 3
_MOST_LEFT_OUT = 12
_MOST_LEFT = 0.25  # of the misfit, without an environment that is the main trouble
_SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 4000, 100  # in all, and for each environment
_MOST_CANDIDATES, _CANDIDATE_CELLS = 64, 30_000_000
_EXPLAINED = math.log(0.01)


class ClosestSets(NamedTuple):
    """The sets to look at, the one that shows the trouble most plainly first."""

    sets: dict[Subset, float]  # with their p-values
    comparisons: list[Discrepancies]
    best: ClosestFit
    without: dict[int, ClosestFit]  # by the environment left out; sets are of places in `pool`
    suspect: int | None  # the one without which the fit is best
    pool: list[int]  # the variables searched, the most important first
    blanket: Subset  # those of them that predict the target
    rejected: bool  # no accepted set is known

    @property
    def rescuer(self) -> int | None:
        """The suspect, if some set is accepted without it."""
        return None if self.suspect is None or self.without[self.suspect].misfit else self.suspect


def find_closest_sets(model: Model, options: Options, doubted: bool) -> ClosestSets:
    """Search the most important variables again, and if the model is `doubted`, again without each
    suspect environment."""
    options, alpha = replace(options, progress=False), options.alpha
    environments = len(model.data.sizes)
    tries = min(environments, _MOST_LEFT_OUT) if doubted and environments > 2 else 0
    order, size = Ranker(model.data, model.moments).rank()
    work = _WORK / (1 + tries)
    sample, pool = _affordable_pool(model, order[: max(size + 4, 12)], options, work)
    fit = _search(model, sample, pool, options, _WORK / 2)
    best = fit.subset
    nearby = [s for s in (best, *(best ^ {j} for j in pool)) if len(s) <= options.largest(len(s))]
    sets = sorted(nearby, key=lambda s: -model.log_p(sorted(s)))[:_BEST_SETS]

    def compare(subset: Subset) -> Discrepancies:
        return compare_environments(model, sorted(subset), alpha)

    rejected = doubted and fit.pvalue <= alpha
    suspects = np.minimum(
        compare(best).strength, compare(frozenset(order[:size])).strength
    ).argsort()
    on_pool, sample = _select(model, pool), sample and _select(sample, pool)
    without = {
        e: _search(
            _without(on_pool, e), sample and _without(sample, e), range(len(pool)), options, work
        )
        for e in suspects[: tries * rejected].tolist()
    }
    suspect = min(without, key=lambda e: (without[e].misfit, -without[e].pvalue), default=None)
    culprit = None
    if suspect is not None and without[suspect].misfit <= _MOST_LEFT * fit.misfit:
        culprit, plainest = suspect, frozenset(pool[place] for place in without[suspect].subset)
        if not without[suspect].misfit:
            plainest = _plainest(model, suspect, pool, options, plainest)
        sets = [plainest, *(s for s in sets if s != plainest)][:_BEST_SETS]
    pvalues = {subset: model.pvalue(sorted(subset)) for subset in sets}
    comparisons = list(map(compare, sets))
    if culprit is not None:
        # Among "the rest", the culprit would make sound environments look different too.
        rest = _without(model, culprit)
        comparisons = [
            compare_environments(rest, sorted(subset), alpha).with_entry(found, culprit)
            for subset, found in zip(sets, comparisons, strict=True)
        ]
    return ClosestSets(
        pvalues, comparisons, fit, without, suspect, pool, frozenset(pool[:size]), rejected
    )


def _affordable_pool(
    model: Model, wanted: list[int], options: Options, work: float
) -> tuple[Model | None, list[int]]:
    """The variables that can be searched; and the model on a sample, if that allows more."""
    pool = affordable(model, wanted, options, work)
    step = model.data.rows // max(_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * len(model.data.sizes))
    if step > 1 and len(pool) < len(wanted):
        sample = model.on(thinned(model.given, step))
        if len(wider := affordable(sample, wanted, options, work)) > len(pool):
            return sample, wider
    return None, pool


def _search(
    model: Model, sample: Model | None, pool: Sequence[int], options: Options, work: float
) -> ClosestFit:
    """A sample only says where to start. The fit is always of all the rows."""
    starts = [] if sample is None else [best_set(sample, pool, options, work)]
    return best_fit(model, pool, options, work, starts)


def _select(model: Model, variables: list[int]) -> Model:
    columns = [*model.data.columns(variables), -1]
    moments = select_moments(model.moments, columns, range(len(model.data.sizes)))
    return model.on(model.data.select(variables), moments)


def _without(model: Model, environment: int) -> Model:
    kept = [e for e in range(len(model.data.sizes)) if e != environment]
    moments = select_moments(model.moments, range(len(model.data.values)), kept)
    return model.on(model.data.keep_environments(kept), moments)


def _plainest(
    model: Model, environment: int, pool: list[int], options: Options, known: Subset
) -> Subset:
    """Of the sets invariant elsewhere, the best predictor that differs here in one way only.

    A set that lacks a parent, or holds a child, turns one change into several. `known` is one
    that is invariant elsewhere, in case the work ends before any is found.
    """
    rest = _without(model, environment)
    plan = plan_enumeration(rest, affordable(rest, pool, options, _WORK / 2), options)
    accepted = enumerate_sets(rest, plan, options, Budget(_WORK)).accepted
    order, size = Ranker(rest.data, rest.moments).rank()
    # Variables outside the blanket would only repeat each candidate many times.
    candidates = accepted.within(frozenset(order[:size])) or accepted
    most = int(np.clip(_CANDIDATE_CELLS / (model.data.rows * (size + 1)), 4, _MOST_CANDIDATES))

    def merit(subset: Subset) -> tuple[float, float]:
        found = compare_environments(model, sorted(subset), options.alpha)
        return min(found.remainder[environment], _EXPLAINED), -found.variance

    return max(islice(candidates, most), key=merit, default=known)
