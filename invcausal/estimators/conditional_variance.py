"""Conditional variance regularisation as estimators."""

from typing import Any, Self

import numpy as np

from invcausal._data.environments import environment_table, read_labels
from invcausal._data.messages import warn
from invcausal._data.table import read_table, require_aligned
from invcausal._data.validators import read_flag, read_penalty
from invcausal._irm.newton import minimise
from invcausal.estimators._solvers.conditional_variance import within_variance
from invcausal.estimators.base import Classifier, LinearEstimator, Regressor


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
        """Fit to rows of which some share an ID. `augment` makes such rows."""
        penalty, data = (
            read_penalty("penalty", self.penalty),
            self._read(X, y, None, sample_weight, needs_env=False),
        )
        groups = np.arange(data.rows)
        if ids is not None:
            table = environment_table(ids, "ids")
            require_aligned({"X": read_table(X, "X"), "ids": table})
            groups = read_labels(table, "ids").codes[data.source_rows]
        if isinstance(self, Classifier):
            groups = 2 * groups + data.y.astype(np.int64)
        self.groups_ = int((np.bincount(groups) > 1).sum())
        if not self.groups_:
            warn(f"No two rows share an ID, so {type(self).__name__} is an ordinary fit.")
        loss = self._loss(
            data, read_flag("fit_intercept", self.fit_intercept), read_penalty("ridge", self.ridge)
        )
        loss.quadratic = loss.quadratic + penalty * within_variance(data, groups, loss.basis)
        v, converged = minimise(loss)
        self._store(loss.linear(v), converged)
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
    """


class CoReClassifier(_CoRe, Classifier):
    """Logistic regression with CoRe's penalty on the log-odds; see `CoReRegressor`.

    The rows of a group share both their ID and their class.
    """
