"""The chance of each edge if nothing is hidden, found in rounds.

A round scores the subsets of each variable's candidates, and samples orders. Then it measures how
the environments tend to differ, and looks for parents that the candidates lack. The rounds end when
neither alters anything. If the graph proves dense, they start again from its sparsest order.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import steadying_ridge, unit_diagonal
from invcausal._data.problem import offsets
from invcausal._data.subsets import ancestry, padded_sets
from invcausal._linalg.jit import inlined, kernel
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import differ, measure_heterogeneity
from invcausal._shifts.orders import (
    Orders,
    Tables,
    sample_orders,
    score_subsets,
)
from invcausal._shifts.score import (
    IMPOSSIBLE,
    Evidence,
    Mechanisms,
    describe_mechanisms,
    score_sets,
)
from invcausal._shifts.tasks import Workers, highest, set_work

_MOST_PARENTS = 30  # more make it too slow to weigh each against a hidden cause
_MOST_ROUNDS = 8
_NEW_CANDIDATES = 2  # for each variable in a round
_PROMISING = -2.0  # the gain in score that makes a candidate
_MOST_CANDIDATES = 10
_MOST_PLACES = 12
_SPARE_PLACES = 3  # beyond a variable's parents so far
_NEIGHBOUR = 3.0  # the z of a partial correlation that makes a first candidate
_WEAK = 0.1  # two links whose relative strengths multiply to less make no candidate
_CROWDED_SHARE = 0.05

Scored = dict[tuple[int, bytes, bytes], tuple[Floats, Floats]]  # a variable's part of the tables


class Candidates(NamedTuple):
    """What a round searches among."""

    free: Bools  # every subset of these is scored
    given: Bools  # in every subset: the required parents, and those for which there is no place


class Searched(NamedTuple):
    """The outcome of the last round. Edges are indexed by (cause, effect)."""

    evidence: Evidence  # with the heterogeneity that was learnt
    orders: Orders
    probabilities: Floats
    mechanisms: Mechanisms  # given the parents that are more likely than not
    too_dense: Bools  # by variable: the graph is too dense around it for its edges to be trusted


def search_graphs(
    evidence: Evidence, knowledge: Knowledge, affinity: Floats, workers: Workers
) -> Searched:
    """The first candidates come from `affinity`. Only a variable with many parents gets more."""
    candidates, scored = _first_candidates(affinity, knowledge), Scored()
    too_dense, restarted = np.zeros(len(affinity), bool), False
    for number in range(_MOST_ROUNDS):
        tables = _score(evidence, candidates, scored, workers)
        orders = sample_orders(tables, evidence.sizes.sum(), workers)
        edges = orders.edge_probabilities()
        mechanisms = describe_mechanisms(evidence, edges > 0.5)
        if workers.budget.spent or too_dense.all() or number == _MOST_ROUNDS - 1:
            break
        if not restarted and _crowded(edges > 0.5):
            sparsest, too_dense = sparsest_graph(evidence, workers.budget)
            too_dense |= _mostly_adjacent(sparsest)
            # Surplus parents would be held fixed, so none may exceed the user's limit.
            sparsest = highest(sparsest.astype(float), (evidence.size_prior[1:] > IMPOSSIBLE).sum())
            new, restarted = np.zeros_like(sparsest), True
            candidates = _next_candidates(sparsest.astype(float), new, knowledge)
            continue
        usual = measure_heterogeneity(evidence, mechanisms)
        if differ(usual, evidence.heterogeneity):
            evidence, scored = evidence._replace(heterogeneity=usual), Scored()
        offered = candidates.free | candidates.given
        wanted = knowledge.allowed & ~offered & ~ancestry(edges > 0.5).T
        gains = _try_additions(evidence, edges > 0.5, wanted, workers)
        new = highest(gains - _PROMISING, _NEW_CANDIDATES)
        following = _next_candidates(edges, new, knowledge)
        if scored and not (new & following.free).any():
            break
        candidates = following
    too_dense |= (edges > 0.5).sum(axis=0) > _MOST_PARENTS
    return Searched(evidence, orders, edges, mechanisms, too_dense)


def _score(evidence: Evidence, candidates: Candidates, scored: Scored, workers: Workers) -> Tables:
    """The tables for these candidates. `scored` keeps their parts from one round to the next."""
    free, given = candidates.free.T.copy(), candidates.given.T.copy()
    keys = [(j, free[j].tobytes(), given[j].tobytes()) for j in range(len(free))]
    missing = np.array([j for j, key in enumerate(keys) if key not in scored], np.int64)
    counts = free.sum(axis=1)
    sets = 1 << counts[missing]
    works = sets * set_work(evidence, counts / 2 + given.sum(axis=1))[missing] / 2
    for filled in workers.share(
        partial(score_subsets, evidence, free, given), missing, works, sets
    ):
        scored.update({keys[j]: part for j, part in filled.items()})
    scores, totals = map(np.concatenate, zip(*map(scored.__getitem__, keys), strict=True))
    return Tables(padded_sets(free), counts, given, offsets(1 << counts), scores, totals)


def _try_additions(evidence: Evidence, edges: Bools, wanted: Bools, workers: Workers) -> Floats:
    """The gain in score of each wanted edge beside these, and minus infinity for the rest."""
    sets, task = wanted.sum(axis=0), partial(_gains, evidence, padded_sets(edges.T), wanted)
    works = sets * set_work(evidence, edges.sum(axis=0) + 1)
    return np.hstack(workers.share(task, np.arange(len(sets)), works, sets))


def _gains(evidence: Evidence, parents: Ints, wanted: Bools, variables: Ints) -> Floats:
    places, causes = np.nonzero(wanted[:, variables].T)
    children = np.append(variables, variables[places])
    added = np.append(np.full(len(variables), -1), causes)
    scores = score_sets(evidence, children, np.column_stack([parents[children], added]))
    gains = np.full((len(wanted), len(variables)), -np.inf)
    gains[causes, places] = scores[len(variables) :] - scores[places]
    return gains


def _first_candidates(affinity: Floats, knowledge: Knowledge) -> Candidates:
    """From the partial correlations."""
    merit = np.where(affinity > _NEIGHBOUR, affinity, 0.0)
    return _choose(merit, knowledge.allowed, knowledge.required, _MOST_CANDIDATES)


def _next_candidates(edges: Floats, new: Bools, knowledge: Knowledge) -> Candidates:
    """From the probabilities of a round, and the `new` parents that look promising.

    Parents come first. A child could turn out to be a parent, but hardly if dependence alone shows
    the direction. A variable with more parents than places is given those of surest direction.
    """
    parents = (edges > 0.5) & knowledge.allowed & ~knowledge.required
    sureness, counts = unshielded(edges > 0.5), parents.sum(axis=0)
    given = highest(parents * (sureness + edges.round(2)), counts + _SPARE_PLACES - _MOST_PLACES)
    if given.any():
        given &= ~ancestry(given | knowledge.required).T  # no cycles
    merit = np.where(edges + edges.T > 0.01, 2 * edges + edges.T / (1 + sureness.T / 2), 0)
    return _choose(
        merit + 0.6 * (new | new.T) + 0.6 * new,
        knowledge.allowed,
        given | knowledge.required,
        (counts + _SPARE_PLACES).clip(_MOST_CANDIDATES, _MOST_PLACES),
    )


def unshielded(edges: Bools) -> Floats:
    """For an edge, how many other parents of its effect are no neighbours of its cause.

    With one or more, dependence alone shows its direction.
    """
    apart = ~(edges | edges.T | np.eye(len(edges), dtype=bool))
    return (apart.astype(np.float32) @ edges.astype(np.float32)).astype(float)


def _crowded(edges: Bools) -> bool:
    """Whether one variable's parents, or many variables' neighbours, nearly fill their places."""
    parents, neighbours = edges.sum(axis=0), (edges | edges.T).sum(axis=0)
    full = _MOST_CANDIDATES - 1
    return bool(parents.max() >= full or np.mean(neighbours >= full) >= _CROWDED_SHARE)


def _mostly_adjacent(edges: Bools) -> bool:
    """Whether most pairs are neighbours, and too many for each to be the other's candidate.

    Effects then cancel so often that a wrong order can look sparser than the right one.
    """
    others = len(edges) - 1
    return bool(others > _MOST_PLACES and 2 * edges.sum() / len(edges) > others / 2)


def _choose(merit: Floats, allowed: Bools, given: Bools, places: int | Ints) -> Candidates:
    """The variables of highest merit. Places that are left go to the neighbours of those: an edge
    can hide behind a common child whose effect cancels it."""
    strength = (merit / (merit.max(axis=0) + 1e-300)).astype(np.float32)
    further = (strength @ strength).round(4)
    merit = np.where(merit > 0, 1e3 + merit.round(6), further * (further > _WEAK))
    return Candidates(highest(merit * (allowed & ~given & ~given.T), places), given)


# --------------------------------------------------------------------------------------------------
# A first graph for dense systems: the order in which the fewest regression slopes are needed.
#
# In a dense system a variable has more neighbours than can be candidates, and a search among the
# wrong ten stays wrong. So each column is regressed on all that come before it, within
# environments. Every order then fits equally well, and the causal ones need the fewest slopes that
# are not zero.
#
# All these regressions are the rows of the inverse of a Cholesky factor. To swap two neighbours in
# the order is to rotate two of its rows, which is cheap enough to anneal.
# --------------------------------------------------------------------------------------------------

_NEEDED = 12.0  # the squared t statistic from which a slope counts in full
_MOST_SWEEPS, _COLDEST = 150, 0.5
_MOST_SEARCHES = 4
_MOST_DISPUTED = 3  # of a variable's neighbours, between two searches


class Regressions(NamedTuple):
    """Each column on those before it. Rows are places in the order, and columns keep their own."""

    order: Ints
    weights: Floats  # of the residual, scaled to unit variance
    precisions: Floats  # the sums of the squared weights in earlier rows
    rows: float


def sparsest_graph(evidence: Evidence, budget: Budget) -> tuple[Bools, Bools]:
    """Edges by (cause, effect), which are right up to those that dependence alone cannot direct.

    Also returns the disputed variables: those on whose neighbours no second search agrees. Searches
    that are stuck are stuck in different places.
    """
    work = _sweep_work(len(evidence.pooled))
    sweeps = int(np.clip(budget.work / 2 / _MOST_SEARCHES / work, 1, _MOST_SWEEPS))
    graphs = [_anneal(evidence, sweeps, 0, budget)]
    for seed in range(1, _MOST_SEARCHES):
        graphs = sorted([*graphs, _anneal(evidence, sweeps, seed, budget)], key=np.sum)
        best, *others = (edges | edges.T for edges in graphs)
        disputed = min(((best != other).sum(axis=0) for other in others), key=np.sum)
        if disputed.max() <= _MOST_DISPUTED:
            break
    return graphs[0], disputed > _MOST_DISPUTED


def _sweep_work(columns: int) -> float:
    """Each column is swapped past every other one twice, and a swap changes two rows."""
    return 4 * columns**2 * step_work(columns)


def _anneal(evidence: Evidence, sweeps: int, seed: int, budget: Budget) -> Bools:
    columns, rng = len(evidence.pooled), np.random.default_rng(seed)
    fits = regress_in_order(evidence, rng.permutation(columns))
    for temperature in np.geomspace(_COLDEST, _NEEDED, sweeps)[::-1]:
        if budget.late:
            break
        _move_each(fits, temperature * rng.gumbel(size=(columns, columns)), np.empty(columns))
        budget.spend(_sweep_work(columns), 0)
    needed = squared_statistics(regress_in_order(evidence, fits.order)) > _NEEDED
    firsts = evidence.starts[:-1]
    edges = np.logical_or.reduceat(np.logical_or.reduceat(needed, firsts), firsts, axis=1)
    return edges & ~np.eye(len(edges), dtype=bool)


def regress_in_order(evidence: Evidence, order: Ints) -> Regressions:
    """A slight ridge keeps constant and redundant columns harmless."""
    rows = float((evidence.sizes - 1).sum())
    ridge = steadying_ridge(len(order), rows)
    correlation = unit_diagonal(evidence.pooled)[0][np.ix_(order, order)]
    inverse = np.tril(np.linalg.inv(np.linalg.cholesky(correlation + ridge * np.eye(len(order)))))
    weights, precisions = np.zeros((2, *inverse.shape))
    weights[:, order] = inverse
    precisions[1:] = np.cumsum(weights[:-1] ** 2, axis=0)
    return Regressions(order, weights, precisions, rows)


def squared_statistics(fits: Regressions) -> Floats:
    """Of each slope's t-test, by (cause, effect); zero where the cause does not come first."""
    by_place = fits.rows * fits.weights**2 / np.where(fits.precisions > 0, fits.precisions, np.inf)
    return by_place[np.argsort(fits.order)].T


@inlined
def _cost(weight: float, precision: float, rows: float) -> float:
    return min(rows * weight * weight / (precision + 1e-30), _NEEDED)


@kernel
def swap(fits: Regressions, place: int) -> float:
    """Swap this place with the next, and return what that adds to the cost of the slopes."""
    order, rows = fits.order, fits.rows
    upper, lower = fits.weights[place], fits.weights[place + 1]
    before, between = fits.precisions[place], fits.precisions[place + 1]
    moved = order[place]
    length = math.sqrt(upper[moved] ** 2 + lower[moved] ** 2)
    cos, sin, added = upper[moved] / length, lower[moved] / length, 0.0
    for i in range(len(upper)):
        added -= _cost(upper[i], before[i], rows) + _cost(lower[i], between[i], rows)
        first = 0.0 if i == moved else cos * lower[i] - sin * upper[i]
        upper[i], lower[i] = first, cos * upper[i] + sin * lower[i]
        between[i] = before[i] + first * first
        added += _cost(upper[i], before[i], rows) + _cost(lower[i], between[i], rows)
    order[place], order[place + 1] = order[place + 1], moved
    return added


@kernel
def _move_each(fits: Regressions, noise: Floats, costs: Floats) -> None:
    """Put each column in the place where the cost, less its noise, is least. `costs` is scratch."""
    last = len(fits.order) - 1
    for column in range(last + 1):
        passed = False
        for place in range(last, 0, -1):  # take it to the front
            passed |= fits.order[place] == column
            if passed:
                swap(fits, place - 1)
        costs[0], best = 0.0, 0
        for place in range(1, last + 1):
            costs[place] = costs[place - 1] + swap(fits, place - 1)
            if costs[place] - noise[column, place] < costs[best] - noise[column, best]:
                best = place
        for place in range(last, best, -1):
            swap(fits, place - 1)
