"""IRMv1 as estimators."""

from typing import Any, Self

from invcausal._data.degeneracy import check_environments
from invcausal._data.messages import warn
from invcausal._data.moments import compute_moments
from invcausal._data.validators import is_auto, read_choice, read_flag, read_penalty
from invcausal._irm.losses import LogisticLoss, Loss, SquaredLoss
from invcausal._irm.path import CHECK_LEVEL, Point, solve_irm
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import ROUTED, Classifier, Regressor


def _solve(loss: Loss, penalty: float | str) -> Point:
    fixed = None if is_auto(penalty) else read_penalty("penalty", penalty)
    point = solve_irm(loss, fixed)
    if fixed is None and point.pvalue <= CHECK_LEVEL:
        warn(
            "No penalty makes the predictor calibrated in every environment, so the fit may be no "
            "safer than an ordinary one. An environment may act on y itself."
        )
    return point


class IRMRegressor(Regressor):
    r"""Linear IRMv1 with squared loss; see `invcausal.irm`.

    .. math:: \text{mean}_e [R_e(f) + \lambda (\partial_w R_e(w f) |_{w=1})^2] + \rho \|v\|^2

    Parameters
    ----------
    penalty : "auto" or float
    ridge : float
    fit_intercept : bool
        As for `invcausal.irm`.

    Attributes
    ----------
    penalty_ : float
        The penalty that was given or chosen.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.chain_data("FES", rng=0)
    >>> max(data.errors(IRMRegressor().fit(data.X, data.y, data.env).coef_)) < 0.1
    True
    """

    __metadata_request__fit = ROUTED

    def __init__(
        self, penalty: float | str = "auto", *, ridge: float = 0.0, fit_intercept: bool = True
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows whose environments `env` labels."""
        data = self._read(X, y, env, sample_weight)
        check_environments(data)
        moments = compute_moments(data)
        loss = SquaredLoss(
            data,
            moments,
            read_flag("fit_intercept", self.fit_intercept),
            read_penalty("ridge", self.ridge),
        )
        point = _solve(loss, self.penalty)
        self.penalty_ = point.penalty
        self._store(loss.linear(point.v), point.converged)
        return self


class IRMClassifier(Classifier):
    """Linear IRMv1 for two classes.

    Parameters
    ----------
    penalty, ridge, fit_intercept
        As for `IRMRegressor`.
    loss : {"logistic", "squared"}
        "squared" regresses on labels of -1 and 1. It needs only the moments, and so is far faster
        on large data, but its probabilities are rough.

    Attributes
    ----------
    penalty_ : float
        The penalty that was given or chosen.
    """

    __metadata_request__fit = ROUTED

    def __init__(
        self,
        penalty: float | str = "auto",
        *,
        ridge: float = 0.0,
        loss: str = "logistic",
        fit_intercept: bool = True,
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.loss = loss
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows whose environments `env` labels."""
        squared = read_choice("loss", self.loss, ("logistic", "squared")) == "squared"
        data, options = (
            self._read(X, y, env, sample_weight),
            (read_flag("fit_intercept", self.fit_intercept), read_penalty("ridge", self.ridge)),
        )
        check_environments(data)
        if squared:
            data.y[:] = 2 * data.y - 1
        moments = compute_moments(data)
        loss = (SquaredLoss if squared else LogisticLoss)(data, moments, *options)
        point = _solve(loss, self.penalty)
        # A regression on -1 and 1 estimates 2p - 1, which near p = 1/2 is half the log-odds.
        coef, intercept = (part * (2 if squared else 1) for part in loss.linear(point.v))
        self.penalty_ = point.penalty
        self._store(Linear(coef, intercept), point.converged)
        return self
