"""The accepted set that predicts best."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from invcausal.data.arrays import Bools, Floats
from invcausal.data.dataset import Dataset
from invcausal.data.moments import POOLED, Moments
from invcausal.invariance.base import Chunk, Test
from invcausal.kernels.factor import fit_sets, new_factor
from invcausal.search.accepted import Subset, mask_of, members
from invcausal.search.budget import Budget, Options
from invcausal.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal.search.ranking import Ranker

MOST_ENUMERATED = 16
_QUICK_WORK, _BLANKET_WORK, _CLIMB_WORK = 3e7, 1e9, 3e9


class Predictive(NamedTuple):
    """The best set found. If none was accepted, the one that came closest."""

    subset: Subset
    accepted: bool
    exact: bool  # every set was considered


def costs(data: Dataset, moments: Moments, masks: Bools, fit: int = POOLED) -> Floats:
    """Schwarz's criterion for least squares on each set, given as a row of flags."""
    used = np.flatnonzero(masks.any(axis=0))
    columns, masks = [*data.columns(used), -1], masks[:, used]
    gram, starts = moments.grams[fit][np.ix_(columns, columns)], np.cumsum([0, *data.widths[used]])
    factor = new_factor(gram[None], moments.freedom[fit : fit + 1], len(gram) - 1)
    weights = np.empty((len(masks), len(gram)))
    fit_sets(factor, starts, np.where(masks, np.arange(len(used)), -1), weights)
    rss = np.maximum(weights @ gram[-1], 1e-12 * gram[-1, -1])
    return data.rows * np.log(rss) + math.log(data.rows) * (masks @ data.widths[used])


def most_predictive(test: Test, options: Options, barred: Subset = frozenset()) -> Predictive:
    """Enumerate the most important variables, and then try the others one change at a time."""
    order, size = Ranker(test.data, test.moments).rank(barred)
    # More work is allowed for the Markov blanket, since what lies beyond it seldom helps.
    pools = (
        affordable(test, order[: min(most, MOST_ENUMERATED)], options, work)
        for most, work in [(len(order), _QUICK_WORK), (size, _BLANKET_WORK)]
    )
    pool = max(pools, key=len)
    found = enumerate_sets(test, plan_enumeration(test, pool, options), options, Budget())
    leaders = [_cheapest(test, masks) for masks in found.accepted.masks()]
    start = (
        min(leaders, key=lambda leader: leader[0])[1]
        if leaders
        else best_set(test, pool, options)[0]
    )
    if len(pool) == len(order):
        return Predictive(start, bool(leaders), True)
    blanket = frozenset(order[: options.largest(size)])
    ends = [max(_climb(test, own, order, options)) for own in dict.fromkeys([start, blanket])]
    accepted, _, subset = max(ends)
    return Predictive(frozenset(subset), accepted, False)


def _cheapest(test: Test, masks: Bools) -> tuple[float, Subset]:
    own = costs(test.data, test.moments, masks)
    return float(own.min()), members(masks[own.argmin()])


def _climb(
    test: Test, subset: Subset, variables: Sequence[int], options: Options
) -> Iterator[tuple[bool, float, list[int]]]:
    """Ever better sets: first by their level until one is accepted, and then by their cost."""
    p, largest, work = len(test.data.names), options.largest(len(variables)), 0.0
    while work < _CLIMB_WORK:
        near = [subset, *(s for j in variables if len(s := subset ^ {j}) <= largest)]
        chunk = Chunk.of([sorted(s) for s in near])
        accepted = test.scan(chunk, options.alpha, p, np.zeros(p + 1)).accepted[:, 0]
        if accepted.any():
            cost, best = _cheapest(test, np.array([mask_of(s, p) for s in near])[accepted])
            yield True, -cost, sorted(best)
        else:
            levels = [test.level(sorted(s)) for s in near]
            best = near[int(np.argmax(levels))]
            yield False, max(levels), sorted(best)
        if best == subset:
            return
        subset, work = (
            best,
            work + len(near) * (test.work(len(subset), 0) + 2e5 * (not accepted.any())),
        )
