"""An ICP result in words."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from invcausal._budget import Options
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem
from invcausal._icp.search.tiers import Tiers, too_wide
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model
from invcausal._report.numbers import format_interval
from invcausal._report.report import Report, format_pvalue

if TYPE_CHECKING:
    from invcausal._icp.result import ICPResult

_MOST_ROWS = 15


def headline(result: "ICPResult") -> str:
    """Which of the four outcomes it is."""
    if result.model_rejected:
        return "Model rejected: no set of variables is invariant"
    if not result.exact:
        return f"Search incomplete: {count(len(result.undecided), 'variable')} undecided"
    if not result.parents:
        return "Nothing identifiable: no variable is in every accepted set"
    return f"Parents of {result.target}: {_names(result.parents, 30)}"


def summarise(result: "ICPResult", choice: Choice, tiers: Tiers) -> Report:
    """The finding, a table of the variables, and how it was obtained."""
    lead, data, answer = [headline(result) + "."], choice.source.data, tiers.answer
    if result.model_rejected:
        lead += _rejection(result)
    else:
        lead += _incomplete(result, answer.model.data) if not result.exact else []
        if tiers.screen_rejected:
            hint = "" if answer.found else " The model itself may not hold; see result.diagnose()."
            lead.append(f"No set within the screen is accepted, so it adds nothing.{hint}")
        lead += _lesser_findings(result)
    table = [] if result.model_rejected else _table(result, data)
    return Report(
        lead, table, _notes(result, data, answer.options) + _model_notes(choice, answer.model)
    )


def _names(names: Iterable[Hashable], most: int = 12) -> str:
    return listing(names, most, quote=False)


def _rejection(result: "ICPResult") -> list[str]:
    relation = "at most " if result.conservative and result.model_pvalue >= 1e-300 else ""
    diagnosis = result.diagnose()
    return [
        f"{diagnosis.cause} {diagnosis.advice}",
        f"The best set has a p-value of {relation}{format_pvalue(result.model_pvalue)}. See "
        "result.diagnose() for more.",
    ]


def _incomplete(result: "ICPResult", data: Problem) -> list[str]:
    proved = f"Certified parents of {result.target}: {_names(result.parents, 30)}. "
    if too_wide(data):
        advice = f"No parent can be certified among {len(data.values) - 1:,} columns; pass fewer."
    else:
        advice = (
            "To go further, raise max_nodes, give a timeout in seconds, or narrow the search "
            "with max_size or screen."
        )
    return [f"{proved if result.parents else ''}Undecided: {_names(result.undecided)}. {advice}"]


def _lesser_findings(result: "ICPResult") -> list[str]:
    sentences = []
    if likely := [name for name in result.likely_parents if name not in result.parents]:
        sentences.append(
            f"Likely parents{' too' if result.parents else ''}: {_names(likely, 30)}. This assumes "
            f"that every parent is among the {count(len(result.screen or ()), 'variable')} that "
            "passed the screen."
        )
    if frozenset() in result.accepted_sets:
        sentences.append(
            f"The empty set is accepted: {result.target} looks the same in all environments, so "
            "they reveal nothing of its causes."
        )
    elif groups := result.parent_groups[:3]:
        shown = "; one of ".join("{" + _names(group) + "}" for group in groups)
        sentences.append(f"The parents include at least one of {shown}.")
    return sentences


def _table(result: "ICPResult", data: Problem) -> list[list[str]]:
    roles = dict.fromkeys(result.parents, "parent")
    for role, names in (("likely", result.likely_parents), ("undecided", result.undecided)):
        roles |= {name: role for name in names if name not in roles}
    pvalues, intervals = result.pvalues, result.confidence_intervals
    by_level, levels = result.level_intervals, dict(zip(data.names, data.levels, strict=True))
    others = sorted(
        (name for name in result.variables if name not in roles), key=pvalues.__getitem__
    )
    # Without exact figures, the other variables' rows would all say the same.
    most = max(len(result.likely_parents), _MOST_ROWS)
    shown = [*roles, *([] if result.conservative else others)][:most]
    rows = [["variable", "role", "p-value", f"{max(100 - 150 * result.alpha, 0):.6g}% interval"]]
    for name in shown:
        pvalue = format_pvalue(pvalues[name])
        pvalue = f"<= {pvalue}" if result.conservative and pvalues[name] >= 1e-300 else pvalue
        label = f"{name} = {levels[name][1]}" if len(levels[name]) == 2 else str(name)
        interval = "" if name in by_level or not intervals else format_interval(*intervals[name])
        rows.append([label, roles.get(name, ""), pvalue, interval])
        if name in by_level and name in roles:
            rows += [
                [f"{name} = {level}", "", "", format_interval(*ends)]
                for level, ends in list(by_level[name].items())[:_MOST_ROWS]
            ]
    if hidden := len(result.variables) - len(shown):
        rows.append([f"({hidden:,} more)", "", "", ""])
    return [row[: 4 if intervals else 3] for row in rows] if shown else []


def _notes(result: "ICPResult", data: Problem, options: Options) -> list[str]:
    note = (
        f"{count(data.rows, 'row')}, {count(len(data.sizes), 'environment')}, "
        f"{count(len(data.names), 'variable')}; test {result.test!r} at alpha = {result.alpha:g}."
    )
    if result.conservative and not result.model_rejected:
        note += " The sets are too many to list, so p-values and intervals are conservative bounds."
    elif not result.model_rejected:
        note += (
            f" {count(len(result.accepted_sets), 'set')} accepted, the best with p = "
            f"{format_pvalue(result.model_pvalue)}."
        )
    if options.largest(len(data.names)) < len(data.names):
        note += (
            f" Only sets of up to {count(options.max_size or 0, 'variable')} were considered "
            f"(max_size), which assumes that {result.target} has no more parents."
        )
    return [note]


def _model_notes(choice: Choice, test: Model) -> list[str]:
    data, notes = test.data, []
    if choice.adaptive and test is not choice.model:
        notes.append(
            "The spread of the noise depends on the variables, so only the mean was tested."
        )
    if test.family == "binomial":
        event = data.target_levels[1] if data.target_levels else f"{data.values[-1].max():g}"
        notes.append(f"The model is logistic, for the log odds of {data.target} = {event}.")
    if test.family == "poisson":
        notes.append("The model is for the log of the mean count, and allows overdispersion.")
    return notes
