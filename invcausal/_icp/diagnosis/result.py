"""Why a model was rejected: the `Diagnosis`, how it is made, and its findings in sentences."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from invcausal._data.messages import listing
from invcausal._data.problem import Problem
from invcausal._icp.diagnosis.checks import Check, check_assumptions
from invcausal._icp.diagnosis.closest_sets import ClosestSets, find_closest_sets
from invcausal._icp.diagnosis.remedies import Remedy, rank_remedies, thinning_step
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.ranking import narrowed
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model
from invcausal._report.report import Report, Reported, format_pvalue

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 10


class Finding(NamedTuple):
    what: str
    advice: str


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
        return table.assign(
            variables=[tuple(names[j] for j in involved) for involved in table["variables"]]
        )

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
        from invcausal._plotting.charts import plot_residuals

        data, subset = self._data, next(iter(self._closest.sets))
        residuals, variance = self._model.residuals(sorted(subset))
        residuals = self._model.family.comparable(residuals, variance)
        against, found = None, self._closest.comparisons[0]
        if self.variable is not None and not data.levels[j := data.names.index(self.variable)]:
            against = self.variable, data.values[data.starts[j]]
        return plot_residuals(
            residuals / (residuals.std() or 1),
            data.edges,
            data.environments,
            title=self._finding(),
            subtitle=f"{found.subject} given {_set_text(data.named(subset))}",
            flagged=[bool(kind) for kind in found.kind],
            worst=self._worst,
            against=against,
        )

    def _finding(self) -> str:
        """What the residuals show, in one line."""
        if differing := sum(map(bool, self._closest.comparisons[0].kind)):
            most = "" if differing == 1 else " most"
            return f"Environment {self.environment} differs{most}, in its {self.kind or 'law'}"
        return "No environment stands out"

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


# --------------------------------------------------------------------------------------------------
# A diagnosis in sentences, the remedy that helps most first.
# --------------------------------------------------------------------------------------------------

# A remedy is advised if it removes this share of the misfit, and is among the best few.
_LEAST_REMOVED, _MOST_ADVISED = 0.1, 3
# The check that describes what a remedy is for.
_CHECK_OF = {"curves": "nonlinearity", "products": "interaction", "thinning": "autocorrelation"}


def list_findings(
    model: Model,
    closest: ClosestSets,
    checks: dict[str, Check],
    remedies: list[Remedy],
    worst: int | None,
) -> list[Finding]:
    """The remedies that help, best first, and then what else was seen. Never empty."""
    flagged = {name: _from_check(model, name, c) for name, c in checks.items() if c.flagged}
    if not model.sees_spread:
        flagged.pop("heteroscedasticity", None)
    if not closest.rejected:
        return [Finding("The model is not rejected.", ""), *flagged.values()]
    # Beside one that gets the model accepted, a remedy that does not is only a distraction.
    least = 1 if any(remedy.removed == 1 for remedy in remedies) else _LEAST_REMOVED
    advised = [remedy for remedy in remedies if remedy.removed >= least][:_MOST_ADVISED]
    findings = [_from_remedy(model, closest, checks, remedy) for remedy in advised]
    if not any(remedy.name == "leave out" for remedy in advised):
        findings.append(_from_environments(model, closest, worst))
    for remedy in remedies:
        name = _CHECK_OF.get(remedy.name, "")
        if name in flagged and remedy in advised:
            del flagged[name]
        elif name in flagged and remedy.removed < least:
            outcome = "help" if remedy.removed < _LEAST_REMOVED else "be enough"
            advice = f"Allowing for that was not found to {outcome}."
            flagged[name] = flagged[name]._replace(advice=advice)
    return [*findings, *flagged.values()]


def _from_remedy(
    model: Model, closest: ClosestSets, checks: dict[str, Check], remedy: Remedy
) -> Finding:
    """What the remedy is for, what it did, and how to apply it."""
    data, target = model.data, model.data.target
    if remedy.name in _CHECK_OF:
        name = _CHECK_OF[remedy.name]
        what, advice = _from_check(model, name, checks[name])
    elif remedy.name == "leave out":
        assert closest.suspect is not None
        label, how = data.environments[closest.suspect], _how(model, closest, closest.suspect)
        verb = "breaks invariance" if remedy.removed == 1 else "differs most"
        what = f"Environment {label} {verb}: {how}."
        advice = (
            f"Ask whether it acts on {target} directly, and if so leave it out. A result after "
            "dropping an environment chosen this way is exploratory."
        )
    else:
        what, advice = {
            "trend": (
                f"The level of {target} follows a trend across the environments "
                f"{listing(data.environments, 3, quote=False)}.",
                "Add the environment to X as a number, such as the time or the dose.",
            ),
            "free levels": (
                f"The level of {target} differs between the environments, as it does when they "
                "act on it directly or through a cause that X lacks.",
                "Add what differs between them to X, or compare only those that you know spare "
                f"{target}. Or pass env among the controls, to compare slopes alone.",
            ),
            "logarithm": (
                f"The effects on {target} are more alike as ratios than as differences.",
                f"Take the logarithm of {target}.",
            ),
            "default test": (
                f"This test asks more than that the mean of {target} be invariant.",
                "If only the mean needs to be, try the default test.",
            ),
        }[remedy.name]
    doing = {
        "leave out": "Without it",
        "trend": "With that trend",
        "free levels": "With a level for each",
        "curves": "With splines",
        "products": "With their products",
        "logarithm": "On the log scale",
        "thinning": f"With one row in {thinning_step(checks['autocorrelation'])}",
        "default test": "With the default test",
    }[remedy.name]
    pvalue = f"p-value {format_pvalue(remedy.pvalue)}"
    if remedy.removed == 1:
        return Finding(f"{what} {doing} the model is accepted ({pvalue}).", advice)
    share = min(remedy.removed, 0.99)  # lest it be rounded to all
    outcome = f"{share:.0%} of the misfit goes, but the model is still rejected ({pvalue})"
    return Finding(f"{what} {doing}, {outcome}.", advice)


def _how(model: Model, closest: ClosestSets, worst: int) -> str:
    """How one environment differs from the rest."""
    data, found = model.data, closest.comparisons[0]
    kind = found.kind[worst]
    if kind == "slope":
        size = "" if np.isnan(found.slope[worst]) else f", by {found.slope[worst]:+.2g}"
        on = f" on {found.subject}" if data.outcome.classes else ""
        how = f"the effect of {data.names[found.variable[worst]]}{on} differs{size}"
    elif kind == "spread":
        how = f"the spread of {data.target} is {found.spread[worst]:.2f} times that of the rest"
    elif kind == "level":
        how = (
            f"the level of {found.subject} differs by {found.level[worst]:+.2f} {model.family.unit}"
        )
    else:
        how = "no one difference stands out"
    return how


def _from_environments(model: Model, closest: ClosestSets, worst: int | None) -> Finding:
    data, found = model.data, closest.comparisons[0]
    if worst is None:
        advice = model.caveat or "Small differences may add up over the environments."
        return Finding("No single environment differs significantly from the rest.", advice)
    others = sum(map(bool, found.kind)) - 1
    what = f"Environment {data.environments[worst]} differs most: {_how(model, closest, worst)}."
    if others > 0 and len(data.sizes) > 2:
        what += (
            f" {others:,} of the other {len(data.sizes) - 1:,} differ too."
            if others > 1
            else " One other differs too."
        )
    return Finding(
        what,
        f"A cause of {data.target} may be missing from X, or the environments may act on it "
        "directly: add what differs between them, or compare only those that you know spare it.",
    )


def _from_check(model: Model, name: str, check: Check) -> Finding:
    data = model.data
    names = listing([(*data.names, data.target)[j] for j in check.variables], quote=False)
    if name == "autocorrelation":
        return Finding(
            f"The residuals have an autocorrelation of {check.effect:.2f} between neighbouring "
            "rows, and the tests need independent rows.",
            "Pass cluster or time to allow for that, or add lagged values to X.",
        )
    if name == "near-identity":
        return Finding(
            f"There is a near-identity among {names} (R-squared {check.effect:.3f}).",
            "Drop a column that is derived from the others.",
        )
    if name == "interaction":
        return Finding(
            f"The effects of {names} interact: a product of two explains {_share(check)} of the "
            "residual variance.",
            "Add the product of each two of them to X.",
        )
    y = model.given.y
    counts = model.family.additive and y.min() >= 0 and not (y % 1).any()
    alternative = ", or family='poisson' if these are counts." if counts else ", or transform it."
    if name == "nonlinearity":
        return Finding(
            f"The effect of {names} is nonlinear: a curve explains {_share(check)} of the "
            "residual variance.",
            f"Try test='nonlinear'{alternative}",
        )
    return Finding(
        f"The spread of the noise depends on {names}.", f"Try the default test{alternative}"
    )


def _share(check: Check) -> str:
    return f"{check.effect:.0%}" if check.effect >= 0.01 else "under 1%"
