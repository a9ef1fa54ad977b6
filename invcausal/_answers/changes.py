"""What changed, by how much, and what that did to a target."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from invcausal._answers.attribution import Measured, measure_changes
from invcausal._answers.origins import Design
from invcausal._answers.system import System, fit_system
from invcausal._budget import quiet_blas, read_options
from invcausal._data.arrays import Floats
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
from invcausal._shifts.knowledge import read_knowledge, split_randomized

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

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
    randomized : list of columns, optional
        As for `discover`. It may also name `env`, if that is a trial's arm. Such environments do
        not drift, so a smaller change is claimed.
    tiers, forbidden, required, timeout, n_jobs, progress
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
    randomized, arms = split_randomized(randomized, env, data.names)
    knowledge = read_knowledge(data, None, baseline, tiers, forbidden, required, randomized, graph)
    design = Design(independent=cluster is False, arms=arms)
    with quiet_blas(options):
        system = fit_system(data, knowledge, options)
        return ChangesResult(system, measure_changes(system, column, design))


def _target_column(data: Problem, target: Hashable) -> int:
    (j,) = data.positions([target], "target")
    if data.widths[j] > 1:
        raise ValueError(
            f"target {target!r} has {len(data.levels[j])} labels, and so no mean. Make a column "
            "that says whether it is one of them."
        )
    return int(data.starts[j])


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
        values = data.values[data.starts[:-1]]
        inside, overall = values[:, data.codes == system.baseline].std(axis=1), values.std(axis=1)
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
        return name if j in self._claimed(e) else f"{name} (not claimed)"

    def _sums(self, e: int) -> list[tuple[str, Floats]]:
        """What follows the named parts of a target's difference."""
        rest, difference = self._measured.remainders[:, e], self._measured.differences[:, e]
        return [("unexplained", rest)] * bool(rest.any()) + [("observed difference", difference)]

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
            baseline = self._where(self._system.baseline)
            return f"{self.target} does not clearly differ from {baseline}"
        size, way = format_number(abs(difference)), "higher" if difference > 0 else "lower"
        finding = f"{self.target} is {size} {way} in {self._where(e)}"
        for j in self._shown(e)[:1]:
            if (share := measured.contributions[0, e, j] / difference) > 0:
                extent = "mostly" if share > 0.5 else "partly"
                how = extent if j in self._claimed(e) else "perhaps"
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
            "Unlike an interval, the probability allows for the number of variables, and for drift "
            "unless the environments are randomised.",
        ]
        if explains and system.given.controls is not None:
            lead.append(f"The differences in {self.target} are adjusted for the controls.")
        more = f", and {count(len(left_out), 'more environment')}" if left_out else ""
        sizes, *notes = system.notes()
        return Report(lead, rows, [f"{sizes} to_frame() has every variable{more}.", *notes])
