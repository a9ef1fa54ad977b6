"""What the estimators share: reading input as `icp` does, and predicting from coefficients."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from invcausal._data.arrays import Floats
from invcausal._data.column import Column
from invcausal._data.encoding import Encoding
from invcausal._data.environments import environment_table
from invcausal._data.labels import encode
from invcausal._data.messages import listing, warn
from invcausal._data.missing import naming_missing
from invcausal._data.moments import compute_moments
from invcausal._data.outcome import target_column
from invcausal._data.problem import Problem
from invcausal._data.reading import numeric_target, read_arguments
from invcausal._data.series import wrap
from invcausal._data.table import Table, read_table, require_one_table
from invcausal._irm.losses import LogisticLoss, Loss, SquaredLoss
from invcausal._irm.newton import minimise
from invcausal._linalg.basis import Linear

ROUTED = {"env": True}  # for `__metadata_request__fit`


class LinearEstimator(BaseEstimator):
    """A predictor `X @ coef_ + intercept_`, where a categorical column counts as its indicators."""

    def _read(
        self,
        X: Any,
        y: Any,
        env: Any,
        sample_weight: Any,
        *,
        needs_env: bool = True,
        extra: Any = None,
        independent: bool = True,
    ) -> Problem:
        """The training data. Without `env` they are one environment.

        Unless the rows are taken as `independent`, their neighbours are checked.
        """
        # So that a failed fit cannot pair old weights with new names.
        self.__dict__.pop("coef_", None)
        X = self._checked(X, reset=True, y=y)
        if not (hasattr(y, "shape") or hasattr(y, "type") or isinstance(y, list | tuple)):
            y = np.asarray(y)
        y = self._target(
            column_or_1d(y, warn=True) if isinstance(y, np.ndarray) and y.ndim > 1 else y
        )
        # As tables, so that none is taken for a name: `predict` expects every column of X.
        data, _ = read_arguments(
            X,
            y=y,
            env=None if env is None else environment_table(env),
            anchors=None if extra is None else read_table(extra, "anchors"),
            weights=None if sample_weight is None else _weight_table(sample_weight),
            cluster=False if independent else None,
        )
        if not data.names:
            raise ValueError("X has no columns, so there is nothing to predict from.")
        if env is None and needs_env:
            warn(
                f"{type(self).__name__} got no env, so it is an ordinary fit that guards against "
                "no shift. In a Pipeline, see sklearn.set_config(enable_metadata_routing=True)."
            )
        own = self.n_features_in_
        self._encoding = Encoding(data.names[:own], data.levels[:own], _has_names(X))
        self.columns_ = self._encoding.columns
        return data

    def _target(self, y: Any) -> Table:
        return numeric_target(y)

    def _checked(self, X: Any, reset: bool, y: Any = "no_validation") -> Any:
        """Leave shapes and feature names to scikit-learn, and the values to our own reader."""
        require_one_table(X, "X")
        header = X = nw.to_native(wrap(X), pass_through=True)
        if hasattr(X, "collect") or (_has_names(X) and not hasattr(X, "columns")):
            header = pd.DataFrame(columns=read_table(X, "X").names)  # refuses a lazy frame
        elif not (_has_names(X) or isinstance(X, np.ma.MaskedArray)):
            X = np.array(X, object) if isinstance(X, list | tuple) else X
            X = header = check_array(
                X, dtype=None, ensure_all_finite=False, ensure_min_samples=1 + reset, estimator=self
            )
        validate_data(self, header, y, reset=reset, skip_check_array=True)
        return X

    def _refit(self, data: Problem, variables: Sequence[int]) -> None:
        """Keep the ordinary fit on these variables."""
        pooled = data.select(variables).pooled()
        loss = self._loss(pooled, True, 0.0)
        v, converged = minimise(loss)
        self._store(loss.linear(v), converged, data.columns(variables))

    def _loss(self, data: Problem, intercept: bool, ridge: float) -> Loss:
        return SquaredLoss(data, compute_moments(data), intercept, ridge)

    def _store(
        self, fit: Linear, converged: bool = True, columns: Sequence[int] | None = None
    ) -> None:
        """Keep a predictor, which may be on some of the columns only."""
        self.coef_ = np.zeros(len(self.columns_))
        self.coef_[slice(None) if columns is None else list(columns)] = fit.coef
        self.intercept_ = float(fit.intercept)
        if not converged:
            message = (
                f"{type(self).__name__} did not converge, so its coefficients are not optimal."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _combine(self, X: Any) -> Floats:
        check_is_fitted(self, "coef_")
        return self._encoding.combine(self._checked(X, reset=False), self.coef_) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


class Regressor(RegressorMixin, LinearEstimator):
    """A linear model of a number."""

    def predict(self, X: Any) -> Floats:
        """The prediction for each row."""
        return self._combine(X)


class Classifier(ClassifierMixin, LinearEstimator):
    """A linear model of the log-odds of the second of two classes."""

    def _target(self, y: Any) -> Table:
        table = read_table(y, "y")
        # scikit-learn's metrics take the classes as sorted, whatever order a dtype declares.
        column = target_column(table)._replace(ordered=False)
        with naming_missing({"y": table}):
            labels = encode(column, "y")
        if len(labels.levels) != 2:
            fractions = any(isinstance(level, float) and level % 1 for level in labels.levels)
            raise ValueError(
                f"Only binary classification is supported, but y "
                f"{'is continuous' if fractions else f'has {len(labels.levels)} class(es)'}: "
                f"{listing(labels.levels)}."
            )
        first = column.values[np.unique(labels.codes, return_index=True)[1]]
        self.classes_ = pd.Series(first).infer_objects().to_numpy()
        return in_place_of(table, labels.codes)

    def _loss(self, data: Problem, intercept: bool, ridge: float) -> Loss:
        return LogisticLoss(data, compute_moments(data), intercept, ridge)

    def decision_function(self, X: Any) -> Floats:
        """Positive for the second class of `classes_`."""
        return self._combine(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class for each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def in_place_of(response: Table, values: np.ndarray) -> Table:
    """Other values for y, under its name and index."""
    return response._replace(columns=[Column(response.names[0], values)])


def _weight_table(sample_weight: Any) -> Table:
    return read_table(sample_weight, "sample_weight")._replace(named=False)


def _has_names(X: Any) -> bool:
    """Whether X is a frame, a mapping of columns or a structured array."""
    fields = getattr(getattr(X, "dtype", None), "names", None)
    return hasattr(X, "columns") or bool(fields) or (isinstance(X, Mapping) and not issparse(X))
