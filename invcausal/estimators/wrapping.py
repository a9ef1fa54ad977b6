"""Fitting a user's estimator on some rows and columns of X, in the form that X came in."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import get_tags

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset


def take(X: Any, variables: Iterable[int], rows: Ints | None = None) -> Any:
    """Columns of X by position. A frame stays one, with its dtypes, and so does a sparse matrix."""
    columns = sorted(variables)
    if not issparse(X) and (
        isinstance(X, Mapping) or (isinstance(X, np.ndarray) and X.dtype.names)
    ):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        return X.iloc[slice(None) if rows is None else rows, columns]
    frame = nw.from_native(X, pass_through=True, eager_only=True)
    if isinstance(frame, nw.DataFrame):
        return (frame if rows is None else frame[rows])[:, columns].to_native()
    array = X.tocsr() if issparse(X) else np.asarray(X)
    if array.dtype.kind == "U":  # numpy turns the numbers of a mixed list into text
        array = np.asarray(X, object)
    return (array if rows is None else array[rows])[:, columns]


def inputs(X: Any, variables: Subset, count: int, rows: Ints | None = None) -> Any:
    """What a wrapped fit takes for so many rows. With no variables it only needs their number."""
    return take(X, variables, rows) if variables else np.zeros((count, 1))


def declares_gaps(estimator: Any) -> bool:
    """Whether its tags say that it takes missing values."""
    tagged = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    return tagged and get_tags(estimator).input_tags.allow_nan


class Wrapped(NamedTuple):
    """An estimator with its training data. `y` holds a value for each of the problem's rows."""

    estimator: Any
    X: Any
    y: np.ndarray
    data: Problem
    weighted: bool

    def fit(self, subset: Subset, kept: Bools | None = None) -> Any:
        """A copy of the estimator, fitted on the rows marked, in their original order."""
        data, rows = self.data, np.argsort(self.data.source_rows)
        rows = rows if kept is None else rows[kept[rows]]
        model = clone(self.estimator)
        if not subset or len(np.unique(data.y[rows])) < 2:
            model = DummyClassifier() if is_classifier(model) else DummyRegressor()
        weights = data.mean_weight * (np.ones(data.rows) if data.weights is None else data.weights)
        options = {"sample_weight": weights[rows]} if self.weighted else {}
        model.fit(
            inputs(self.X, subset, len(rows), data.source_rows[rows]), self.y[rows], **options
        )
        return model

    def takes_gaps(self) -> bool:
        """Whether it can be fitted to X, which has some. A pipeline's tags do not tell."""
        if not declares_gaps(self.estimator):
            try:
                self.fit(frozenset(range(len(self.data.names))))
            except ValueError:
                return False
        return True

    def row_errors(self, subset: Subset, kept: Bools) -> Floats:
        """The squared errors in the rows left out. For classes, those of their probabilities."""
        model, y = self.fit(subset, kept), self.y[~kept]
        X = inputs(self.X, subset, len(y), self.data.source_rows[~kept])
        if not is_classifier(model):
            return (np.ravel(model.predict(X)) - y) ** 2
        if not hasattr(self.estimator, "predict_proba"):
            return 1.0 * (model.predict(X) != y)
        chances, truth = model.predict_proba(X), y[:, None] == model.classes_
        # A class that the fit never saw has no column, and a probability of zero.
        return ((chances - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)
