"""Causal effects under hidden confounding."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr, ndtri

from invcausal._data.arrays import Floats
from invcausal._data.degeneracy import check_columns
from invcausal._data.messages import count, listing
from invcausal._data.moments import compute_moments
from invcausal._data.reading import read_problem
from invcausal._data.validators import read_alpha
from invcausal._icp.dantzig import Estimate, causal_dantzig
from invcausal._report.numbers import format_interval, format_number
from invcausal._report.report import Report, Reported, format_pvalue

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure

_MOST_ROWS = 30


@dataclass(frozen=True, repr=False, eq=False)
class HiddenICPResult(Reported):
    """The effects that `hidden_icp` estimated. Print it for a summary."""

    variables: tuple[Hashable, ...]
    target: Hashable
    alpha: float
    _estimate: Estimate

    @property
    def coef(self) -> Floats:
        """The estimates, in column order. Ignore one whose interval is infinite."""
        return self._estimate.coefficients.copy()

    @property
    def model_pvalue(self) -> float:
        """Small if no coefficients fit the environments; 1 if they are too small to tell."""
        return self._estimate.model_pvalue

    @property
    def model_rejected(self) -> bool:
        """Whether `model_pvalue` is at most alpha. There are then no parents."""
        return self.model_pvalue <= self.alpha

    @property
    def confidence_intervals(self) -> dict[Hashable, tuple[float, float]]:
        """At level ``1 - alpha`` each; infinite for an effect that is not identified."""
        reach = -ndtri(self.alpha / 2) * self._estimate.errors
        ends = zip((self.coef - reach).tolist(), (self.coef + reach).tolist(), strict=True)
        return dict(zip(self.variables, ends, strict=True))

    @property
    def pvalues(self) -> dict[Hashable, float]:
        """For no effect, times the number of variables. All are 1 if the model is rejected."""
        pvalues = 2 * len(self.variables) * ndtr(-np.abs(self.coef / self._estimate.errors))
        pvalues = np.clip(pvalues, float(self.model_rejected), 1)
        return dict(zip(self.variables, pvalues.tolist(), strict=True))

    @property
    def parents(self) -> tuple[Hashable, ...]:
        """The variables with a p-value of at most alpha."""
        return tuple(name for name, pvalue in self.pvalues.items() if pvalue <= self.alpha)

    @property
    def graph(self) -> "nx.DiGraph":
        """Every variable and the target, with an edge from each of `parents`."""
        from invcausal._report.graphs import parent_graph

        return parent_graph(
            self.variables,
            self.target,
            parents=self.parents,
            intervals=self.confidence_intervals,
            pvalues=self.pvalues,
            note="" if self.parents else self._headline(),
        )

    def plot(self, *, truth: Any = None) -> "Figure":
        """The graph beside a forest plot of the intervals. `truth` is as for `draw`."""
        from invcausal._plotting.intervals import plot_with_intervals

        intervals = {} if self.model_rejected else self.confidence_intervals
        return plot_with_intervals(self.graph, intervals, alpha=self.alpha, truth=truth)

    def _headline(self) -> str:
        if self.model_rejected:
            return "Model rejected: the environments do more than shift the variables in X"
        if not self.parents:
            return "Nothing identifiable: no effect differs significantly from zero"
        return f"Parents of {self.target}: {listing(self.parents, 30, quote=False)}"

    def _report(self) -> Report:
        lead, parents = [self._headline() + "."], self.parents
        unknown = [
            n for n, e in zip(self.variables, self._estimate.errors, strict=True) if e == np.inf
        ]
        if unknown and not self.model_rejected:
            lead.append(
                f"The environments do not move {listing(unknown, quote=False)} enough, or not "
                "separately, to identify an effect."
            )
        intervals, pvalues = self.confidence_intervals, self.pvalues
        estimates = dict(zip(self.variables, self.coef, strict=True))
        rows = [
            ["variable", "role", "estimate", "p-value", f"{100 - 100 * self.alpha:g}% interval"]
        ]
        rows += [
            [
                str(name),
                "parent" * (name in parents),
                "" if name in unknown else format_number(estimates[name]),
                format_pvalue(pvalues[name]),
                format_interval(*intervals[name]),
            ]
            for name in sorted(self.variables, key=pvalues.__getitem__)[:_MOST_ROWS]
        ]
        note = (
            f"Causal Dantzig on {count(len(self.variables), 'variable')}; the model's p-value is "
            f"{format_pvalue(self.model_pvalue)}. It assumes linear effects, and environments that "
            f"add shifts or noise to X but spare {self.target} and the hidden variables."
        )
        return Report(lead, [] if self.model_rejected else rows, [note])


def hidden_icp(
    X: Any, y: Any, env: Any, *, alpha: float = 0.05, intercept: bool = True
) -> HiddenICPResult:
    """Estimate the direct effects on `y` when hidden variables may confound them.

    This is the causal Dantzig: the coefficients b for which ``mean(x * (y - x @ b))`` is the same
    in every environment. The environments must add shifts or noise to each variable whose effect
    is wanted, and leave `y`'s mechanism and the hidden variables alone.

    Parameters
    ----------
    X, y, env
        As for `icp`, but every variable must be numeric or have two levels.
    alpha : float
        The intervals' level is ``1 - alpha``, and so is that of `parents` as a whole.
    intercept : bool
        Centre the data first. False assumes that `y`'s equation has no constant, as R does.

    Returns
    -------
    HiddenICPResult

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import hidden_icp
    >>> rng = np.random.default_rng(0)
    >>> env = np.repeat([0, 1], 5000)
    >>> hidden, noise, other = rng.normal(size=(3, 10_000))
    >>> x = hidden + (1 + 2 * env) * noise
    >>> hidden_icp(x, 2 * x - 3 * hidden + other, env).coef.round(1)
    array([2.])
    """
    alpha, data = read_alpha(alpha), read_problem(X, y, env)
    if wide := data.named(np.flatnonzero(data.widths > 1)):
        raise ValueError(
            f"hidden_icp needs variables that can be shifted, but X has {listing(wide)} with more "
            "than two levels."
        )
    if not 0 < len(data.names) < data.rows - len(data.sizes):
        raise ValueError(
            f"hidden_icp needs at least one column and more rows than columns; X has "
            f"{count(data.rows, 'row')} and {count(len(data.names), 'column')}."
        )
    moments = compute_moments(data)
    check_columns(data, moments)
    return HiddenICPResult(data.names, data.target, alpha, causal_dantzig(data, moments, intercept))
