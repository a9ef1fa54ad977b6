"""An ICP result in words. It shows what the search found, and starts no other."""

from collections.abc import Iterable

import numpy as np

from invcausal._data.gaps import advise_on_gaps
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, members
from invcausal._icp.row_order import AMBIGUOUS, differs_plainly, explain_ambiguity, hangs_on_order
from invcausal._icp.search.answer import Answer, Listed
from invcausal._icp.search.ranking import too_wide
from invcausal._icp.tiers import Tiers
from invcausal._models.effects import by_variable, effect_labels, effect_name
from invcausal._report.report import (
    UNUSED,
    Report,
    format_interval,
    format_probability,
    format_pvalue,
)

_MOST_ROWS = 15


def headline(data: Problem, tiers: Tiers) -> str:
    """Which of the four outcomes it is; after a warning, if the order of the rows decided that."""
    if tiers.obstacle:
        return f"Nothing can be certified: {tiers.obstacle}"
    outcome = _outcome(data, tiers)
    return f"{AMBIGUOUS} {outcome}" if hangs_on_order(tiers.answer) else outcome


def caveat(tiers: Tiers) -> str:
    """What keeps the search from a full answer, in a few words."""
    if tiers.obstacle:
        return "gaps allow no test"
    return (
        "model rejected"
        if tiers.answer.rejected
        else ""
        if tiers.answer.exact
        else "search incomplete"
    )


def _outcome(data: Problem, tiers: Tiers) -> str:
    answer = tiers.answer
    if answer.rejected:
        return "Model rejected: no set of variables is invariant"
    if not answer.exact:
        return f"Search incomplete: {count(len(answer.undecided), 'variable')} undecided"
    if not tiers.parents:
        other = " uncontested" if tiers.contested else ""
        return f"Nothing identifiable: no{other} variable is in every accepted set"
    return f"Parents of {data.target}: {_names(data, tiers.parents, 30)}"


def summarise(data: Problem, tiers: Tiers) -> Report:
    """The finding, a table of the variables, and how it was obtained."""
    answer = tiers.answer
    lead = [headline(data, tiers) + "."]
    if lead[0].startswith(AMBIGUOUS):
        lead.append(explain_ambiguity(answer.model.given, "the answer may then be another"))
    if tiers.whole and (advice := advise_on_gaps(tiers.whole.given)):
        lead.append(f"Gaps cost the tests most rows of some environment. {advice}")
    if not answer.exact and not tiers.obstacle:
        lead.append(_incomplete(data, tiers))
    lead += _from_shifts(tiers.whole.given if tiers.whole else data, tiers)
    if tiers.obstacle:
        return Report(lead, _table(data, tiers), list(data.notes))
    lead += (
        [_rejection(data, answer)]
        if answer.rejected
        else _from_sets(data, answer, tiers.whole is not None)
    )
    return Report(lead, _table(data, tiers), _notes(data, answer))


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


def _incomplete(data: Problem, tiers: Tiers) -> str:
    answer = tiers.answer
    proved = f"Certified parents of {data.target}: {_names(data, tiers.parents, 30)}. "
    if too_wide(searched := answer.model.data):
        advice = f"No parent can be certified among {len(searched.owners):,} columns; pass fewer."
    else:
        advice = (
            "To go further, raise max_nodes, give a timeout in seconds, or narrow the search "
            "with max_size."
        )
    return f"{proved if tiers.parents else ''}Undecided: {_names(data, answer.undecided)}. {advice}"


def _from_shifts(data: Problem, tiers: Tiers) -> list[str]:
    sentences = [
        f"Contested: {data.names[j]} is in every accepted set, but {doubt.clause}."
        for j, doubt in tiers.contested.items()
    ]
    if tiers.shifts and (alone := members(np.isnan(tiers.chances))):
        chances = [format_probability(tiers.shifts.probabilities[j]) for j in sorted(alone)]
        sentences += [
            f"Certified by the tests alone, which assume no hidden cause: {_names(data, alone)}. "
            f"The shift model allows for one, and gives {listing(chances, 12, quote=False)}."
        ] * tiers.answer.model.family.additive
    if likely := tiers.likely - tiers.parents:
        sentences.append(
            f"Likely parents{' too' if tiers.parents else ''}: {_names(data, likely, 30)}. These "
            "need the fewest changes of mechanism to explain the data, which is no guarantee."
        )
    if tiers.shifts and (shifted := [data.environments[e] for e in tiers.shifts.shifted]):
        sentences.append(
            f"The mechanism of {data.target} itself seems to change in "
            f"{count(len(shifted), 'environment')}: {listing(shifted, 12, quote=False)}."
        )
    return sentences


def _from_sets(data: Problem, answer: Answer, gaps: bool) -> list[str]:
    sentences = []
    if gaps and answer.accepts(frozenset()):
        sentences.append(
            f"The empty set is accepted: the complete rows show no change in {data.target}."
        )
    elif answer.accepts(frozenset()) and differs_plainly(answer):
        sentences.append(
            f"The empty set is accepted: {data.target} differs between environments, but by no "
            "more than dependent rows could by chance."
        )
    elif answer.accepts(frozenset()):
        sentences.append(
            f"The empty set is accepted: {data.target} looks the same in all environments, so "
            "the test can certify none of its causes."
        )
    elif answer.listed and (groups := answer.groups[:3]):
        shown = "; one of ".join("{" + _names(data, group) + "}" for group in groups)
        sentences.append(f"The parents include at least one of {shown}.")
    return sentences


def list_roles(tiers: Tiers) -> dict[int, str]:
    """The variables that have a role, the surest first."""
    kinds: list[tuple[str, Subset]] = [
        ("parent", tiers.parents),
        ("contested", frozenset(tiers.contested)),
        ("likely", tiers.likely),
        ("undecided", tiers.answer.undecided),
    ]
    roles: dict[int, str] = {}
    for role, variables in kinds:
        roles |= {j: role for j in sorted(variables) if j not in roles}
    return roles


def list_reasons(data: Problem, tiers: Tiers, listed: Answer | None) -> list[str]:
    """For each variable, in a few words, why it is no parent. `listed` has the sets, if any has."""
    answer, shifts, chances = tiers.answer, tiers.shifts, tiers.chances
    groups = {j: group for group in (listed.groups[::-1] if listed else ()) for j in group}

    def reason(j: int) -> str:
        if j in tiers.parents:
            return ""
        if j in tiers.contested:
            return tiers.contested[j].brief
        if shifts and not answer.found and j not in tiers.likely | answer.undecided:
            return shifts.doubts[j].brief if j in shifts.doubts else "not probable enough"
        if tiers.obstacle or answer.rejected or j in answer.undecided:
            return caveat(tiers)
        if listed and j not in listed.used and not chances[j] >= 0.5:
            return UNUSED
        if j in groups:
            return f"may be {listing(data.named(groups[j] - {j}), quote=False)} instead"
        return "a set without it is accepted"

    return list(map(reason, range(len(data.names))))


def _table(data: Problem, tiers: Tiers) -> list[list[str]]:
    answer, roles, most = tiers.answer, list_roles(tiers), max(len(tiers.likely), _MOST_ROWS)
    figures, chances = answer.listed and not answer.rejected, tiers.chances
    pvalues = answer.pvalues[:-1] if figures else np.ones(len(data.names))
    others = np.lexsort([-chances.round(2), pvalues]).tolist()
    others = [j for j in others if j not in roles and (figures or chances[j] > 0.1)]
    shown = [*roles, *others][:most]
    reasons = list_reasons(data, tiers, answer if figures else None)
    header = ["variable", "role", *["probability"] * bool(tiers.shifts), *_headers(answer, figures)]
    rows = [[*header, "why not certified"]]
    for j in shown:
        name, levels = data.names[j], data.levels[j]
        label = f"{name} = {levels[1]}" if len(levels) == 2 and figures else str(name)
        chance = "" if np.isnan(chances[j]) else format_probability(chances[j])
        start = [label, roles.get(j, ""), *[chance] * bool(tiers.shifts)]
        first, *rest = _rows_with_figures(data, answer, j, start) if figures else [start]
        rows += [[*first, reasons[j]], *([*row, ""] for row in rest)]
    if hidden := len(data.names) - len(shown):
        rows.append([f"({hidden:,} more)", *[""] * len(header)])
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    return rows if shown else []


def _headers(answer: Answer, figures: bool) -> list[str]:
    coverage = max(100 - 150 * answer.options.alpha, 0)
    return ["p-value", f"{coverage:.6g}% interval"][: figures * (1 + answer.model.linear)]


def _rows_with_figures(data: Problem, answer: Answer, j: int, start: list[str]) -> list[list[str]]:
    """A variable's row, and one for each of its effects if it has several and a role."""
    row = [*start, format_pvalue(answer.pvalues[j])]
    if not answer.model.linear:
        return [row]
    if j not in answer.used:
        return [[*row, ""]]
    ends = by_variable(data, answer.intervals)[j].tolist()
    if len(ends) == 1:
        return [[*row, format_interval(*ends[0])]]
    effects = zip(effect_labels(data, j)[: _MOST_ROWS if start[1] else 0], ends, strict=False)
    blank = [""] * (len(row) - 1)
    return [
        [*row, ""],
        *(
            [effect_name(data, j, *key), *blank, format_interval(*interval)]
            for key, interval in effects
        ),
    ]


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
    return [note, *model.data.notes, *model.family.notes(data)]
