"""The accepted set that predicts best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options
from invcausal._data.arrays import Bools, Floats
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, climb, flips, mask_of, members
from invcausal._icp.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal._icp.search.ranking import Ranker
from invcausal._linalg.least_squares import fit_sets
from invcausal._models.protocol import Chunk, Climber, Model

MOST_ENUMERATED = 16
_QUICK_WORK, _BLANKET_WORK, _CLIMB_WORK = SECOND / 30, SECOND, 3 * SECOND


class Predictive(NamedTuple):
    """The best set found. If none was accepted, the one that came closest."""

    subset: Subset
    accepted: bool
    exact: bool  # every set was considered


def costs(data: Problem, moments: Moments, masks: Bools, fit: int = POOLED) -> Floats:
    """Schwarz's criterion for least squares on each set, given as a row of flags."""
    used = np.flatnonzero(masks.any(axis=0))
    columns, masks = [*data.columns(used), -1], masks.take(used, axis=1)
    gram, starts = moments.grams[fit][np.ix_(columns, columns)], np.cumsum([0, *data.widths[used]])
    sets = np.where(masks, np.arange(len(used)), -1)
    fitted = fit_sets(gram[None], moments.freedom[fit : fit + 1], starts, sets, targets=())
    rss = np.maximum(fitted.rss[0], 1e-12 * gram[-1, -1])
    return data.rows * np.log(rss) + math.log(data.rows) * (masks @ data.widths[used])


def most_predictive(model: Model, options: Options, barred: Subset = frozenset()) -> Predictive:
    """Enumerate the most important variables, and then try the others one change at a time."""
    order, size = Ranker(model.data, model.moments).rank(barred)
    # More work is allowed for the Markov blanket, since what lies beyond it seldom helps.
    pools = (
        affordable(model, order[: min(most, MOST_ENUMERATED)], options, work)
        for most, work in [(len(order), _QUICK_WORK), (size, _BLANKET_WORK)]
    )
    pool = max(pools, key=len)
    found = enumerate_sets(
        model, plan_enumeration(model, pool, options), options, Budget(_CLIMB_WORK)
    )
    leaders = [_cheapest(model, masks) for masks in found.accepted.masks()]
    start = (
        min(leaders, key=lambda leader: leader[0])[1]
        if leaders
        else best_set(model, pool, options, _BLANKET_WORK)
    )
    if len(pool) == len(order) and found.complete:
        return Predictive(start, bool(leaders), True)
    blanket = frozenset(order[: options.largest(size)])
    ends = [_climb(model, origin, order, options) for origin in dict.fromkeys([start, blanket])]
    accepted, _, subset = max(ends)
    return Predictive(frozenset(subset), accepted, False)


def _cheapest(model: Model, masks: Bools) -> tuple[float, Subset]:
    criteria = costs(model.data, model.moments, masks)
    return float(criteria.min()), members(masks[criteria.argmin()])


def _climb(
    model: Model, start: Subset, variables: Sequence[int], options: Options
) -> tuple[bool, float, list[int]]:
    """Better sets, by their p-value until one is accepted, and then by their cost."""
    p, largest = len(model.data.names), options.largest(len(variables))
    climber, cut = Climber(model, _CLIMB_WORK), model.to_log_p(options.alpha)

    def cheapest_accepted(sets: list[Subset]) -> tuple[float, Subset]:
        chunk = Chunk.of([sorted(subset) for subset in sets])
        accepted = model.scan(chunk, options.alpha, p, np.full(p + 1, np.inf)).accepted[:, 0]
        climber.spent += len(sets) * model.work(len(sets[0]), 0)
        if not accepted.any():
            return -np.inf, sets[0]
        cost, best = _cheapest(model, np.array([mask_of(subset, p) for subset in sets])[accepted])
        return -cost, best

    def near(subset: Subset) -> list[Subset]:
        return flips(subset, variables, largest) if climber.spent < _CLIMB_WORK else []

    log_p, subset = climber.climb(start, lambda subset, log_p: [] if log_p > cut else near(subset))
    if log_p <= cut:
        return False, log_p, sorted(subset)
    merit, subset = climb(subset, near, cheapest_accepted)
    return True, merit, sorted(subset)
