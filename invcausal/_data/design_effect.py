"""What weighted or dependent rows are worth, in independent rows of equal weight."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.moments import Moments, compute_moments, counted_as
from invcausal._data.noise import find_noise
from invcausal._data.problem import Problem

_MOST_LOST = 0.9  # beyond this, no environment has two groups to compare


class Cells(NamedTuple):
    """Each group's part in each environment. A group is a cluster, or a stretch of time."""

    of_row: Ints
    environments: Ints
    groups: Ints
    sizes: Floats  # sums of weights

    @classmethod
    def of(cls, data: Problem, groups: Ints) -> "Cells":
        """From each row's group."""
        count = groups.max() + 1
        pairs, of_row = np.unique(data.codes * count + groups, return_inverse=True)
        sizes = np.bincount(of_row, data.weights).astype(float)
        return cls(of_row, pairs // count, pairs % count, sizes)

    def usual_sizes(self, data: Problem) -> Floats:
        """In each environment, the size of the cell that a row is in, on average."""
        return np.bincount(self.environments, self.sizes**2) / data.totals


def independent_moments(data: Problem, moments: Moments | None = None) -> Moments:
    """The weighted moments, as if from as many independent rows as these are worth.

    Their `rows` has those numbers. `moments` are the data's own, if already known.
    """
    moments = compute_moments(data) if moments is None else moments
    if data.weights is None and data.dependence is None and data.absorbed is None:
        return moments
    # Any one column can feign a change. The slopes are judged together, in one likelihood, for
    # which their mean effect is the right divisor (Rao and Scott 1981).
    levels, slopes = design_effects(data)
    effect = max(levels.max(initial=1), slopes.sum() / max(len(slopes), 1))
    return recounted(data, moments, effective_rows(data, moments, np.array([effect]))[0])


def recounted(data: Problem, moments: Moments, rows: Ints) -> Moments:
    """The data's own moments, as if from so many independent rows.

    Controls take more of the noise where their levels have fewer rows. That is evened out, or it
    would pass for a change of spread.
    """
    if data.absorbed is not None:
        kept = moments.rows / data.sizes * data.rows / moments.rows.sum()
        moments = replace(moments, weights=moments.totals * kept)
    return counted_as(moments, rows)


def effective_rows(data: Problem, moments: Moments, effects: Floats) -> Ints:
    """What each environment's rows are worth at each design effect, as (effects, environments)."""
    worth, shares = 1.0 * data.sizes, np.ones(len(data.sizes))
    if data.weights is not None:  # Kish's effective size
        worth = data.totals**2 / np.add.reduceat(data.weights**2, data.edges[:-1])
    if data.dependence is not None:
        # An environment loses the more, the more of its own rows share a group. It loses nothing
        # for the others' dependence if its rows share theirs with none.
        groups = data.dependence.stretches
        cells = Cells.of(data, groups).usual_sizes(data)
        others = np.add.reduceat(np.bincount(groups)[groups] - 1, data.edges[:-1]) / data.sizes
        shares = np.maximum(
            (cells - 1) / max(np.average(cells - 1, weights=data.totals), 1),
            np.minimum(others / (np.average(others, weights=data.totals) or 1), 1),
        )
    worth = worth / (1 + np.outer(effects - 1, shares))
    return np.minimum(np.maximum(worth.round(), 2), moments.rows).astype(np.int64)


def design_effects(data: Problem) -> Floats:
    """How many times dependence multiplies a variance: for the target, or else for each column.

    The first row is for a difference between environments, and the second for a slope. With few
    groups both are raised, to do the work of Student's t.
    """
    if (dependence := data.dependence) is None:
        return np.ones((2, len(data.values) - data.starts[-1] or len(data.values)))
    residuals, targets = find_noise(data)
    cells = Cells.of(data, dependence.stretches)
    # This share of the groups' effects went with the environments' means.
    lost = cells.usual_sizes(data).sum() / data.rows
    if lost > _MOST_LOST:
        return np.full((2, len(targets)), float(dependence.span))

    levels = np.array([_of_differences(data, cells, own) for own in (residuals, targets)])
    levels /= 1 - dependence.absorbed
    scores = np.array([_scores(data, own) for own in residuals * (targets - residuals)])
    slopes = (independent_sums(dependence, scores) ** 2).sum(axis=1)
    slopes /= (scores**2).sum(axis=1) + 1e-300
    freedom = max(min(dependence.freedom, len(cells.sizes) * (1 - lost)), 1)
    raised = (1 + 2 / freedom) ** 2 / (1 - lost)
    effects = np.maximum(np.array([levels.max(axis=0), slopes]) * raised, 1.0)
    # What a group's rows of different environments have in common cancels from a difference. So
    # that can suffer only from a row's companions in its own environment.
    companions = np.bincount(cells.of_row)[cells.of_row].mean() - 1
    effects[0] = np.minimum(effects[0], 1 + companions * raised)
    return effects


def _of_differences(data: Problem, cells: Cells, columns: Floats) -> list[float]:
    """For each column, the design effect of the environments' means less the overall one.

    An effect that a cluster has in all environments alike cancels from those differences.
    """
    shares = data.totals / data.rows
    common, of_rows = shares @ shares, np.repeat(shares, data.sizes)
    effects = []
    for column in columns:
        scores = _scores(data, column)
        by_cell = np.bincount(cells.of_row, scores)
        by_group = np.bincount(cells.groups, by_cell)
        # The sum of (by_cell - share * by_group)**2 over all groups and environments, expanded so
        # that empty cells need no room.
        crossed = by_cell @ (shares[cells.environments] * by_group[cells.groups])
        grouped = by_cell @ by_cell - 2 * crossed + common * (by_group @ by_group)
        single = scores**2 @ (1 - 2 * of_rows + common)
        effects.append(grouped / single if single > 1e-300 and len(shares) > 1 else 1.0)
    return effects


def _scores(data: Problem, column: Floats) -> Floats:
    """What each row adds to its environment's weighted sum, about the mean."""
    centred = column - data.environment_means(column)
    return centred if data.weights is None else centred * data.weights
