"""Conditional variance regularisation (CoRe): the estimators, and their penalty."""

from typing import Any, Self

import numpy as np

from invcausal._data.arguments import environment_table, read_labels
from invcausal._data.arrays import Floats, Ints
from invcausal._data.messages import warn
from invcausal._data.problem import Problem
from invcausal._data.tables import read_table, require_aligned
from invcausal._data.validators import read_flag, read_penalty
from invcausal._irm.path import minimise
from invcausal._linalg.basis import Basis
from invcausal.estimators.base import Classifier, LinearEstimator, Regressor, stacked


class _CoRe(LinearEstimator):
    """The fit that the regressor and the classifier share."""

    __metadata_request__fit = {"ids": True}  # noqa: RUF012

    def __init__(
        self, penalty: float = 1000.0, *, ridge: float = 0.0, fit_intercept: bool = True
    ) -> None:
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, ids: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows of which some share an ID.

        Parameters
        ----------
        X : table
        y : array-like
        ids : array-like
            The object that each row shows. `augment` makes such rows.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        penalty = read_penalty("penalty", self.penalty)
        data = self._read(X, y, None, sample_weight, needs_env=False)
        groups = np.arange(data.rows)
        if ids is not None:
            table = environment_table(ids, "ids")
            require_aligned({"X": read_table(self._checked(X, reset=False), "X"), "ids": table})
            groups = read_labels(table, "ids").codes[data.source_rows]
        if isinstance(self, Classifier):
            groups = len(self.classes_) * groups + data.y.astype(np.int64)
        self.groups_ = int((np.bincount(groups) > 1).sum())
        if not self.groups_:
            warn(f"No two rows share an ID, so {type(self).__name__} is an ordinary fit.")
        options = read_flag("fit_intercept", self.fit_intercept), read_penalty("ridge", self.ridge)
        fits, converged = [], True
        for target in self._targets(data):
            loss = self._loss(target, *options)
            loss.quadratic = loss.quadratic + penalty * within_variance(target, groups, loss.basis)
            v, reached = minimise(loss)
            fits.append(loss.linear(v))
            converged &= reached
        self._store(stacked(fits), converged)
        return self


class CoReRegressor(_CoRe, Regressor):
    r"""Least squares with CoRe's penalty (Heinze-Deml and Meinshausen 2021).

    .. math:: \text{MSE}(f) + \lambda \, \text{mean}_g \text{Var}_g(f) + \rho \|v\|^2

    A group g is two or more rows with one ID: the same object under different conditions. The
    penalty removes the directions that vary within groups, and no others.

    Parameters
    ----------
    penalty : float
        :math:`\lambda`. The default all but forbids a prediction to vary within a group.
    ridge : float
        :math:`\rho`.
    fit_intercept : bool

    Attributes
    ----------
    groups_ : int
        The number of groups.

    See Also
    --------
    augment : Make rows that share an ID.
    CoReClassifier

    References
    ----------
    Heinze-Deml and Meinshausen (2021). Conditional variance penalties and domain shift robustness.

    Examples
    --------
    >>> X = [[0, 0], [0, 5], [1, 1], [1, 7], [2, 2], [2, 9]]
    >>> model = CoReRegressor().fit(X, [0, 0, 1, 1, 2, 2], ids=list("aabbcc"))
    >>> model.predict([[3, 0]]).round(2)
    array([3.])
    """


class CoReClassifier(_CoRe, Classifier):
    """Logistic regression with CoRe's penalty on the log-odds; see `CoReRegressor`.

    The rows of a group share both their ID and their class.

    Parameters
    ----------
    penalty, ridge, fit_intercept
        As for `CoReRegressor`.

    See Also
    --------
    augment : Make rows that share an ID.

    References
    ----------
    Heinze-Deml and Meinshausen (2021). Conditional variance penalties and domain shift robustness.

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [1, 8], [1, 9]]
    >>> CoReClassifier().fit(X, [0, 0, 1, 1], ids=list("aabb")).predict([[1, 0]])
    array([1])
    """


# --------------------------------------------------------------------------------------------------
# CoRe's penalty: the variance of a prediction among rows that share an ID.
# --------------------------------------------------------------------------------------------------


def within_variance(data: Problem, groups: Ints, basis: Basis) -> Floats:
    """The mean, over the groups of two rows or more, of that variance as a quadratic form.

    Rows count by their weights, and a group by the mean of its rows'.
    """
    sizes = np.bincount(groups)
    rows = np.flatnonzero(sizes[groups] > 1)
    groups, values = groups[rows], data.values[:-1].take(rows, axis=1)
    row_weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    shares = row_weights / sizes[groups]
    weights = np.sqrt(shares / shares.sum())
    reciprocals = 1 / np.maximum(np.bincount(groups, row_weights, len(sizes)), 1e-300)
    for column, center, scale in zip(
        values, basis.moments.center, basis.moments.scale, strict=False
    ):
        column -= center
        column -= (np.bincount(groups, row_weights * column, len(sizes)) * reciprocals).take(groups)
        column *= scale * weights
    return basis.whitener[:-1].T @ (values @ values.T) @ basis.whitener[:-1]
