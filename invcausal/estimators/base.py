"""What the estimators share: reading input as `icp` does, and predicting from coefficients."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from invcausal._data.arguments import environment_table
from invcausal._data.arrays import Floats
from invcausal._data.columns import Column, encode, missing_entries
from invcausal._data.encoding import Encoding
from invcausal._data.frames import wrap
from invcausal._data.gaps import COMPLETE_ROWS, DRAWN, impute
from invcausal._data.messages import count, listing, warn
from invcausal._data.moments import compute_moments
from invcausal._data.outcome import target_column
from invcausal._data.problem import Problem
from invcausal._data.reading import MOST_INDICATOR_CELLS, numeric_target, read_arguments
from invcausal._data.subsets import mask_of
from invcausal._data.tables import Table, naming_missing, read_table, require_one_table
from invcausal._irm.losses import LogisticLoss, Loss, SquaredLoss
from invcausal._irm.path import minimise
from invcausal._linalg.basis import Linear

ROUTED = {"env": True}  # for `__metadata_request__fit`
_MOST_CLASSES = 1000


class TableEstimator(BaseEstimator):
    """An estimator that reads X, y and env as `icp` does."""

    _ready = False

    def __sklearn_is_fitted__(self) -> bool:
        return self._ready

    def _read(
        self,
        X: Any,
        y: Any,
        env: Any,
        sample_weight: Any,
        *,
        needs_env: bool = True,
        extra: Any = None,
        cluster: Any = False,
        time: Any = None,
        use: str = DRAWN,
    ) -> Problem:
        """The training data. Without `env` or `time` they are one environment.

        `cluster` and `time` are as for `icp`. `use` is what becomes of the gaps in X.
        """
        # So that a failed fit cannot pair old weights with new names.
        self._ready = False
        X = self._checked(X, reset=True, y=y)
        data = self._read_rows(X, y, env, sample_weight, needs_env, extra, cluster, time, use)
        if not data.names:
            raise ValueError("X has no columns, so there is nothing to predict from.")
        variables = self.n_features_in_
        data = impute(data).data if use == DRAWN else data
        usual = data.values[: data.starts[variables]] @ np.full(data.rows, 1 / data.rows)
        self._encoding = Encoding(
            data.names[:variables], data.levels[:variables], _has_names(X), usual
        )
        self._used: Sequence[int] = range(variables)  # the variables that predictions depend on
        return data

    def _read_rows(
        self,
        X: Any,
        y: Any,
        env: Any,
        sample_weight: Any,
        needs_env: bool = True,
        extra: Any = None,
        cluster: Any = False,
        time: Any = None,
        use: str = COMPLETE_ROWS,
    ) -> Problem:
        if not (hasattr(y, "shape") or hasattr(y, "type") or isinstance(y, list | tuple)):
            y = np.asarray(y)
        y = self._target(
            column_or_1d(y, warn=True) if isinstance(y, np.ndarray) and y.ndim > 1 else y
        )
        labelled = not (cluster is None or isinstance(cluster, bool | np.bool_))
        # As tables, so that none is taken for a name: `predict` expects every column of X.
        data, _ = read_arguments(
            X,
            y=y,
            use=use,
            env=None if env is None else environment_table(env),
            anchors=None if extra is None else read_table(extra, "anchors"),
            weights=None if sample_weight is None else _weight_table(sample_weight),
            cluster=environment_table(cluster, "cluster") if labelled else cluster,
            time=None if time is None else read_table(time, "time"),
        )
        if env is None and time is None and needs_env:
            warn(
                f"{type(self).__name__} got no env, so it is an ordinary fit that guards against "
                "no shift. In a Pipeline, see sklearn.set_config(enable_metadata_routing=True)."
            )
        return data

    def _target(self, y: Any) -> Table:
        return numeric_target(y)

    def _targets(self, data: Problem) -> Iterator[Problem]:
        """The problems to fit a predictor to."""
        yield data

    def _checked(self, X: Any, reset: bool, y: Any = "no_validation") -> Any:
        """Leave shapes and feature names to scikit-learn, and the values to our own reader."""
        require_one_table(X, "X")
        header = X = nw.to_native(wrap(X), pass_through=True)
        if hasattr(X, "collect") or (_has_names(X) and not hasattr(X, "columns")):
            header = pd.DataFrame(columns=read_table(X, "X").names)  # refuses a lazy frame
        elif not (_has_names(X) or isinstance(X, np.ma.MaskedArray)):
            X = np.array(X, object) if isinstance(X, list | tuple) else X
            X = _dense(X) if issparse(X) else X
            X = header = check_array(
                X, dtype=None, ensure_all_finite=False, ensure_min_samples=1 + reset, estimator=self
            )
        names = getattr(header, "columns", ())
        if isinstance(names, pd.Index) and {type(name) for name in names} > {str}:
            # scikit-learn refuses text beside other names. The encoding still checks them.
            header = pd.DataFrame(columns=range(len(names)))
        validate_data(self, header, y, reset=reset, skip_check_array=True)
        return X

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class LinearEstimator(TableEstimator):
    """A linear predictor, in which a categorical column counts as its indicators."""

    def _refit(self, data: Problem, variables: Sequence[int]) -> None:
        """Keep the ordinary fit on these variables."""
        fits, converged = [], True
        for target in self._targets(data.select(variables).pooled()):
            loss = self._loss(target, True, 0.0)
            v, reached = minimise(loss)
            fits.append(loss.linear(v))
            converged &= reached
        self._store(stacked(fits), converged, data.columns(variables))
        self._used = variables

    def _loss(self, data: Problem, intercept: bool, ridge: float) -> Loss:
        return SquaredLoss(data, compute_moments(data), intercept, ridge)

    def _store(
        self, fit: Linear, converged: bool = True, columns: Sequence[int] | None = None
    ) -> None:
        """Keep a predictor, or one for each class. It may be on some of the columns only."""
        encoding = self._encoding
        self._coef = np.zeros((*fit.coef.shape[:-1], sum(encoding.widths)))
        self._coef[..., slice(None) if columns is None else list(columns)] = fit.coef
        self.columns_ = list(encoding.names)
        self.coef_ = self._by_variable(self._coef)
        self.intercept_ = fit.intercept if np.ndim(fit.intercept) else float(fit.intercept)
        self.level_effects_: dict[Hashable, dict[Hashable, Any]] = {
            name: dict(zip(levels, effects.T.tolist(), strict=True))
            for name, levels, effects in zip(
                encoding.names, encoding.levels, self._effects(self._coef), strict=True
            )
            if levels
        }
        self._ready = True
        if not converged:
            message = (
                f"{type(self).__name__} did not converge, so its coefficients are not optimal."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _effects(self, coef: Floats) -> list[Floats]:
        """Each variable's coefficients, after a zero for its first level."""
        blocks = np.split(coef, np.cumsum(self._encoding.widths)[:-1], axis=-1)
        return [np.insert(block, 0, 0.0, axis=-1) for block in blocks]

    def _by_variable(self, coef: Floats) -> Floats:
        """One number for each column of X, as scikit-learn's selectors need.

        For a variable of many levels it is the largest difference between two of them.
        """
        if coef.shape[-1] == self.n_features_in_:
            return coef
        blocks = self._effects(coef)
        return np.stack([b[..., 1] if b.shape[-1] == 2 else np.ptp(b, -1) for b in blocks], -1)

    def _combine(self, X: Any) -> Floats:
        check_is_fitted(self)
        if len(self._used) == self.n_features_in_:
            return self._encoding.combine(self._new_rows(X), self._coef) + self.intercept_
        table = self._used_columns(X)[1]
        if not self._used:
            return np.zeros((table.rows, *self._coef.shape[:-1])) + self.intercept_
        used = np.repeat(mask_of(frozenset(self._used), self.n_features_in_), self._encoding.widths)
        return self._used_encoding().combine(table, self._coef[..., used]) + self.intercept_

    def _used_columns(self, X: Any) -> tuple[list[int], Table]:
        """Where the variables in use stand in new rows, and their values, which are not checked.

        The other columns may hold anything, and a frame may lack them.
        """
        check_is_fitted(self)
        names, named, positions = self._encoding.names, self._encoding.named, list(self._used)
        if named and _has_names(X):
            table, wanted = read_table(X, "X"), {names[j] for j in positions}
            given = set(table.names)
            if wanted <= given and table.names == [name for name in names if name in given]:
                positions = [j for j, name in enumerate(table.names) if name in wanted]
            else:
                self._new_rows(X)  # scikit-learn's words, where it knows the names
                raise ValueError(
                    f"X has the columns {listing(table.names)}, but the fit had {listing(names)}. "
                    "Give the same ones in the same order."
                )
        else:
            table = read_table(self._new_rows(X), "X")
        return positions, table._replace(columns=[table.columns[j] for j in positions])

    def _used_encoding(self) -> Encoding:
        names, levels, _, usual = self._encoding
        used = np.repeat(mask_of(frozenset(self._used), len(names)), self._encoding.widths)
        return Encoding(
            tuple(names[j] for j in self._used),
            tuple(levels[j] for j in self._used),
            usual=None if usual is None else usual[used],
        )


class Regressor(RegressorMixin, LinearEstimator):
    """A linear model of a number."""

    def predict(self, X: Any) -> Floats:
        """Predict y.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._combine(X)


class LogOddsMixin(ClassifierMixin):
    """Classes from log-odds: of the second of two classes, or else of each against the rest."""

    _combine: Callable[[Any], Floats]  # the log-odds of new rows

    def _target(self, y: Any) -> Table:
        table = read_table(y, "y")
        # scikit-learn's metrics take the classes as sorted, whatever order a dtype declares.
        column = target_column(table)._replace(ordered=False)
        known = ~missing_entries(column)
        column = column.take(known) if known.any() else column
        with naming_missing({"y": table}):
            labels = encode(column, "y")
        found = f"{len(labels.levels):,} class(es): {listing(labels.levels)}"
        fractions = any(isinstance(level, float) and level % 1 for level in labels.levels)
        if fractions and len(labels.levels) > 2:
            raise ValueError(f"y is continuous, with {found}. Use a regressor.")
        if not 2 <= len(labels.levels) <= _MOST_CLASSES:
            raise ValueError(f"A classifier needs 2 to {_MOST_CLASSES} classes, but y has {found}.")
        first = column.values[np.unique(labels.codes, return_index=True)[1]]
        self.classes_ = pd.Series(first).infer_objects().to_numpy()
        codes = np.full(table.rows, np.nan)
        codes[known] = labels.codes
        return in_place_of(table, codes)

    def _targets(self, data: Problem) -> Iterator[Problem]:
        if len(self.classes_) == 2:
            yield data
            return
        for code in range(len(self.classes_)):
            yield replace(data, values=np.vstack([data.values[:-1], data.y == code]))

    def decision_function(self, X: Any) -> Floats:
        """The log-odds.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            With two classes, those of the second of `classes_`. With more, those of each class.
        """
        return self._combine(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (rows,)
        """
        odds = self._combine(X)
        return self.classes_[(odds > 0).astype(int) if odds.ndim == 1 else odds.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        return chances(self._combine(X))


class Classifier(LogOddsMixin, LinearEstimator):
    """A linear model of the log-odds."""

    def _loss(self, data: Problem, intercept: bool, ridge: float) -> Loss:
        return LogisticLoss(data, compute_moments(data), intercept, ridge)


def chances(odds: Floats) -> Floats:
    """Probabilities that sum to 1, from log-odds as `decision_function` gives them."""
    return expit(np.outer(odds, [-1, 1])) if odds.ndim == 1 else softmax(log_expit(odds), axis=1)


def stacked(fits: Sequence[Linear]) -> Linear:
    """The only predictor, or else one in each row."""
    return fits[0] if len(fits) == 1 else Linear(*map(np.array, zip(*fits, strict=True)))


def one_or_each(values: Sequence[float]) -> Any:
    """The only value, or else an array with one for each class."""
    return values[0] if len(values) == 1 else np.array(values)


def _dense(X: Any) -> np.ndarray:
    if X.ndim == 2 and X.shape[0] * X.shape[1] > MOST_INDICATOR_CELLS:
        raise ValueError(
            f"X is sparse, with {count(X.shape[0], 'row')} of {count(X.shape[1], 'column')}, which "
            "is too large to expand. Merge rare levels, as with OneHotEncoder(min_frequency=...)."
        )
    return X.toarray()


def in_place_of(response: Table, values: np.ndarray) -> Table:
    """Other values for y, under its name and index."""
    return response._replace(columns=[Column(response.names[0], values)])


def _weight_table(sample_weight: Any) -> Table:
    return read_table(sample_weight, "sample_weight")._replace(named=False)


def _has_names(X: Any) -> bool:
    """Whether X is a frame, a mapping of columns or a structured array."""
    fields = getattr(getattr(X, "dtype", None), "names", None)
    return hasattr(X, "columns") or bool(fields) or (isinstance(X, Mapping) and not issparse(X))
