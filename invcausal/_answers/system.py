"""The fitted system that `changes` and `effects` share: many draws of a graph and its slopes.

A missing edge biases the slopes of the others, so the claimed graph is never fitted alone. The
graphs are those that the shift model sampled. Each edge is then kept as often as its probability
says, since the model itself allows no hidden cause. Every figure is a function of one draw, and its
interval is the middle of all the draws. They are seeded, so the same input gives the same answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from invcausal._answers.slopes import (
    CONFOUNDED,
    CONFOUNDED_IF_KNOWN,
    Suspects,
    Within,
    describe_environments,
    draw_slopes,
    fit_within,
    normal_draws,
)
from invcausal._budget import Options
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.design_effect import Noise, design_effects, independent_moments, shared_effects
from invcausal._data.messages import count
from invcausal._data.moments import Moments, counted_as
from invcausal._data.problem import Problem
from invcausal._data.subsets import distinct_rows
from invcausal._shifts.bulk import Bulk, find_bulk
from invcausal._shifts.fit import WHOLE_GRAPH_WORK, Shifts, fit_shifts
from invcausal._shifts.knowledge import Knowledge

DRAWS = 601  # with the central one
_GRAPHS = 100  # different ones among the draws


@dataclass(frozen=True, eq=False)
class System:
    """Mechanisms that are linear in the data's own units, on the scale of `moments`."""

    given: Problem  # all the rows, with their gaps
    data: Problem  # those of the bulk, with draws in the gaps and without the controls
    moments: Moments  # of `data`, as if from independent rows
    knowledge: Knowledge
    shifts: Shifts
    alpha: float
    sampled: Bools  # (graphs, cause, effect): as the shift model has them
    graphs: Bools  # likewise, less the edges that a hidden cause may explain. The draws take turns
    causes: Ints  # the columns at the two ends of each edge that any draw has
    effects: Ints
    slopes: Floats  # (draws, edges). The first is central: the mean slopes of the median graph
    noises: Floats  # (environments, columns): each mechanism's variance
    level_errors: Floats  # likewise: the variance of its mean, for each unit of that
    set_aside: Ints  # the gross rows, as in `Bulk`
    completed: Problem  # `data`, before the controls went

    @property
    def baseline(self) -> int:
        return self.shifts.model.baseline

    @property
    def central_slopes(self) -> Floats:
        """By the effect's and the cause's column."""
        slopes = np.zeros((len(self.data.values),) * 2)
        slopes[self.effects, self.causes] = self.slopes[0]
        return slopes

    def pass_on(self, shifts: Floats, backward: bool = False, held: Sequence[int] = ()) -> Floats:
        """What each column's parents add to it, given their shifts as (draws, columns).

        `backward` sends them from the children instead. Nothing is added to the columns `held`.
        """
        sources, sinks = (self.effects, self.causes) if backward else (self.causes, self.effects)
        passed = np.zeros(shifts.shape[::-1])
        np.add.at(passed, sinks, (self.slopes * shifts[:, sources]).T)
        passed[list(held)] = 0
        return passed.T

    def propagate(self, shifts: Floats, backward: bool = False, held: Sequence[int] = ()) -> Floats:
        """Where each column ends up if the mechanisms shift by so much. No draw has a cycle."""
        total = shifts.copy()
        while (shifts := self.pass_on(shifts, backward, held)).any():
            total += shifts
        return total

    def summarise(self, draws: Floats) -> Floats:
        """Over the first axis: the central draw's figure, and the two ends of an interval."""
        low, high = np.quantile(draws[1:], [self.alpha / 2, 1 - self.alpha / 2], axis=0)
        return np.array([draws[0], np.minimum(low, draws[0]), np.maximum(high, draws[0])])

    def notes(self) -> list[str]:
        """What a reader must know of how the table was treated."""
        data, notes = self.given, list(self.given.notes)
        sizes = [
            count(data.rows, "row"),
            count(len(data.sizes), "environment"),
            count(len(data.names), "variable"),
        ]
        if not self.shifts.complete:
            notes.append("The budget ended the search for the graph, so edges may be wrong.")
        return [f"{', '.join(sizes)}.", *notes, *self.shifts.notes]


def fit_system(data: Problem, knowledge: Knowledge, options: Options) -> System:
    """Fit the shift model, and draw from it."""
    options = replace(options, default_work=WHOLE_GRAPH_WORK)
    bulk, rng = find_bulk(data), np.random.default_rng(0)
    shifts = fit_shifts(bulk, knowledge, options, options.budget())
    plain = without_controls(bulk.untransformed)
    # Each mechanism allows for the dependence that its own residuals show.
    moments = independent_moments(replace(plain, dependence=None))
    moments = counted_as(moments, bulk.informative(moments.rows))
    sampled = shifts.model.draw_graphs(_GRAPHS, rng)
    graphs = _without_hidden_causes(sampled, shifts, knowledge, options.alpha, rng)
    mechanisms = [
        _fit_mechanism(
            bulk, plain, moments, shifts, knowledge, column, graphs[:, plain.owners, j], rng
        )
        for column, j in enumerate(plain.owners.tolist())
    ]
    parents, slopes, noises, level_errors = zip(*mechanisms, strict=True)
    return System(
        given=data,
        data=plain,
        moments=moments,
        knowledge=knowledge,
        shifts=shifts,
        alpha=options.alpha,
        sampled=sampled,
        graphs=graphs,
        causes=np.concatenate(parents),
        effects=np.repeat(np.arange(len(parents)), [len(columns) for columns in parents]),
        slopes=np.hstack(slopes),
        noises=np.column_stack(noises),
        level_errors=np.column_stack(level_errors),
        set_aside=bulk.set_aside,
        completed=bulk.untransformed,
    )


class Mechanism(NamedTuple):
    """One column's part of the `System`."""

    parents: Ints
    slopes: Floats
    noises: Floats
    level_errors: Floats


def _fit_mechanism(
    bulk: Bulk,
    data: Problem,
    moments: Moments,
    shifts: Shifts,
    knowledge: Knowledge,
    column: int,
    held: Bools,
    rng: np.random.Generator,
) -> Mechanism:
    """`held` marks the parents' columns in each graph."""
    j, parents = data.owners[column], np.flatnonzero(held.any(axis=0))
    columns = np.append(parents, column)
    parent_sets, which = distinct_rows(np.vstack([held.mean(axis=0) > 0.5, held])[:, parents])
    environments = describe_environments(
        1 / moments.rows,
        shifts.model.same_slopes[j],
        shifts.change_probabilities[j],
        shifts.model.baseline,
    )
    within = fit_within(moments, columns, parent_sets, environments)
    errors, inflation = _errors_from_rows(data, moments, columns, within)
    errors *= data.sizes / bulk.informative(data.sizes)
    within = within._replace(
        covariances=inflation * within.covariances, rows=within.rows / inflation
    )
    environments = environments._replace(level_errors=errors)
    doubted = np.setdiff1d(data.owners[parents], knowledge.randomized).astype(np.int64)
    chances = np.where(knowledge.required[doubted, j], CONFOUNDED_IF_KNOWN, CONFOUNDED)
    suspects = Suspects(data.owners[parents] == doubted[:, None], chances)
    sets = np.resize(which[1:], DRAWS - 1)
    slopes = draw_slopes(moments, columns, within, environments, suspects, sets, rng)
    return Mechanism(parents, slopes, within.noises[0], errors)


def noise_draws(rng: np.random.Generator, *shape: int) -> Floats:
    """Standard normal noise for each draw, and none for the central one."""
    return np.concatenate([np.zeros((1, *shape)), normal_draws(rng, DRAWS - 1, *shape)])


def _without_hidden_causes(
    sampled: Bools, shifts: Shifts, knowledge: Knowledge, alpha: float, rng: np.random.Generator
) -> Bools:
    """A claimed edge always stays, and one that is as unlikely always goes.

    A randomised variable is a parent wherever it may be, so that its effect is always estimated.
    """
    chances = np.where(shifts.claimed, 1, shifts.probabilities * (shifts.probabilities > alpha))
    # The graphs that have an edge are ranked at random, and the first so many keep it.
    edges, kept = sampled.any(axis=0), np.zeros_like(sampled)
    lots = np.where(sampled[:, edges], rng.random(sampled[:, edges].shape), np.inf)
    ranks = lots.argsort(axis=0).argsort(axis=0)
    kept[:, edges] = sampled[:, edges] & (ranks + 0.5 < len(sampled) * chances[edges])
    randomized = list(knowledge.randomized)
    kept[:, randomized] = knowledge.allowed[randomized]
    return kept


def _errors_from_rows(
    data: Problem, moments: Moments, columns: Ints, within: Within
) -> tuple[Floats, float]:
    """What the first set's residuals show beyond its moments: the variance of each environment's
    mean, for each unit of the noise's; and by how much a sandwich exceeds the slopes' variances."""
    values = data.centred(moments.standardise(data, columns.tolist()))
    residuals = values[-1] - within.slopes[0] @ values[:-1]
    weights = np.ones(data.rows) if data.weights is None else data.weights
    squares = np.add.reduceat([(weights * residuals) ** 2, weights**2], data.edges[:-1], axis=1)
    errors = np.maximum(squares[0] / within.noises[0], squares[1]) / data.totals**2
    # A mean is never less sure than one of its rows.
    errors *= data.sizes.clip(max=design_effects(data, Noise(residuals[None], residuals[None]))[0])
    usual = np.average(within.noises[0], weights=data.totals) / within.noises[0]
    errors = np.maximum(errors, (1 + usual * (shared_effects(data, residuals) - 1)) / data.totals)
    # Each parent's slope is judged in the first set that has it.
    variances, parents = np.einsum("sii->si", within.covariances), np.arange(len(columns) - 1)
    sets = (variances > 0).argmax(axis=0)
    counted = weights * (within.weights[sets] * moments.rows / data.totals)[:, data.codes]
    scores = within.covariances[sets, parents] @ values[:-1] * counted
    scores *= values[-1] - within.slopes[sets] @ values[:-1]
    # The controls take up a group's level, but not its slopes.
    dependence = data.dependence and data.dependence._replace(absorbed=0.0)
    sums = independent_sums(dependence, scores)
    ratios = np.vecdot(sums, sums) / (variances[sets, parents] + 1e-300)
    if dependence is not None:  # few groups, as in `design_effects`
        ratios *= (1 + 2 / dependence.freedom) ** 2
    return errors, float(ratios.max(initial=1.0))
