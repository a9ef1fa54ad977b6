"""The best-predicting invariant set, as estimators."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from invcausal._budget import Options, read_options
from invcausal._data.degeneracy import check_environments
from invcausal._data.messages import warn
from invcausal._data.problem import Problem, offsets
from invcausal._data.subsets import Subset
from invcausal._icp.search.predictive import Predictive, most_predictive
from invcausal._icp.search.width import narrowed
from invcausal._models.choice import TestOption, choose_model
from invcausal._models.protocol import Model
from invcausal._report.graphs import parent_graph
from invcausal.estimators.base import ROUTED, Classifier, LinearEstimator, Regressor

# With fewer errors than this to expect in an environment, a test of their mean sees nothing.
_LEAST_ERRORS = 10.0


class _InvariantSubset(LinearEstimator):
    """The fit that the regressor and the classifier share."""

    __metadata_request__fit = ROUTED

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        test: TestOption = "auto",
        max_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.test = test
        self.max_size = max_size
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows whose environments `env` labels."""
        options = read_options(
            self.alpha, self.test, self.max_size, "auto", None, self.n_jobs, False
        )
        if self.test == "nonlinear" or hasattr(self.test, "fit"):
            raise ValueError(
                f"The fit is linear, so test={self.test!r} would vouch for another model."
            )
        data = self._read(X, y, env, sample_weight, independent=env is None)
        classifies = isinstance(self, Classifier)
        chosen, self.pvalue_, self.exact_ = list(range(len(data.names))), 1.0, True
        if env is not None:
            check_environments(data)
            choice, listed = narrowed(
                choose_model(data, self.test, "binomial" if classifies else "gaussian")
            )
            model, found = choice.model, most_predictive(choice.model, options)
            if classifies:
                found = _with_power(model, found, options)
            chosen = [j if listed is None else listed[j] for j in sorted(found.subset)]
            self.pvalue_, self.exact_ = (
                model.pvalue(sorted(found.subset)),
                found.exact and listed is None,
            )
        self.subset_, self.invariant_ = data.named(chosen), self.pvalue_ > options.alpha
        if not self.invariant_:
            warn(
                f"No invariant set was found, so the fit uses the closest, {list(self.subset_)}, "
                f"with p = {self.pvalue_:.2g}. icp(X, y, env).diagnose() looks for the reason."
            )
        note = (
            "The best invariant predictors" if self.invariant_ else "The least variant predictors"
        )
        self.graph_ = parent_graph(
            data.names,
            data.target,
            parents=self.subset_,
            note=f"{note}: not all need be causes",
            tier="selected",
        )
        self._refit(data, chosen)
        return self


def _with_power(model: Model, found: Predictive, options: Options) -> Predictive:
    """A set that separates the classes passes whatever it holds. Then the variables whose law
    within a class differs between environments are barred, if the others have an invariant set."""
    data = model.data
    errors = np.add.reduceat(model.residuals(sorted(found.subset))[1][: data.rows], data.edges[:-1])
    if (
        errors.min() >= _LEAST_ERRORS
        or not (barred := _unstable(data, options.alpha)) & found.subset
    ):
        return found
    other = most_predictive(model, options, barred) if len(barred) < len(data.names) else found
    return other._replace(exact=False) if other.accepted and other.subset else found


def _unstable(data: Problem, alpha: float) -> Subset:
    def given_class(column: int) -> float:
        values = data.values[[-1, column]]
        reverse = replace(data, names=("class",), levels=((),), starts=offsets([1]), values=values)
        model = choose_model(reverse, "auto", "gaussian").model
        return model.pvalue([0]) if np.ptp(values[1]) else 1.0

    pvalues = np.array([given_class(column) for column in range(len(data.owners))])
    return frozenset(data.owners[pvalues <= alpha / len(pvalues)].tolist())


class InvariantSubsetRegressor(_InvariantSubset, Regressor):
    """Least squares on the invariant set that predicts best (Rojas-Carulla et al. 2018).

    Unlike `icp`'s parents, the set may hold effects of y that no environment has disturbed. Sets
    are ranked by Schwarz's criterion. The 16 most important variables are enumerated, fewer for a
    slow test, and the others are tried one change at a time.

    Parameters
    ----------
    alpha, test, max_size, n_jobs
        As for `icp`, but for no nonlinear test.

    Attributes
    ----------
    subset_ : tuple
        The variables used.
    invariant_ : bool
        Whether that set was accepted. If none was, it is the closest, and `fit` warns.
    pvalue_ : float
    exact_ : bool
        Whether every set was considered.
    graph_ : networkx.DiGraph
        An edge from each variable used to the target, for `draw`.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal.simulate import LinearSEM, Shift
    >>> sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "steady"), ("y", "shifty")]))
    >>> data = sem.sample(500, [{}, {"shifty": Shift(3)}], rng=0)
    >>> InvariantSubsetRegressor().fit(data.X, data.y, data.env).subset_
    ('cause', 'steady')
    """


class InvariantSubsetClassifier(_InvariantSubset, Classifier):
    """Logistic regression on the invariant set that predicts best; see `InvariantSubsetRegressor`.

    Sets are still ranked by least squares, on the labels 0 and 1.

    A set that separates the classes leaves no errors to test. If the best one does, variables
    whose law within a class differs between environments are left out, where the rest suffice.
    """
