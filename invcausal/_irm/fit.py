"""Linear IRMv1 with the options that `irm` and the estimators share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.messages import warn
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.validators import is_auto, read_penalty
from invcausal._irm.crossfit import Mixture, cross_fit
from invcausal._irm.losses import LogisticLoss, Loss, SquaredLoss
from invcausal._irm.newton import minimise
from invcausal._irm.path import CHECK_LEVEL, Point, misfit_at, path, solve_irm
from invcausal._irm.ridge import RidgeGrid
from invcausal._irm.scaling import composed, rescaled, with_columns
from invcausal._linalg.basis import Linear

_MANY_COLUMNS = 20
_MOST_LEFT = 1 / 3


class Tuning(NamedTuple):
    """The options `penalty` and `ridge`, with None for "auto"."""

    penalty: float | None
    ridge: float | None


def read_tuning(penalty: float | str, ridge: float | str) -> Tuning:
    """Check both options."""
    return Tuning(
        None if is_auto(penalty) else read_penalty("penalty", penalty),
        None if is_auto(ridge) else read_penalty("ridge", ridge),
    )


class Fit(NamedTuple):
    """A point of a loss. If there is a map of `scores`, the loss is of those and not of X."""

    loss: Loss
    point: Point
    ridge: float
    scores: Linear | None = None

    def at(self, v: Floats) -> Linear:
        """The predictor at other points of the loss, in the data's units."""
        own = self.loss.linear(v)
        return own if self.scores is None else composed(own, self.scores)

    @property
    def predictor(self) -> Linear:
        return self.at(self.point.v)


def fit_irm(
    data: Problem, moments: Moments, tuning: Tuning, intercept: bool, logistic: bool = False
) -> Fit:
    """Solve for the columns themselves, unless they are many and both options are "auto"."""
    if tuning == (None, None) and len(data.owners) >= _MANY_COLUMNS and len(data.sizes) > 1:
        fit = _cross_fitted(data, intercept, logistic)
        # A few scores cannot undo a large shift along many columns, but the columns themselves may.
        if fit.point.pvalue > CHECK_LEVEL or not _holds_up(data, moments, intercept):
            return fit
    ridge = tuning.ridge or 0.0
    loss = (LogisticLoss if logistic else SquaredLoss)(data, moments, intercept, ridge)
    return Fit(loss, solve_irm(loss, tuning.penalty), ridge)


def _holds_up(data: Problem, moments: Moments, intercept: bool) -> bool:
    """Whether IRMv1 on half of the rows removes most of least squares' misfit in the other half."""
    if 4 * len(data.owners) > data.rows or data.sizes.min() < 4:
        return False
    # Alternate rows by their residual, so that the halves do not depend on the order of the input.
    order = np.lexsort([moments.residuals(data, range(len(data.names))), data.codes])
    halves = [data.take(np.sort(order[first::2])) for first in (0, 1)]
    losses = [SquaredLoss(half, compute_moments(half), intercept, 0.0) for half in halves]
    before = after = 0.0
    for fitted, held_out in (losses, losses[::-1]):
        points = next(path(fitted, 0.0)), solve_irm(fitted, None)
        plain, penalised = (held_out.point_of(fitted.linear(point.v)) for point in points)
        before, after = before + misfit_at(held_out, plain), after + misfit_at(held_out, penalised)
    return after < _MOST_LEFT * before


def _cross_fitted(data: Problem, intercept: bool, logistic: bool) -> Fit:
    columns, scaling = rescaled(data, centred=intercept)
    grid = RidgeGrid(columns, slice(None), data.weights, intercept)
    target = with_columns(data, columns[:0])
    if logistic:  # so that a prediction of zero means even odds, also without an intercept
        target.y[:] -= 0.5
    mixture = cross_fit(target, [grid], intercept)
    ridge = float(grid.ridges[mixture.ridge])
    if logistic and mixture.ordinary:
        # Logistic loss curves p(1 - p) / 2 times as much, and p(1 - p) is the mean squared error.
        error = np.mean((target.y - _held_out_predictions(mixture)) ** 2)
        return _logistic(data, columns, intercept, ridge * error / 2, mixture.point, scaling)
    fit = as_log_odds(data, mixture, intercept) if logistic else least_squares_fit(mixture)
    assert fit.scores is not None
    return fit._replace(ridge=ridge, scores=composed(fit.scores, scaling))


def least_squares_fit(mixture: Mixture) -> Fit:
    """A mixture as it is, on the scale of y."""
    return Fit(mixture.loss, mixture.point, 0.0, mixture.scores)


def as_log_odds(data: Problem, mixture: Mixture, intercept: bool) -> Fit:
    """The logistic regression of y on a mixture's held-out predictions."""
    coef, constant = composed(mixture.loss.linear(mixture.point.v), mixture.scores)
    scores = Linear(coef[None], np.atleast_1d(constant))
    predictions = _held_out_predictions(mixture)[None]
    return _logistic(data, predictions, intercept, 0.0, mixture.point, scores)


def _held_out_predictions(mixture: Mixture) -> Floats:
    coef, constant = mixture.loss.linear(mixture.point.v)
    return coef @ mixture.held_out + constant


def _logistic(
    data: Problem, columns: Floats, intercept: bool, ridge: float, checked: Point, scores: Linear
) -> Fit:
    reduced = with_columns(data, columns).pooled()
    loss = LogisticLoss(reduced, compute_moments(reduced), intercept, ridge)
    v, converged = minimise(loss, tolerance=1e-6)
    return Fit(loss, checked._replace(v=v, converged=converged), ridge, scores)


def warn_if_uncalibrated(points: Sequence[Point]) -> None:
    """Warn if a chosen penalty leaves some D beyond chance, for any of an estimator's targets."""
    if min(point.pvalue for point in points) <= CHECK_LEVEL / len(points):
        warn(
            "No penalty makes the predictor calibrated in every environment, so the fit may be no "
            "safer than an ordinary one. An environment may act on y itself."
        )
