"""Anchor regression and DRIG as estimators."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from invcausal._data.arrays import Floats
from invcausal._data.baseline import default_baseline, mechanisms
from invcausal._data.messages import warn
from invcausal._data.moments import POOLED, compute_moments
from invcausal._data.problem import Problem, environment_position
from invcausal._data.validators import is_auto, read_number
from invcausal._linalg.basis import Linear, whitening
from invcausal.estimators._solvers.anchor import GAMMAS, Objective
from invcausal.estimators.base import ROUTED, Regressor

_SLICES = 10
_UNCHOSEN_GAMMA = 2.0


class _GammaRegressor(Regressor):
    """Least squares, with the part of the error that environments explain weighted by gamma."""

    gamma: float | str

    def _solve(self, problem: Objective, folds: Objective) -> Self:
        gamma = None if is_auto(self.gamma) else read_number("gamma", self.gamma, 0, infinite=True)
        environments = len(folds.moments.means)
        if gamma is None and environments > 2:
            gamma = folds.choose_gamma()
        elif gamma is None and environments == 2:
            gamma = min(_UNCHOSEN_GAMMA, _largest_gamma(problem))
            warn(f"gamma cannot be chosen from two environments, so it is {gamma:.3g}. Set it.")
        elif gamma is None:
            gamma = 1.0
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
        """The gammas, and the coefficients and intercept at each, with no new pass over the rows.

        They are NaN where the objective has no minimum.
        """
        check_is_fitted(self, "coef_")
        grid = np.array(
            [
                read_number("gamma", gamma, 0, infinite=True)
                for gamma in np.ravel(np.array(gammas, object))
            ]
        )
        return grid, *self._problem.solve(grid)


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
        "auto" leaves out each environment in turn, and minimises the 90% quantile of their errors.

    Attributes
    ----------
    gamma_ : float
        The gamma that was given or chosen.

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
        """Fit with labels as anchors (`env`, even if numbers), continuous `anchors`, or both."""
        data = self._read(X, y, env, sample_weight, needs_env=anchors is None, extra=anchors)
        count = len(data.values) - 1 - len(self.columns_)
        problem = folds = Objective(compute_moments(data), count, env is not None)
        if (
            anchors is not None
            and not problem.moments.correlation(POOLED)[1][-1 - count : -1].any()
        ):
            warn("No column of anchors varies, so they guard against nothing.")
        if env is None and count and self.gamma == "auto":
            folds = problem._replace(moments=compute_moments(_sliced(data, problem)))
        return self._solve(problem, folds)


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
    """

    __metadata_request__fit = ROUTED

    def __init__(self, gamma: float | str = "auto", *, baseline: Hashable | None = None) -> None:
        self.gamma = gamma
        self.baseline = baseline

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows whose environments `env` labels."""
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
