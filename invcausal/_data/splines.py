"""Numeric variables as blocks of spline columns, for additive models."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import BSpline

from invcausal._data.arrays import Floats
from invcausal._data.problem import Problem, offsets

_DEGREE = 3


def with_splines(data: Problem) -> Problem:
    """Replace each numeric variable by a cubic spline basis, finer with more rows."""
    size = int(np.clip(round(2.2 * data.rows**0.2), 4, 16))
    blocks = [
        block if levels else _basis(block[0], size)
        for block, levels in zip(np.split(data.values, data.starts[1:]), data.levels, strict=False)
    ]
    values = np.vstack([*blocks, data.values[data.starts[-1] :]])
    return replace(data, starts=offsets([len(block) for block in blocks]), values=values)


def _basis(x: Floats, size: int) -> Floats:
    distinct = np.unique(x)
    if len(distinct) <= 2:
        return x[None]
    if len(distinct) <= size + 1:
        return (x == distinct[1:, None]).astype(float)
    # Knots at quantiles, but crowded less in the middle: shifted environments live in the tails.
    shares = (1 - np.cos(np.linspace(0, np.pi, size - _DEGREE + 2))) / 2
    knots = np.pad(np.quantile(distinct, shares), _DEGREE, mode="edge")
    basis = BSpline.design_matrix(np.clip(x, knots[0], knots[-1]), knots, _DEGREE).toarray().T
    # The columns sum to one, which the intercept covers.
    return np.delete(basis, len(basis) // 2, axis=0)
