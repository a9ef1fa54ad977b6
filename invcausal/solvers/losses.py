"""Squared and logistic loss in each environment, with the derivatives that IRMv1 needs.

R is an environment's risk at a predictor f, and D the derivative of R(w * f) at w = 1.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from invcausal.data.arrays import Floats
from invcausal.data.dataset import Dataset
from invcausal.data.moments import Moments
from invcausal.solvers.basis import Basis, Linear, whitened

# Classes that can be separated have no best fit. This much ridge, over the rows, gives them one.
_SEPARATION_RIDGE = 1e-4


class Loss(ABC):
    """The risks of the points v of a basis. `quadratic` is a penalty added to their mean."""

    basis: Basis
    quadratic: Floats

    @abstractmethod
    def terms(self, v: Floats) -> tuple[Floats, Floats]:
        """R and D in each environment."""

    @abstractmethod
    def variances(self, v: Floats) -> Floats:
        """The variance of one row's share of D, in each environment."""

    @abstractmethod
    def derivatives(self, v: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The gradient and Hessian of mean(R) + sum(weights * D**2)."""

    @abstractmethod
    def linear(self, v: Floats) -> Linear:
        """The predictor in the data's units."""


class SquaredLoss(Loss):
    """From the moments alone."""

    def __init__(self, moments: Moments, intercept: bool, ridge: float) -> None:
        # IRMv1 would use a free intercept to cancel the D that the slopes leave.
        self.basis, self.risks = whitened(moments, intercept, ridge, free=False)
        self.quadratic = self.basis.ridge

    def terms(self, v: Floats) -> tuple[Floats, Floats]:
        G, c, s = self.risks
        square, product = G @ v @ v, c @ v
        return s - 2 * product + square, 2 * (square - product)

    def variances(self, v: Floats) -> Floats:
        return 4 * (self.risks.G @ v @ v) * self.risks.at(v)

    def derivatives(self, v: Floats, weights: Floats) -> tuple[Floats, Floats]:
        G, c, _ = self.risks
        image = G @ v
        half = image - c
        pull, slopes = 4 * weights * (half @ v), 2 * (image + half)
        curvature = ((2 / len(G) + 4 * pull) @ G.reshape(len(G), -1)).reshape(G.shape[1:])
        return 2 / len(G) * half.sum(axis=0) + pull @ slopes, curvature + slopes.T * (
            2 * weights
        ) @ slopes

    def linear(self, v: Floats) -> Linear:
        return self.basis.linear(v)


class LogisticLoss(Loss):
    """From the rows, for a target of 0 and 1."""

    def __init__(self, data: Dataset, moments: Moments, intercept: bool, ridge: float) -> None:
        self.basis = whitened(moments, intercept, ridge)[0]
        self.data, self.design, self.y = data, self.basis.design(data), data.values[-1]
        self.quadratic = self.basis.ridge + _SEPARATION_RIDGE / data.rows * np.eye(len(self.design))

    def _means(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.data.edges[:-1]) / self.data.sizes

    def terms(self, v: Floats) -> tuple[Floats, Floats]:
        f = v @ self.design
        losses = np.log1p(np.exp(-np.abs(f))) + np.maximum(f, 0) - self.y * f
        return self._means(losses), self._means((expit(f) - self.y) * f)

    def variances(self, v: Floats) -> Floats:
        f = v @ self.design
        chance = expit(f)
        # The model's own variance keeps an environment with no errors from having none.
        return np.maximum(
            *(self._means(w * f**2) for w in ((chance - self.y) ** 2, chance * (1 - chance)))
        )

    def derivatives(self, v: Floats, weights: Floats) -> tuple[Floats, Floats]:
        f, sizes, x = v @ self.design, self.data.sizes, self.design
        chance = expit(f)
        error, variance = chance - self.y, chance * (1 - chance)
        first, share = variance * f + error, np.repeat(1 / (len(sizes) * sizes), sizes)
        pull = np.repeat(2 * weights * self._means(error * f) / sizes, sizes)
        second = variance * (share + pull * ((1 - 2 * chance) * f + 2))
        runs = map(slice, self.data.edges, self.data.edges[1:])
        slopes = np.array([x[:, rows] @ first[rows] for rows in runs]) / sizes[:, None]
        return x @ (share * error + pull * first), x * second @ x.T + slopes.T * (
            2 * weights
        ) @ slopes

    def linear(self, v: Floats) -> Linear:
        return self.basis.linear(v, link=True)
