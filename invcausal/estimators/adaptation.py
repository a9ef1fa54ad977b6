"""Domain adaptation by JCI, as an estimator."""

from collections.abc import Hashable
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd

from invcausal._budget import read_options
from invcausal._data.arguments import environment_table, read_environments
from invcausal._data.arrays import Bools, Floats
from invcausal._data.gaps import COMPLETE_ROWS
from invcausal._data.messages import count, listing, warn
from invcausal._data.outcome import target_column
from invcausal._data.problem import Problem, environment_position
from invcausal._data.tables import read_table, require_aligned
from invcausal._jci.adaptation import adapt
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import ROUTED, Regressor, in_place_of


class JCIAdaptationRegressor(Regressor):
    """Least squares for a target domain with no y, on features that separate y from the domain.

    After Magliacane et al. (2018). It learns a JCI graph from all domains, and takes the most
    predictive features given which, in every graph that fits, y has the same law in the target as
    in the baseline. It assumes what `jci` does, and that the target spares y's own mechanism.
    If no set is shown to separate, it abstains: `fit` warns, and `predict` raises the reason.

    Parameters
    ----------
    target : label, optional
        The target domain, whose y is then ignored. By default, the one where y is missing.
    baseline : label, optional
        The source domain that the others are compared with; by default chosen as `jci` does.
    alpha, max_size, max_tests, n_jobs
        As for `jci`.

    Attributes
    ----------
    abstained_ : bool
    reason_ : str
        Why it abstained, or "".
    subset_ : tuple
        The variables used. With none, the prediction is the mean.
    sources_ : tuple
        The domains fitted on: the baseline, and those that agree with it given `subset_`.
    graph_ : networkx.DiGraph
        The partial ancestral graph, as `jci` gives it.

    See Also
    --------
    InvariantSubsetRegressor : For a new domain of which no rows are at hand.

    References
    ----------
    Magliacane, van Ommen, Claassen, Bongers, Versteeg and Mooij (2018). Domain adaptation by using
    causal inference to predict invariant conditional distributions.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal.simulate import LinearSEM, Shift
    >>> sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "effect")]))
    >>> data = sem.sample(1000, {"old": {}, "new": {"effect": Shift(10)}}, rng=0)
    >>> JCIAdaptationRegressor().fit(data.X, data.y.mask(data.env == "new"), data.env).subset_
    ('cause',)
    """

    subset_: tuple[Hashable, ...]
    sources_: tuple[Hashable, ...]

    __metadata_request__fit = ROUTED

    def __init__(
        self,
        target: Hashable | None = None,
        *,
        baseline: Hashable | None = None,
        alpha: float = 0.01,
        max_size: int | None = None,
        max_tests: int | str | None = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.target = target
        self.baseline = baseline
        self.alpha = alpha
        self.max_size = max_size
        self.max_tests = max_tests
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to the rows of all domains.

        Parameters
        ----------
        X : table
        y : array-like
            It may be NaN in the target domain.
        env : array-like
            Each row's domain.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        options = read_options(
            self.alpha,
            "linear",
            self.max_size,
            self.max_tests,
            None,
            self.n_jobs,
            False,
            "max_tests",
        )
        self.abstained_, self.reason_, self.graph_ = False, "", nx.DiGraph()
        if env is None or y is None:
            data = self._read(X, y, env, sample_weight)
            return self._fit_on(data, list(range(len(data.names))), [0])
        label, y = self._without_target(y, env)
        data = self._read(X, y, env, sample_weight, use=COMPLETE_ROWS)
        target = environment_position(data.environments, label, "target")
        baseline = self.baseline
        if baseline is not None:
            baseline = environment_position(data.environments, baseline, "baseline")
            if baseline == target:
                raise ValueError(f"baseline names {self.baseline!r}, which is the target domain.")
        features, sources, self.reason_, self.graph_ = adapt(data, target, baseline, options)
        if features is None:
            self.abstained_, self.subset_, self.sources_ = True, (), ()
            self._store(Linear(np.full(len(data.owners), np.nan), np.array(np.nan)))
            warn(f"JCIAdaptationRegressor abstains. {self.reason_}")
            return self
        return self._fit_on(data, features, sources)

    def predict(self, X: Any) -> Floats:
        """The prediction for each row of the target domain."""
        if getattr(self, "abstained_", False):
            raise ValueError(f"JCIAdaptationRegressor abstained. {self.reason_}")
        return super().predict(X)

    def _fit_on(self, data: Problem, features: list[int], sources: list[int]) -> Self:
        data = data.keep_environments(sources)
        self.subset_, self.sources_ = data.named(features), data.environments
        self._refit(data, features)
        return self

    def _without_target(self, y: Any, env: Any) -> tuple[Hashable, Any]:
        """The target domain, and y with a constant there."""
        response, table = read_table(y, "y"), environment_table(env)
        require_aligned({"y": response, "env": table})
        labels, codes = read_environments(table)
        values = target_column(response).values
        missing: Bools = pd.isna(values)
        empty = np.flatnonzero(np.bincount(codes, ~missing) == 0).tolist()
        if self.target is not None:
            target = environment_position(labels, self.target, "target")
        elif len(empty) == 1:
            target = empty[0]
        else:
            raise ValueError(
                f"y must be missing in all rows of one domain, the target, but it is in "
                f"{count(len(empty), 'domain')} of {listing(labels)}. Set y to NaN there, or "
                "name it with target=."
            )
        known = values[(codes != target) & ~missing]
        values = np.where(codes == target, known[:1] if len(known) else np.nan, values)
        return labels[target], in_place_of(response, values)
