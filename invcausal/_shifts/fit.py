"""Fitting the shift model, and what it supports."""

from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats
from invcausal._data.design_effect import independent_moments
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._shifts.any_change import any_change_pvalue
from invcausal._shifts.candidates import strangers
from invcausal._shifts.direct import choose_direct_causes
from invcausal._shifts.evidence import sort_evidence
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import ancestry, by_variable, marginal_changes
from invcausal._shifts.search import least_without_a_fold, search_graphs
from invcausal._shifts.tasks import Workers

# With more drift than this, every mechanism shifts a little everywhere, as in observational data.
# A direction must then survive leaving environments out.
_RESTLESS = 0.12


class Shifts(NamedTuple):
    """The fitted model, in the problem's own order. Edges are indexed by (cause, effect)."""

    probabilities: Floats  # of each edge
    with_all: Floats  # the same from all environments together, even where some had to be left out
    direct: Floats  # for a likely edge, the chance that it is more than a hidden common cause
    dependent: Floats  # the chance of an edge either way, or of a hidden common cause
    confounded: Bools  # by variable: it seems to share a hidden cause with another
    tangled: Bools  # by variable: the graph is too dense around it for any claim
    moved: Floats  # by variable: the chance that an environment changes it or an ancestor
    changed: Floats  # (variables, environments): the chance that its mechanism is changed
    parents_moved: Floats  # likewise: how far its parents are from their usual place, from 0 to 1
    coefficients: Floats  # in the data's units; NaN for an unlikely edge or one of many levels
    complete: bool  # False if the budget ended the search

    def supported(self, alpha: float) -> Bools:
        """The edges that are likely, beat a hidden common cause, and have a cause that moved."""
        return (
            np.minimum(np.minimum(self.probabilities, self.direct), self.moved[:, None]) > 1 - alpha
        )


def fit_shifts(
    data: Problem,
    moments: Moments,
    knowledge: Knowledge,
    options: Options,
    budget: Budget,
    among: int = 0,
) -> Shifts:
    """`data` has all its levels and no controls. It was chosen from `among` variables, if given.

    An outcome counts as the last variable, and only the edges into it are then worked out in full.
    """
    moments = independent_moments(data, moments)
    evidence, variables, environments, affinity, units = sort_evidence(
        data, moments, knowledge, max(among, len(knowledge.allowed)), options.max_size
    )
    inward = np.ix_(variables, variables)
    knowledge = knowledge._replace(
        allowed=knowledge.allowed[inward], required=knowledge.required[inward]
    )
    wanted = variables >= (len(data.names) if len(variables) > len(data.names) else 0)
    with Runner(options, "sets") as runner:
        workers = Workers(runner, budget)
        searched = search_graphs(evidence, knowledge, affinity, workers)
        evidence, edges = searched.evidence, searched.probabilities.clip(0, 1)
        marginal = marginal_changes(evidence)
        odds, confounded, found = choose_direct_causes(
            searched, knowledge, marginal, wanted, workers
        )
        direct = (1 + np.tanh(odds / 2)) / 2
        # A parent that loses to its rival goes, and one that it stood in for comes.
        probabilities = with_all = np.where(
            edges > 0.5, np.where(odds > 0, edges, direct), np.maximum(edges, direct)
        )
        # A parent that found no place was never tried as a child.
        assumed = searched.candidates.given & ~knowledge.required & (strangers(edges > 0.5) == 0)
        unknown = assumed | (searched.tangled | searched.tangled[:, None]) & ~knowledge.required
        probabilities[unknown] = probabilities[unknown].clip(max=0.5)
        if evidence.habits.level_drift > _RESTLESS:
            probabilities = np.minimum(probabilities, least_without_a_fold(searched, workers))

    changed, firsts = by_variable(evidence, found.changed), evidence.starts[:-1]
    moved = (ancestry(edges > 0.5) * np.maximum(marginal, changed).max(axis=1)[:, None]).max(axis=0)
    single = np.diff(evidence.starts) == 1
    slopes = np.where(
        (odds > 0) & single & single[:, None], found.slopes[np.ix_(firsts, firsts)].T, np.nan
    )
    with np.errstate(over="ignore"):  # units can be too far apart for floating point
        slopes = slopes * units[:, None] / units
    back = np.argsort(variables)
    outward, by_environment = np.ix_(back, back), np.ix_(back, np.argsort(environments))
    return Shifts(
        probabilities=probabilities[outward],
        with_all=with_all[outward],
        direct=direct[outward],
        dependent=np.minimum(edges + edges.T, 1)[outward],
        confounded=confounded[back],
        tangled=searched.tangled[back],
        moved=np.minimum(moved[back], 1 - any_change_pvalue(data, moments)),
        changed=changed[by_environment],
        parents_moved=by_variable(evidence, np.nan_to_num(found.moved))[by_environment],
        coefficients=slopes[outward],
        complete=not budget.spent,
    )
