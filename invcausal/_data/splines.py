"""Numeric variables as blocks of spline columns, for additive models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.interpolate import BSpline

from invcausal._data.arrays import Floats
from invcausal._data.problem import Problem, offsets

_DEGREE = 3


def with_splines(data: Problem) -> Problem:
    """Replace each numeric variable by a cubic spline basis, finer with more rows."""
    size = int(np.clip(round(2.2 * data.rows**0.2), 4, 16))
    blocks, bases = np.split(data.values, data.starts[1:])[:-1], {}
    for j, name in enumerate(data.names):
        if not data.levels[j] and len(distinct := np.unique(blocks[j])) > 2:
            bases[name] = _basis(distinct, size)
            blocks[j] = bases[name](blocks[j][0])
    values = np.vstack([*blocks, data.values[data.starts[-1] :]])
    starts = offsets([len(block) for block in blocks])
    return replace(data, starts=starts, values=values, bases=bases)


def _basis(distinct: Floats, size: int) -> Callable[[Floats], Floats]:
    """From a variable's values to its columns. With few values, each has a column of its own."""
    if len(distinct) <= size + 1:
        return partial(_indicators, distinct)
    # Knots at quantiles, but crowded less in the middle: shifted environments live in the tails.
    shares = (1 - np.cos(np.linspace(0, np.pi, size - _DEGREE + 2))) / 2
    return partial(_splines, np.pad(np.quantile(distinct, shares), _DEGREE, mode="edge"))


def _indicators(distinct: Floats, x: Floats) -> Floats:
    """A new value between two known ones is shared between them."""
    return np.array([np.interp(x, distinct, indicator) for indicator in np.eye(len(distinct))[1:]])


def _splines(knots: Floats, x: Floats) -> Floats:
    basis = BSpline.design_matrix(np.clip(x, knots[0], knots[-1]), knots, _DEGREE).toarray().T
    # The columns sum to one, which the intercept covers.
    return np.delete(basis, len(basis) // 2, axis=0)
