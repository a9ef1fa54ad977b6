"""What changed, by how much, and what that did to a target."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy.special import bdtrc, expit

from invcausal._answers.origins import weigh_origins
from invcausal._answers.system import DRAWS, System, fit_system, noise_draws
from invcausal._budget import read_options
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem, environment_position
from invcausal._data.reading import read_system
from invcausal._report.report import (
    Report,
    Reported,
    format_estimate,
    format_number,
    format_probability,
)
from invcausal._shifts.fit import require_fittable
from invcausal._shifts.knowledge import read_knowledge

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_RULE_ROWS = 10  # the shift model's rule was not measured on fewer independent ones
_MOST_PARTS = 8  # of a waterfall
_MOST_SHOWN = 24  # rows of the summary, after which no further environment starts


def changes(
    X: Any,
    env: Any,
    *,
    baseline: Hashable | None = None,
    target: Hashable | None = None,
    graph: Any = None,
    randomized: Iterable[Hashable] | None = None,
    tiers: Iterable[Iterable[Hashable]] | None = None,
    forbidden: Iterable[tuple[Hashable, Hashable]] | None = None,
    required: Iterable[tuple[Hashable, Hashable]] | None = None,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    alpha: float = 0.05,
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> "ChangesResult":
    """Find the variables whose own mechanism differs from the baseline's, in each environment.

    When one mechanism changes, all its effects move too. This tells the origin from those that
    only follow it. It works from one faulty row or from thousands.

    With a `target`, the difference in its mean is split among the mechanisms: each one's change
    times that variable's total effect on the target. With a trial's arms as environments that is
    mediation, and the target's own part is the direct effect.

    Parameters
    ----------
    X, env, controls, cluster, time, weights
        As for `icp`. Rows in time order should be passed in that order.
    baseline : label, optional
        The environment that the others are compared with. By default, the one that differs from
        the others in the fewest places; of two, the larger.
    target : column name, optional
        A column of numbers, or of two labels, whose change is to be explained.
    graph : networkx.DiGraph, optional
        A graph known beforehand, with an edge from each cause to its effect. Among its nodes it is
        taken as complete. The edges of any other columns are searched for.
    randomized, tiers, forbidden, required, timeout, n_jobs, progress
        As for `discover`.
    alpha : float
        A change is claimed above a probability of ``1 - alpha``. That is the intervals' level too.

    Returns
    -------
    ChangesResult
        Print it for a summary. ``changed`` has the claims, ``to_frame()`` every variable with the
        likeliest origin first, and ``plot()`` the sizes, or with a target a waterfall.

    See Also
    --------
    effects : What each variable does to the others, and what a new setting would do.
    discover : The graph.

    References
    ----------
    Budhathoki, Janzing, Blöbaum and Ng (2021). Why did the distribution change?

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import changes
    >>> rng, period = np.random.default_rng(0), np.repeat(["before", "after"], 500)
    >>> load = rng.normal(size=1000)
    >>> heat = rng.normal(load + 3 * (period == "after"))
    >>> table = {"load": load, "heat": heat, "wear": rng.normal(2 * heat)}
    >>> result = changes(table, period, baseline="before", target="wear")
    >>> result.changed
    {'after': ('heat',)}
    >>> print(result.to_frame()["contribution"][0].round())
    6.0
    """
    options = read_options(alpha, "auto", None, "auto", timeout, n_jobs, progress)
    data = read_system(X, env, controls=controls, cluster=cluster, time=time, weights=weights)
    require_fittable(data, "changes")
    column = None if target is None else _target_column(data, target)
    if baseline is None and len(data.sizes) == 2 and data.sizes.min() < data.sizes.max():
        baseline = data.environments[int(data.sizes.argmax())]
    knowledge = read_knowledge(data, None, baseline, tiers, forbidden, required, randomized, graph)
    system = fit_system(data, knowledge, options)
    return ChangesResult(system, _measure(system, column, independent=cluster is False))


def _target_column(data: Problem, target: Hashable) -> int:
    (j,) = data.positions([target], "target")
    if data.widths[j] > 1:
        raise ValueError(
            f"target {target!r} has {len(data.levels[j])} labels, and so no mean. Make a column "
            "that says whether it is one of them."
        )
    return int(data.starts[j])


class Measured(NamedTuple):
    """By environment and variable, in the data's units. Intervals have three entries first: the
    estimate and its two ends."""

    probabilities: Floats
    ranks: Ints  # each environment's variables, the likeliest origin first
    sizes: Floats
    spreads: Floats  # the noise's standard deviation, over the baseline's
    target: int | None  # as a variable; the rest is empty without one
    contributions: Floats
    differences: Floats  # (3, environments): in the target's mean
    named: Bools  # the parts that stand out, or come from a change that is more likely than not
    remainders: Floats  # like the differences: the sum of the other parts


def _measure(system: System, target: int | None, independent: bool) -> Measured:
    everything, counted = _all_rows(system)
    data = everything.take(np.flatnonzero(counted))
    means = _observed_means(data)
    probabilities, ranks = _rank_origins(system, everything, counted, independent)
    sizes, spreads = _sizes(system, data, means)
    if target is None:
        return Measured(probabilities, ranks, sizes, spreads, None, *np.empty((4, 0)))
    parts, differences, named, rest = _contributions(
        system, everything, counted, target, probabilities
    )
    # The origin of the target's change is what is expected to push it furthest in that direction.
    pushes = probabilities * parts[0] * np.sign(differences[0, :, None])
    ranks = np.lexsort([ranks.argsort(axis=1), -pushes])
    return Measured(
        probabilities,
        ranks,
        sizes,
        spreads,
        int(data.owners[target]),
        parts,
        differences,
        named,
        rest,
    )


def _rank_origins(
    system: System, everything: Problem, counted: Bools, independent: bool
) -> tuple[Floats, Ints]:
    """`Measured.probabilities` and `ranks`, from the shift model's rule and from the rows."""
    baseline, in_baseline = system.baseline, everything.codes == system.baseline
    # Gross rows that recur in the baseline are part of what is normal.
    recur = (in_baseline & ~counted).sum() > 2 + in_baseline.sum() / 100
    data = everything.take(np.flatnonzero(counted | in_baseline & recur))
    graphs = system.sampled, system.knowledge.required
    log_odds, worth = weigh_origins(data, _observed_means(data), baseline, *graphs, independent)
    # Up to a half, the rule's figure may only be its cap on what it cannot decide.
    by_rule = system.shifts.change_probabilities.T
    by_rule = by_rule * ((by_rule > 0.5) & (worth >= _RULE_ROWS))
    probabilities = np.maximum(expit(log_odds), by_rule)
    return probabilities, np.lexsort([-log_odds.round(6), -probabilities.clip(0.01, 0.99).round(2)])


def _all_rows(system: System) -> tuple[Problem, Bools]:
    """Every row, with draws in its gaps and without the controls; and which of them count.

    Gross rows may be the fault itself. They count where an environment has plainly more of them
    than the baseline.
    """
    given = system.given
    gross, values = np.isin(given.source_rows, system.set_aside), given.values.copy()
    values[:, ~gross] = system.completed
    found, baseline = np.add.reduceat(gross, given.edges[:-1], dtype=np.int64), system.baseline
    shares = given.sizes / (given.sizes + given.sizes[baseline])
    faulty = bdtrc(found - 1, found + found[baseline], shares) < system.alpha / len(found)
    return without_controls(replace(given, values=values)), ~gross | faulty[given.codes]


def _observed_means(data: Problem) -> Floats:
    """By environment and column. The draws count only where a column has nothing else."""
    weights = np.where(data.gaps_by_column(), 1e-12, 1.0) * (
        1 if data.weights is None else data.weights
    )
    sums, totals = np.add.reduceat([data.values * weights, weights], data.edges[:-1], axis=2)
    return (sums / totals).T


def _draw_changes(
    system: System, data: Problem, means: Floats
) -> Iterator[tuple[int, Floats, Floats, Floats]]:
    """For each environment, on the scale of the moments and as (draws, columns): what the parents
    do not explain of the shift in each mean, and its sampling error. Then each noise's spread."""
    scale, baseline, rng = system.moments.scale, system.baseline, np.random.default_rng(1)
    slopes = np.zeros((len(scale), len(scale)))
    slopes[system.effects, system.causes] = system.slopes[0]
    values = data.centred(data.values * scale[:, None])
    residuals, weights = (
        values - slopes @ values,
        np.ones(data.rows) if data.weights is None else data.weights,
    )
    variances = (
        np.add.reduceat(residuals**2 * weights, data.edges[:-1], axis=1).T / data.totals[:, None]
    )
    # A few rows say little of their own noise, so the baseline's is mixed in.
    steadied = (data.sizes[:, None] * variances + 2 * variances[baseline]) / (
        data.sizes[:, None] + 1
    )
    seen = np.add.reduceat(~data.gaps_by_column(), data.edges[:-1], axis=1).T
    errors = steadied * system.level_errors * (system.data.sizes / data.sizes)[:, None]
    errors = np.maximum(errors, steadied / seen.clip(1))
    normal = noise_draws(rng, len(scale))
    for e in range(len(means)):
        shifts = np.broadcast_to((means[e] - means[baseline]) * scale, normal.shape)
        noise = normal * np.sqrt(errors[e] + errors[baseline])
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = (
                np.sqrt(variances[e] / variances[baseline]) if data.sizes[e] > 1 else np.nan * scale
            )
        yield e, shifts - system.pass_on(shifts), noise, ratios


def _sizes(system: System, data: Problem, means: Floats) -> tuple[Floats, Floats]:
    """Of a variable with several columns, the one whose share changed most stands for it."""
    sizes, spreads = (
        np.empty((3, len(means), len(data.names))),
        np.empty((len(means), len(data.names))),
    )
    for e, draws, noise, ratios in _draw_changes(system, data, means):
        summary = system.summarise(draws + noise) / system.moments.scale
        shown = np.lexsort([-np.abs(summary[0]), data.owners])[data.starts[:-1]]
        sizes[:, e], spreads[e] = summary[:, shown], ratios[shown]
    return sizes, spreads


def _contributions(
    system: System, everything: Problem, counted: Bools, target: int, probabilities: Floats
) -> tuple[Floats, Floats, Bools, Floats]:
    """The last four fields of `Measured`.

    They are among the rows that have the target, so that they add up to what the user sees. What
    the gross rows that do not count add to that goes to the target's own part, and to its interval.
    """
    has_target, baseline = ~everything.gaps_by_column()[target], system.baseline
    if lacking := np.flatnonzero(
        ~np.logical_or.reduceat(has_target & counted, everything.edges[:-1])
    ).tolist():
        labels = listing([everything.environments[e] for e in lacking])
        raise ValueError(f"The target has no value in {labels}. Drop those rows.")
    data = everything.take(np.flatnonzero(has_target & counted))
    means = _observed_means(replace(data, gaps=None))
    observed = _observed_means(everything)[:, target] - means[:, target]
    from_gross = (observed - observed[baseline]) * system.moments.scale[target]
    unit = np.broadcast_to(np.eye(1, len(data.values), target), (DRAWS, len(data.values)))
    totals, j = system.propagate(unit, backward=True), data.owners[target]
    parts, named = np.empty((3, *probabilities.shape)), np.empty(probabilities.shape, bool)
    differences, remainders = np.empty((2, 3, len(named)))
    for e, draws, noise, _ in _draw_changes(system, data, means):
        draws = np.add.reduceat((draws + noise) * totals, data.starts[:-1], axis=1)
        draws[::2, j] += from_gross[e]
        parts[:, e], differences[:, e] = map(system.summarise, (draws, draws.sum(axis=1)))
        estimate, low, high = parts[:, e]
        large = np.abs(estimate) > np.abs(differences[0, e]) / 4
        named[e] = (low * high > 0) | (probabilities[e] > 0.5) & (estimate != 0)
        named[e] |= large & (differences[1:, e].prod() > 0)
        named[e, np.argsort(-np.abs(estimate) * named[e])[_MOST_PARTS:]] = False
        remainders[:, e] = system.summarise(draws @ ~named[e])
    scale = system.moments.scale[target]
    return parts / scale, differences / scale, named, remainders / scale


@dataclass(frozen=True, repr=False, eq=False)
class ChangesResult(Reported):
    """What `changes` found. Print it for a summary.

    Attributes
    ----------
    changed : dict
        For each environment but the baseline, the variables whose own mechanism it changed.
    baseline : label
        The environment that the others are compared with.
    target : column name or None
        The one whose change is explained.

    See Also
    --------
    changes : Makes this result.

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import changes
    >>> rng, env = np.random.default_rng(0), ["normal"] * 300 + ["fault"]
    >>> database = rng.normal(20 + 30 * (np.array(env) == "fault"))
    >>> cache = rng.normal(5, 1, 301)
    >>> table = {"site": rng.normal(2 * database), "database": database, "cache": cache}
    >>> changes(table, env).changed
    {'fault': ('database',)}
    """

    _system: System
    _measured: Measured

    @property
    def baseline(self) -> Hashable:
        """The environment that the others are compared with."""
        return self._system.given.environments[self._system.baseline]

    @property
    def target(self) -> Hashable | None:
        """The column whose change is explained, if any."""
        target = self._measured.target
        return None if target is None else self._system.given.names[target]

    @property
    def changed(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """For each other environment, the claimed origins, the likeliest first."""
        data = self._system.given
        return {
            data.environments[e]: tuple(data.names[j] for j in self._claimed(e))
            for e in self._others
        }

    @property
    def _others(self) -> list[int]:
        return [e for e in range(len(self._system.given.sizes)) if e != self._system.baseline]

    def _claimed(self, e: int) -> list[int]:
        chances, ranks = self._measured.probabilities[e], self._measured.ranks[e].tolist()
        return [j for j in ranks if chances[j] > 1 - self._system.alpha]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each environment but the baseline, and each variable.

        The likeliest origin comes first. With a target, that goes by the probability times the
        contribution in the direction in which the target went.

        Returns
        -------
        pandas.DataFrame
            ``environment`` and ``variable``; the ``probability`` that its own mechanism changed;
            the ``size`` of the change in its mean that its causes do not explain, in its own units,
            from ``low`` to ``high``; and ``spread``, the standard deviation of its noise over the
            baseline's. With a target, ``contribution`` is what the change added to the target's
            mean, from ``contribution_low`` to ``contribution_high``.
        """
        import pandas as pd

        data, measured = self._system.given, self._measured
        e, j = np.repeat(self._others, len(data.names)), measured.ranks[self._others].ravel()
        columns = {
            "environment": [data.environments[place] for place in e],
            "variable": [data.names[place] for place in j],
            "probability": measured.probabilities[e, j],
            **dict(zip(("size", "low", "high"), measured.sizes[:, e, j], strict=True)),
            "spread": measured.spreads[e, j],
        }
        if measured.target is not None:
            names = "contribution", "contribution_low", "contribution_high"
            columns |= dict(zip(names, measured.contributions[:, e, j], strict=True))
        return pd.DataFrame(columns)

    def plot(self, environment: Hashable | None = None) -> "Figure":
        """The changes in standard deviations of the baseline, or with a target a waterfall.

        Parameters
        ----------
        environment : label, optional
            The one to show. By default there is a panel for each, or for the twelve with most to
            show.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from invcausal._plotting.answers import Bar, Panel, plot_bars, plot_waterfalls

        data, measured, shown = self._system.given, self._measured, self._by_interest()[:12]
        if environment is not None:
            shown = [environment_position(data.environments, environment, "environment")]
            if shown == [self._system.baseline]:
                raise ValueError(f"{environment!r} is the baseline. Name another environment.")
        panels, title = [], self._finding(shown if environment is not None else self._others)
        for e in sorted(shown):
            claimed = self._claimed(e)
            heading = f"{self._where(e)} against {self._where(self._system.baseline)}"
            if measured.target is None:
                rows = self._shown(e)
                sizes = measured.sizes[:, e, rows] / self._deviations[rows]
                bars = [
                    Bar(self._label(e, j), ends, j in claimed)
                    for j, ends in zip(rows, sizes.T, strict=True)
                ]
            else:
                parts = measured.contributions[:, e]
                bars = [
                    Bar(self._part_name(e, j), parts[:, j], j in claimed) for j in self._shown(e)
                ]
                bars += [Bar(name, figures, False) for name, figures in self._sums(e)]
            panels.append(Panel(heading, bars))
        if measured.target is not None:
            return plot_waterfalls(title, panels, f"Change in the mean of {self.target}")
        meanings = "its own mechanism changed", "no change is claimed"
        return plot_bars(
            title, panels, "Change that its causes do not explain, in standard deviations", meanings
        )

    @cached_property
    def _deviations(self) -> Floats:
        """Each variable's in the baseline; over all rows if it is constant there."""
        data, system = self._system.given, self._system
        inside = data.values[data.starts[:-1], slice(*data.edges[system.baseline :][:2])].std(
            axis=1
        )
        overall = data.values[data.starts[:-1]].std(axis=1)
        return np.where(inside > 1e-9 * overall, inside, overall + 1e-300)

    def _label(self, e: int, j: int) -> str:
        name, spread = str(self._system.given.names[j]), self._measured.spreads[e, j]
        told = j in self._claimed(e) and np.isfinite(spread) and not 2 / 3 < spread < 3 / 2
        return f"{name} (spread \N{MULTIPLICATION SIGN}{format_number(spread)})" if told else name

    def _where(self, e: int) -> str:
        """A bare 0 or 1 would not read as a place."""
        label = self._system.given.environments[e]
        return str(label) if len(str(label)) > 2 else f"environment {label}"

    def _part_name(self, e: int, j: int) -> str:
        name = f"{self._system.given.names[j]}{' itself' * (j == self._measured.target)}"
        chance = format_probability(self._measured.probabilities[e, j])
        return name if j in self._claimed(e) else f"{name} (probability {chance})"

    def _sums(self, e: int) -> list[tuple[str, Floats]]:
        """What follows the named parts of a target's difference."""
        return [
            ("unexplained", self._measured.remainders[:, e]),
            ("observed difference", self._measured.differences[:, e]),
        ]

    def _by_interest(self) -> list[int]:
        """The other environments, those with the plainest change first."""
        measured = self._measured
        if measured.target is None:
            merit = measured.probabilities.max(axis=1).round(2)
        else:
            merit = np.abs(measured.differences[0])
        return sorted(self._others, key=lambda e: -merit[e])

    def _shown(self, e: int) -> list[int]:
        """A target's named parts; or else the claims, and the first few others."""
        ranks = self._measured.ranks[e].tolist()
        if self._measured.target is not None:
            return [j for j in ranks if self._measured.named[e, j]]
        claimed, few = self._claimed(e), 5 if len(self._others) == 1 else 1
        return [j for place, j in enumerate(ranks) if place < few or j in claimed][: 3 * few + 3]

    def _finding(self, among: list[int]) -> str:
        """In one line."""
        if self._measured.target is not None:
            return self._explanation(next(e for e in self._by_interest() if e in among))
        hit, baseline = [e for e in among if self._claimed(e)], self._where(self._system.baseline)
        if not hit:
            return f"No mechanism is shown to differ from {baseline}"
        if len(among) > 1:
            share = f"{len(hit)} of {count(len(among), 'environment')}"
            return f"Mechanisms differ from {baseline} in {share}"
        names = [self._system.given.names[j] for j in self._claimed(hit[0])]
        return f"Changed in {self._where(hit[0])}: {listing(names, 3, quote=False)}"

    def _explanation(self, e: int) -> str:
        """Of the target's difference in this environment."""
        measured, names = self._measured, self._system.given.names
        difference, low, high = measured.differences[:, e]
        if low <= 0 <= high:
            return (
                f"{self.target} does not clearly differ from {self._where(self._system.baseline)}"
            )
        size, way = format_number(abs(difference)), "higher" if difference > 0 else "lower"
        finding = f"{self.target} is {size} {way} in {self._where(e)}"
        for j in self._shown(e)[:1]:
            if (share := measured.contributions[0, e, j] / difference) > 0:
                how = (
                    "perhaps"
                    if j not in self._claimed(e)
                    else "mostly"
                    if share > 0.5
                    else "partly"
                )
                source = "its own mechanism" if j == measured.target else names[j]
                return f"{finding}, {how} through {source}"
        return f"{finding}, for no clear reason"

    def _rows(self, e: int) -> Iterator[list[str]]:
        """One environment's part of the summary's table."""
        data, measured = self._system.given, self._measured
        label, explains = str(data.environments[e]), measured.target is not None
        for j in self._shown(e):
            spread = measured.spreads[e, j]
            row = [label, str(data.names[j]), format_probability(measured.probabilities[e, j])]
            row += format_estimate(*measured.sizes[:, e, j])
            row.append("" if np.isnan(spread) else format_number(spread))
            yield row + (format_estimate(*measured.contributions[:, e, j]) if explains else [])
        for name, figures in self._sums(e) if explains else []:
            yield [label, f"({name})", "", "", "", "", *format_estimate(*figures)]

    def _report(self) -> Report:
        system, explains = self._system, self._measured.target is not None
        level, left_out = f"{100 * (1 - system.alpha):.6g}% interval", self._by_interest()
        rows = [["environment", "variable", "probability", "size", level, "spread"]]
        rows[0] += ["contribution", level] * explains
        while left_out and len(rows) <= _MOST_SHOWN:
            rows += self._rows(left_out.pop(0))
        lead = [
            f"{self._finding(self._others)}.",
            "The probability is that a variable's own mechanism changed. Its size is the move from "
            "the baseline that its causes do not explain, in its own units. The spread is that of "
            "its noise, over the baseline's.",
        ]
        lead.append(
            "Unlike an interval, the probability allows for drift and for the number of variables."
        )
        if explains and system.given.controls is not None:
            lead.append(f"The differences in {self.target} are adjusted for the controls.")
        more = f", and {count(len(left_out), 'more environment')}" if left_out else ""
        sizes, *notes = system.notes()
        return Report(lead, rows, [f"{sizes} to_frame() has every variable{more}.", *notes])
