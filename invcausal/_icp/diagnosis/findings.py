"""A diagnosis in sentences, the main cause first."""

from typing import NamedTuple

import numpy as np

from invcausal._data.messages import listing
from invcausal._icp.diagnosis.checks import Check
from invcausal._icp.diagnosis.closest_sets import ClosestSets
from invcausal._models.protocol import Model
from invcausal._report.report import format_pvalue

# From here, dependence between rows outweighs whatever else the tests seem to show.
_STRONG_AUTOCORRELATION = 0.3


class Finding(NamedTuple):
    what: str
    advice: str


def list_findings(
    model: Model, closest: ClosestSets, checks: dict[str, Check], worst: int | None
) -> list[Finding]:
    """What is wrong. Never empty."""
    flagged = {name: _from_check(model, name, c) for name, c in checks.items() if c.flagged}
    if not model.sees_spread:
        flagged.pop("heteroscedasticity", None)
    if not closest.rejected:
        return [Finding("The model is not rejected.", ""), *flagged.values()]
    findings = []
    if (
        abs(checks["autocorrelation"].effect) > _STRONG_AUTOCORRELATION
        and "autocorrelation" in flagged
    ):
        findings.append(flagged.pop("autocorrelation"))
    difference = _from_environments(model, closest, worst)
    if closest.rescuer is None and "nonlinearity" in flagged:
        findings.append(flagged.pop("nonlinearity"))
    return [*findings, difference, *flagged.values()]


def _from_environments(model: Model, closest: ClosestSets, worst: int | None) -> Finding:
    data, found = model.data, closest.comparisons[0]
    if worst is None:
        advice = model.caveat or "Small differences may add up over the environments."
        return Finding("No single environment differs significantly from the rest.", advice)
    label, kind = data.environments[worst], found.kind[worst]
    if kind == "slope":
        size = "" if np.isnan(found.slope[worst]) else f", by {found.slope[worst]:+.2g}"
        how = f"the effect of {data.names[found.variable[worst]]} differs{size}"
    elif kind == "spread":
        how = f"the spread of {data.target} is {found.spread[worst]:.2f} times that of the rest"
    elif kind == "level":
        how = f"the level of {data.target} differs by {found.level[worst]:+.2f} {model.family.unit}"
    else:
        how = "no one difference stands out"
    if closest.rescuer is not None:
        return Finding(
            f"Environment {label} breaks invariance: {how}. Without it the model is accepted "
            f"(p = {format_pvalue(closest.without[worst])}).",
            f"Ask whether it acts on {data.target} directly, and if so leave it out. A result "
            "after dropping an environment chosen this way is exploratory.",
        )
    others = sum(map(bool, found.kind)) - 1
    what = f"Environment {label} differs most: {how}."
    if others and len(data.sizes) > 2:
        what += (
            f" {others:,} of the other {len(data.sizes) - 1:,} differ too."
            if others > 1
            else " One other differs too."
        )
    if closest.without:
        what += " Leaving out one environment was not found to help."
    if kind == "spread":
        return Finding(what, "If only the mean needs to be invariant, try the default test.")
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
            "Aggregate or thin the rows, or add lagged values to X.",
        )
    if name == "near-identity":
        return Finding(
            f"There is a near-identity among {names} (R-squared {check.effect:.3f}).",
            "Drop a column that is derived from the others.",
        )
    y = data.y
    counts = model.family.additive and y.min() >= 0 and not (y % 1).any()
    alternative = ", or family='poisson' if these are counts." if counts else ", or transform it."
    if name == "nonlinearity":
        return Finding(
            f"The effect of {names} is nonlinear: a curve explains {check.effect:.0%} of the "
            "residual variance.",
            f"Try test='nonlinear'{alternative}",
        )
    return Finding(
        f"The spread of the noise depends on {names}.", f"Try the default test{alternative}"
    )
