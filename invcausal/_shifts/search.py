"""The chance of each edge if nothing is hidden, found in rounds.

A round scores the subsets of each variable's candidates, and samples orders. Then it measures the
habits of the environments, and looks for parents that the candidates lack. The rounds end when
neither alters anything. If the graph proves dense, they start again from its sparsest order.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import offsets
from invcausal._shifts.candidates import (
    MOST_CANDIDATES,
    Candidates,
    crowded,
    first_candidates,
    next_candidates,
    too_dense,
)
from invcausal._shifts.habits import differ, measure_habits
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import (
    Mechanisms,
    Parents,
    ancestry,
    describe_mechanisms,
    list_parents,
    try_additions,
)
from invcausal._shifts.orders import edge_probabilities
from invcausal._shifts.score import IMPOSSIBLE, Evidence, new_work
from invcausal._shifts.sparse_order import sparsest_graph
from invcausal._shifts.tables import Tables, fill_tables
from invcausal._shifts.tasks import Workers, highest, room_for, set_work

MOST_PARENTS = 30  # more make it too slow to weigh each against a hidden cause
_MOST_ROUNDS = 8
_NEW_CANDIDATES = 2  # for each variable in a round
_PROMISING, _CLEAR = -2.0, 1.0  # the gain in score that makes a candidate, and makes one again
_FOLDS = 10

Scored = dict[tuple[int, bytes, bytes], tuple[Floats, Floats]]  # a variable's part of the tables


class Searched(NamedTuple):
    """The outcome of the last round. Edges are indexed by (cause, effect)."""

    evidence: Evidence  # with the habits that were learnt
    candidates: Candidates
    probabilities: Floats
    mechanisms: Mechanisms  # given the parents that are more likely than not
    tangled: Bools  # by variable: the graph is too dense around it for its edges to be trusted


def search_graphs(
    evidence: Evidence,
    knowledge: Knowledge,
    affinity: Floats,
    workers: Workers,
    most_candidates: int = MOST_CANDIDATES,
) -> Searched:
    """The first candidates come from `affinity`. Only a variable with many parents gets more."""
    candidates, scored = first_candidates(affinity, knowledge, most_candidates), Scored()
    tried, tangled = np.eye(len(affinity), dtype=bool), np.zeros(len(affinity), bool)
    restarted = False
    for number in range(_MOST_ROUNDS):
        tables = _score(evidence, candidates, scored, workers)
        edges = edge_probabilities(tables, evidence.sizes.sum(), workers)
        parents = list_parents(edges > 0.5)
        found = describe_mechanisms(evidence, parents)
        if workers.budget.spent or tangled.all() or number == _MOST_ROUNDS - 1:
            break
        if not restarted and crowded(edges > 0.5):
            sparsest, tangled = sparsest_graph(evidence, workers.budget)
            tangled |= too_dense(sparsest)
            # Surplus parents would be held fixed, so none may exceed the user's limit.
            sparsest = highest(sparsest.astype(float), (evidence.size_prior[1:] > IMPOSSIBLE).sum())
            new, restarted = np.zeros_like(sparsest), True
            candidates = next_candidates(sparsest.astype(float), new, knowledge, most_candidates)
            continue
        if differ(habits := measure_habits(found, evidence.habits), evidence.habits):
            evidence, scored = evidence._replace(habits=habits), Scored()
        offered = candidates.free | candidates.given
        tried |= offered
        wanted = knowledge.allowed & ~offered & ~ancestry(edges > 0.5).T
        gains = _try_additions(evidence, parents, wanted, workers)
        new = highest(np.where(tried & (gains < _CLEAR), 0, gains - _PROMISING), _NEW_CANDIDATES)
        following = next_candidates(edges, new, knowledge, most_candidates)
        if scored and not (new & following.free).any():
            break
        candidates = following
    return Searched(evidence, candidates, edges, found, tangled | (parents.counts > MOST_PARENTS))


def least_without_a_fold(searched: Searched, workers: Workers) -> Floats:
    """Each edge's least probability, when a tenth of the environments, or one, is left out."""
    evidence, least = searched.evidence, searched.probabilities
    folds = np.arange(len(evidence.sizes)) % _FOLDS
    for fold in np.unique(folds):
        kept = evidence._replace(
            counted=evidence.counted * (folds != fold), pooled=evidence.grams @ (folds != fold)
        )
        tables = _score(kept, searched.candidates, Scored(), workers)
        least = np.minimum(least, edge_probabilities(tables, evidence.sizes.sum(), workers))
    return least


def _score(evidence: Evidence, candidates: Candidates, scored: Scored, workers: Workers) -> Tables:
    """The tables for these candidates. `scored` keeps their parts from one round to the next."""
    table, counts = list_parents(candidates.free)
    given = candidates.given.T.copy()
    tables = Tables(table, counts, given, offsets(1 << counts), *np.empty((2, 0)))
    keys = [(j, table[j, :n].tobytes(), given[j].tobytes()) for j, n in enumerate(counts.tolist())]
    missing = np.array([j for j, key in enumerate(keys) if key not in scored], np.int64)
    sets = 1 << counts[missing]
    works = sets * set_work(evidence, counts / 2 + given.sum(axis=1))[missing] / 2
    for filled in workers.share(partial(_fill, evidence, tables), missing, works, sets):
        scored.update({keys[j]: own for j, own in filled.items()})
    scores, totals = map(np.concatenate, zip(*map(scored.__getitem__, keys), strict=True))
    return tables._replace(scores=scores, totals=totals)


def _fill(evidence: Evidence, tables: Tables, variables: Ints) -> dict[int, tuple[Floats, Floats]]:
    starts = np.zeros_like(tables.offsets)
    own = offsets(1 << tables.counts[variables])
    starts[variables] = own[:-1]
    tables = tables._replace(offsets=starts, scores=np.empty(own[-1]), totals=np.empty(own[-1]))
    most = tables.candidates.shape[1] + int(tables.given[variables].sum(axis=1).max(initial=0))
    work = new_work(evidence, room_for(evidence, most))
    fill_tables(evidence, work, tables, variables, np.empty(most, np.int64))
    parts = zip(variables.tolist(), map(slice, own[:-1].tolist(), own[1:].tolist()), strict=True)
    return {j: (tables.scores[part], tables.totals[part]) for j, part in parts}


def _try_additions(evidence: Evidence, parents: Parents, wanted: Bools, workers: Workers) -> Floats:
    """The gain in score of each wanted edge, and minus infinity for the rest."""
    sets, task = wanted.sum(axis=0), partial(_try, evidence, parents, wanted)
    works = sets * set_work(evidence, parents.counts + 1)
    return np.hstack(workers.share(task, np.arange(len(sets)), works, sets))


def _try(evidence: Evidence, parents: Parents, wanted: Bools, variables: Ints) -> Floats:
    gains = np.full((len(wanted), len(variables)), -np.inf)
    work = new_work(evidence, room_for(evidence, parents.table.shape[1]))
    try_additions(
        evidence, work, parents._replace(table=parents.table.copy()), variables, wanted, gains
    )
    return gains
