"""Linear IRMv1 with the options that `irm` and the estimators share.

Few columns are fitted as they are. Many are brought to a common scale and reduced to a few scores
by leave-one-out ridge regressions, and IRMv1 then mixes those scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.messages import warn
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.validators import is_auto, read_penalty
from invcausal._irm.losses import LogisticLoss, Loss, SquaredLoss
from invcausal._irm.path import CHECK_LEVEL, Point, minimise, misfit_at, path, solve_irm
from invcausal._linalg.basis import Linear

# --------------------------------------------------------------------------------------------------
# Columns on a common scale, so that one ridge suits them all whatever their units.
# --------------------------------------------------------------------------------------------------


def with_columns(data: Problem, columns: Floats) -> Problem:
    """The same rows and outcome, with these numeric variables, given as (columns, rows)."""
    count = len(columns)
    return replace(
        data,
        names=tuple(range(count)),
        levels=((),) * count,
        starts=np.arange(count + 1),
        values=np.vstack([columns, data.y]),
    )


def rescaled(data: Problem, centred: bool = True) -> tuple[Floats, Linear]:
    """The columns in units of their typical deviation, and the map from the data's own to them.

    The unit is mean(d**2) / mean(|d|), for deviations d from the mean. That is 1.25 standard
    deviations of a normal variable. Unlike the standard deviation, it does not vanish for a column
    that is nearly always zero, such as a rare level or a pixel at the border, so it does not
    magnify those. Every level gets an indicator, so that none is treated as special.
    """
    columns = data.with_all_levels().values[:-1].copy()
    centers, units = np.zeros(len(columns)), np.ones(len(columns))
    for j, column in enumerate(columns):
        mean, span = np.average(column, weights=data.weights), np.ptp(column)
        if span:
            sizes = np.abs(column - mean) / span
            squares, plain = (
                np.average(power, weights=data.weights) for power in (sizes**2, sizes)
            )
            units[j] = span * squares / plain
        else:
            mean, units[j] = column[0], abs(column[0]) or 1.0
        centers[j] = mean if centred else 0.0
        column -= centers[j]
        column /= units[j]

    wide = np.flatnonzero(data.widths > 1)
    # A first level's indicator is 1, less those of the other levels.
    firsts = -1.0 * (data.owners == wide[:, None])
    coef = np.insert(np.eye(len(data.owners)), data.starts[wide], firsts, axis=0)
    constant = np.insert(np.zeros(len(data.owners)), data.starts[wide], 1.0)
    return columns, Linear(coef / units[:, None], (constant - centers) / units)


def composed(outer: Linear, inner: Linear) -> Linear:
    """The predictor `outer` of the values that `inner` gives, as one of the columns of `inner`."""
    return Linear(outer.coef @ inner.coef, outer.intercept + outer.coef @ inner.intercept)


# --------------------------------------------------------------------------------------------------
# Ridge regressions on a grid, with each row predicted by the fit that leaves it out.
# --------------------------------------------------------------------------------------------------

RIDGES = 10 ** np.arange(-5, 2.1, 0.5)  # as multiples of the columns' mean variance


class RidgeGrid:
    """Regressions of any target on these columns, given as (columns, rows).

    `rows` says which rows of the problem they describe. Targets and `weights` have all its rows.
    """

    def __init__(
        self, columns: Floats, rows: Ints | slice, weights: Floats | None, intercept: bool
    ) -> None:
        self.rows, self._intercept = rows, intercept
        shares = np.ones(columns.shape[1]) if weights is None else weights[rows]
        self._shares = shares / shares.sum()
        self._center = columns @ self._shares * intercept
        columns = columns - self._center[:, None]
        weighted = columns * np.sqrt(self._shares)
        variances, self._axes = np.linalg.eigh(weighted @ weighted.T)
        self.ridges = RIDGES * (variances.mean() or 1.0)
        self._gains = 1 / (variances + self.ridges[:, None])
        self._components = self._axes.T @ columns
        squares = np.square(self._components, out=weighted)
        self._leverages = self._shares * (self._gains @ squares + intercept)

    def fit(self, target: Floats) -> tuple[Linear, Floats]:
        """For each ridge, the predictor and the held-out predictions, without the target's mean.

        The mean of the other rows falls as a row's own target rises, which would give it away.
        """
        target, shares = target[self.rows], self._shares
        target = target - shares @ target * self._intercept
        loadings = self._gains * (self._components @ (shares * target))
        residuals = (target - loadings @ self._components) / np.maximum(1 - self._leverages, 1e-12)
        mean_of_others = -shares * target / np.maximum(1 - shares, 1e-12) * self._intercept
        coef = loadings @ self._axes.T
        return Linear(coef, -coef @ self._center), target - residuals - mean_of_others


# --------------------------------------------------------------------------------------------------
# IRMv1 for many columns: meet the constraint on predictions of rows that were held out.
#
# On the rows that it was fitted to, a predictor with many columns can make every D zero by fitting
# noise, while it keeps the features that shift. So the columns are first reduced to a few scores,
# by ridge regressions that leave each row out. One score predicts y. Each other one predicts how
# the residuals differ between environments. IRMv1 then only has to mix the scores.
# --------------------------------------------------------------------------------------------------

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
    coef = np.hstack([predictor.coef for predictor in predictors]) / len(grids)
    constant = np.mean([predictor.intercept for predictor in predictors], axis=0)
    return Scores(Linear(coef, constant), held_out)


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
    held_out = np.array([score.held_out[ridge] for score in scores])
    reduced = with_columns(data, held_out)
    loss = SquaredLoss(reduced, compute_moments(reduced), intercept, 0.0)
    if len(scores) == 1:
        point = next(path(loss, 0.0))
    else:
        # So few scores cannot fit noise, so the penalty need not stop where D is within chance.
        point = min(path(loss, None), key=lambda point: point.misfit)
    coef = np.array([score.predictors.coef[ridge] for score in scores])
    constants = np.array([score.predictors.intercept[ridge] for score in scores])
    return Mixture(loss, point, ridge, Linear(coef, constants), held_out)


# --------------------------------------------------------------------------------------------------
# The options, and the choice between fitting the columns themselves and mixing their scores.
# --------------------------------------------------------------------------------------------------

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


class IRMFit(NamedTuple):
    """A point of a loss. If there is a map of `scores`, the loss is of those and not of X."""

    loss: Loss
    point: Point
    ridge: float
    scores: Linear | None = None

    def at(self, v: Floats) -> Linear:
        """The predictor at other points of the loss, in the data's units."""
        predictor = self.loss.linear(v)
        return predictor if self.scores is None else composed(predictor, self.scores)

    @property
    def predictor(self) -> Linear:
        return self.at(self.point.v)


def fit_irm(
    data: Problem, moments: Moments, tuning: Tuning, intercept: bool, logistic: bool = False
) -> IRMFit:
    """Solve for the columns themselves, unless they are many and both options are "auto"."""
    if tuning == (None, None) and len(data.owners) >= _MANY_COLUMNS and len(data.sizes) > 1:
        fit = _cross_fitted(data, intercept, logistic)
        # A few scores cannot undo a large shift along many columns, but the columns themselves may.
        if fit.point.pvalue > CHECK_LEVEL or not _passes_cross_validation(data, moments, intercept):
            return fit
    ridge = tuning.ridge or 0.0
    loss = (LogisticLoss if logistic else SquaredLoss)(data, moments, intercept, ridge)
    return IRMFit(loss, solve_irm(loss, tuning.penalty), ridge)


def _passes_cross_validation(data: Problem, moments: Moments, intercept: bool) -> bool:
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


def _cross_fitted(data: Problem, intercept: bool, logistic: bool) -> IRMFit:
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


def least_squares_fit(mixture: Mixture) -> IRMFit:
    """A mixture as it is, on the scale of y."""
    return IRMFit(mixture.loss, mixture.point, 0.0, mixture.scores)


def as_log_odds(data: Problem, mixture: Mixture, intercept: bool) -> IRMFit:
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
) -> IRMFit:
    reduced = with_columns(data, columns).pooled()
    loss = LogisticLoss(reduced, compute_moments(reduced), intercept, ridge)
    v, converged = minimise(loss, tolerance=1e-6)
    return IRMFit(loss, checked._replace(v=v, converged=converged), ridge, scores)


def warn_if_uncalibrated(points: Sequence[Point]) -> None:
    """Warn if a chosen penalty leaves some D beyond chance, for any of an estimator's targets."""
    if min(point.pvalue for point in points) <= CHECK_LEVEL / len(points):
        warn(
            "No penalty makes the predictor calibrated in every environment, so the fit may be no "
            "safer than an ordinary one. An environment may act on y itself."
        )
