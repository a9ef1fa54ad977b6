"""The accepted set that predicts best."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget, Options
from invcausal._data.arrays import Bools, Floats
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._icp.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal._icp.search.ranking import Ranker
from invcausal._linalg.factor import fit_sets, new_factor
from invcausal._models.protocol import Chunk, Model

MOST_ENUMERATED = 16
_QUICK_WORK, _BLANKET_WORK, _CLIMB_WORK = 3e7, 1e9, 3e9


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
    factor = new_factor(gram[None], moments.freedom[fit : fit + 1], len(gram) - 1)
    weights = np.empty((len(masks), len(gram)))
    fit_sets(factor, starts, np.where(masks, np.arange(len(used)), -1), weights)
    rss = np.maximum(weights @ gram[-1], 1e-12 * gram[-1, -1])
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
    ends = [max(_climb(model, own, order, options)) for own in dict.fromkeys([start, blanket])]
    accepted, _, subset = max(ends)
    return Predictive(frozenset(subset), accepted, False)


def _cheapest(model: Model, masks: Bools) -> tuple[float, Subset]:
    own = costs(model.data, model.moments, masks)
    return float(own.min()), members(masks[own.argmin()])


def _climb(
    model: Model, subset: Subset, variables: Sequence[int], options: Options
) -> Iterator[tuple[bool, float, list[int]]]:
    """Ever better sets: by their p-value until one is accepted, and then by their cost."""
    p, largest, work = len(model.data.names), options.largest(len(variables)), 0.0
    while work < _CLIMB_WORK:
        near = [subset, *(s for j in variables if len(s := subset ^ {j}) <= largest)]
        chunk = Chunk.of([sorted(s) for s in near])
        accepted = model.scan(chunk, options.alpha, p, np.full(p + 1, np.inf)).accepted[:, 0]
        if accepted.any():
            cost, best = _cheapest(model, np.array([mask_of(s, p) for s in near])[accepted])
            yield True, -cost, sorted(best)
        else:
            log_ps = [model.log_p(sorted(s)) for s in near]
            best = near[int(np.argmax(log_ps))]
            yield False, max(log_ps), sorted(best)
        if best == subset:
            return
        each = model.work(len(subset), 0) if accepted.any() else model.single_work(len(subset))
        subset, work = best, work + len(near) * each
