"""Linear IRMv1 along a path of growing penalties, by Newton's method from the fit before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import chdtrc

from invcausal._data.arrays import Floats
from invcausal._irm.losses import Loss

PENALTIES = 10 ** np.arange(-3, 4.01, 0.25)
CHECK_LEVEL = 0.05
_VANISHED = 0.01  # of the variance that the fit with no penalty explains


class Point(NamedTuple):
    """The fit at one penalty."""

    penalty: float
    v: Floats
    misfit: float  # chi-squared, if D is zero in every environment
    pvalue: float
    converged: bool


def path(loss: Loss, penalty: float | None) -> Iterator[Point]:
    """The fits from no penalty upward.

    With a `penalty`, the path ends there, and the objective is mean(R + penalty * D**2). With
    None, each D**2 is divided by its variance at the last fit, so that a noisy environment does not
    outweigh the others.
    """
    sizes = loss.rows
    if penalty is None:
        penalties = PENALTIES.tolist()
    else:
        steps = 10 ** np.arange(-3, np.log10(penalty or 1e-3) - 0.1, 0.5)
        penalties = [*steps.tolist(), penalty] if penalty else []
    v, converged, (start, risks, slopes, variances) = None, False, np.ones((4, len(sizes)))
    for current in [0.0, *penalties]:
        weights = current / len(sizes) / (variances if penalty is None else np.ones(len(sizes)))
        tolerance = 1e-14 if current == (penalty or 0) else 1e-5
        # No step can gain more than the penalty's whole value.
        if v is None or weights @ slopes**2 > tolerance * risks.mean() + 1e-15:
            v, converged = minimise(loss, v, weights, tolerance)
        risks, slopes = loss.terms(v)
        variances = _variances(loss, v)
        start = v if current == 0 else start
        # Predicting a constant makes D zero too, but passes nothing.
        vanished = v @ v < _VANISHED * (start @ start)
        misfit = np.inf if vanished else _misfit(loss, slopes, variances)
        yield Point(current, v, misfit, float(chdtrc(len(sizes), misfit)), converged)


def misfit_at(loss: Loss, v: Floats) -> float:
    """The sum of the squares of the D at any point, each in its standard errors."""
    return _misfit(loss, loss.terms(v)[1], _variances(loss, v))


def _misfit(loss: Loss, slopes: Floats, variances: Floats) -> float:
    return float(loss.rows @ (slopes**2 / variances))


def _variances(loss: Loss, v: Floats) -> Floats:
    variances = loss.variances(v)
    return np.maximum(variances, 1e-9 * variances.max(initial=0) + 1e-12)


def solve_irm(loss: Loss, penalty: float | None) -> Point:
    """The fit at a given penalty, or else at the first whose D is zero to within chance.

    A larger penalty would only fit noise. If there is none such, it is the fit that comes closest.
    """
    points = []
    for point in path(loss, penalty):
        points.append(point)
        if penalty is None and point.pvalue > CHECK_LEVEL:
            break
    return points[-1] if penalty is not None else min(points, key=lambda point: point.misfit)


# --------------------------------------------------------------------------------------------------
# Newton's method on a loss, with or without IRMv1's penalty.
# --------------------------------------------------------------------------------------------------

MOST_STEPS = 500


def minimise(
    loss: Loss, v: Floats | None = None, weights: Floats | None = None, tolerance: float = 1e-14
) -> tuple[Floats, bool]:
    """A local minimum of mean(R) + sum(weights * D**2) + v'Qv, and whether it was reached.

    It ends with a step that promises to gain less than `tolerance` of the objective.
    """
    quadratic = loss.quadratic
    v = np.zeros(len(quadratic)) if v is None else v
    weights = np.zeros(len(loss.basis.moments.means)) if weights is None else weights

    def objective(v: Floats) -> float:
        risks, slopes = loss.terms(v)
        return float(risks.sum() / len(risks) + weights @ (slopes * slopes) + v @ quadratic @ v)

    value = objective(v)
    for _ in range(MOST_STEPS if len(v) else 0):
        gradient, hessian = loss.derivatives(v, weights)
        gradient += 2 * (quadratic @ v)
        step = _descent(hessian + 2 * quadratic, gradient)
        gain, length = gradient @ step, 1.0
        if gain <= tolerance * value + 1e-15:
            return v - step, True
        while not (trial := objective(v - length * step)) <= value - 1e-4 * length * gain:
            length /= 2
            if length < 1e-12:  # only rounding is left, or else the step is useless
                return v, bool(gain < 1e-9 * (1 + value))
        v, value = v - length * step, trial
    return v, not len(v)


def _descent(hessian: Floats, gradient: Floats) -> Floats:
    """Newton's step, reversed along any direction of negative curvature."""
    _, step, indefinite = dposv(hessian, gradient)
    if not indefinite:
        return step
    curvatures, axes = np.linalg.eigh(hessian)
    return axes @ (gradient @ axes / np.maximum(np.abs(curvatures), 1e-8))
