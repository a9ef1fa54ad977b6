"""Anchor regression and DRIG: least squares, with one part of the error weighted by gamma.

Both minimise r'(T + (gamma - 1) P) r over the residual's weights r = (-v, 1). T is the Gram matrix
of [X, y], and P the part of it that the environments' differences explain. Anchor regression
takes them about the mean of all rows, and DRIG about that of the baseline.

For two classes, the same part of the error is added as a penalty to the logistic loss.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from invcausal._data.arrays import Floats
from invcausal._data.gram import RANK_TOLERANCE, whitening
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._irm.losses import LogisticLoss
from invcausal._irm.path import minimise
from invcausal._linalg.basis import Linear

GAMMAS = np.concatenate([[0.0], 2.0 ** np.arange(-3, 10.1, 0.5)])
# Of the environments left out, the error to minimise is this quantile's (Rothenhäusler et al.).
_QUANTILE = 0.9


class Pool(NamedTuple):
    """The moments of some environments together, for the columns [X, anchors, y]."""

    rows: float
    mean: Floats  # the point that `total` is taken about, and that the fit passes through
    total: Floats
    within: Floats


class Objective(NamedTuple):
    """What is explained by the environments, or by anchors, or else departs from a baseline."""

    moments: Moments
    anchors: int = 0  # the columns before y that are continuous anchors
    labels: bool = True  # whether the environments are anchors too
    baseline: int | None = None  # DRIG's

    @property
    def columns(self) -> list[int]:
        """Those of X and y."""
        return [*range(len(self.moments.center) - 1 - self.anchors), -1]

    def pool(self, without: int | None = None) -> Pool:
        """All environments, or all but one."""
        pool = self._centred_pool(without)
        if self.baseline is None:
            return pool
        mean = self.moments.means[self.baseline]
        shift = (pool.mean - mean) * (np.diag(pool.total) > 0)
        return pool._replace(mean=mean, total=pool.total + pool.rows * np.outer(shift, shift))

    def _centred_pool(self, without: int | None) -> Pool:
        grams, rows = self.moments.grams, float(self.moments.totals.sum())
        if without is None:
            return Pool(rows, np.zeros(len(grams[0])), grams[POOLED], grams[WITHIN])
        size, mean = self.moments.totals[without], self.moments.means[without]
        left_out, rest = grams[SEPARATE + without], rows - size
        total = grams[POOLED] - left_out - size * rows / rest * np.outer(mean, mean)
        # A column that varies only in that environment leaves nothing but rounding.
        varies = np.diag(total) > RANK_TOLERANCE * np.diag(grams[POOLED])
        kept = np.outer(varies, varies)
        return Pool(rest, -size / rest * mean, total * kept, (grams[WITHIN] - left_out) * kept)

    def explained(self, pool: Pool) -> Floats:
        """P."""
        if self.baseline is not None:
            size = self.moments.totals[self.baseline]
            return pool.total - pool.rows / size * self.moments.grams[SEPARATE + self.baseline]
        left, anchors = pool.within if self.labels else pool.total, slice(-1 - self.anchors, -1)
        fitted = left[:, anchors] @ whitening(left[anchors, anchors])
        return pool.total - left + fitted @ fitted.T

    def weights(self, pool: Pool, gammas: Floats) -> Floats:
        """For each gamma, r on all the columns. NaN where the objective has no minimum."""
        x, explained = slice(len(self.columns) - 1), self.explained(pool)
        whitener = whitening(pool.total[x, x])
        shares, axes = np.linalg.eigh(whitener.T @ explained[x, x] @ whitener)
        axes = whitener @ axes
        plain, pulled = pool.total[-1, x] @ axes, explained[-1, x] @ axes
        # Divided by max(gamma, 1), so that an infinite gamma is a limit like any other.
        keep = 1 / np.maximum(gammas, 1)[:, None]
        add = np.minimum(gammas, 1)[:, None] - keep
        curvature = keep + add * shares
        flat = np.abs(curvature) < RANK_TOLERANCE
        v = np.where(flat, plain, (keep * plain + add * pulled) / np.where(flat, 1, curvature))
        weights = np.zeros((len(gammas), len(pool.mean)))
        weights[:, x], weights[:, -1] = -v @ axes.T, 1.0
        weights[(curvature < -RANK_TOLERANCE).any(axis=1)] = np.nan
        return weights

    def solve(self, gammas: Sequence[float] | Floats) -> Linear:
        """The predictor for each gamma."""
        moments, x = self.moments, self.columns[:-1]
        weights = self.weights(pool := self.pool(), np.asarray(gammas, float))
        coef = -weights[:, x] * moments.scale[x] / moments.scale[-1]
        center = moments.center + pool.mean / moments.scale
        return Linear(coef, center[-1] - coef @ center[x])

    def left_out_errors(self, gammas: Floats) -> Iterator[Floats]:
        """Each environment's mean squared error, at each gamma, when it is left out of the fit."""
        moments = self.moments
        for e in set(range(len(moments.means))) - {self.baseline}:
            weights = self.weights(pool := self.pool(e), gammas)
            squares = (weights @ moments.grams[SEPARATE + e] * weights).sum(axis=1)
            bias = weights @ (moments.means[e] - pool.mean)
            yield squares / moments.totals[e] + bias**2

    def choose_gamma(self) -> float:
        """The gamma nearest 1 of those that do about best on the worst environments left out.

        Environments are few, and a fit to all of them may follow a difference that no fit to fewer
        could see. So a gain counts only beyond one standard error, as in pruning a tree.
        """
        each = np.array(list(self.left_out_errors(GAMMAS)))
        errors = np.quantile(each, _QUANTILE, axis=0)
        errors[np.isnan(self.solve(GAMMAS).intercept)] = np.nan
        best = np.nanargmin(errors)
        chance = each[:, best].std(ddof=1) / np.sqrt(len(each))
        good = GAMMAS[errors <= errors[best] * (1 + 1e-9) + chance]
        return float(good[np.abs(good - 1).argmin()])


# --------------------------------------------------------------------------------------------------
# Anchor regression for two classes: a penalty on the residuals that the anchors explain.
# --------------------------------------------------------------------------------------------------

_LARGEST_GAMMA = 1e6  # stands in for infinity


class _AnchoredLoss(LogisticLoss):
    """Its D are the coordinates of the residuals' projection on the anchors."""

    def __init__(self, data: Problem, variables: int) -> None:
        pooled = data.select(range(variables)).pooled()
        super().__init__(pooled, compute_moments(pooled), True, 0.0)
        self._edges, self._totals = data.edges[:-1], data.totals
        # The environments' means are projected on separately, so these are taken within each.
        anchors = data.values[data.starts[variables] : -1]
        within = np.reshape(
            [anchor - data.environment_means(anchor) for anchor in anchors], anchors.shape
        )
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
