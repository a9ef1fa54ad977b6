"""The best-predicting invariant set, as estimators and feature selectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from invcausal._budget import Options, read_options
from invcausal._data.arrays import Bools
from invcausal._data.degeneracy import check_environments
from invcausal._data.gaps import DRAWN, find_gaps, impute
from invcausal._data.messages import count, listing, warn
from invcausal._data.outcome import Outcome
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of
from invcausal._data.tables import Table
from invcausal._data.validators import require
from invcausal._icp.search.predictive import most_predictive
from invcausal._icp.search.ranking import narrowed
from invcausal._models.choice import TestOption, choose_model
from invcausal._report.graphs import parent_graph
from invcausal.estimators._subset_choice import (
    always_loses,
    fallback,
    fold_of_rows,
    least_squares_errors,
    refitting_errors,
    restored,
    untestable,
    widened,
    without,
    without_outliers,
)
from invcausal.estimators.base import ROUTED, Classifier, LinearEstimator, Regressor
from invcausal.estimators.wrapping import Wrapped, declares_gaps, inputs, take

_AS_THEY_ARE = "The estimator gets the gaps as they are; they are drawn only to choose the columns."


def _wrapped_has(method: str) -> Callable[[Any], bool]:
    return lambda self: self.estimator is None or hasattr(self.estimator, method)


class _InvariantSubset(SelectorMixin, LinearEstimator):
    """The fit that the regressor and the classifier share."""

    __metadata_request__fit = ROUTED | {"cluster": True, "time": True}

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        estimator: Any = None,
        test: TestOption = "auto",
        max_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.estimator = estimator
        self.test = test
        self.max_size = max_size
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any,
        env: Any = None,
        *,
        cluster: Any = None,
        time: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit to rows from several environments.

        Parameters
        ----------
        X : table
            It may have gaps if `estimator` takes them.
        y : array-like
        env : array-like
            Each row's environment. Without it or `time` the fit is an ordinary one, with a warning.
        cluster, time : array-like, optional
            Each row's cluster or time, as for `icp`. ``cluster=False`` declares rows independent.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        options, self._ready = self._options(), False
        for name in ("coef_", "intercept_", "columns_", "level_effects_", "estimator_"):
            self.__dict__.pop(name, None)  # of an earlier fit, which may be of the other kind
        compared = env is not None or time is not None
        use = DRAWN if self.estimator is None else _AS_THEY_ARE
        whole = self._read(
            X, y, env, sample_weight, cluster=compared and cluster, time=time, use=use
        )

        def wrap(data: Problem) -> Wrapped:
            values = self.classes_[data.y.astype(int)] if isinstance(self, Classifier) else data.y
            return Wrapped(self.estimator, X, values, data, sample_weight is not None)

        self._takes_gaps = self.estimator is None or whole.gaps is not None
        if self.estimator is not None and whole.gaps is not None and not wrap(whole).takes_gaps():
            raise ValueError(
                "The data have missing values (NaN), which the estimator does not take. Put an "
                "imputer before it in a Pipeline, or wrap one that takes them."
            )
        data = without_outliers(whole) if compared else whole
        self._chosen: Subset = frozenset(range(len(data.names)))
        self.pvalue_, self.exact_ = 1.0, True
        if compared:
            data = impute(data).data
            check_environments(data)
            self._choose(data, options, None if self.estimator is None else wrap(data))
        self._used = sorted(self._chosen)
        self._report_choice(data, options.alpha)
        if self.estimator is None:
            self._refit(data, self._used)
        else:
            self.estimator_, self._ready = wrap(whole).fit(self._chosen), True
        return self

    def fit_transform(self, X: Any, y: Any = None, env: Any = None, **about_rows: Any) -> Any:
        """Fit, and keep the chosen columns.

        Parameters
        ----------
        X, y, env, **about_rows
            As for `fit`.

        Returns
        -------
        table
            As from `transform`.
        """
        return self.fit(X, y, env, **about_rows).transform(X)

    def _options(self) -> Options:
        if hasattr(self.alpha, "fit"):
            raise TypeError("The first option is alpha. Pass a model to wrap as estimator=.")
        if (estimator := self.estimator) is not None:
            valid = (
                hasattr(estimator, "fit")
                and hasattr(estimator, "predict")
                and not isinstance(estimator, type)
            )
            kind = "classifier" if is_classifier(self) else "regressor"
            valid = valid and is_classifier(estimator) == is_classifier(self)
            require("estimator", estimator, valid, f"a scikit-learn {kind}")
        elif self.test == "nonlinear" or hasattr(self.test, "fit"):
            raise ValueError(
                f"The fit is linear, so test={self.test!r} would vouch for another model. Pass "
                "that model as estimator=."
            )
        return read_options(self.alpha, self.test, self.max_size, "auto", None, self.n_jobs, False)

    def _choose(self, data: Problem, options: Options, wrapped: Wrapped | None) -> None:
        """Set the variables to use, their p-value, and whether the search was exhaustive."""
        classes = len(self.classes_) if isinstance(self, Classifier) else 0
        family = {0: "gaussian", 2: "binomial"}.get(classes, "multinomial")
        choice, listed = narrowed(
            choose_model(_with_classes(data) if classes > 2 else data, self.test, family)
        )
        model, positions = choice.model, listed or range(len(data.names))
        found = most_predictive(model, options)
        barred = untestable(model, found.subset, options.alpha) if classes == 2 else frozenset()
        found = without(model, found, options, barred)
        subset = found.subset

        def in_x(variables: Subset) -> Subset:
            return frozenset(positions[j] for j in variables)

        if found.accepted:
            targets = list(self._targets(data.select(positions) if classes > 2 else model.data))
            subset = restored(targets, subset, options, barred)
        if found.accepted and (wrapped is not None or classes > 2):
            subset = widened(model, subset, options, barred)
        accepted, errors = found.accepted, None
        if wrapped is not None:
            refitted = refitting_errors(data, wrapped.row_errors)
            errors = cache(lambda variables: refitted(in_x(variables)))
            # The test vouches for its own fit, which may be blind to what the wrapped one uses.
            accepted = accepted and not always_loses(model, options, subset, errors)
        if not accepted:
            quick = least_squares_errors(self._targets(data.select(positions)), fold_of_rows(data))
            subset = fallback(choice.source, options, quick, errors or quick)
        self._chosen, self.pvalue_ = in_x(subset), model.pvalue(sorted(subset))
        self.exact_ = found.exact and listed is None

    def _report_choice(self, data: Problem, alpha: float) -> None:
        """Set the attributes that describe the chosen set, and warn if it is not invariant."""
        self.subset_, self.invariant_ = data.named(self._chosen), self.pvalue_ > alpha
        if not self.invariant_:
            used = listing(self.subset_) or "no variable"
            warn(
                f"No invariant set predicts well, so the fit uses {used}. "
                "icp(X, y, env).diagnose() looks for the reason."
            )
        note = "The best invariant predictors" if self.invariant_ else "Predictors, not invariant"
        self.graph_ = parent_graph(
            data.names,
            data.target,
            parents=self.subset_,
            note=f"{note}: not all need be causes",
            caveat="not all need be causes",
            tier="selected",
        )

    def _ask(self, method: str, X: Any) -> np.ndarray:
        """The answer of a method of the wrapped estimator."""
        positions, table = self._used_columns(X)
        _require_no_infinity(table)
        return getattr(self.estimator_, method)(inputs(X, frozenset(positions), table.rows))

    def transform(self, X: Any) -> Any:
        """Keep the chosen columns, for the next step of a pipeline.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit. A frame may lack those that are not in `subset_`.

        Returns
        -------
        table
            The columns of `subset_`. A frame stays a frame, with its dtypes.
        """
        positions, table = self._used_columns(X)
        if declares_gaps(self.estimator) or (self._takes_gaps and find_gaps(table).any()):
            _require_no_infinity(table)
        elif positions:
            self._used_encoding().checked_rows(table)
        return take(X, positions)

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return mask_of(self._chosen, self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.estimator is None or declares_gaps(self.estimator)
        return tags


def _require_no_infinity(table: Table) -> None:
    """All else that a column may hold is for the wrapped estimator to judge."""
    for column in table.columns:
        if column.entries.dtype.kind == "f" and (number := int(np.isinf(column.values).sum())):
            raise ValueError(f"X has {count(number, 'infinite value')} in column {column.name!r}.")


def _with_classes(data: Problem) -> Problem:
    """With y declared as classes.

    Least squares on their numbers guides the search, so they are numbered by size, not by label.
    """
    codes = data.y.astype(np.int64)
    order = np.lexsort([np.bincount(codes, data.values[0]), np.bincount(codes)])
    values = np.vstack([data.values[:-1], order.argsort()[codes]])
    return replace(data, outcome=Outcome(data.target, tuple(order.tolist())), values=values)


class InvariantSubsetRegressor(_InvariantSubset, Regressor):
    """Least squares, or any regressor, on the invariant set of variables that predicts best.

    Unlike `icp`'s parents, the set may hold effects of y that no environment has disturbed. A
    useful variable is left out only if it is what breaks invariance. If no set is invariant, the
    fit keeps every variable, unless a set that the shift model favours does clearly better in
    environments that are left out in turn. It also works as a feature selector.

    Parameters
    ----------
    alpha : float
        The level of the test of invariance.
    estimator : scikit-learn regressor, optional
        The model to fit on the chosen columns, which it gets in the form that X has. It also gets
        every other variable with which the set stays invariant. By default, least squares.
    test, max_size, n_jobs
        As for `icp`. A nonlinear test needs an `estimator`.

    Attributes
    ----------
    subset_ : tuple
        The variables used.
    invariant_ : bool
        Whether that set was accepted. If not, `fit` warns.
    pvalue_ : float
        Of that set.
    exact_ : bool
        Whether every set was considered. The 16 most important variables are enumerated, fewer for
        a slow test, and the others are tried one change at a time.
    graph_ : networkx.DiGraph
        An edge from each variable used to the target, for `draw`.
    estimator_ : estimator
        The fitted copy of `estimator`, if one was given. There is then no `coef_`.

    See Also
    --------
    InvariantSubsetClassifier
    invcausal.icp : The variables that every invariant set shares, which are causes.

    References
    ----------
    Rojas-Carulla, Schölkopf, Turner and Peters (2018). Invariant models for causal transfer
    learning.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal.simulate import LinearSEM, Shift
    >>> sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "steady"), ("y", "shifty")]))
    >>> data = sem.sample(500, [{}, {"shifty": Shift(3)}], rng=0)
    >>> InvariantSubsetRegressor().fit(data.X, data.y, data.env).subset_
    ('cause', 'steady')
    """

    def predict(self, X: Any) -> np.ndarray:
        """Predict y.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit. A frame may lack those that are not in `subset_`.

        Returns
        -------
        ndarray
        """
        if self.estimator is None:
            return super().predict(X)
        return self._ask("predict", X)


class InvariantSubsetClassifier(_InvariantSubset, Classifier):
    """Logistic regression, or any classifier, on the invariant set that predicts best.

    A set that separates two classes leaves no errors to test. If the best one does, variables
    whose law within a class differs between environments are left out, where the rest suffice.

    Parameters
    ----------
    alpha, test, max_size, n_jobs
        As for `InvariantSubsetRegressor`, whose attributes it has too.
    estimator : scikit-learn classifier, optional
        By default, logistic regression.

    See Also
    --------
    InvariantSubsetRegressor

    References
    ----------
    Rojas-Carulla, Schölkopf, Turner and Peters (2018). Invariant models for causal transfer
    learning.

    Examples
    --------
    >>> from invcausal import simulate
    >>> task = simulate.unit_test_data("3", rows=1500, rng=0)
    >>> InvariantSubsetClassifier().fit(*task.train).score(task.test.X, task.test.y) > 0.95
    True
    """

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit. A frame may lack those that are not in `subset_`.

        Returns
        -------
        ndarray
        """
        if self.estimator is None:
            return super().predict(X)
        return self._ask("predict", X)

    @available_if(_wrapped_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit. A frame may lack those that are not in `subset_`.

        Returns
        -------
        ndarray
        """
        if self.estimator is None:
            return super().predict_proba(X)
        return self._ask("predict_proba", X)

    @available_if(_wrapped_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds, or the wrapped estimator's own scores.

        Parameters
        ----------
        X : table
            Rows with the columns of the fit. A frame may lack those that are not in `subset_`.

        Returns
        -------
        ndarray
        """
        if self.estimator is None:
            return super().decision_function(X)
        if self._chosen:
            return self._ask("decision_function", X)
        odds = logit(self._ask("predict_proba", X))  # the classes' shares
        return odds[:, 1] if len(self.classes_) == 2 else odds
