"""A whole graph, from ICP on each variable in turn."""

from dataclasses import replace
from typing import Any

import networkx as nx

from invcausal._budget import Options
from invcausal._data.columns import MissingValuesError
from invcausal._data.degeneracy import NoNoiseError
from invcausal._data.gaps import advise_on_gaps, complete_rows, impute
from invcausal._data.messages import listing, warn
from invcausal._data.moments import Moments, compute_moments, select_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import members
from invcausal._discover.graph import CausalGraph
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.enumeration import MOST_SETS
from invcausal._icp.search.ranking import MOST_COLUMNS, too_wide
from invcausal._icp.search.solver import check_and_narrow, search_all
from invcausal._icp.tiers import selection_bias
from invcausal._models.choice import TestOption, choose_model
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.score import ACTED_ON

_BUDGETS = 10


def certified_graph(
    system: Problem, knowledge: Knowledge, test: TestOption, rng: Any, options: Options
) -> CausalGraph:
    """Each variable is searched in the environments that are not known to act on it."""
    if too_wide(system):
        raise ValueError(
            f"evidence='certified' takes up to {MOST_COLUMNS} columns, fewer with very many "
            f"environments; X has {len(system.values):,}."
        )
    alpha, notes = options.alpha, system.notes
    if system.gaps is not None:
        rule = "Certifying uses only the complete rows, and skips a column that the gaps follow."
        warn(note := f"{rule} {advise_on_gaps(system)}".strip())
        system, notes = impute(system).data, (*notes, note)
    plans = _plan(system, knowledge)
    searches = max(sum(map(len, plans)), 1)
    options, moments = replace(options, alpha=options.alpha / searches), compute_moments(system)
    if 1 << len(system.names) > MOST_SETS:
        # Past enumeration, a few searches can use up any budget, so they share one.
        options = replace(options, default_work=options.default_work * min(_BUDGETS / searches, 1))

    graph = CausalGraph()
    graph.add_nodes_from(system.names)
    for j, (name, plan) in enumerate(zip(system.names, plans, strict=True)):
        answers = [
            a for kept in plan if (a := _explain(system, moments, j, kept, test, rng, options))
        ]
        # Dividing alpha must not let a model pass that icp alone would reject.
        fitting = [a for a in answers if not (a.rejected or (a.listed and a.pvalues[-1] <= alpha))]
        status = _status(fitting) if fitting else "rejected" if answers else "skipped"
        graph.nodes[name].update(status=status, rejected=status == "rejected")
        for answer in fitting:
            for parent in sorted(answer.certified):
                cause = answer.model.data.names[parent]
                pvalue = float(answer.pvalues[parent]) * searches if answer.listed else float(alpha)
                known = graph.get_edge_data(cause, name, {"pvalue": 1.0})["pvalue"]
                graph.add_edge(cause, name, pvalue=min(pvalue, known))
    return _annotated(graph, notes)


def _plan(system: Problem, knowledge: Knowledge) -> list[list[list[int]]]:
    """For each variable, the groups of environments to search it in."""
    base, acted_on = knowledge.baseline, map(members, knowledge.roles == ACTED_ON)
    plans: list[list[list[int]]] = []
    for width, barred in zip(system.widths, acted_on, strict=True):
        kept = [e for e in range(len(system.sizes)) if e not in barred]
        if width > 1 or len(kept) < 2 or base in barred:
            plans.append([])
        else:
            plans.append([kept] if base is None else [sorted([base, e]) for e in kept if e != base])
    return plans


def _explain(
    system: Problem,
    moments: Moments,
    j: int,
    kept: list[int],
    test: TestOption,
    rng: Any,
    options: Options,
) -> Answer | None:
    """One search, or None if the variable has no noise here, or no fair sample of complete rows."""
    data, columns = system.keep_environments(kept).with_target(j)
    # What the controls take from the columns depends on which environments are kept.
    known = select_moments(moments, columns, kept) if data.controls is None else None
    if data.gaps is not None:
        if selection_bias(data, data, ()):
            return None
        try:
            data, known = complete_rows(data), None
        except MissingValuesError:
            return None
    choice = choose_model(data, test, "auto", rng, known)
    try:
        return search_all(choice, *check_and_narrow(choice), options, options.budget())
    except NoNoiseError:
        return None


def _status(answers: list[Answer]) -> str:
    if not all(answer.exact for answer in answers):
        return "incomplete"
    return (
        "parents found" if any(answer.certified for answer in answers) else "nothing identifiable"
    )


def _annotated(graph: CausalGraph, of_rows: tuple[str, ...]) -> CausalGraph:
    """Mark the cycles, and say in a note what a reader must not miss."""
    loops = [part for part in nx.strongly_connected_components(graph) if len(part) > 1]
    for u, v, edge in graph.edges(data=True):
        edge["in_cycle"] = any({u, v} <= loop for loop in loops)
    notes = [
        f"A cycle, so some edge is wrong: {listing((n for n in graph if n in loop), quote=False)}"
        for loop in loops
    ]
    for status, words in [
        ("rejected", "Model rejected for"),
        ("incomplete", "Search incomplete for"),
        ("skipped", "Skipped"),
    ]:
        if names := [
            name for name, its_status in graph.nodes(data="status") if its_status == status
        ]:
            notes.append(f"{words} {listing(names, 12, quote=False)}")
    notes += [note.rstrip(".") for note in of_rows]
    statuses = [status for _, status in graph.nodes(data="status")]
    untold = sum(status in ("rejected", "incomplete", "skipped") for status in statuses)
    caveat = "with a cycle" if loops else f"no answer for {untold}" if untold else ""
    graph.graph.update(cycles=len(loops), note=". ".join(notes), caveat=caveat)
    return graph
