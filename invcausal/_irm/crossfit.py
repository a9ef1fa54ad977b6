"""IRMv1 for many columns: meet the constraint on predictions of rows that were held out.

On the rows that it was fitted to, a predictor with many columns can make every D zero by fitting
noise, while it keeps the features that shift. So the columns are first reduced to a few scores, by
ridge regressions that leave each row out. One score predicts y. Each other one predicts how the
residuals differ between environments. IRMv1 then only has to mix the scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import compute_moments
from invcausal._data.problem import Problem
from invcausal._irm.losses import SquaredLoss
from invcausal._irm.path import CHECK_LEVEL, Point, path
from invcausal._irm.ridge import RIDGES, RidgeGrid
from invcausal._irm.scaling import with_columns
from invcausal._linalg.basis import Linear

_MOST_CONTRASTS = 4
# A score is used only if it predicts its target by so many standard errors. Cancelling D with a
# score that is mere noise would take a huge multiple of it.
_LEAST_EVIDENCE = 3.0


class Scores(NamedTuple):
    """One target's regression at each ridge."""

    predictors: Linear  # of the columns of all the grids, side by side
    held_out: Floats  # (ridges, rows)


class Mixture(NamedTuple):
    """IRMv1 on the scores of one ridge."""

    loss: SquaredLoss  # of `held_out`
    point: Point
    ridge: int  # its place in the grid
    scores: Linear  # from the columns to the scores
    held_out: Floats  # (scores, rows)

    @property
    def ordinary(self) -> bool:
        """Whether it is only the ridge regression of y."""
        return len(self.held_out) == 1

    @property
    def passes(self) -> bool:
        return self.point.pvalue > CHECK_LEVEL

    @property
    def rank(self) -> tuple[bool, float]:
        """Least for the best predictor that passes the check, or else for the closest."""
        risk = float(self.loss.risks.at(self.point.v).mean())
        return not self.passes, risk if self.passes else self.point.misfit


def cross_fit(data: Problem, grids: Sequence[RidgeGrid], intercept: bool) -> Mixture:
    """Choose the ridge and the penalty.

    The grids share out the rows, and may each have columns of their own. The predictor is then the
    mean of theirs.
    """
    weights = np.ones(data.rows) if data.weights is None else data.weights
    y = data.y - np.average(data.y, weights=weights) * intercept
    y = y / (np.abs(y).max() or 1.0)
    scores = [_regress(grids, y)]
    plain = int(((y - scores[0].held_out) ** 2 @ weights).argmin())
    residuals = y - scores[0].held_out[plain]
    best = _mix(data, scores, plain, intercept)
    for _ in range(min(len(data.sizes) - 1, _MOST_CONTRASTS)):
        if best.passes:
            break
        # Regressing on this target moves the predictor in the direction that changes D the most.
        target = _contrast(data, best)[data.codes] * residuals
        scores.append(_regress(grids, target))
        evidence = _evidence(scores[-1].held_out, target * weights)
        # With less ridge than y itself needs, a few wild predictions can cancel D.
        useful = [r for r in range(plain, len(RIDGES)) if evidence[r] > _LEAST_EVIDENCE]
        if not useful:
            break
        mixtures = [best, *(_mix(data, scores, ridge, intercept) for ridge in useful)]
        best = min(mixtures, key=lambda mixture: mixture.rank)
    # The ridge suits one grid's rows. The mean of several fits is less noisy, and needs less.
    lower = int(np.abs(np.log(RIDGES * len(grids) / RIDGES[best.ridge])).argmin())
    if not best.ordinary and lower < best.ridge:
        other = _mix(data, scores[: len(best.held_out)], max(lower, plain), intercept)
        return other if other.passes else best
    return best


def _regress(grids: Sequence[RidgeGrid], target: Floats) -> Scores:
    held_out, predictors = np.empty((len(RIDGES), len(target))), []
    for grid in grids:
        predictor, held_out[:, grid.rows] = grid.fit(target)
        predictors.append(predictor)
    coef = np.hstack([own.coef for own in predictors]) / len(grids)
    return Scores(Linear(coef, np.mean([own.intercept for own in predictors], axis=0)), held_out)


def _contrast(data: Problem, mixture: Mixture) -> Floats:
    """Each environment's D, less the mean over rows."""
    slopes = mixture.loss.terms(mixture.point.v)[1]
    slopes = slopes - np.average(slopes, weights=data.totals)
    return slopes / (np.abs(slopes).max() or 1.0)


def _evidence(held_out: Floats, target: Floats) -> Floats:
    """The covariance of each ridge's predictions with the target, in standard errors."""
    # Either row of a pair helps to predict the other, which doubles the variance.
    return held_out @ target / np.sqrt(2 * held_out**2 @ target**2 + np.finfo(float).tiny)


def _mix(data: Problem, scores: Sequence[Scores], ridge: int, intercept: bool) -> Mixture:
    held_out = np.array([own.held_out[ridge] for own in scores])
    reduced = with_columns(data, held_out)
    loss = SquaredLoss(reduced, compute_moments(reduced), intercept, 0.0)
    if len(scores) == 1:
        point = next(path(loss, 0.0))
    else:
        # So few scores cannot fit noise, so the penalty need not stop where D is within chance.
        point = min(path(loss, None), key=lambda point: point.misfit)
    coef = np.array([own.predictors.coef[ridge] for own in scores])
    constants = np.array([own.predictors.intercept[ridge] for own in scores])
    return Mixture(loss, point, ridge, Linear(coef, constants), held_out)
