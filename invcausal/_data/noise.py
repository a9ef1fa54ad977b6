"""Stand-ins for the noise, from which to learn how the rows hang together."""

from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.moments import unit_diagonal
from invcausal._data.problem import Problem

_MOST_REGRESSORS = 100
_RIDGE = 1e-9


class Noise(NamedTuple):
    """A row for the target, or without one for each column; centred in each environment.

    A close effect of the target can hide its noise from the residual, but not from the target.
    """

    residuals: Floats  # on all the other columns, unless those are too many
    targets: Floats


def find_noise(data: Problem) -> Noise:
    """One regression within environments, free of the data's units."""
    columns = scaled_columns(data)
    first = data.starts[-1] if len(columns) > data.starts[-1] else 0
    if len(columns) > min(_MOST_REGRESSORS, (data.rows - len(data.sizes)) / 3):
        return Noise(columns[first:], columns[first:])
    return Noise(residual_weights(columns @ columns.T)[first:] @ columns, columns[first:])


def scaled_columns(data: Problem) -> Floats:
    """The columns without the controls, centred in each environment, with a range of about 1."""
    values = without_controls(data).values
    halves = values.max(axis=1, keepdims=True) / 2 - values.min(axis=1, keepdims=True) / 2
    return centre(data, values * (0.5 / np.where(halves > 1e-300, halves, np.inf)))


def residual_weights(gram: Floats) -> Floats:
    """For each column, the weights on all that give its residual on the others."""
    correlation, factor = unit_diagonal(gram * (np.diag(gram) > 1e-18))
    weights = np.linalg.inv(correlation + _RIDGE * np.eye(len(gram))) * factor
    return weights / (np.diag(weights)[:, None] + 1e-300) * (factor > 0)[:, None]


def centre(data: Problem, columns: Floats) -> Floats:
    """Take each environment's mean from the columns, in place."""
    means = np.add.reduceat(columns, data.edges[:-1], axis=1) / data.sizes
    if len(data.sizes) ** 2 > data.rows:
        columns -= np.repeat(means, data.sizes, axis=1)
        return columns
    for e, rows in data.blocks(data.rows):
        columns[:, rows] -= means[:, e, None]
    return columns
