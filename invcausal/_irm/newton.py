"""Newton's method on a loss, with or without IRMv1's penalty."""

import numpy as np
from scipy.linalg.lapack import dposv

from invcausal._data.arrays import Floats
from invcausal._irm.losses import Loss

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
