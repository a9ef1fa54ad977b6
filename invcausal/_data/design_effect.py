"""What weighted or dependent rows are worth, in independent rows of equal weight."""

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
    worth = 1.0 * data.sizes
    if data.weights is not None:  # Kish's effective size
        worth = data.totals**2 / np.add.reduceat(data.weights**2, data.edges[:-1])
    if data.dependence is not None:
        sizes = Cells.of(data, data.dependence.stretches).usual_sizes(data)
        # An environment of larger groups than the others loses more.
        larger = np.maximum(sizes / np.average(sizes, weights=data.totals), 1)
        worth /= 1 + (design_effects(data).max(initial=1) - 1) * larger
    return counted_as(moments, np.minimum(np.maximum(worth.round(), 2), moments.rows).astype(int))


def design_effects(data: Problem) -> Floats:
    """How many times dependence multiplies a variance: for the target, or else for each column.

    It is the larger of that for a difference between environments, and that for a slope. With few
    groups it is raised, to do the work of Student's t.
    """
    if (dependence := data.dependence) is None:
        return np.ones(len(data.values) - data.starts[-1] or len(data.values))
    residuals, targets = find_noise(data)
    cells = Cells.of(data, dependence.stretches)
    # This share of the groups' effects went with the environments' means.
    lost = cells.usual_sizes(data).sum() / data.rows
    if lost > _MOST_LOST:
        return np.full(len(targets), float(dependence.span))

    levels = np.array([_of_differences(data, cells, own) for own in (residuals, targets)])
    levels /= 1 - dependence.absorbed
    scores = np.array([_scores(data, own) for own in residuals * (targets - residuals)])
    slopes = (independent_sums(dependence, scores) ** 2).sum(axis=1)
    slopes /= (scores**2).sum(axis=1) + 1e-300
    freedom = max(min(dependence.freedom, len(cells.sizes) * (1 - lost)), 1)
    student = (1 + 2 / freedom) ** 2
    return np.maximum(np.maximum(levels.max(axis=0), slopes) / (1 - lost) * student, 1.0)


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
