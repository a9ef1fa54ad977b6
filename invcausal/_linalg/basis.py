"""The coordinates that the solvers work in: a whitened design, and a target of unit size."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.gram import whitening
from invcausal._data.moments import SEPARATE, Moments
from invcausal._data.problem import Problem


class Linear(NamedTuple):
    """A predictor in the data's units, or one in each row."""

    coef: Floats
    intercept: Floats


class Basis(NamedTuple):
    """A point v predicts `unit * (v @ whitener.T @ [x, 1])`, for x and y on the scale of the
    moments and measured from `origin`."""

    moments: Moments
    origin: Floats
    unit: float
    whitener: Floats  # (columns + 1, dimensions); the last row is the constant's
    ridge: Floats  # (dimensions, dimensions): the ridge penalty as a quadratic form
    has_intercept: bool

    def linear(self, v: Floats, link: bool = False) -> Linear:
        """Back to the data's units. A predictor on the scale of a `link` has none of y's."""
        scale = self.moments.scale
        weights = v @ self.whitener.T * (1 if link else self.unit / scale[-1])
        coef, zero = weights[..., :-1] * scale[:-1], self.moments.center + self.origin / scale
        intercept = weights[..., -1] + (0 if link else zero[-1]) - coef @ zero[:-1]
        return Linear(coef, intercept * self.has_intercept)  # else it is only rounding error

    def design(self, data: Problem) -> Floats:
        """The whitened rows, as (dimensions, rows)."""
        values = self.moments.standardise(data, range(len(data.values)))
        values -= self.origin[:, None]
        values[-1] = 1.0
        return self.whitener.T @ values


class Risks(NamedTuple):
    """Each environment's mean squared error, which at v is `s - 2 c @ v + v @ G @ v`."""

    G: Floats
    c: Floats
    s: Floats

    def at(self, v: Floats) -> Floats:
        return self.s + (self.G @ v - 2 * self.c) @ v


def whitened(
    moments: Moments, intercept: bool, ridge: float = 0.0, free: bool = True
) -> tuple[Basis, Risks]:
    """Coordinates in which the environments' mean risk, with the ridge, has unit curvature.

    An intercept that is not `free` is whatever makes the residuals' mean zero.
    """
    origin = moments.means.mean(axis=0) if intercept else -moments.center * moments.scale
    means, sizes = moments.means - origin, moments.totals
    second = moments.grams[SEPARATE:] / sizes[:, None, None] + means[:, :, None] * means[:, None, :]
    s, c = second[:, -1, -1].copy(), second[:, -1].copy()
    # The constant takes y's place.
    c[:, -1], means[:, -1] = means[:, -1], 1.0
    second[:, -1] = second[:, :, -1] = means * (intercept and free)
    penalty = np.diag(np.append((np.sqrt(ridge) * moments.scale[:-1]) ** 2, 0.0))
    whitener, unit = whitening(second.mean(axis=0) + penalty), float(np.sqrt(s.mean()))
    basis = Basis(moments, origin, unit, whitener, whitener.T @ penalty @ whitener, intercept)
    return basis, Risks(whitener.T @ second @ whitener, c @ whitener / unit, s / unit**2)
