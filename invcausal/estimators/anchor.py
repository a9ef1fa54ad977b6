"""Anchor regression and DRIG as estimators."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from invcausal._data.arrays import Floats
from invcausal._data.baseline import default_baseline, mechanisms
from invcausal._data.gram import whitening
from invcausal._data.messages import warn
from invcausal._data.moments import POOLED, compute_moments
from invcausal._data.problem import Problem, environment_position
from invcausal._data.validators import is_auto, read_number
from invcausal._linalg.basis import Linear
from invcausal.estimators._anchor_solvers import GAMMAS, Objective, solve_logistic_anchor
from invcausal.estimators.base import ROUTED, Classifier, Regressor, one_or_each, stacked

_SLICES = 10
_UNCHOSEN_GAMMA = 2.0


class _GammaRegressor(Regressor):
    """Least squares, with the part of the error that environments explain weighted by gamma."""

    gamma: float | str

    def _solve(self, problem: Objective, folds: Objective) -> Self:
        gamma = _read_gamma(self.gamma, problem, folds)
        coef, intercept = problem.solve([gamma])
        if np.isnan(intercept[0]):
            raise ValueError(
                f"gamma={gamma:g} leaves no minimum, as the baseline varies more than the pooled "
                f"data in some direction. Use at most {_largest_gamma(problem):.3g}, or "
                "another baseline."
            )
        self._problem, self.gamma_ = problem, gamma
        self._store(Linear(coef[0], intercept[0]))
        return self

    def path(self, gammas: ArrayLike = GAMMAS) -> tuple[Floats, Floats, Floats]:
        """The fits at other gammas, with no new pass over the rows.

        Parameters
        ----------
        gammas : array-like

        Returns
        -------
        gammas, coef, intercepts : ndarray
            A row for each gamma, like `coef_` and `intercept_`. NaN where there is no minimum.
        """
        check_is_fitted(self)
        grid = np.array(
            [
                read_number("gamma", gamma, 0, infinite=True)
                for gamma in np.ravel(np.array(gammas, object))
            ]
        )
        coef, intercepts = self._problem.solve(grid)
        return grid, self._by_variable(coef), intercepts


def _read_gamma(gamma: float | str, problem: Objective, folds: Objective, least: int = 0) -> float:
    """The gamma that was given, or the one that does best on the `folds` left out."""
    if not is_auto(gamma):
        return read_number("gamma", gamma, least, infinite=True)
    environments = len(folds.moments.means)
    if environments > 2:
        return max(folds.choose_gamma(), float(least))
    if environments == 1:
        return 1.0
    chosen = min(_UNCHOSEN_GAMMA, _largest_gamma(problem))
    warn(f"gamma cannot be chosen from two environments, so it is {chosen:.3g}. Set it.")
    return chosen


def _largest_gamma(problem: Objective) -> float:
    return float(GAMMAS[~np.isnan(problem.solve(GAMMAS).intercept)].max())


class AnchorRegressor(_GammaRegressor):
    r"""Anchor regression (Rothenhäusler et al. 2021), which guards against shifts of the mean.

    .. math:: \|r\|^2 + (\gamma - 1) \|P_A r\|^2

    Here r is the residual, and :math:`P_A` projects on the centred anchors. The fit has the least
    worst-case error over shifts like those seen, and up to :math:`\sqrt\gamma` times as strong.

    Parameters
    ----------
    gamma : "auto" or float
        0 partials the anchors out, 1 is least squares, and infinity is two-stage least squares.
        "auto" leaves out each environment in turn, and takes the gamma nearest 1 for which the 90%
        quantile of their errors is within a standard error of the least.

    Attributes
    ----------
    gamma_ : float
        The gamma that was given or chosen.

    See Also
    --------
    AnchorClassifier
    DRIGRegressor : Guards against shifts of the variance too.

    References
    ----------
    Rothenhäusler, Meinshausen, Bühlmann and Peters (2021). Anchor regression: heterogeneous data
    meet causality.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.random_data(4, kind="shift", rng=0)
    >>> model = AnchorRegressor(gamma=10).fit(data.X, data.y, data.env)
    >>> gammas, coef, intercepts = model.path([1, 10, float("inf")])
    >>> coef.shape
    (3, 4)
    """

    __metadata_request__fit = ROUTED | {"anchors": True}

    def __init__(self, gamma: float | str = "auto") -> None:
        self.gamma = gamma

    def fit(
        self, X: Any, y: Any, env: Any = None, *, anchors: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit with labels as anchors, with continuous anchors, or with both.

        Parameters
        ----------
        X : table
        y : array-like
        env : array-like, optional
            Each row's environment. These are labels, even if they are numbers.
        anchors : table, optional
            Continuous anchors.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        data = self._read(X, y, env, sample_weight, needs_env=anchors is None, extra=anchors)
        return self._solve(*_objectives(data, self.n_features_in_, env is not None, self.gamma))


class AnchorClassifier(Classifier):
    r"""Anchor regression for classes. With more than two, each is fitted against the rest.

    .. math:: \text{logistic loss} + \frac{\gamma - 1}{2 s^2} \text{mean}((P_A r)^2)

    Here r is the class, as 0 or 1, less its predicted probability. :math:`P_A` projects on the
    centred anchors, and :math:`s^2` is the mean square of r in the ordinary fit. So gamma weighs
    the error that anchors explain about as it does in `AnchorRegressor`.

    Parameters
    ----------
    gamma : "auto" or float
        At least 1, which is logistic regression. "auto" is the choice that `AnchorRegressor` makes
        for the labels 0 and 1, or 1 if that is less.

    Attributes
    ----------
    gamma_ : float or ndarray
        The gamma that was given or chosen. With more than two classes there is one for each.

    See Also
    --------
    AnchorRegressor

    References
    ----------
    Kook, Sick and Bühlmann (2022). Distributional anchor regression.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.random_data(4, kind="shift", rng=0)
    >>> AnchorClassifier(gamma=10).fit(data.X, data.y > 0, data.env).predict_proba(data.X).shape
    (1000, 2)
    """

    __metadata_request__fit = ROUTED | {"anchors": True}

    def __init__(self, gamma: float | str = "auto") -> None:
        self.gamma = gamma

    def fit(
        self, X: Any, y: Any, env: Any = None, *, anchors: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit with labels as anchors, with continuous anchors, or with both.

        Parameters
        ----------
        X : table
        y : array-like
        env : array-like, optional
            Each row's environment. These are labels, even if they are numbers.
        anchors : table, optional
            Continuous anchors.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        data = self._read(X, y, env, sample_weight, needs_env=anchors is None, extra=anchors)
        gammas, fits = [], []
        for target in self._targets(data):
            objectives = _objectives(target, self.n_features_in_, env is not None, self.gamma)
            gammas.append(_read_gamma(self.gamma, *objectives, least=1))
            fits.append(solve_logistic_anchor(target, self.n_features_in_, gammas[-1]))
        predictors, converged = zip(*fits, strict=True)
        self.gamma_ = one_or_each(gammas)
        self._store(stacked(predictors), all(converged))
        return self


def _objectives(
    data: Problem, variables: int, labels: bool, gamma: float | str
) -> tuple[Objective, Objective]:
    """The objective, and the one whose environments are left out to choose gamma.

    The variables after the first so many are continuous anchors.
    """
    count = int(data.starts[-1] - data.starts[variables])
    problem = Objective(compute_moments(data), count, labels)
    if count and not problem.moments.correlation(POOLED)[1][-1 - count : -1].any():
        warn("No column of anchors varies, so they guard against nothing.")
    if count and not labels and is_auto(gamma):
        return problem, problem._replace(moments=compute_moments(_sliced(data, problem)))
    return problem, problem


def _sliced(data: Problem, problem: Objective) -> Problem:
    """Environments to leave out: slices along the direction in which the anchors move the error."""
    moments, gram = problem.moments, problem.moments.grams[POOLED]
    anchors = range(len(gram) - 1 - problem.anchors, len(gram) - 1)
    whitener = whitening(gram[np.ix_(anchors, anchors)])
    residual = problem.weights(problem.pool(), np.ones(1))[0]
    score = residual @ gram[:, anchors] @ whitener @ whitener.T @ moments.standardise(data, anchors)
    cuts = np.quantile(score, np.arange(1, _SLICES) / _SLICES)
    return data.regrouped(np.searchsorted(cuts, score))


class DRIGRegressor(_GammaRegressor):
    r"""DRIG (Shen, Bühlmann and Taeb 2023), which guards against shifts of the mean and variance.

    .. math:: (1 - \gamma) \text{mean}_0(r^2) + \gamma \text{mean}(r^2)

    The first mean is over the baseline's rows, and the second over all. The residual r is that of
    data centred at the baseline's mean, so the fit passes through that point.

    Parameters
    ----------
    gamma : "auto" or float
        0 fits the baseline alone, 1 is least squares through its mean, and larger values approach
        the causal Dantzig. "auto" is as for `AnchorRegressor`, among those that leave a minimum.
    baseline : label, optional
        The observational environment. By default, the one whose mechanisms differ from the
        others' in the fewest places, as in `jci`.

    Attributes
    ----------
    gamma_ : float
    baseline_ : label

    See Also
    --------
    AnchorRegressor : Guards against shifts of the mean only, and needs no baseline.

    References
    ----------
    Shen, Bühlmann and Taeb (2023). Causality-oriented robustness: exploiting general additive
    interventions.

    Examples
    --------
    >>> from invcausal import simulate
    >>> data = simulate.random_data(4, kind="shift", rng=0)
    >>> DRIGRegressor(gamma=1, baseline=0).fit(data.X, data.y, data.env).coef_.shape
    (4,)
    """

    __metadata_request__fit = ROUTED

    def __init__(self, gamma: float | str = "auto", *, baseline: Hashable | None = None) -> None:
        self.gamma = gamma
        self.baseline = baseline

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
        moments = compute_moments(data)
        if self.baseline is None:
            full = data.with_all_levels()  # so that the names of levels do not matter
            owners = np.append(full.owners, len(data.names))
            features = mechanisms(moments if full is data else compute_moments(full), owners)
            baseline = default_baseline(data.sizes, features)
        else:
            baseline = environment_position(data.environments, self.baseline, "baseline")
        self.baseline_, problem = data.environments[baseline], Objective(moments, baseline=baseline)
        return self._solve(problem, problem)
