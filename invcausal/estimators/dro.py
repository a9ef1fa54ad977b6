"""Group DRO as an estimator."""

from typing import Any, Self

from invcausal._data.moments import compute_moments
from invcausal._data.validators import read_choice, read_flag, read_penalty
from invcausal._linalg.basis import whitened
from invcausal.estimators._solvers.minimax import solve_minimax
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
