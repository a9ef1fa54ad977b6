"""An ICP result in words. It shows what the search found, and starts no other."""

from collections.abc import Hashable, Iterable

import numpy as np

from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Listed
from invcausal._icp.search.tiers import Tiers, too_wide
from invcausal._models.effects import by_variable
from invcausal._report.numbers import format_interval
from invcausal._report.report import Report, format_pvalue

_MOST_ROWS = 15


def headline(data: Problem, answer: Answer) -> str:
    """Which of the four outcomes it is."""
    if answer.rejected:
        return "Model rejected: no set of variables is invariant"
    if not answer.exact:
        return f"Search incomplete: {count(len(answer.undecided), 'variable')} undecided"
    if not answer.certified:
        return "Nothing identifiable: no variable is in every accepted set"
    return f"Parents of {data.target}: {_names(data, answer.certified, 30)}"


def summarise(data: Problem, tiers: Tiers) -> Report:
    """The finding, a table of the variables, and how it was obtained."""
    answer = tiers.answer
    lead, notes = [headline(data, answer) + "."], _notes(data, answer)
    if answer.rejected:
        return Report([*lead, _rejection(data, answer)], [], notes)
    if not answer.exact:
        lead.append(_incomplete(data, answer))
    if tiers.screen_rejected:
        hint = "" if answer.found else " The model itself may not hold; see result.diagnose()."
        lead.append(f"No set within the screen is accepted, so it adds nothing.{hint}")
    return Report(lead + _lesser_findings(data, tiers), _table(data, tiers), notes)


def _names(data: Problem, variables: Iterable[int], most: int = 12) -> str:
    return listing(data.named(variables), most, quote=False)


def _rejection(data: Problem, answer: Answer) -> str:
    advice = "Call result.diagnose() for the likely reason, and for what to try."
    if not isinstance(answer, Listed) or (closest := answer.closest) is None:
        return advice
    return (
        f"The closest set is {{{_names(data, closest)}}}, with a p-value of "
        f"{format_pvalue(answer.pvalues[-1])}. {advice}"
    )


def _incomplete(data: Problem, answer: Answer) -> str:
    proved = f"Certified parents of {data.target}: {_names(data, answer.certified, 30)}. "
    if too_wide(searched := answer.model.data):
        advice = f"No parent can be certified among {len(searched.owners):,} columns; pass fewer."
    else:
        advice = (
            "To go further, raise max_nodes, give a timeout in seconds, or narrow the search "
            "with max_size or screen."
        )
    return (
        f"{proved if answer.certified else ''}Undecided: {_names(data, answer.undecided)}. {advice}"
    )


def _lesser_findings(data: Problem, tiers: Tiers) -> list[str]:
    answer, sentences = tiers.answer, []
    if likely := tiers.likely - answer.certified:
        sentences.append(
            f"Likely parents{' too' if answer.certified else ''}: {_names(data, likely, 30)}. This "
            f"assumes that every parent is among the {count(len(tiers.screen or ()), 'variable')} "
            "that passed the screen."
        )
    if answer.accepts(frozenset()):
        sentences.append(
            f"The empty set is accepted: {data.target} looks the same in all environments, so "
            "they reveal nothing of its causes."
        )
    elif answer.listed and (groups := answer.groups[:3]):
        shown = "; one of ".join("{" + _names(data, group) + "}" for group in groups)
        sentences.append(f"The parents include at least one of {shown}.")
    return sentences


def _roles(tiers: Tiers) -> dict[int, str]:
    kinds: list[tuple[str, Subset]] = [
        ("parent", tiers.answer.certified),
        ("likely", tiers.likely),
        ("undecided", tiers.answer.undecided),
    ]
    roles: dict[int, str] = {}
    for role, variables in kinds:
        roles |= {j: role for j in sorted(variables) if j not in roles}
    return roles


def _table(data: Problem, tiers: Tiers) -> list[list[str]]:
    answer, roles, most = tiers.answer, _roles(tiers), max(len(tiers.likely), _MOST_ROWS)
    if answer.listed:
        others = (
            j for j in np.argsort(answer.pvalues[:-1], kind="stable").tolist() if j not in roles
        )
        shown = [*roles, *others][:most]
        rows = _rows_with_figures(data, answer, roles, shown)
    else:
        shown = list(roles)[:most]
        rows = [["variable", "role"], *([str(data.names[j]), roles[j]] for j in shown)]
    if hidden := len(data.names) - len(shown):
        rows.append([f"({hidden:,} more)", *[""] * (len(rows[0]) - 1)])
    return rows if shown else []


def _rows_with_figures(
    data: Problem, answer: Answer, roles: dict[int, str], shown: list[int]
) -> list[list[str]]:
    coverage = max(100 - 150 * answer.options.alpha, 0)
    rows = [["variable", "role", "p-value", f"{coverage:.6g}% interval"]]
    intervals = by_variable(data, answer.intervals) if answer.model.linear else []
    for j in shown:
        name: Hashable = data.names[j]
        levels, ends = data.levels[j], intervals[j].tolist() if intervals else []
        label = f"{name} = {levels[1]}" if len(levels) == 2 else str(name)
        interval = format_interval(*ends[0]) if len(ends) == 1 else ""
        rows.append([label, roles.get(j, ""), format_pvalue(answer.pvalues[j]), interval])
        if len(ends) > 1 and j in roles:
            rows += [
                [f"{name} = {level}", "", "", format_interval(*own)]
                for level, own in zip(levels[:_MOST_ROWS], ends, strict=False)
            ]
    return [row[: 4 if intervals else 3] for row in rows]


def _notes(data: Problem, answer: Answer) -> list[str]:
    options, model = answer.options, answer.model
    note = (
        f"{count(data.rows, 'row')}, {count(len(data.sizes), 'environment')}, "
        f"{count(len(data.names), 'variable')}; test {model.name!r} at alpha = {options.alpha:g}."
    )
    if answer.listed and not answer.rejected:
        note += (
            f" {count(len(answer.known()), 'set')} accepted, the best with p = "
            f"{format_pvalue(answer.pvalues[-1])}."
        )
    elif not answer.rejected:
        note += (
            " The sets were not listed one by one. Asking for result.pvalues or "
            "result.confidence_intervals computes them, or conservative bounds on them."
        )
    if options.largest(len(data.names)) < len(data.names):
        note += (
            f" Only sets of up to {count(options.max_size or 0, 'variable')} were considered "
            f"(max_size), which assumes that {data.target} has no more parents."
        )
    return [note, *model.family.notes(data)]
