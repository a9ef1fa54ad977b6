"""The chance of each edge if nothing is hidden, found in rounds.

A round scores the subsets of each variable's candidates, and samples orders. Then it measures the
habits of the environments, and looks for parents that the candidates lack. The rounds end when
neither alters anything.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import offsets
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
from invcausal._shifts.score import Evidence, new_work
from invcausal._shifts.tables import Tables, fill_tables
from invcausal._shifts.tasks import Workers, highest, room_for, set_work

_MOST_CANDIDATES = 10
_MOST_ROUNDS = 8
_NEW_CANDIDATES = 2  # for each variable in a round
_NEIGHBOUR = 3.0  # the z of a partial correlation that makes a first candidate
_WEAK = 0.1  # two links whose relative strengths multiply to less make no candidate
_PROMISING, _CLEAR = -2.0, 1.0  # the gain in score that makes a candidate, and makes one again
_FOLDS = 10

Scored = dict[tuple[int, bytes], tuple[Floats, Floats]]  # a variable's part of the tables


class Searched(NamedTuple):
    """The outcome of the last round. Edges are indexed by (cause, effect)."""

    evidence: Evidence  # with the habits that were learnt
    candidates: Bools
    probabilities: Floats
    mechanisms: Mechanisms  # given the parents that are more likely than not
    complete: bool  # False if the budget ended the rounds


def search_graphs(
    evidence: Evidence, knowledge: Knowledge, affinity: Floats, workers: Workers
) -> Searched:
    """The first candidates come from `affinity`."""
    merit, scored = np.where(affinity > _NEIGHBOUR, affinity, 0.0), Scored()
    tried = np.eye(len(merit), dtype=bool)
    for number in range(_MOST_ROUNDS):
        candidates = _choose(merit, knowledge)
        tables = _score(evidence, knowledge, candidates, scored, workers)
        edges = edge_probabilities(tables, knowledge.required, evidence.sizes.sum(), workers)
        parents = list_parents(edges > 0.5)
        found = describe_mechanisms(evidence, parents)
        if workers.budget.spent or number == _MOST_ROUNDS - 1:
            break
        if differ(habits := measure_habits(found, evidence.habits), evidence.habits):
            evidence, scored = evidence._replace(habits=habits), Scored()
        tried |= candidates
        wanted = knowledge.allowed & ~candidates & ~ancestry(edges > 0.5).T
        gains = _try_additions(evidence, parents, wanted, workers)
        new = highest(np.where(tried & (gains < _CLEAR), 0, gains - _PROMISING), _NEW_CANDIDATES)
        adjacent = edges + edges.T
        merit = np.where(adjacent > 0.01, adjacent, 0) + 0.6 * (new | new.T) + 0.3 * new
        if scored and not (new & _choose(merit, knowledge)).any():
            break
    return Searched(evidence, candidates, edges, found, not workers.budget.spent)


def least_without_a_fold(searched: Searched, knowledge: Knowledge, workers: Workers) -> Floats:
    """Each edge's least probability, when a tenth of the environments, or one, is left out."""
    evidence, least = searched.evidence, searched.probabilities
    folds = np.arange(len(evidence.sizes)) % _FOLDS
    for fold in np.unique(folds):
        kept = evidence._replace(
            counted=evidence.counted * (folds != fold), pooled=evidence.grams @ (folds != fold)
        )
        tables = _score(kept, knowledge, searched.candidates, Scored(), workers)
        least = np.minimum(
            least, edge_probabilities(tables, knowledge.required, evidence.sizes.sum(), workers)
        )
    return least


def _choose(merit: Floats, knowledge: Knowledge) -> Bools:
    """The variables of highest merit. Places that are left go to the neighbours of those: an edge
    can hide behind a common child whose effect cancels it."""
    strength = (merit / (merit.max(axis=0) + 1e-300)).astype(np.float32)
    further = (strength @ strength).round(4)
    merit = np.where(merit > 0, 1e3 + merit.round(6), further * (further > _WEAK))
    return (
        highest(merit * knowledge.allowed + 1e9 * knowledge.required, _MOST_CANDIDATES)
        | knowledge.required
    )


def _score(
    evidence: Evidence, knowledge: Knowledge, chosen: Bools, scored: Scored, workers: Workers
) -> Tables:
    """The tables for these candidates. `scored` keeps their parts from one round to the next."""
    table, counts = list_parents(chosen)
    bits = np.take_along_axis(knowledge.required.T, table, 1) << np.arange(table.shape[1])
    tables = Tables(table, counts, bits.sum(axis=1), offsets(1 << counts), *np.empty((2, 0)))
    keys = [(j, table[j, :count].tobytes()) for j, count in enumerate(counts.tolist())]
    missing = np.array([j for j, key in enumerate(keys) if key not in scored], np.int64)
    sets = 1 << counts[missing]
    works = sets * set_work(evidence, counts / 2)[missing] / 2
    for filled in workers.share(partial(_fill, evidence, tables), missing, works, sets):
        scored.update({keys[j]: own for j, own in filled.items()})
    scores, totals = map(np.concatenate, zip(*map(scored.__getitem__, keys), strict=True))
    return tables._replace(scores=scores, totals=totals)


def _fill(evidence: Evidence, tables: Tables, variables: Ints) -> dict[int, tuple[Floats, Floats]]:
    starts = np.zeros_like(tables.offsets)
    own = offsets(1 << tables.counts[variables])
    starts[variables] = own[:-1]
    tables = tables._replace(offsets=starts, scores=np.empty(own[-1]), totals=np.empty(own[-1]))
    most = tables.candidates.shape[1]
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
