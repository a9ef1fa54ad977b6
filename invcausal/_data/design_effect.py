"""What weighted or dependent rows are worth, in independent rows of equal weight.

A design effect is the factor by which they raise a variance. It is estimated from stand-ins for the
noise, and gives effective numbers of rows: for a whole regression, or for the test of each pair.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.gram import precision_of, unit_diagonal
from invcausal._data.moments import Moments, compute_moments, counted_as
from invcausal._data.outcome import null_residuals
from invcausal._data.problem import Problem

_MOST_LOST = 0.9  # beyond this, no environment has two groups to compare


class GroupCells(NamedTuple):
    """Each group's part in each environment. A group is a cluster, or a stretch of time."""

    of_row: Ints
    environments: Ints
    groups: Ints
    sizes: Floats  # sums of weights

    @classmethod
    def of(cls, data: Problem, groups: Ints) -> "GroupCells":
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
    return recounted(data, moments, independent_rows(data, moments)[0])


def independent_rows(data: Problem, moments: Moments, typical: bool = False) -> Ints:
    """What each environment's rows are worth: for a whole regression, and for their means alone.

    Any one column can feign a change, so the most dependent one decides, unless the `typical` one
    is asked for. The slopes are judged together, in one likelihood, for which their mean effect is
    the right divisor (Rao and Scott 1981).
    """
    levels, slopes = design_effects(data)
    level, slope = levels.max(initial=1), slopes.sum() / max(len(slopes), 1)
    if typical:
        level, slope = np.median([levels, slopes], axis=1)
    return effective_rows(data, moments, np.array([max(level, slope), level]))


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
        cells = GroupCells.of(data, groups).usual_sizes(data)
        others = np.add.reduceat(np.bincount(groups)[groups] - 1, data.edges[:-1]) / data.sizes
        shares = np.maximum(
            (cells - 1) / max(np.average(cells - 1, weights=data.totals), 1),
            np.minimum(others / (np.average(others, weights=data.totals) or 1), 1),
        )
    worth = worth / (1 + np.outer(effects - 1, shares))
    return np.minimum(np.maximum(worth.round(), 2), moments.rows).astype(np.int64)


def design_effects(data: Problem, noise: "Noise | None" = None) -> Floats:
    """How many times dependence multiplies a variance: for the target, or else for each column.

    The first row is for a difference between environments, and the second for a slope. With few
    groups both are raised, to do the work of Student's t. The `noise` is found unless it is given.
    """
    if (dependence := data.dependence) is None:
        series = len(data.values) - data.starts[-1] or len(data.values)
        return np.ones((2, series if noise is None else len(noise.targets)))
    residuals, targets = noise or find_noise(data)
    cells = GroupCells.of(data, dependence.stretches)
    # This share of the groups' effects went with the environments' means.
    lost = cells.usual_sizes(data).sum() / data.rows
    if lost > _MOST_LOST:
        return np.full((2, len(targets)), float(dependence.span))

    levels = np.array([_of_differences(data, cells, noise) for noise in (residuals, targets)])
    levels /= 1 - dependence.absorbed
    scores = np.array([_scores(data, product) for product in residuals * (targets - residuals)])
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


def shared_effects(data: Problem, residuals: Floats) -> Floats:
    """By environment: the design effect of its mean less the overall one, as all rows show it.

    An environment that lies within a few groups, such as a short incident, cannot show what its
    rows share, since that went with its mean. So it gets the design effect of the whole table, but
    no more than if the rows of each group were copies.
    """
    if data.dependence is None:
        return np.ones(len(data.sizes))
    cells, scores = GroupCells.of(data, data.dependence.stretches), _scores(data, residuals)
    groups, shares = np.bincount(cells.groups, cells.sizes), data.totals / data.rows
    (sums,) = independent_sums(data.dependence, scores[None])
    effect = sums @ sums / (scores @ scores + 1e-300)
    # The sum over the groups of (cell - share * group)**2, expanded as in `_of_differences`.
    crossed = np.bincount(cells.environments, cells.sizes * groups[cells.groups])
    squares = np.bincount(cells.environments, cells.sizes**2) - 2 * shares * crossed
    squares += shares**2 * (groups @ groups)
    return np.minimum(squares / (data.totals * (1 - shares)).clip(1), effect).clip(1)


def _of_differences(data: Problem, cells: GroupCells, columns: Floats) -> list[float]:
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


# --------------------------------------------------------------------------------------------------
# Stand-ins for the noise, from which to learn how the rows hang together.
# --------------------------------------------------------------------------------------------------

_MOST_REGRESSORS = 100
_RIDGE = 1e-9


class Noise(NamedTuple):
    """A row for the target, or without one for each column; centred in each environment.

    The true noise lies between the two. Regressing on an effect of the target removes some of it,
    and not regressing on a cause adds to it.
    """

    residuals: Floats  # on all the other variables, unless those are too many
    targets: Floats


def find_noise(data: Problem) -> Noise:
    """One regression within environments, free of the data's units."""
    return noise_in(data, scaled_columns(data))


def scaled_columns(data: Problem) -> Floats:
    """The columns without the controls, centred in each environment, with a range of about 1."""
    values = without_controls(_with_plain_outcome(data)).values
    halves = values.max(axis=1, keepdims=True) / 2 - values.min(axis=1, keepdims=True) / 2
    return data.centred(values * (0.5 / np.where(halves > 1e-300, halves, np.inf)))


def can_regress(data: Problem) -> bool:
    """Whether the columns are few enough to be fitted together, at little cost."""
    return len(data.values) <= min(_MOST_REGRESSORS, (data.rows - len(data.sizes)) / 3)


def noise_in(data: Problem, columns: Floats) -> Noise:
    """From columns like those of `scaled_columns`."""
    variables = data.starts[-1]
    targets = columns[variables:] if len(columns) > variables else columns
    if not can_regress(data):
        return Noise(targets, targets)
    gram = columns @ columns.T
    correlation, factor = unit_diagonal(gram * (np.diag(gram) > 1e-18))
    inverse = precision_of(correlation[:variables, :variables], _RIDGE)
    if len(columns) > variables:
        slopes = gram[variables:, :variables] * factor[:variables] @ inverse * factor[:variables]
        return Noise(targets - slopes @ columns[:variables], targets)
    weights = inverse * factor
    weights *= ((factor > 0) / (np.diag(weights) + 1e-300))[:, None]
    return Noise(weights @ columns, targets)


def _with_plain_outcome(data: Problem) -> Problem:
    """With numbers that can be averaged, where the outcome's own only stand for something."""
    if data.outcome.survival is not None:
        columns = null_residuals(*data.outcome.times_and_events(data.y))[None]
    elif data.outcome.classes and len(data.values) == data.starts[-1] + 1:
        columns = 1.0 * (data.y == np.arange(len(data.outcome.classes))[:, None])
    else:
        return data
    return replace(data, values=np.vstack([data.values[:-1], columns]))


# --------------------------------------------------------------------------------------------------
# How many independent rows each test is worth, where rows depend on each other.
#
# One column can be constant within clusters while the others hardly depend at all, and neighbours
# in different environments blur no difference between those. To count all rows by the worst test
# would leave next to none.
# --------------------------------------------------------------------------------------------------

_GRADES_TO_DOUBLE = 4


class Worth(NamedTuple):
    """Design effects are rounded up to a few grades, the least dependent first."""

    grades: Ints  # (2, variables): for a test with a context, and with another variable
    rows: Ints  # (grades, environments)

    def of_pairs(self, pairs: Ints) -> Ints:
        """The grade for a test of each pair of nodes, of which the later may be a context.

        A product of two columns is about as dependent as the less dependent one.
        """
        last = self.grades.shape[1] - 1
        first, second = np.minimum(np.sort(pairs, axis=1), last).T
        of_variables = np.minimum(self.grades[1, first], self.grades[1, second])
        return np.where(pairs.max(axis=1) > last, self.grades[0, first], of_variables)


def measure_worth(data: Problem) -> tuple[Moments, Worth | None]:
    """The moments, counted for the variable in the middle; and each test's own worth."""
    moments = compute_moments(data)
    if data.dependence is None:
        return independent_moments(data, moments), None
    effects = np.maximum.reduceat(design_effects(data), data.starts[:-1], axis=1)
    # A pair can be more dependent than either's slope on all the others shows.
    effects[1] = effects.max(axis=0)
    steps, grades = np.unique(np.ceil(_GRADES_TO_DOUBLE * np.log2(effects)), return_inverse=True)
    grades = grades.reshape(effects.shape)
    rows = effective_rows(data, moments, 2 ** (steps / _GRADES_TO_DOUBLE))
    middle = np.sort(grades[0])[len(data.names) // 2]
    return recounted(data, moments, rows[middle]), Worth(grades, rows)
