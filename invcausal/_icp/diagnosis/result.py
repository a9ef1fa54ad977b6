"""Why a model was rejected."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from invcausal._data.problem import Problem
from invcausal._icp.diagnosis.checks import Check, check_assumptions
from invcausal._icp.diagnosis.closest_sets import ClosestSets, find_closest_sets
from invcausal._icp.diagnosis.findings import Finding, list_findings
from invcausal._icp.diagnosis.remedies import Remedy, rank_remedies
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.width import narrowed
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model
from invcausal._report.report import Report, Reported, format_pvalue

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 10


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Reported):
    """Where and how invariance fails for the best sets. Print it for a summary.

    Several remedies are tried on the data, such as leaving out an environment or adding splines,
    and the one that helps most comes first. A result after such a remedy is exploratory.

    Attributes
    ----------
    cause, advice : str
        What seems to be wrong, and what to try about it.
    environment, kind, variable
        The environment that differs most; whether in "level", "slope" or "spread"; whose slope.
    remedies, table, checks : pandas.DataFrame
        The remedies tried; each environment against the rest; checks of the model's assumptions.

    See Also
    --------
    ICPResult.diagnose : Makes this diagnosis.

    Examples
    --------
    >>> from invcausal import icp, simulate
    >>> data = simulate.random_data(8, environments=10, rows=500, rng=0)
    >>> diagnosis = icp(data.X, data.y + 0.5 * (data.env == 3), data.env).diagnose()
    >>> diagnosis.environment, diagnosis.kind
    (3, 'level')
    """

    _model: Model
    _data: Problem
    _closest: ClosestSets
    _checks: dict[str, Check]
    _remedies: list[Remedy]
    _worst: int | None
    _findings: list[Finding]

    @property
    def cause(self) -> str:
        """What the remedy that helps most is for, and how much it helps."""
        return self._findings[0].what

    @property
    def advice(self) -> str:
        """What to try about it."""
        return self._findings[0].advice

    @property
    def environment(self) -> Hashable | None:
        """The environment that breaks invariance most, if any does."""
        return None if self._worst is None else self._data.environments[self._worst]

    @property
    def kind(self) -> str | None:
        """How it does: "level", "slope" or "spread"."""
        return (
            None
            if self._worst is None
            else str(self._closest.comparisons[0].kind[self._worst]) or None
        )

    @property
    def variable(self) -> Hashable | None:
        """Whose slope differs, if `kind` is "slope"."""
        if self.kind != "slope":
            return None
        return self._data.names[self._closest.comparisons[0].variable[self._worst]]

    @property
    def rescued(self) -> bool:
        """Whether some set is accepted once `environment` is left out."""
        return self._closest.rescuer is not None

    @property
    def without(self) -> dict[Hashable, float]:
        """The best p-value found without each of up to twelve suspect environments."""
        return {self._data.environments[e]: fit.pvalue for e, fit in self._closest.without.items()}

    @property
    def remedies(self) -> pd.DataFrame:
        """The remedies tried, best first: the share of the misfit removed, and the p-value then."""
        table = pd.DataFrame(self._remedies, columns=list(Remedy._fields))
        return table.set_index("name").rename_axis(None)[["removed", "pvalue"]]

    @property
    def sets(self) -> dict[tuple[Hashable, ...], float]:
        """The sets examined, with their p-values. The summary and the plot show the first."""
        return {self._data.named(subset): p for subset, p in self._closest.sets.items()}

    @property
    def table(self) -> pd.DataFrame:
        """For each set, each environment against the rest, the most different first."""
        data, parts = self._data, []
        for names, found in zip(self.sets, self._closest.comparisons, strict=True):
            level_p, slope_p, spread_p = np.exp(found.log_pvalues)
            columns = {
                "set": [names] * len(data.sizes),
                "environment": pd.Series(data.environments, dtype=object),
                "rows": data.sizes,
                "kind": found.kind,
                "level": found.level,
                "level_pvalue": level_p,
                "variable": pd.Series(
                    [(*data.names, None)[j] for j in found.variable], dtype=object
                ),
                "slope": found.slope,
                "slope_pvalue": slope_p,
                "spread": found.spread,
                "spread_pvalue": spread_p,
            }
            parts.append(pd.DataFrame(columns).iloc[found.strength.argsort(kind="stable")])
        return pd.concat(parts, ignore_index=True)

    @property
    def checks(self) -> pd.DataFrame:
        """Nonlinearity, interaction, heteroscedasticity, autocorrelation and near-identities."""
        names = (*self._data.names, self._data.target)
        table = pd.DataFrame(list(self._checks.values()), index=list(self._checks))
        return table.assign(variables=[tuple(names[j] for j in own) for own in table["variables"]])

    def to_frame(self) -> pd.DataFrame:
        """One row for each variable, in column order.

        Returns
        -------
        pandas.DataFrame
            ``in_set`` says whether the first of `sets` holds the variable. If so, ``environment``
            is where its slope differs most, by ``slope`` and with ``slope_pvalue``. The other
            columns say whether a flagged check names it.
        """
        data, chosen = self._data, sorted(next(iter(self._closest.sets)))
        slopes, log_pvalues = self._closest.comparisons[0].by_variable
        most, places = log_pvalues.argmin(axis=1), np.arange(len(chosen))
        differences = pd.DataFrame(
            {
                "environment": pd.Series([data.environments[e] for e in most], dtype=object),
                "slope": slopes[places, most],
                "slope_pvalue": np.exp(log_pvalues[places, most]),
            }
        ).set_axis(chosen)
        positions = np.arange(len(data.names))
        flags = {
            name.replace("-", "_"): np.isin(positions, check.variables) & check.flagged
            for name, check in self._checks.items()
            if name != "autocorrelation"
        }
        table = pd.DataFrame({"variable": list(data.names), "in_set": np.isin(positions, chosen)})
        return table.join(differences).assign(**flags)

    def plot(self) -> "Figure":
        """The first set's residuals by environment, and against `variable` if its slope differs.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from invcausal._plotting.residuals import plot_residuals

        data, subset = self._data, next(iter(self._closest.sets))
        residuals, variance = self._model.residuals(sorted(subset))
        residuals = self._model.family.comparable(residuals, variance)
        against = None
        if self.variable is not None and not data.levels[j := data.names.index(self.variable)]:
            against = self.variable, data.values[data.starts[j]]
        return plot_residuals(
            residuals / (residuals.std() or 1),
            data.edges,
            data.environments,
            title=f"{self._closest.comparisons[0].subject} given {_set_text(data.named(subset))}",
            flagged=[bool(kind) for kind in self._closest.comparisons[0].kind],
            worst=self._worst,
            against=against,
        )

    def _report(self) -> Report:
        lead = [f"{finding.what} {finding.advice}".strip() for finding in self._findings]
        environments = len(self._data.sizes)
        rows = [["environment", "rows", "level", "slope", "spread", "differs in"]]
        for row in self.table.head(min(environments, _MOST_ROWS)).to_dict("records"):
            slope = "" if row["variable"] is None else f"{row['variable']} "
            cells = [
                _effect("{:+.2f}", row["level"], row["level_pvalue"]),
                slope + _effect("{:+.2g}", row["slope"], row["slope_pvalue"]),
                _effect("x{:.2f}", row["spread"], row["spread_pvalue"]),
            ]
            rows.append([str(row["environment"]), f"{row['rows']:,}", *cells, row["kind"]])
        if environments > _MOST_ROWS:
            rows.append([f"({environments - _MOST_ROWS:,} more)", *[""] * 5])
        names, pvalue = next(iter(self.sets.items()))
        unit, subject = self._model.family.unit, self._closest.comparisons[0].subject
        about = f" in {subject}" if self._data.outcome.classes else ""
        note = (
            f"Each environment against the rest{about}, given {_set_text(names)} (p-value "
            f"{format_pvalue(pvalue)}), with p-values in brackets. Level is in {unit}; slope is "
            "for the variable that differs most; spread is a ratio of standard deviations."
        )
        return Report(lead, rows, [note])


def diagnose(choice: Choice, answer: Answer) -> Diagnosis:
    """Examine the sets that come closest to invariance under the test that ran."""
    model, source = narrowed(choice)[0]
    closest = find_closest_sets(model, answer.options, not answer.found)
    # With no set near invariance, the best one may lack the very variable that is at fault.
    lost = closest.rejected and closest.rescuer is None
    checked = closest.pool if lost else next(iter(closest.sets))
    checks = check_assumptions(model, source, sorted(checked))
    found, worst = closest.comparisons[0], closest.rescuer
    if worst is None and any(found.kind):
        worst = int(found.strength.argmin())
    remedies = rank_remedies(model, source, closest, checks, answer.options)
    findings = list_findings(model, closest, checks, remedies, worst)
    return Diagnosis(model, source.data, closest, checks, remedies, worst, findings)


def _set_text(names: tuple[Hashable, ...]) -> str:
    return "{" + ", ".join(map(str, names)) + "}" if names else "no variable"


def _effect(template: str, effect: float, pvalue: float) -> str:
    if np.isnan(effect):
        return "" if pvalue == 1 else f"({format_pvalue(pvalue)})"
    return f"{template.format(effect)} ({format_pvalue(pvalue)})"
