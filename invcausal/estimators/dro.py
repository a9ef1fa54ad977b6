"""Group DRO: the estimator, and the interior-point method that solves its minimax problem."""

from typing import Any, NamedTuple, Self

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import compute_moments
from invcausal._data.validators import read_choice, read_flag, read_penalty
from invcausal._linalg.basis import Risks, whitened
from invcausal.estimators.base import ROUTED, Regressor


class GroupDRORegressor(Regressor):
    r"""The linear predictor whose worst environment is best: :math:`\min_f \max_e R_e(f)`.

    It guards against any mixture of the environments seen, and against nothing beyond them.

    Parameters
    ----------
    objective : {"minimax", "maximin"}
        "minimax" follows the noisiest environment. "maximin" (Meinshausen and Bühlmann 2015) does
        not: it maximises the least gain in squared error over predicting y's overall mean, or 0.
    tol : float
        The gap to reach, as a share of y's variance.
    fit_intercept : bool

    Attributes
    ----------
    objective_ : float
        The largest mean squared error, or the least gain.
    gap_ : float
        No linear predictor has a better objective by more than this.
    weights_ : dict
        The worst mixture of the environments, which proves the gap.

    See Also
    --------
    AnchorRegressor : Guards against shifts beyond those seen.

    References
    ----------
    Meinshausen and Bühlmann (2015). Maximin effects in inhomogeneous large-scale data.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.random_data(4, rng=0)
    >>> GroupDRORegressor().fit(data.X, data.y, data.env).gap_ < 1e-8
    True
    """

    __metadata_request__fit = ROUTED

    def __init__(
        self, objective: str = "minimax", *, tol: float = 1e-10, fit_intercept: bool = True
    ) -> None:
        self.objective = objective
        self.tol = tol
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows from several environments.

        Parameters
        ----------
        X : table
        y : array-like
        env : array-like
            Each row's environment. Without it the fit is an ordinary one, with a warning.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        maximin = read_choice("objective", self.objective, ("minimax", "maximin")) == "maximin"
        tolerance, data = read_penalty("tol", self.tol), self._read(X, y, env, sample_weight)
        basis, risks = whitened(
            compute_moments(data), read_flag("fit_intercept", self.fit_intercept)
        )
        best = solve_minimax(risks._replace(s=0 * risks.s) if maximin else risks, tolerance)
        size = float(basis.unit / basis.moments.scale[-1])
        if not 1e-150 < size < 1e150:
            raise ValueError(
                f"y's values are of size {size:.0e}, so floating point cannot hold its squared "
                "error. Rescale them."
            )
        unit = size**2
        self.objective_, self.gap_ = (-unit if maximin else unit) * best.risk, unit * best.gap
        self.weights_ = dict(zip(data.environments, best.weights.tolist(), strict=True))
        self._store(basis.linear(best.v), best.gap <= tolerance)
        return self


# --------------------------------------------------------------------------------------------------
# The point whose largest risk over the environments is least, with a certificate.
# --------------------------------------------------------------------------------------------------

MOST_STEPS = 200


class Minimax(NamedTuple):
    """No point has a largest risk below `risk - gap`."""

    v: Floats
    weights: Floats  # the mixture of environments that proves it
    risk: float
    gap: float


def solve_minimax(risks: Risks, tolerance: float) -> Minimax:
    """Minimise t subject to every risk being at most t, by a primal-dual interior-point method.

    Any mixture's least risk is a lower bound, which gives the gap.
    """
    G, c, _ = risks
    m, d = c.shape
    w, v = np.full(m, 1 / m), c.mean(axis=0)  # least squares, as the mean of G is the identity
    t = risks.at(v).max() + 1.0
    slack, best = t - risks.at(v), _certified(risks, v, w)
    for _ in range(MOST_STEPS):
        if best.gap <= tolerance or w @ slack < 1e-3 * np.finfo(float).eps:
            break
        jacobian = np.column_stack([2 * (G @ v - c), -np.ones(m)])
        excess, target = risks.at(v) - t + slack, 0.1 * (w @ slack) / m
        system = jacobian.T * (w / slack) @ jacobian
        system[:d, :d] += 2 * np.tensordot(w, G, 1)
        pull = jacobian.T @ ((target + w * excess) / slack)
        pull[-1] += 1
        step = -np.linalg.solve(system, pull)
        step_slack = -excess - jacobian @ step
        step_w = (target - w * step_slack) / slack - w
        length = 1 / max(1, *(-1.01 * step_slack / slack), *(-1.01 * step_w / w))
        v, t = v + length * step[:d], t + length * step[-1]
        w, slack = w + length * step_w, slack + length * step_slack
        best = min(best, _certified(risks, v, w / w.sum()), key=lambda point: point.gap)
    return best


def _certified(risks: Risks, v: Floats, w: Floats) -> Minimax:
    values, half_gradient = risks.at(v), w @ (risks.G @ v - risks.c)
    fall = half_gradient @ np.linalg.solve(np.tensordot(w, risks.G, 1), half_gradient)
    return Minimax(v, w, float(values.max()), float(values.max() - w @ values + abs(fall)))
