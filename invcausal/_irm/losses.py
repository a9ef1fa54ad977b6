"""Squared and logistic loss in each environment, with the derivatives that IRMv1 needs.

R is an environment's risk at a predictor f, and D the derivative of R(w * f) at w = 1.
"""

from abc import ABC, abstractmethod

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.design_effect import independent_moments
from invcausal._data.moments import SEPARATE, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.basis import Basis, Linear, whitened
from invcausal._linalg.jit import kernel
from invcausal._linalg.vectors import exp, log

# Classes that can be separated have no best fit. This much ridge, over the rows, gives them one.
_SEPARATION_RIDGE = 1e-4
_BLOCK_ROWS = 4096


class Loss(ABC):
    """The risks of the points v of a basis. `quadratic` is a penalty added to their mean."""

    basis: Basis
    quadratic: Floats
    rows: Ints  # how many independent rows each environment is worth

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

    def __init__(self, data: Problem, moments: Moments, intercept: bool, ridge: float) -> None:
        self.rows = independent_moments(data, moments).rows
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

    def point_of(self, predictor: Linear) -> Floats:
        """The point whose slopes predict as these do. For a loss with no ridge."""
        scale = self.basis.moments.scale
        slopes = predictor.coef / scale[:-1] * scale[-1] / self.basis.unit
        return self.basis.whitener[:-1].T @ (self._covariance @ slopes)

    @property
    def _covariance(self) -> Floats:
        """The columns' second moments about the origin, with the environments weighted equally."""
        moments = self.basis.moments
        means = moments.means - self.basis.origin
        within = np.tensordot(1 / moments.totals, moments.grams[SEPARATE:], 1)
        return (within + means.T @ means)[:-1, :-1] / len(means)


class LogisticLoss(Loss):
    """From the rows, for a target of 0 and 1."""

    def __init__(self, data: Problem, moments: Moments, intercept: bool, ridge: float) -> None:
        self.basis = whitened(moments, intercept, ridge)[0]
        self.rows = independent_moments(data, moments).rows
        self._weights = np.ones(data.rows) if data.weights is None else data.weights
        self.data, self.design, self.y = data, self.basis.design(data), data.y
        self.quadratic = self.basis.ridge + _SEPARATION_RIDGE / data.population * np.eye(
            len(self.design)
        )
        self._v = np.empty((0, 0))

    def _at(self, v: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's prediction and chance, and the means of `logistic_sums`."""
        if not np.array_equal(v, self._v):  # one point is asked about several times in a row
            f, sums = v @ self.design, np.empty((4, len(self.data.sizes)))
            logistic_sums(
                f, self.y, self._weights, self.data.edges, chance := np.empty_like(f), sums
            )
            self._v, self._last = v, (f, chance, sums / self.data.totals)
        return self._last

    def terms(self, v: Floats) -> tuple[Floats, Floats]:
        means = self._at(v)[2]
        return means[0], means[1]

    def variances(self, v: Floats) -> Floats:
        # The model's own variance keeps an environment with no errors from having none.
        return self._at(v)[2][2:].max(axis=0)

    def derivatives(self, v: Floats, weights: Floats) -> tuple[Floats, Floats]:
        (predictions, chances, means), sizes = self._at(v), self.data.totals
        shares, pulls = 1 / (len(sizes) * sizes), 2 * weights * means[1] / sizes
        gradient, hessian, slopes = 0 * v, 0 * self.quadratic, np.zeros((len(sizes), len(v)))
        for e, rows in self.data.blocks(_BLOCK_ROWS):
            x, f, chance = self.design[:, rows], predictions[rows], chances[rows]
            error = self._weights[rows] * (chance - self.y[rows])
            variance = self._weights[rows] * chance * (1 - chance)
            gradient += shares[e] * (x @ error)
            slopes[e] += x @ (variance * f + error)
            hessian += x * (variance * (shares[e] + pulls[e] * ((1 - 2 * chance) * f + 2))) @ x.T
        return gradient + pulls @ slopes, hessian + slopes.T * (2 * weights / sizes**2) @ slopes

    def linear(self, v: Floats) -> Linear:
        return self.basis.linear(v, link=True)


@kernel
def logistic_sums(
    f: Floats, y: Floats, weights: Floats, edges: Ints, chance: Floats, sums: Floats
) -> None:
    """Each row's chance of a 1. Then for each environment, in the rows of `sums`: the loss, its
    derivative in the scale of f, and that derivative's variance as observed and as modelled."""
    for e in range(len(edges) - 1):
        logits, labels, out = f[edges[e] : edges[e + 1]], y[edges[e] :], chance[edges[e] :]
        weight = weights[edges[e] :]
        loss, slope, observed, modelled = 0.0, 0.0, 0.0, 0.0
        for i in range(len(logits)):
            odds = exp(-abs(logits[i]))
            out[i] = (1.0 if logits[i] > 0 else odds) / (1 + odds)
            loss += weight[i] * (
                log(1 + odds) + (logits[i] if logits[i] > 0 else 0.0) - labels[i] * logits[i]
            )
            share = (out[i] - labels[i]) * logits[i]
            slope, observed = slope + weight[i] * share, observed + weight[i] * share * share
            modelled += weight[i] * out[i] * (1 - out[i]) * logits[i] * logits[i]
        sums[0, e], sums[1, e], sums[2, e], sums[3, e] = loss, slope, observed, modelled
