"""What each variable does to the others, and what a new setting would do."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from invcausal._answers.bends import shifts_from_bends
from invcausal._answers.system import DRAWS, System, fit_system, noise_draws
from invcausal._budget import quiet_blas, read_options
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gaps import EVERY_CELL
from invcausal._data.messages import count, listing, warn
from invcausal._data.moments import POOLED
from invcausal._data.reading import read_arguments
from invcausal._data.subsets import closure, distinct_rows
from invcausal._data.validators import read_number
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

_MOST_COLUMNS = 200  # every pair has its draws
_MOST_SHOWN = 20
_LIKELY = 0.8  # an effect that is less probable, and not ruled out, gets no estimate
_NOT_IDENTIFIED = "not identified"


def effects(
    X: Any,
    env: Any = None,
    *,
    graph: Any = None,
    randomized: Iterable[Hashable] | None = None,
    baseline: Hashable | None = None,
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
) -> "EffectsResult":
    """Estimate the direct and the total effect of each column of `X` on each other one.

    An effect is the change in a mean for one unit more of the cause. The intervals allow for not
    knowing the graph. Where an environment moves a cause it serves as an instrument, so that a
    hidden common cause does not bias the estimate. Where a mechanism bends, it is an average slope.

    Parameters
    ----------
    X, env, controls, cluster, time, weights
        As for `icp`. With `graph` or `randomized`, `env` may be left out.
    graph : networkx.DiGraph, optional
        As for `changes`.
    baseline : label, optional
        The environment that `predict` starts from, and that changes nothing.
    randomized, tiers, forbidden, required, timeout, n_jobs, progress
        As for `discover`.
    alpha : float
        The intervals have the level ``1 - alpha``. An effect is identified if that share of the
        likely graphs agree on whether there is one.

    Returns
    -------
    EffectsResult
        Print it for a summary. ``to_frame()`` has every pair, and ``predict(do={...})`` the means
        under a new setting.

    See Also
    --------
    changes : What the environments changed, and what that did to a target.
    discover : The graph.

    References
    ----------
    Maathuis, Kalisch and Bühlmann (2009). Estimating high-dimensional intervention effects from
    observational data.

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import effects
    >>> rng, site = np.random.default_rng(0), np.repeat([0, 1, 2], 500)
    >>> dose = rng.normal(2 * site)
    >>> level = rng.normal(0.5 * dose)
    >>> result = effects({"dose": dose, "level": level, "relief": rng.normal(4 * level)}, site)
    >>> table = result.to_frame().set_index(["cause", "effect"])
    >>> table.loc[("dose", "relief"), ["direct", "total"]].round().tolist()
    [0.0, 2.0]
    >>> result.predict(do={"level": 3})["mean"].round().tolist()[1:]
    [3.0, 12.0]
    """
    options = read_options(alpha, "auto", None, "auto", timeout, n_jobs, progress)
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    if env is None and graph is None and randomized is None:
        raise TypeError(
            "effects needs env, or else a graph or randomized columns, to tell causes by."
        )
    data = read_arguments(X, env=env, use=EVERY_CELL, **about_rows)[0]
    require_fittable(data, "effects")
    if len(data.values) > _MOST_COLUMNS:
        raise ValueError(
            f"effects takes up to {_MOST_COLUMNS} columns, with one for each level of a category; "
            f"X has {len(data.values):,}. Choose those that matter, for example by discover."
        )
    randomized, _ = split_randomized(randomized, env, data.names)
    knowledge = read_knowledge(data, None, baseline, tiers, forbidden, required, randomized, graph)
    with quiet_blas(options):
        system = fit_system(data, knowledge, options)
        return EffectsResult(system, _estimate(system))


class Estimates(NamedTuple):
    """By the cause's and the effect's column. Each starts with the estimate and the two ends."""

    direct: Floats  # in the data's units
    total: Floats
    edge_shares: Floats  # of the graphs that have the edge
    path_shares: Floats  # and that have a path


def _estimate(system: System) -> Estimates:
    data, moments = system.data, system.moments
    pairs, size = np.ix_(data.owners, data.owners), len(data.values)
    graphs, which = distinct_rows(system.graphs)
    edges = system.graphs.mean(axis=0)
    paths = np.array(list(map(closure, graphs)))[which].mean(axis=0)
    # An edge that a graph lacks may still be there, if it is too weak to be seen.
    spreads = np.sqrt(moments.rows @ system.noises)
    unseen = spreads / (spreads[:, None] + 1e-100) / math.sqrt(system.shifts.model.rows.sum())
    unseen *= (system.knowledge.allowed & (paths.T < 0.5))[pairs]
    unseen *= moments.grams[POOLED].diagonal()[:, None] > 0
    noise, (direct, total) = noise_draws(np.random.default_rng(1), 1), np.empty((2, 3, size, size))
    for column in range(size):
        unit = np.broadcast_to(np.eye(1, size, column), (DRAWS, size))
        slopes = system.pass_on(unit)
        missed = np.minimum(unseen[column], 1e100) * noise * (slopes == 0)
        direct[:, column] = _with_median(system, slopes, missed)
        total[:, column] = _with_median(system, system.propagate(slopes), missed)
    units = moments.scale[:, None] / moments.scale
    return Estimates(direct * units, total * units, edges[pairs], paths[pairs])


def _with_median(system: System, draws: Floats, noise: Floats | float = 0.0) -> Floats:
    """An estimate and its interval. Where most draws have an effect, it is the median of those."""
    none = (draws == 0).sum(axis=0)
    ranked = np.sort(np.where(draws == 0, np.inf, draws), axis=0)
    medians = ranked[(len(draws) - none) // 2 % len(draws), np.arange(len(none))]
    estimates = np.where(2 * none < len(draws), medians, 0)
    return np.array([estimates, *system.summarise(draws + noise)[1:]])


@dataclass(frozen=True, repr=False, eq=False)
class EffectsResult(Reported):
    """What `effects` found. Print it for a summary.

    See Also
    --------
    effects : Makes this result.

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import effects
    >>> rng = np.random.default_rng(0)
    >>> feed = rng.choice([0.0, 1.0, 2.0], 300)
    >>> result = effects({"feed": feed, "weight": rng.normal(10 + 3 * feed)}, randomized=["feed"])
    >>> result.predict(do={"feed": 2})["mean"].round().tolist()
    [2.0, 16.0]
    """

    _system: System
    _estimates: Estimates

    def to_frame(self) -> "pd.DataFrame":
        """A row for each cause and effect: the clear effects, the open ones, and then the rest.

        A column of two labels counts as 1 for the second, in sorted order, and 0 for the first. One
        of more labels has rows such as ``soil = clay``, each against its first label.

        Returns
        -------
        pandas.DataFrame
            ``cause`` and ``effect``; the ``direct`` effect, with all other columns held fixed, from
            ``direct_low`` to ``direct_high``; the ``total`` effect, from ``total_low`` to
            ``total_high``; and whether that is ``identified``. If not, the data do not tell whether
            there is an effect. The interval then spans both cases, and the estimate is NaN unless
            an effect has a probability above 0.8.
        """
        import pandas as pd

        causes, outcomes = self._ranked
        columns: dict[str, Any] = {
            "cause": [self._labels[c] for c in causes],
            "effect": [self._labels[c] for c in outcomes],
        }
        for name, (table, told) in zip(("direct", "total"), self._tables, strict=True):
            estimate, columns[f"{name}_low"], columns[f"{name}_high"] = table[:, causes, outcomes]
            columns[name] = np.where(told[causes, outcomes], estimate, np.nan)
        order = [f"{name}{end}" for name in ("direct", "total") for end in ("", "_low", "_high")]
        frame = pd.DataFrame(columns)[["cause", "effect", *order]]
        return frame.assign(identified=self._identified[causes, outcomes])

    def predict(self, do: Mapping[Hashable, Any]) -> "pd.DataFrame":
        """Each variable's mean in the baseline environment, if some were set to these values.

        Mechanisms bend where the data show that they do, so this need not be the effect times the
        move. A `DataWarning` says if a setting lies outside the values that were seen.

        Parameters
        ----------
        do : mapping
            For each column that is set, its number or label.

        Returns
        -------
        pandas.DataFrame
            A row for each ``variable``, with its ``mean`` from ``low`` to ``high``; for labels, the
            share. If it is not ``identified``, the data do not tell whether the setting reaches it,
            and the mean is that of the likelier case.
        """
        import pandas as pd

        system, settings = self._system, self._read_settings(do)
        moments, baseline, held = system.moments, system.baseline, list(settings)
        errors = np.sqrt(system.noises[baseline] * system.level_errors[baseline])
        shifts = errors * noise_draws(np.random.default_rng(2), len(errors))
        now = moments.center + moments.means[baseline] / moments.scale
        scaled = (np.array([*settings.values()]) - moments.center[held]) * moments.scale[held]
        shifts += shifts_from_bends(system, dict(zip(held, scaled, strict=True)))
        shifts[:, held] = scaled - moments.means[baseline, held]
        draws = now + system.propagate(shifts, held=held) / moments.scale
        draws[:, held] = [*settings.values()]
        identified = self._identified[held].all(axis=0) | np.isin(range(len(now)), held)
        figures = dict(zip(("mean", "low", "high"), _with_median(system, draws), strict=True))
        return pd.DataFrame({"variable": self._labels, **figures, "identified": identified})

    def _read_settings(self, do: Any) -> dict[int, float]:
        """The value of each column that is set."""
        data, settings = self._system.data, dict[int, float]()
        if not isinstance(do, Mapping):
            raise TypeError(f"do must map each column that is set to its value; got {do!r}.")
        for name, value in do.items():
            (j,) = data.positions([name], "do")
            if levels := data.levels[j]:
                if value not in levels:
                    raise ValueError(
                        f"do sets {name!r} to {value!r}, but its labels are {listing(levels)}."
                    )
                settings |= {
                    c: float(value == level)
                    for c, level in zip(data.columns([j]), levels[1:], strict=True)
                }
                continue
            seen = self._system.completed.values[column := int(data.starts[j])]
            settings[column] = number = read_number(f"do[{name!r}]", value)
            if not seen.min() <= number <= seen.max():
                warn(
                    f"{name!r} = {number:g} lies outside what was seen, from {seen.min():g} to "
                    f"{seen.max():g}. The prediction extends straight lines beyond the data."
                )
        return settings

    def plot(self) -> "Figure":
        """The largest total effects, each for one standard deviation of its cause.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from invcausal._plotting.answers import Bar, Panel, plot_bars

        (total, told), bars = self._tables[1], []
        for pair in self._shown:
            estimate, low, high = total[:, *pair]
            label = " \N{RIGHTWARDS ARROW} ".join(str(self._labels[c]) for c in pair)
            text = " ".join(format_estimate(estimate, low, high)) if told[pair] else _NOT_IDENTIFIED
            ends = (
                np.array([estimate if told[pair] else np.nan, low, high])
                * self._standardising[pair]
            )
            bars.append(Bar(label, ends, bool(self._identified[pair]), text))
        axis = "Total effect, in standard deviations. The numbers are in the data's units"
        return plot_bars(self._finding(), [Panel("", bars)], axis, ("identified", _NOT_IDENTIFIED))

    @cached_property
    def _labels(self) -> list[Hashable]:
        """Each column's."""
        data = self._system.data
        return [
            name if len(levels) <= 2 else f"{name} = {level}"
            for name, levels in zip(data.names, data.levels, strict=True)
            for level in levels[1:] or [None]
        ]

    @cached_property
    def _tables(self) -> list[tuple[Floats, Bools]]:
        """The direct and the total effects, each with whether it has an estimate."""
        direct, total, *shares = self._estimates
        told = [(share > _LIKELY) | (share <= self._system.alpha + 1e-9) for share in shares]
        return list(zip((direct, total), told, strict=True))

    @cached_property
    def _identified(self) -> Bools:
        shares = self._estimates.path_shares
        return np.minimum(shares, 1 - shares) <= self._system.alpha + 1e-9

    @cached_property
    def _standardising(self) -> Floats:
        moments = self._system.moments
        spreads = np.sqrt(moments.grams[POOLED].diagonal())
        return spreads[:, None] / (spreads + 1e-100) * (moments.scale / moments.scale[:, None])

    @cached_property
    def _kinds(self) -> Ints:
        """0 for a clear effect, 1 if it is not identified, 2 for another estimate, else 3."""
        estimate, low, high = self._estimates.total
        return np.select([~self._identified, (low > 0) | (high < 0), estimate != 0], [1, 0, 2], 3)

    @cached_property
    def _ranked(self) -> tuple[Ints, Ints]:
        """The pairs of columns, by kind and then by size."""
        owners, total = self._system.data.owners, self._tables[1][0]
        causes, outcomes = pairs = np.nonzero(owners[:, None] != owners)
        sizes = np.where(
            self._kinds == 1, self._estimates.path_shares, np.abs(total[0]) * self._standardising
        )
        order = np.lexsort([-sizes[pairs].round(9), self._kinds[pairs]])
        return causes[order], outcomes[order]

    @property
    def _shown(self) -> list[tuple[int, int]]:
        """The first pairs, with only a few of those that have no estimate."""
        pairs = list(zip(*(ends[:_MOST_SHOWN].tolist() for ends in self._ranked), strict=True))
        surplus = [pair for pair in pairs if not self._tables[1][1][pair]][5:]
        return [pair for pair in pairs if self._kinds[pair] < 3 and pair not in surplus]

    def _finding(self) -> str:
        """In one line."""
        causes, outcomes = self._ranked
        kind = self._kinds[pair := (causes[0], outcomes[0])]
        if kind > 1 or self._estimates.path_shares[pair] <= _LIKELY:
            return "No effect is identified" if kind == 1 else "No effect is clear"
        cause, effect = (self._labels[c] for c in pair)
        data, estimate = self._system.data, self._estimates.total[0][pair]
        levels = data.levels[data.owners[pair[0]]]
        subject = f"{cause} = {levels[1]}" if len(levels) == 2 else cause
        subject = subject if levels else f"One more unit of {cause}"
        verb = "probably " * int(kind) + ("raises" if estimate > 0 else "lowers")
        against = f", against {levels[0]}" if levels else ""
        return f"{subject} {verb} {effect} by {format_number(abs(estimate))}{against}"

    def _report(self) -> Report:
        level = f"{100 * (1 - self._system.alpha):.6g}% interval"
        rows = [["cause", "effect", "direct", level, "total", level, "identified"]]
        for pair in self._shown:
            rows.append([str(self._labels[c]) for c in pair])
            for table, told in self._tables:
                estimate, interval = format_estimate(*table[:, *pair])
                rows[-1] += [estimate if told[pair] else "?", interval]
            chance = format_probability(self._estimates.path_shares[pair])
            rows[-1].append("yes" if self._identified[pair] else f"no (probability {chance})")
        clear, unknown = np.bincount(self._kinds[self._ranked], minlength=2)[:2].tolist()
        lead = [
            f"{self._finding()}.",
            f"Clear effects: {clear}. Each is for one unit of its cause, or against its first "
            "label.",
        ]
        if unknown:
            lead.append(
                f"For {count(unknown, 'pair')} the effect is {_NOT_IDENTIFIED}: the link may run "
                "the other way, or come from a hidden cause. An environment that moves the cause "
                "would tell, or knowledge given as randomized, tiers or graph."
            )
        notes = self._system.notes()
        return Report(
            lead,
            rows if self._shown else [],
            [f"{notes[0]} to_frame() has every pair.", *notes[1:]],
        )
