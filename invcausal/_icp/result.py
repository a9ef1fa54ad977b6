"""What `icp` returns, with the collections that say so when they are not exact."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from invcausal._data.gaps import advise_on_gaps, complete_rows
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal._icp.row_order import AMBIGUOUS, ORDER_CAVEAT
from invcausal._icp.search.answer import Answer
from invcausal._icp.summary import caveat, headline, list_reasons, list_roles, summarise
from invcausal._icp.tiers import Tiers
from invcausal._models.choice import Choice
from invcausal._models.effects import by_variable, effect_counts, effect_labels, effect_name
from invcausal._report.report import Report, Reported

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.figure import Figure

    from invcausal._icp.diagnosis.result import Diagnosis


class Conservative(dict):
    """A dict of bounds that err on the safe side: p-values too large, intervals too wide."""

    def __repr__(self) -> str:
        return f"Conservative({super().__repr__()})"


class SetFamily(Set):
    """A read-only set of frozensets of column names.

    Attributes
    ----------
    complete : bool
        False if there may be more members than iteration and ``len`` show.
    """

    def __init__(
        self,
        data: Problem,
        sets: Collection[Subset],
        complete: bool,
        holds: Callable[[Subset], bool],
    ) -> None:
        self._data, self._sets, self._complete, self._holds = data, sets, complete, holds

    @property
    def complete(self) -> bool:
        return self._complete

    @classmethod
    def _from_iterable(cls, it: Iterable[Any]) -> frozenset[Any]:
        return frozenset(it)

    def __len__(self) -> int:
        return len(self._sets)

    def __iter__(self) -> Iterator[frozenset[Hashable]]:
        names = self._data.names
        return (frozenset(names[j] for j in subset) for subset in self._sets)

    def __contains__(self, names: object) -> bool:
        if not isinstance(names, Set | list | tuple) or not set(names) <= set(self._data.names):
            return False
        return self._holds(frozenset(self._data.positions(names, "The set")))

    def __repr__(self) -> str:
        shown = [
            "{" + ", ".join(map(repr, self._data.named(s))) + "}" for s in islice(self._sets, 5)
        ]
        listed = ", ".join(shown + ["..."] * (len(self) > 5))
        return f"<{'' if self.complete else 'at least '}{len(self):,} sets: {listed}>"


Names = tuple[Hashable, ...]
Interval = tuple[float, float]


@dataclass(frozen=True, repr=False, eq=False)
class ICPResult(Reported):
    """The parents that `icp` found, and the evidence. Print it for a summary.

    Names are column names, or positions for an array, in column order. Printing shows what the
    search found. If it did not list the sets, further figures are computed when first asked for;
    that never changes the answer or the summary. The result holds a copy of the data.

    A pickle moves a result between processes of one version of invcausal. To keep one, save its
    `graph` or `to_frame()`.

    Attributes
    ----------
    parents : tuple
        The certified direct causes. A variable that is not here may still be one.
    likely_parents : tuple
        `parents`, and those whose probability is above ``1 - alpha``, with no guarantee.
    parent_groups : tuple of tuples
        Pairs and triples that each hold at least one parent.
    model_rejected : bool
        No set is invariant, so an assumption fails. Call `diagnose`.
    exact : bool
        False if the search stopped early. `undecided` may then hold more parents.
    pvalues, confidence_intervals, probabilities : dict
        The evidence for each variable, by name.

    See Also
    --------
    icp : Makes this result.

    References
    ----------
    Peters, Bühlmann and Meinshausen (2016), Causal inference by using invariant prediction:
    identification and confidence intervals.

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import icp
    >>> rng, site = np.random.default_rng(1), np.repeat([0, 1], 500)
    >>> dose = rng.normal(2 * site)
    >>> y = rng.normal(1.5 * dose)
    >>> result = icp({"dose": dose, "marker": rng.normal(y - 3 * site)}, y, site)
    >>> result.parents, result.model_rejected
    (('dose',), False)
    >>> result.to_frame()["role"].tolist()
    ['parent', 'other']
    >>> print(round(result.refit().params["dose"], 1))
    1.6
    """

    _tiers: Tiers
    _choice: Choice

    @property
    def _answer(self) -> Answer:
        return self._tiers.answer

    @property
    def _data(self) -> Problem:
        return self._choice.source.data

    @property
    def parents(self) -> Names:
        """The variables that are in every accepted set, less those that are `contested`."""
        return self._data.named(self._tiers.parents)

    @property
    def likely_parents(self) -> Names:
        """`parents`, and those whose probability is above ``1 - alpha``, with no guarantee."""
        return self._data.named(self._tiers.likely)

    @property
    def contested(self) -> dict[Hashable, str]:
        """The variables in every accepted set that the shift model contradicts, with the reason.

        It is always empty unless the family is "gaussian" and the test is "auto".
        """
        return {self.variables[j]: doubt.clause for j, doubt in self._tiers.contested.items()}

    @property
    def probabilities(self) -> dict[Hashable, float]:
        """Each variable's chance of being a parent, as in `discover`; none if `screen=None`."""
        shifts = self._tiers.shifts
        return (
            dict(zip(self.variables, shifts.probabilities.tolist(), strict=True)) if shifts else {}
        )

    @property
    def shifted(self) -> Names:
        """The environments that seem to act on the target itself."""
        shifts, data = self._tiers.shifts, (self._tiers.whole or self._choice.source).given
        return tuple(data.environments[e] for e in shifts.shifted) if shifts else ()

    @property
    def set_aside(self) -> tuple[int, ...]:
        """The positions of the gross rows that the shift model left out. The tests use all rows."""
        return tuple(self._tiers.shifts.set_aside.tolist()) if self._tiers.shifts else ()

    @property
    def transformed(self) -> dict[Hashable, str]:
        """The columns of which the shift model took the "logarithm" or the "square root"."""
        return dict(self._tiers.shifts.transformed) if self._tiers.shifts else {}

    @property
    def screen(self) -> Names | None:
        """The variables that `likely_parents` were sought among; None if there is no such tier."""
        return self._data.named(self._tiers.shifts.considered) if self._tiers.shifts else None

    @property
    def undecided(self) -> Names:
        """The variables neither proved in nor out of `parents` when the search stopped."""
        return self._data.named(self._answer.undecided)

    @property
    def exact(self) -> bool:
        """Whether `parents` and `contested` are what testing every set would give."""
        return self._answer.exact

    @property
    def model_rejected(self) -> bool:
        """Whether every set was rejected. There are then no parents."""
        return self._answer.rejected

    @property
    def variables(self) -> Names:
        """All the candidates."""
        return self._data.names

    @property
    def target(self) -> Hashable:
        """The name of `y`, or "y"."""
        return self._data.target

    @property
    def test(self) -> str:
        """The test that ran."""
        return self._answer.model.name

    @property
    def family(self) -> str:
        """The kind of target, as in the option `family`."""
        return self._answer.model.family.name

    @property
    def alpha(self) -> float:
        """The level of the tests."""
        return self._answer.options.alpha

    @property
    def conservative(self) -> bool:
        """Whether the sets were too many to list, so that p-values and intervals are bounds."""
        return not self._answer.detailed.listed

    @property
    def model_pvalue(self) -> float:
        """The p-value of the best set.

        If `conservative`, a lower bound; or an upper bound if the model is rejected.
        """
        return float(self._answer.detailed.pvalues[-1])

    @property
    def pvalues(self) -> dict[Hashable, float]:
        """For each variable, the largest p-value of a set without it.

        All are 1 if the model is rejected: no variable is then shown to be a cause.
        """
        if self.model_rejected:
            return dict.fromkeys(self.variables, 1.0)
        pvalues = self._answer.detailed.pvalues[:-1].tolist()
        return self._marked(zip(self.variables, pvalues, strict=True))

    @property
    def confidence_intervals(self) -> dict[Hashable, Interval]:
        """For each variable, the union of its coefficient's intervals over the accepted sets.

        Each covers with probability at least ``1 - 1.5 * alpha``. For two levels the coefficient
        is the second, in sorted order, against the first. For more, the interval spans all of
        `level_intervals`, and for a multinomial target all of `class_intervals`. Empty if the model
        is rejected or not linear.
        """
        return self._marked((name, _span(ends.values())) for name, ends in self._effects().items())

    @property
    def level_intervals(self) -> dict[Hashable, dict[Hashable, Interval]]:
        """For variables of more than two levels, each level's difference from the average row."""
        levels = dict(zip(self.variables, self._data.levels, strict=True))
        return self._marked(
            (name, _spans(ends, 0))
            for name, ends in self._effects().items()
            if len(levels[name]) > 2
        )

    @property
    def class_intervals(self) -> dict[Hashable, dict[Hashable, Interval]]:
        """For a multinomial target, each variable's effect on each class.

        It is on the log odds of that class against the average class, so no class is a reference.
        For a variable of more than two levels, the keys are ``(level, class)``.
        """
        levels = dict(zip(self.variables, self._data.levels, strict=True))
        effects = self._effects() if self._data.outcome.classes else {}
        return self._marked(
            (name, ends if len(levels[name]) > 2 else _spans(ends, 1))
            for name, ends in effects.items()
        )

    @property
    def accepted_sets(self) -> SetFamily:
        """The accepted sets. If not ``.complete``, those met in the search; ``in`` is exact."""
        answer = self._answer.detailed
        return SetFamily(
            self._data, answer.known(), answer.listed or answer.rejected, answer.accepts
        )

    @property
    def minimal_sets(self) -> SetFamily:
        """The accepted sets that hold no other: up to 1,000, and as far as the budget goes."""
        sets, complete = self._answer.detailed.minimal
        return SetFamily(self._data, sets, complete, sets.__contains__)

    @property
    def parent_groups(self) -> tuple[Names, ...]:
        """Some pairs and triples that each hold at least one parent, beyond `parents`."""
        answer = self._answer.detailed
        return tuple(map(self._data.named, answer.groups)) if answer.found else ()

    def min_parents_among(self, names: Iterable[Hashable]) -> int:
        """How many of these variables are parents, at the least.

        It is the fewest that any accepted set holds, or less if the budget ends first. All such
        statements hold together with probability ``1 - alpha``, however many you ask for.

        Parameters
        ----------
        names : list of column names
            The variables to count among.

        Returns
        -------
        int

        See Also
        --------
        parent_groups : Small groups for which this is at least 1.
        """
        group = frozenset(self._data.positions(names, "min_parents_among"))
        return self._answer.fewest_among(group)

    @property
    def graph(self) -> "nx.DiGraph":
        """Every variable and the target, with an edge from each of `parents`.

        A missing edge does not mean that there is no effect, although tools such as DoWhy read a
        graph in that way.
        """
        from invcausal._report.graphs import list_as_text, parent_graph

        intervals = self.confidence_intervals if self.parents else {}
        several = self._data.named(np.flatnonzero(effect_counts(self._data) > 1))
        chances = zip(self.variables, self._tiers.chances.tolist(), strict=True)
        probabilities = {name: chance for name, chance in chances if not np.isnan(chance)}
        model = self._answer.model
        if not model.linear_gaussian:
            # The shift model is linear, so it cannot speak for what any other model certifies.
            probabilities = {v: p for v, p in probabilities.items() if v not in self.parents}
        finding = headline(self._data, self._tiers)
        graph = parent_graph(
            self.variables,
            self.target,
            parents=self.parents,
            contested=self.contested,
            likely=self.likely_parents,
            undecided=self.undecided,
            intervals={name: ends for name, ends in intervals.items() if name not in several},
            pvalues=self.pvalues if self.parents else {},
            probabilities=probabilities,
            note="" if self.parents and self.exact else finding,
            caveat=caveat(self._tiers) or ORDER_CAVEAT * finding.startswith(AMBIGUOUS),
        )
        if not model.family.additive:
            graph.graph["effect"] = model.family.effect.lower()
        if groups := self.parent_groups:
            graph.graph["parent_groups"] = list_as_text(groups)
        return graph

    def diagnose(self) -> "Diagnosis":
        """Which environments break invariance for the best sets, how, and what to try.

        Returns
        -------
        Diagnosis
            Print it for the remedy that helps most. It is computed once, and then kept.
        """
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> "Diagnosis":
        from invcausal._icp.diagnosis.result import diagnose

        if self._data.gaps is not None:
            raise ValueError(f"Too few rows are complete to diagnose. {advise_on_gaps(self._data)}")
        return diagnose(self._choice, self._answer)

    def plot(self, *, truth: Any = None) -> "Figure":
        """The graph beside a forest plot of the intervals.

        A numeric variable's bar is for a change of one standard deviation, so that the bars can be
        compared. The numbers beside them are in the data's units.

        Parameters
        ----------
        truth : networkx.DiGraph or list of names, optional
            The true graph or parents, to mark edges as found, false or missed.

        Returns
        -------
        matplotlib.figure.Figure

        See Also
        --------
        draw : The graph alone.
        """
        from invcausal._plotting.parents import Effect, plot_with_intervals

        data = self._choice.source.given  # with the spread that the controls explain
        rows: dict[Hashable, Interval | None] = {}
        spreads: dict[Hashable, float] = {}
        for j, (name, intervals) in enumerate(self._effects().items()):
            if j not in self._answer.detailed.used:
                rows[name] = None
                continue
            effects = {
                Effect(name, effect_name(data, j, *key)): intervals[key] for key in intervals
            }
            rows.update(effects.items())
            if not data.levels[j]:
                spreads.update(dict.fromkeys(effects, _spread(data, j)))
        return plot_with_intervals(
            self.graph,
            rows,
            alpha=min(1.5 * self.alpha, 1),
            truth=truth,
            conservative=self.conservative,
            effect=self._answer.model.family.effect,
            spreads=spreads,
        )

    def refit(self, variables: Iterable[Hashable] | None = None) -> Any:
        """The pooled regression on `parents`, or on `variables`, as statsmodels results.

        Its coefficients are causal effects only if no parent is missing from it, and its standard
        errors ignore that the variables were chosen on the same data. The controls, weights and
        dependence of the call apply. Fitted values keep the table's index, and ``predict`` takes a
        table.

        Parameters
        ----------
        variables : list of column names, optional
            The columns to regress on, in place of `parents`.

        Returns
        -------
        statsmodels results
            With ``params``, ``bse``, ``pvalues``, ``conf_int()`` and ``summary()``. Where
            statsmodels lacks the model, they hold only the slopes, with sandwich errors.

        See Also
        --------
        confidence_intervals : Intervals that allow for the choice of variables.
        """
        from invcausal._models.refit.call import refit

        chosen = self.parents if variables is None else variables
        model, positions = self._answer.model, self._data.positions(chosen, "refit")
        if (whole := self._tiers.whole) and (gaps := whole.given.gaps) is not None:
            # A gap in a column that is not fitted costs no row.
            fitted = np.isin(np.arange(len(gaps)), [*positions, len(gaps) - 1])
            model = whole.on(complete_rows(replace(whole.given, gaps=gaps & fitted[:, None])))
        return refit(model, positions)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each variable, in column order.

        Returns
        -------
        pandas.DataFrame
            The columns are ``variable``, ``role`` ("parent", "contested", "likely", "undecided"
            or "other"), ``probability``, ``pvalue``, the interval's ``low`` and ``high``,
            ``conservative``, and the ``reason`` why it is no parent. A figure that the result does
            not have is NaN.
        """
        import pandas as pd

        names, roles = self.variables, list_roles(self._tiers)
        intervals, sets = self.confidence_intervals, self._answer.detailed
        low, high = np.array([intervals.get(name, (np.nan, np.nan)) for name in names]).T
        return pd.DataFrame(
            {
                "variable": list(names),
                "role": [roles.get(j, "other") for j in range(len(names))],
                "probability": self._tiers.chances,
                "pvalue": list(self.pvalues.values()),
                "low": low,
                "high": high,
                "conservative": not self.model_rejected and self.conservative,
                "reason": list_reasons(self._data, self._tiers, sets if sets.found else None),
            }
        )

    def _report(self) -> Report:
        report, shifts = summarise(self._data, self._tiers), self._tiers.shifts
        return report._replace(notes=[*report.notes, *(shifts.notes if shifts else ())])

    def _effects(self) -> dict[Hashable, dict[Any, Interval]]:
        """For each variable, its intervals by `effect_labels`."""
        if self.model_rejected or not self._answer.model.linear:
            return {}
        data = self._data
        ends = by_variable(data, self._answer.detailed.intervals)
        return {
            name: dict(zip(effect_labels(data, j), map(tuple, ends[j].tolist()), strict=True))
            for j, name in enumerate(data.names)
        }

    def _marked(self, items: Iterable[tuple[Hashable, Any]]) -> dict[Hashable, Any]:
        return Conservative(items) if not self.model_rejected and self.conservative else dict(items)


def _spread(data: Problem, variable: int) -> float:
    """A numeric variable's standard deviation; 1 for a constant, whose interval is infinite."""
    column = data.values[data.starts[variable]]
    extent = np.ptp(column)  # the squares of the values themselves might overflow
    return float(extent * np.std(column / extent)) if extent else 1.0


def _span(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def _spans(effects: dict[Any, Interval], part: int) -> dict[Hashable, Interval]:
    """By one part of the effects' labels, the span of their intervals."""
    grouped = defaultdict(list)
    for label, interval in effects.items():
        grouped[label[part]].append(interval)
    return {key: _span(intervals) for key, intervals in grouped.items()}
