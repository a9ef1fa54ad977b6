"""Causal effects under hidden confounding: `hidden_icp`, its result, and the causal Dantzig."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtrc, fdtrc, stdtrit

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.degeneracy import check_columns
from invcausal._data.dependence import independent_sums
from invcausal._data.design_effect import design_effects
from invcausal._data.messages import count, listing
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem, offsets
from invcausal._data.reading import read_problem
from invcausal._data.validators import read_alpha, read_flag
from invcausal._icp.row_order import AMBIGUOUS, ORDER_CAVEAT, explain_ambiguity
from invcausal._models.effects import list_effects
from invcausal._models.sandwich import inflation_of
from invcausal._report.report import Report, Reported, format_interval, format_number, format_pvalue

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_ROWS = 30


class Estimate(NamedTuple):
    """Effects in the data's units: one for a column, or one for each of more than two levels."""

    owners: Ints  # each effect's variable
    coefficients: Floats
    errors: Floats  # infinite where the environments do not identify an effect
    pvalues: Floats  # for each variable, that it has no effect
    model_pvalue: float
    freedom: float  # of the errors, for Student's t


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
            name: (min(low for low, _ in ends), max(high for _, high in ends))
            for name, ends in zip(self.variables, self._by_variable(self._ends()), strict=True)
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
            caveat="model rejected" if self.model_rejected else ORDER_CAVEAT * bool(self._doubt),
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
        from invcausal._plotting.parents import Effect, plot_with_intervals

        intervals: dict[Hashable, tuple[float, float]] = {}
        by_level = self.level_intervals
        for name, ends in ({} if self.model_rejected else self.confidence_intervals).items():
            if name in by_level:
                for level, interval in by_level[name].items():
                    intervals[Effect(name, f"{name} = {level}")] = interval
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
            name: dict(zip(levels, values, strict=True))
            for name, levels, values in parts
            if len(values) > 1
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
        unknown = [n for n, se in zip(self.variables, errors, strict=True) if min(se) == np.inf]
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
        for name, levels, effects in sorted(parts, key=lambda part: pvalues[part[0]])[:_MOST_ROWS]:
            role, pvalue = "parent" * (name in parents), format_pvalue(pvalues[name])
            coef, interval = effects[0] if len(effects) == 1 else ("", "")
            label = f"{name} = {levels[1]}" if len(levels) == 2 else str(name)
            rows.append([label, role, coef, pvalue, interval])
            if len(effects) > 1:
                rows += [
                    [f"{name} = {level}", "", coef, "", interval]
                    for level, (coef, interval) in zip(levels, effects, strict=True)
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
    intercept = read_flag("intercept", intercept)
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


# --------------------------------------------------------------------------------------------------
# The causal Dantzig: coefficients whose residual has the same products with X everywhere.
# --------------------------------------------------------------------------------------------------

# A direction is identified if the environments move it this many times more than chance would.
_LEAST_STRENGTH = 10.0
# A coefficient is not, if the other directions make up more than this share of its variance.
_MOST_WEAK_SHARE = 0.8
_ROWS_PER_MOMENT = 10


def causal_dantzig(data: Problem, moments: Moments, intercept: bool) -> Estimate:
    """The estimate from the residual's mean and its products with x.

    For two environments the products alone determine it, as in the paper and in R. The mean is
    then added only if it identifies more effects.
    """
    choices = (False, True) if len(data.sizes) == 2 else (True,)
    estimates = (_solve(data, moments, intercept, with_mean) for with_mean in choices)
    return max(estimates, key=lambda estimate: int(np.isfinite(estimate.errors).sum()))


def _solve(data: Problem, moments: Moments, intercept: bool, with_mean: bool) -> Estimate:
    """Minimise the sum over environments of n * |mean(z * residual) - its overall mean|**2.

    z is whitened x, after a constant if `with_mean`. The constant makes the environments
    instruments, as in two-stage least squares. Without it, the minimum for two environments is
    zero, at the difference of their Gram matrices solved against that of their products with y.
    """
    roots = np.ones(data.rows) if data.weights is None else np.sqrt(data.weights)
    table, whitener, redundant = _whiten(data, moments, intercept, roots)
    x = table[:-1]
    z = np.vstack([roots * with_mean, x])
    differences, system = _normal_equations(data, table, z)
    inverse = np.asarray(np.linalg.pinv(system[:, :-1], rcond=1e-14, hermitian=True), float)
    slopes = inverse @ system[:, -1]
    residuals = table[-1] - slopes @ x

    influence, centring = _influence(data, z, residuals, roots, differences, inverse)
    influence -= intercept * centring[:, None] * residuals * roots
    sums, freedom = _independent_parts(data, influence)

    strength, directions = _strength(x, z[0], data.totals, differences[:, :, :-1])
    strength /= design_effects(data).max()
    effects = list_effects(data, moments)
    contrasts = effects.contrasts[:, :-1] @ whitener
    weak = _weakly_identified(contrasts, strength, directions)
    weak |= ((effects.contrasts[:, :-1] @ redundant) ** 2).sum(axis=1) > 1e-8
    estimates, covariance = contrasts @ slopes, contrasts @ (sums @ sums.T) @ contrasts.T
    identified = [np.flatnonzero((effects.owners == j) & ~weak) for j in range(len(data.names))]
    pvalues = [
        _wald(estimates[block], covariance[np.ix_(block, block)], freedom) for block in identified
    ]
    return Estimate(
        effects.owners,
        estimates * effects.units,
        np.where(weak, np.inf, np.sqrt(np.abs(np.diag(covariance))) * effects.units),
        np.array(pvalues),
        _overidentification(data, np.vstack([roots, table]), slopes),
        freedom,
    )


def _whiten(
    data: Problem, moments: Moments, intercept: bool, roots: Floats
) -> tuple[Floats, Floats, Floats]:
    """Whitened x and then y, times the roots of the weights; the whitener; and what that drops.

    Redundant directions are dropped here, and `_solve` marks them as not identified.
    """
    values = moments.standardise(data, range(len(data.values)))
    if not intercept:
        values += (moments.center * moments.scale)[:, None]
    values *= roots
    variances, axes = np.linalg.eigh(values[:-1] @ values[:-1].T / data.rows)
    kept = variances > 1e-12 * variances[-1]
    whitener = axes[:, kept] / np.sqrt(variances[kept])
    return np.vstack([whitener.T @ values[:-1], values[-1:]]), whitener, axes[:, ~kept]


def _normal_equations(data: Problem, table: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Each environment's mean products of z with the table, less the overall ones; and the
    equations for the slopes, with their right-hand side as the last column."""
    x, sizes = table[:-1], data.totals
    parts = map(slice, data.edges, data.edges[1:])
    averages = np.array([z[:, rows] @ table[:, rows].T for rows in parts]) / sizes[:, None, None]
    differences = averages - z @ table.T / data.rows
    normal = np.einsum("e,eki,ekj->ij", sizes, differences[:, :, :-1], differences)
    # The averages' own variance biases that towards least squares, for each environment past two.
    chance = x * (z**2).sum(axis=0) @ table.T
    chance -= np.einsum("e,eki,ekj->ij", sizes, averages[:, :, :-1], averages)
    return differences, normal - (len(sizes) - 2) * chance / (data.rows - len(sizes))


def _influence(
    data: Problem, z: Floats, residuals: Floats, roots: Floats, differences: Floats, inverse: Floats
) -> tuple[Floats, Floats]:
    """Each row's influence on the slopes, and how they respond to the residuals' overall mean."""
    influence, centring = np.empty_like(z[1:]), np.zeros(len(inverse))
    for e, rows in enumerate(map(slice, data.edges, data.edges[1:])):
        gain = inverse @ differences[e, :, :-1].T
        products = z[:, rows] * residuals[rows]
        mean = products.sum(axis=1, keepdims=True) / data.totals[e]
        influence[:, rows] = gain @ (products - mean * roots[rows] ** 2)
        centring += gain @ z[:, rows] @ roots[rows] / data.rows
    return influence, centring


def _weakly_identified(contrasts: Floats, strength: Floats, directions: Floats) -> Bools:
    """The effects whose variance comes mostly from directions that the environments hardly move."""
    loadings = (contrasts @ directions) ** 2 / np.maximum(strength - 1, 0.1)
    weak_part = loadings[:, strength < _LEAST_STRENGTH].sum(axis=1)
    return weak_part > _MOST_WEAK_SHARE * loadings.sum(axis=1)


def _strength(
    x: Floats, constant: Floats, sizes: Floats, differences: Floats
) -> tuple[Floats, Floats]:
    """How many times more than by chance the environments move each direction of x, and those.

    It is the F statistic of the products plus that of the means. Chance can pick the direction in
    which the means differ, so each further column counts as one more degree of freedom.
    """
    means, products = differences[:, 0], differences[:, 1:]
    chance = (len(sizes) - 1) * (x * (x**2).sum(axis=0) @ x.T) / sizes.sum()
    of_products = np.einsum("e,eki,ekj->ij", sizes, products, products)
    if not constant.any():
        return eigh(of_products, chance)
    # As x is whitened, its variance within environments is 1 less the share between them.
    shares, axes = np.linalg.eigh(means.T * sizes @ means / sizes.sum())
    of_means = axes * (sizes.sum() * shares / np.maximum(1 - shares, 1e-6)) @ axes.T
    # On the scale of the products' chance, in the direction where that is least.
    scale = np.linalg.eigvalsh(chance)[0] / (len(sizes) + len(x) - 2)
    return eigh(of_products + scale * of_means, chance)


def _independent_parts(data: Problem, scores: Floats) -> tuple[Floats, float]:
    """Columns whose products give the covariance of the scores' totals, and its df."""
    if data.dependence is not None:
        freedom = data.dependence.freedom
        return independent_sums(data.dependence, scores) * np.sqrt(1 + 1 / freedom), freedom
    return scores if data.absorbed is None else scores * inflation_of(data), np.inf


def _wald(estimates: Floats, covariance: Floats, freedom: float) -> float:
    """The p-value for these effects all being zero. Those of all levels are linearly dependent."""
    if not len(estimates):
        return 1.0
    solution, _, rank, _ = np.linalg.lstsq(covariance, estimates, 1e-10)
    statistic, left = estimates @ solution, freedom - rank + 1
    if freedom == np.inf:
        return float(chdtrc(rank, statistic))
    return float(fdtrc(rank, left, statistic * left / (freedom * rank))) if left > 0 else 1.0


def _overidentification(data: Problem, table: Floats, slopes: Floats) -> float:
    """Hansen's test that some coefficients equalise the residual's mean and products.

    `table` has a constant, the columns and y, each row times the root of its weight.
    Environments too small to estimate the moments' covariance are left out.
    """
    size = len(slopes)
    blocks = []
    for e, rows in data.blocks(data.rows):
        environment, total = data.take(np.arange(rows.start, rows.stop)), data.totals[e]
        instruments, part = table[:-1, rows], table[1:, rows]
        products = instruments * (part[-1] - slopes @ part[:-1])
        products -= products.sum(axis=1, keepdims=True) / total * instruments[0] ** 2
        sums, freedom = _independent_parts(environment, products)
        if min(environment.rows, freedom + 1) >= _ROWS_PER_MOMENT * (size + 1):
            covariance = sums @ sums.T / total**2 * environment.rows / (environment.rows - 1)
            variances, axes = np.linalg.eigh(covariance)
            kept = variances > 1e-10 * variances[-1]
            # The inverse of an estimated covariance is too large, by Hotelling's factor.
            excess = 1 / (1 - (kept.sum() + 1) / min(environment.rows - 1, freedom))
            weights = axes[:, kept].T / np.sqrt(variances[kept] * excess)[:, None]
            blocks.append(weights @ np.hstack([np.eye(size + 1), instruments @ part.T / total]))
    if len(blocks) < 2:
        return 1.0
    system = np.vstack(blocks)
    solution, _, rank, _ = np.linalg.lstsq(system[:, :-1], system[:, -1])
    misfit = system[:, -1] - system[:, :-1] @ solution
    return float(chdtrc(len(system) - rank, misfit @ misfit)) if len(system) > rank else 1.0
