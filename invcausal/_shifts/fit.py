"""Fitting the shift model, and what it claims. Every method that uses it comes in here.

The search and the rivals propose edges and changes, under a model that is seldom quite right. Each
proposal is then examined, and a fitted rule says how often one like it is real.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._budget import DEFAULT_WORK, Budget, Options, Runner
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.design_effect import (
    independent_moments,
    independent_rows,
    recounted,
)
from invcausal._data.gram import inverse_gram
from invcausal._data.messages import listing
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import ancestry
from invcausal._shifts.bulk import Bulk, Sum, find_sums
from invcausal._shifts.curves import arrange_rows, fit_curves
from invcausal._shifts.evidence import sort_evidence
from invcausal._shifts.features import Questions
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import Moves, any_change_pvalue, by_variable, find_moves
from invcausal._shifts.orders import Orders
from invcausal._shifts.rivals import weigh_rivals
from invcausal._shifts.rule import CHANGES, EDGES, NOTHING_HIDDEN, Features, fitted_rule
from invcausal._shifts.score import ACTED_ON, Evidence, describe_mechanisms
from invcausal._shifts.search import search_graphs
from invcausal._shifts.tasks import Workers, highest

WHOLE_GRAPH_WORK = 30 * DEFAULT_WORK
_MOST_COLUMNS, _MOST_GRAM_CELLS = 3000, 60_000_000
_WORTH_ASKING = 0.1  # the least posterior of a proposed edge or change
_MOST_PROPOSED = 12  # for one variable, unless more beat their rivals
_CAUTION = 20  # edges need environments that differ at this many times less than `alpha`
_MISFIT = 0.25  # of a variable's move: if its parents explain the rest, this much may be misfit


class Posterior(NamedTuple):
    """What the model itself finds, in the problem's order. Edges are by (cause, effect)."""

    posterior: Floats  # of each edge, if the lines are right and nothing is hidden
    odds: Floats  # as in `Rivals`
    too_dense: Bools  # by variable: the graph is too dense around it for any claim
    # The next four are by variable and environment.
    changed: Bools  # the mechanism more likely changes than not
    misfits: Bools  # it may only seem to, since lines often misfit where parents move so far
    same_slopes: Floats  # the chance that it keeps the slopes that the environments share
    parents_moved: Floats  # how far they are from their usual place, from 0 to 1
    any_change_pvalue: float
    sums: list[Sum]
    rows: Ints  # how many independent ones each environment is worth
    baseline: int  # the environment that the user named, or else the one that looks most like one
    orders: Orders  # with the variables as in `Sorted`
    sorted_places: Ints  # where each variable stands there

    def draw_graphs(self, draws: int, rng: np.random.Generator) -> Bools:
        """From the posterior, as (draws, cause, effect)."""
        return self.orders.draw_graphs(draws, rng)[
            :, self.sorted_places[:, None], self.sorted_places
        ]


class Proposals(NamedTuple):
    """Edges as (causes, effects), or changes as (variables, environments), and their features."""

    places: tuple[Ints, Ints]
    features: Features


class Shifts(NamedTuple):
    """The chances that edges and changes are real, and those that are claimed."""

    probabilities: Floats  # by (cause, effect)
    claimed: Bools
    change_probabilities: Floats  # by variable and environment, like the next
    shifted: Bools
    model: Posterior
    complete: bool  # False if the budget ended the search
    notes: list[str]  # what was done to the table


def fit_shifts(
    bulk: Bulk,
    knowledge: Knowledge,
    options: Options,
    budget: Budget,
    among: int = 0,
    nothing_hidden: bool = False,
    retested: bool = False,
) -> Shifts:
    """An outcome counts as the last variable. The others were chosen from `among`, if given.

    If the caller has changes `retested` column by column, rows count as for the typical column, and
    not as for the most dependent one.
    """
    model, edges, changes = examine(bulk, knowledge, options, budget, among, retested)
    chances, change_chances = np.zeros(model.posterior.shape), np.zeros(model.changed.shape)
    rule = fitted_rule(NOTHING_HIDDEN if nothing_hidden else EDGES)
    chances[edges.places] = rule.chances(edges.features)
    change_chances[changes.places] = fitted_rule(CHANGES).chances(changes.features)
    for total, parts, derived in model.sums:
        chances[parts] *= 1 - derived[:-1, None]
        chances[parts, total] = derived[-1] * knowledge.allowed[parts, total]

    # What the data cannot decide is left as a lead.
    differ = max(1 - _CAUTION * model.any_change_pvalue, 0.5)
    chances = chances.clip(max=1 if nothing_hidden else differ)
    if knowledge.randomized:
        chances = np.maximum(chances, _from_randomized(bulk, knowledge, edges))
    undecided = model.too_dense | model.too_dense[:, None]
    undecided |= ~highest(chances, options.largest(len(chances)) - knowledge.required.sum(axis=0))
    chances = np.where(undecided, chances.clip(max=0.5), chances)
    chances = _without_cycles(np.where(knowledge.required, 1.0, chances))
    change_chances = change_chances.clip(max=max(1 - model.any_change_pvalue, 0.5))

    sure, notes = 1 - options.alpha, [*bulk.notes(), *_notes_on_sums(bulk.data.names, model.sums)]
    claimed, shifted = chances > sure, change_chances > sure
    return Shifts(chances, claimed, change_chances, shifted, model, not budget.spent, notes)


def examine(
    bulk: Bulk,
    knowledge: Knowledge,
    options: Options,
    budget: Budget,
    among: int = 0,
    retested: bool = False,
) -> tuple[Posterior, Proposals, Proposals]:
    """The model, and the edges and the changes that it proposes."""
    data, sums = _without_totals(bulk)
    moments = compute_moments(data)
    regression_rows, level_rows = bulk.informative(independent_rows(data, moments, retested))
    moments = recounted(data, moments, regression_rows)
    among = max(among, len(knowledge.allowed))
    order = sort_evidence(data, moments, knowledge, among, options.max_size, level_rows)
    inward = np.ix_(order.variables, order.variables)
    allowed = knowledge.allowed[inward]
    knowledge = knowledge._replace(allowed=allowed, required=knowledge.required[inward])
    with Runner(options, "sets") as runner:
        workers = Workers(runner, budget)
        searched = search_graphs(order.evidence, knowledge, order.affinity, workers)
        evidence, posterior = searched.evidence, searched.probabilities.clip(0, 1)
        moves = find_moves(evidence)
        rivals = weigh_rivals(searched, knowledge, moves.moved, workers)

    direct = rivals.odds > 0
    mechanisms = describe_mechanisms(evidence, direct)
    changed = by_variable(evidence, mechanisms.found.changed)
    merit = np.maximum(posterior * (posterior > _WORTH_ASKING), 2 * direct)
    merit = np.maximum(merit, _WORTH_ASKING * _followers(evidence, moves, changed) * allowed)
    proposed = highest(merit, direct.sum(axis=0).clip(_MOST_PROPOSED))
    rows = arrange_rows(data, moments, order)
    curves = fit_curves(evidence, rows, mechanisms.found, direct, posterior > 0.5, proposed)
    questions = Questions(evidence, allowed, posterior, rivals, mechanisms, moves, curves)
    (a, b), (j, e) = np.nonzero(proposed), np.nonzero(changed > _WORTH_ASKING)

    back, found = np.argsort(order.variables), searched.mechanisms.found
    edges_back, cells_back = np.ix_(back, back), np.ix_(back, np.argsort(order.environments))
    parents_moved, usual = np.nan_to_num(found.parents_moved), evidence.heterogeneity
    misfits = (1 - usual.change) * usual.misfit * parents_moved > usual.change
    misfits &= np.abs(found.misses) < _MISFIT * np.abs(evidence.means - evidence.means[:, :1])
    model = Posterior(
        posterior=posterior[edges_back],
        odds=rivals.odds[edges_back],
        too_dense=searched.too_dense[back],
        changed=by_variable(evidence, found.changed)[cells_back] > 0.5,
        misfits=by_variable(evidence, misfits.astype(float))[cells_back] > 0,
        same_slopes=1
        - by_variable(evidence, np.maximum(found.new_slopes, 1 - evidence.counted))[cells_back],
        parents_moved=by_variable(evidence, parents_moved)[cells_back],
        any_change_pvalue=any_change_pvalue(data, moments, level_rows.sum()),
        sums=sums,
        rows=moments.rows,
        baseline=int(order.environments[0]),
        orders=searched.orders,
        sorted_places=back,
    )
    return (
        model,
        Proposals((order.variables[a], order.variables[b]), questions.about_edges(a, b)),
        Proposals((order.variables[j], order.environments[e]), questions.about_changes(j, e)),
    )


def fit_coefficients(bulk: Bulk, knowledge: Knowledge, fitted: Shifts) -> tuple[Floats, Floats]:
    """In the data's units: each likely edge's slope, and the variance that the claims leave.

    They are NaN for a variable of many levels.
    """
    data = without_controls(bulk.untransformed.with_all_levels())
    moments = recounted(data, compute_moments(data), fitted.model.rows)
    order = sort_evidence(data, moments, knowledge, len(data.names), None)
    evidence, back, single = order.evidence, np.argsort(order.variables), data.widths == 1
    inward, firsts = np.ix_(order.variables, order.variables), evidence.starts[:-1][back]
    # A parent that is not claimed would bias the others' slopes, unless it is the child instead.
    likely = (fitted.probabilities > 0.5) | fitted.claimed
    parents = likely | (fitted.model.odds > 0) & ~likely.T
    slopes = describe_mechanisms(evidence, parents[inward]).slopes[np.ix_(firsts, firsts)].T
    noise = describe_mechanisms(evidence, fitted.claimed[inward]).found.deviations[firsts]
    units = order.units[back]
    with np.errstate(over="ignore"):  # units can be too far apart for floating point
        slopes, variances = slopes * units[:, None] / units, (np.median(noise, axis=1) / units) ** 2
    return (
        np.where(parents & single & single[:, None], slopes, np.nan),
        np.where(single, variances, np.nan),
    )


def _without_totals(bulk: Bulk) -> tuple[Problem, list[Sum]]:
    """With all levels and no controls, and with each derived column made constant."""
    data, sums = bulk.data, find_sums(bulk.untransformed)
    if sums:
        data = replace(data, values=data.values.copy())
        data.values[data.starts[[relation.total for relation in sums]]] = 0
    return without_controls(data.with_all_levels()), sums


def _from_randomized(bulk: Bulk, knowledge: Knowledge, edges: Proposals) -> Floats:
    """The chances of the edges from randomised variables, which no hidden cause can explain.

    Given the effect's other parents, a hidden cause of those could still feign such an edge. So the
    two must also go together plainly, at odds that Schwarz's criterion gives.
    """
    data = without_controls(bulk.data)
    moments, chances = independent_moments(data), np.zeros(knowledge.allowed.shape)
    chances[edges.places] = fitted_rule(NOTHING_HIDDEN).chances(edges.features)
    rows, plainly = moments.rows.sum(), np.zeros_like(chances)
    for j in knowledge.randomized:
        # If the environments are its arms, it varies only between them.
        varies = moments.grams[WITHIN].diagonal()[data.span(j)].any()
        correlation = moments.correlation(WITHIN if varies else POOLED)[0]
        shared = correlation[data.span(j)]
        explained = np.vecdot(shared.T @ inverse_gram(shared[:, data.span(j)]), shared.T)
        gains = -rows * np.log1p(-explained.clip(0, 0.999)) - len(shared) * np.log(rows)
        plainly[j] = (1 + np.tanh(np.maximum.reduceat(gains, data.starts[:-1]) / 4)) / 2
    return np.minimum(chances, plainly)


def _followers(evidence: Evidence, moves: Moves, changed: Floats) -> Bools:
    """Edges from an experiment's target to what moved with it, which a line may have missed.

    If the target is not known, only to the variables whose parents do not explain their move.
    """
    acted_on, moved = evidence.roles == ACTED_ON, moves.moved > 1 - _WORTH_ASKING
    known = (acted_on & (acted_on.sum(axis=0) == 1)) @ (moved & ~acted_on).T
    return known | (moves.first > 0.5) @ (moved & (changed > 1 - _WORTH_ASKING)).T


def _without_cycles(chances: Floats) -> Floats:
    """The rule judges each edge alone. Of likely edges that form a cycle, the weakest is a lead."""
    while (looped := (chances > 0.5) & ancestry(chances > 0.5).T).any():
        chances[looped & (chances == chances[looped].min())] = 0.5
    return chances


def _notes_on_sums(names: tuple[Hashable, ...], sums: list[Sum]) -> list[str]:
    if not sums:
        return []
    totals = listing([names[relation.total] for relation in sums], quote=False)
    return [f"Exact functions of other columns are no evidence, and were left out: {totals}."]


def require_fittable(system: Problem, method: str) -> None:
    """Refuse a table that is too narrow or too large for the shift model."""
    if len(system.names) < 2:
        raise ValueError(f"{method} needs at least 2 columns; X has {len(system.names)}.")
    columns = len(system.values) + int((system.widths > 1).sum())
    if columns > _MOST_COLUMNS or (len(system.sizes) + SEPARATE) * columns**2 > _MOST_GRAM_CELLS:
        raise ValueError(
            f"{columns:,} columns in {len(system.sizes):,} environments are too many for "
            f"{method}. It takes up to {_MOST_COLUMNS:,} columns, and their square times the "
            f"environments up to {_MOST_GRAM_CELLS:,}. Drop columns or merge environments."
        )
