"""Causal effects under hidden confounding."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.degeneracy import check_columns
from invcausal._data.messages import count, listing
from invcausal._data.moments import compute_moments
from invcausal._data.problem import offsets
from invcausal._data.reading import read_problem
from invcausal._data.validators import read_alpha
from invcausal._icp.dantzig import Estimate, causal_dantzig
from invcausal._icp.diagnosis.row_order import AMBIGUOUS, explain_ambiguity
from invcausal._report.numbers import format_interval, format_number
from invcausal._report.report import Report, Reported, format_pvalue

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_ROWS = 30


@dataclass(frozen=True, repr=False, eq=False)
class HiddenICPResult(Reported):
    """The effects that `hidden_icp` estimated. Print it for a summary.

    Attributes
    ----------
    variables : tuple
        The columns' names, or their positions for an array.
    target : hashable
        The name of `y`.
    alpha : float
        The level that was asked for.

    See Also
    --------
    hidden_icp : Returns this, and has an example.
    """

    variables: tuple[Hashable, ...]
    target: Hashable
    alpha: float
    _levels: tuple[tuple[Hashable, ...], ...]
    _estimate: Estimate
    _notes: tuple[str, ...] = ()
    _doubt: str = ""  # how the order of the rows decided the answer, if it did

    @property
    def coef(self) -> Floats:
        """The estimates, in column order. Ignore one whose interval is infinite.

        A variable of more than two levels has NaN here, and its estimates in `level_coef`.
        """
        owners = self._estimate.owners
        first = np.searchsorted(owners, range(len(self.variables)))
        return np.where(np.bincount(owners) > 1, np.nan, self._estimate.coefficients[first])

    @property
    def level_coef(self) -> dict[Hashable, dict[Hashable, float]]:
        """For a variable of more than two levels, each one's difference from the average row."""
        return self._by_level(self._estimate.coefficients.tolist())

    @property
    def level_intervals(self) -> dict[Hashable, dict[Hashable, tuple[float, float]]]:
        """The intervals of `level_coef`."""
        return self._by_level(self._ends())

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
        """At level ``1 - alpha`` each; infinite for an effect that is not identified.

        That of a variable of more than two levels spans its `level_intervals`.
        """
        return {
            name: (min(low for low, _ in own), max(high for _, high in own))
            for name, own in zip(self.variables, self._by_variable(self._ends()), strict=True)
        }

    @property
    def pvalues(self) -> dict[Hashable, float]:
        """For no effect, times the number of variables. All are 1 if the model is rejected."""
        pvalues = len(self.variables) * self._estimate.pvalues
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

    def to_frame(self) -> "pd.DataFrame":
        """One row for each variable, in column order.

        Returns
        -------
        pandas.DataFrame
            The columns are ``variable``, ``role`` ("parent" or "other"), ``coef``, ``pvalue``, and
            the interval's ``low`` and ``high``. An effect that is not identified has a ``coef`` of
            NaN.
        """
        import pandas as pd

        (low, high), parents = np.array(list(self.confidence_intervals.values())).T, self.parents
        return pd.DataFrame(
            {
                "variable": list(self.variables),
                "role": ["parent" if name in parents else "other" for name in self.variables],
                "coef": np.where(np.isfinite(high - low), self.coef, np.nan),
                "pvalue": list(self.pvalues.values()),
                "low": low,
                "high": high,
            }
        )

    def plot(self, *, truth: Any = None) -> "Figure":
        """The graph beside a forest plot of the intervals.

        Parameters
        ----------
        truth : optional
            As for `draw`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from invcausal._plotting.intervals import Effect, plot_with_intervals

        intervals: dict[Hashable, tuple[float, float]] = {}
        by_level = self.level_intervals
        for name, ends in ({} if self.model_rejected else self.confidence_intervals).items():
            if name in by_level:
                for level, own in by_level[name].items():
                    intervals[Effect(name, f"{name} = {level}")] = own
            else:
                intervals[name] = ends
        return plot_with_intervals(self.graph, intervals, alpha=self.alpha, truth=truth)

    def _ends(self) -> list[tuple[float, float]]:
        """Each effect's interval."""
        coef = self._estimate.coefficients
        reach = -stdtrit(self._estimate.freedom, self.alpha / 2) * self._estimate.errors
        return list(zip((coef - reach).tolist(), (coef + reach).tolist(), strict=True))

    def _by_variable(self, effects: list[Any]) -> list[list[Any]]:
        """A list with an item for each effect, as a list for each variable."""
        edges = offsets(np.bincount(self._estimate.owners))
        return [effects[start:stop] for start, stop in pairwise(edges)]

    def _by_level(self, effects: list[Any]) -> dict[Hashable, dict[Hashable, Any]]:
        parts = zip(self.variables, self._levels, self._by_variable(effects), strict=True)
        return {
            name: dict(zip(levels, own, strict=True)) for name, levels, own in parts if len(own) > 1
        }

    def _headline(self) -> str:
        if self.model_rejected:
            return "Model rejected: the environments do more than shift the variables in X"
        if not self.parents:
            return "Nothing identifiable: no effect differs significantly from zero"
        return f"Parents of {self.target}: {listing(self.parents, 30, quote=False)}"

    def _report(self) -> Report:
        lead, errors = [self._headline() + "."], self._by_variable(self._estimate.errors.tolist())
        if self._doubt:
            lead = [f"{AMBIGUOUS} {lead[0]}", self._doubt]
        unknown = [n for n, own in zip(self.variables, errors, strict=True) if min(own) == np.inf]
        if unknown and not self.model_rejected:
            lead.append(
                f"The environments do not move {listing(unknown, quote=False)} enough, or not "
                "separately, to identify an effect."
            )
        note = (
            f"Causal Dantzig on {count(len(self.variables), 'variable')}; the model's p-value is "
            f"{format_pvalue(self.model_pvalue)}. It assumes linear effects, and environments that "
            f"add shifts or noise to X but spare {self.target} and the hidden variables."
        )
        return Report(lead, [] if self.model_rejected else self._table(), [note, *self._notes])

    def _table(self) -> list[list[str]]:
        pvalues, parents, estimate = self.pvalues, self.parents, self._estimate
        cells = [
            [format_number(coef) if error < np.inf else "", format_interval(*ends)]
            for coef, error, ends in zip(
                estimate.coefficients, estimate.errors, self._ends(), strict=True
            )
        ]
        parts = zip(self.variables, self._levels, self._by_variable(cells), strict=True)
        rows = [
            ["variable", "role", "estimate", "p-value", f"{100 - 100 * self.alpha:g}% interval"]
        ]
        for name, levels, own in sorted(parts, key=lambda part: pvalues[part[0]])[:_MOST_ROWS]:
            role, pvalue = "parent" * (name in parents), format_pvalue(pvalues[name])
            coef, interval = own[0] if len(own) == 1 else ("", "")
            label = f"{name} = {levels[1]}" if len(levels) == 2 else str(name)
            rows.append([label, role, coef, pvalue, interval])
            if len(own) > 1:
                rows += [
                    [f"{name} = {level}", "", coef, "", interval]
                    for level, (coef, interval) in zip(levels, own, strict=True)
                ]
        return rows


def hidden_icp(
    X: Any,
    y: Any,
    env: Any,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    alpha: float = 0.05,
    intercept: bool = True,
) -> HiddenICPResult:
    """Estimate the direct effects on `y` when hidden variables may confound them.

    This is the causal Dantzig: the coefficients b for which ``mean(x * (y - x @ b))`` and
    ``mean(y - x @ b)`` are the same in every environment. The environments must add shifts or noise
    to each variable whose effect is wanted, and leave `y`'s mechanism and the hidden variables
    alone.

    Parameters
    ----------
    X, y, env, controls, cluster, time, weights
        As for `icp`. The controls must not depend on the hidden variables.
    alpha : float
        The intervals' level is ``1 - alpha``, and so is that of `parents` as a whole.
    intercept : bool
        Centre the data first. False assumes that `y`'s equation has no constant, as R does.

    Returns
    -------
    HiddenICPResult
        It has each variable's `coef`, `confidence_intervals` and `pvalues`, and as `parents` those
        with a clear effect. An infinite interval means that the environments do not identify that
        effect. If `model_rejected`, no coefficients fit all environments.

    See Also
    --------
    icp : Needs no linear shifts, but assumes that nothing hidden confounds `y`.

    References
    ----------
    Rothenhäusler, Bühlmann and Meinshausen (2019). Causal Dantzig: fast inference in linear
    structural equation models with hidden variables under additive interventions.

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
    alpha = read_alpha(alpha)
    given = read_problem(X, y, env, controls=controls, cluster=cluster, time=time, weights=weights)
    data = without_controls(given)
    if data.absorbed is not None and not intercept:
        raise ValueError("controls come with a constant, so intercept must be True.")
    columns = len(data.owners)
    if not 0 < columns < data.rows - len(data.sizes):
        raise ValueError(
            f"hidden_icp needs at least one column and more rows than columns; X has "
            f"{count(data.rows, 'row')} and {count(columns, 'column')}."
        )
    moments = compute_moments(data)
    check_columns(data, moments)
    estimate = causal_dantzig(data, moments, intercept)
    result = HiddenICPResult(data.names, data.target, alpha, data.levels, estimate, data.notes)
    if (other := given.other_reading()) is None:
        return result
    rival = replace(result, _estimate=causal_dantzig(without_controls(other), moments, intercept))
    if (outcome := rival._headline()) == result._headline():
        return result
    return replace(result, _doubt=explain_ambiguity(given, f'the answer is then "{outcome}"'))
