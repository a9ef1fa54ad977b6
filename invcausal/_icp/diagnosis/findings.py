"""A diagnosis in sentences, the remedy that helps most first."""

from typing import NamedTuple

import numpy as np

from invcausal._data.messages import listing
from invcausal._icp.diagnosis.checks import Check
from invcausal._icp.diagnosis.closest_sets import ClosestSets
from invcausal._icp.diagnosis.remedies import Remedy, thinning_step
from invcausal._models.protocol import Model
from invcausal._report.report import format_pvalue

# A remedy is advised if it removes this share of the misfit, and is among the best few.
_LEAST_REMOVED, _MOST_ADVISED = 0.1, 3
# The check that describes what a remedy is for.
_CHECK_OF = {"curves": "nonlinearity", "products": "interaction", "thinning": "autocorrelation"}


class Finding(NamedTuple):
    what: str
    advice: str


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
