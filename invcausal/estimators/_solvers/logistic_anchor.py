"""Anchor regression for two classes: a penalty on the residuals that the anchors explain."""

import numpy as np
from scipy.special import expit

from invcausal._data.arrays import Floats
from invcausal._data.moments import compute_moments
from invcausal._data.problem import Problem
from invcausal._irm.losses import LogisticLoss
from invcausal._irm.newton import minimise
from invcausal._linalg.basis import Linear, whitening

_LARGEST_GAMMA = 1e6  # stands in for infinity


class _AnchoredLoss(LogisticLoss):
    """Its D are the coordinates of the residuals' projection on the anchors."""

    def __init__(self, data: Problem, variables: int) -> None:
        pooled = data.select(range(variables)).pooled()
        super().__init__(pooled, compute_moments(pooled), True, 0.0)
        self._edges, self._totals = data.edges[:-1], data.totals
        # The environments' means are projected on separately, so these are taken within each.
        anchors = data.values[data.starts[variables] : -1]
        within = np.reshape([own - data.environment_means(own) for own in anchors], anchors.shape)
        sizes = np.abs(anchors).max(axis=1, keepdims=True)
        within = np.where(np.abs(within) > 1e-12 * sizes, within, 0.0) / np.where(sizes, sizes, 1)
        self._anchors = whitening(within * self._weights @ within.T).T @ within

    def _projected(self, values: Floats) -> Floats:
        """Coordinates whose squares sum to the mean square that the centred anchors explain."""
        weighted = values * self._weights
        sums = np.add.reduceat(weighted, self._edges, axis=-1)
        means = sums / self._totals - sums.sum(axis=-1, keepdims=True) / self.data.rows
        parts = means * np.sqrt(self._totals), weighted @ self._anchors.T
        return np.concatenate(parts, axis=-1) / np.sqrt(self.data.rows)

    def terms(self, v: Floats) -> tuple[Floats, Floats]:
        return super().terms(v)[0], self._projected(expit(v @ self.design) - self.y)

    def derivatives(self, v: Floats, weights: Floats) -> tuple[Floats, Floats]:
        gradient, hessian = super().derivatives(v, np.zeros(1))
        chance = expit(v @ self.design)
        slopes = self._projected(self.design * (chance * (1 - chance)))
        # The penalty's Hessian is Gauss and Newton's, which is never negative.
        pulls = 2 * weights * slopes
        return gradient + pulls @ self._projected(chance - self.y), hessian + pulls @ slopes.T


def solve_logistic_anchor(data: Problem, variables: int, gamma: float) -> tuple[Linear, bool]:
    """The predictor, and whether it converged. Variables after the first so many are anchors."""
    loss = _AnchoredLoss(data, variables)
    v, converged = minimise(loss, None, np.zeros(len(loss.terms(0 * loss.quadratic[0])[1])))
    residuals = expit(v @ loss.design) - loss.y
    variance = max(np.average(residuals**2, weights=data.weights), 1 / data.rows)
    gamma = min(gamma, _LARGEST_GAMMA)
    # The objective is not convex, so each fit starts from that at a tenth of the gamma.
    for current in np.geomspace(1, gamma, int(np.ceil(np.log10(gamma))) + 1)[1:]:
        weights = np.full_like(loss.terms(v)[1], (current - 1) / (2 * variance))
        v, converged = minimise(loss, v, weights, 1e-12)
    return loss.linear(v), converged
