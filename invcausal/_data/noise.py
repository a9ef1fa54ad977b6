"""Stand-ins for the noise, from which to learn how the rows hang together."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.moments import unit_diagonal
from invcausal._data.outcome import null_residuals
from invcausal._data.problem import Problem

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
    return centre(data, values * (0.5 / np.where(halves > 1e-300, halves, np.inf)))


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
    inverse = np.linalg.inv(correlation[:variables, :variables] + _RIDGE * np.eye(variables))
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


def centre(data: Problem, columns: Floats) -> Floats:
    """Take each environment's mean from the columns, in place."""
    means = np.add.reduceat(columns, data.edges[:-1], axis=1) / data.sizes
    if len(data.sizes) ** 2 > data.rows:
        columns -= np.repeat(means, data.sizes, axis=1)
        return columns
    for e, rows in data.blocks(data.rows):
        columns[:, rows] -= means[:, e, None]
    return columns
