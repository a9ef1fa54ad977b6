"""IRMv1 as estimators."""

from typing import Any, Self

from invcausal._data.degeneracy import check_environments
from invcausal._data.moments import compute_moments
from invcausal._data.problem import Problem
from invcausal._data.validators import read_choice, read_flag
from invcausal._irm.fit import IRMFit, fit_irm, read_tuning, warn_if_uncalibrated
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import (
    ROUTED,
    Classifier,
    LinearEstimator,
    Regressor,
    one_or_each,
    stacked,
)


class _IRM(LinearEstimator):
    """The fit that the regressor and the classifier share."""

    penalty: float | str
    ridge: float | str
    fit_intercept: bool

    __metadata_request__fit = ROUTED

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
        data = self._read(X, y, env, sample_weight)
        check_environments(data)
        predictors, points, ridges = [], [], []
        for target in self._targets(data):
            fit, predictor = self._solve(target)
            predictors.append(predictor)
            points.append(fit.point)
            ridges.append(fit.ridge)
        if self.penalty == "auto":
            warn_if_uncalibrated(points)
        self.penalty_ = one_or_each([point.penalty for point in points])
        self.ridge_ = one_or_each(ridges)
        self._store(stacked(predictors), all(point.converged for point in points))
        return self

    def _solve(self, data: Problem, logistic: bool = False) -> tuple[IRMFit, Linear]:
        tuning = read_tuning(self.penalty, self.ridge)
        intercept = read_flag("fit_intercept", self.fit_intercept)
        fit = fit_irm(data, compute_moments(data), tuning, intercept, logistic)
        return fit, fit.predictor


class IRMRegressor(_IRM, Regressor):
    r"""Linear IRMv1 with squared loss: a predictor that no environment could improve by rescaling.

    .. math:: \text{mean}_e [R_e(f) + \lambda (\partial_w R_e(w f) |_{w=1})^2] + \rho \|v\|^2

    Parameters
    ----------
    penalty, ridge : "auto" or float
        :math:`\lambda` and :math:`\rho`, as for `invcausal.irm`. "auto" chooses them from the
        training data alone.
    fit_intercept : bool

    Attributes
    ----------
    penalty_ : float
        The penalty that was given or chosen.
    ridge_ : float
        The ridge that was given, or the one chosen for columns brought to a common scale.

    See Also
    --------
    invcausal.irm : The same fit, with a reading of its coefficients.
    IRMClassifier

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.chain_data("FES", rng=0)
    >>> max(data.errors(IRMRegressor().fit(data.X, data.y, data.env).coef_)) < 0.1
    True
    """

    def __init__(
        self,
        penalty: float | str = "auto",
        *,
        ridge: float | str = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept


class IRMClassifier(_IRM, Classifier):
    """Linear IRMv1 for classes. With more than two, each is fitted against the rest.

    Parameters
    ----------
    penalty, ridge, fit_intercept
        As for `IRMRegressor`.
    loss : {"logistic", "squared"}
        "squared" regresses on labels of -1 and 1. It is faster on large data, but its
        probabilities are rough.

    Attributes
    ----------
    penalty_, ridge_ : float or ndarray
        As for `IRMRegressor`. With more than two classes there is one for each.

    See Also
    --------
    invcausal.torch.IRMNetClassifier : The same with a neural network.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> from invcausal import simulate
    >>> task = simulate.unit_test_data("2", rows=300, rng=0)
    >>> IRMClassifier().fit(*task.train).score(task.test.X, task.test.y) > 0.95
    True
    """

    def __init__(
        self,
        penalty: float | str = "auto",
        *,
        ridge: float | str = "auto",
        loss: str = "logistic",
        fit_intercept: bool = True,
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.loss = loss
        self.fit_intercept = fit_intercept

    def _solve(self, data: Problem, logistic: bool = False) -> tuple[IRMFit, Linear]:
        if read_choice("loss", self.loss, ("logistic", "squared")) == "logistic":
            return super()._solve(data, logistic=True)
        data.y[:] = 2 * data.y - 1
        fit, (coef, intercept) = super()._solve(data)
        # A regression on -1 and 1 estimates 2p - 1, which near p = 1/2 is half the log-odds.
        return fit, Linear(2 * coef, 2 * intercept)
