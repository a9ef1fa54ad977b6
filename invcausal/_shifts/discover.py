"""A whole graph, from ICP on each variable in turn."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal

import networkx as nx

from invcausal._budget import Options, read_options
from invcausal._data.degeneracy import NoNoiseError
from invcausal._data.environments import environment_table
from invcausal._data.messages import listing
from invcausal._data.moments import Moments, compute_moments, select_moments
from invcausal._data.problem import Problem, environment_position
from invcausal._data.reading import read_system
from invcausal._data.targets import listed_targets
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.enumeration import MOST_SETS
from invcausal._icp.search.tiers import MOST_COLUMNS, search, too_wide
from invcausal._models.choice import TestOption, choose_model

_BUDGETS = 10


def discover(
    X: Any,
    env: Any,
    *,
    targets: Mapping[Hashable, Any] | None = None,
    baseline: Hashable | None = None,
    alpha: float = 0.05,
    test: TestOption = "auto",
    max_size: int | None = None,
    max_nodes: int | Literal["auto"] | None = "auto",
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
    rng: Any = None,
) -> nx.DiGraph:
    """Find the parents of every column of `X`, and join them in one graph.

    Parameters
    ----------
    X, env
        As for `icp`.
    targets : mapping, optional
        For each environment known to intervene, the column or list of columns that it acts on. It
        is left out when the parents of those are sought.
    baseline : label, optional
        Compare each environment with this one alone, and join the parents of all pairs. A pair
        that rejects the model then costs only itself.
    alpha : float
        The chance of any false edge in the graph. It is divided among all the searches.
    test, max_size, max_nodes, timeout, n_jobs, progress, rng
        As for `icp`, and for each search. Past 33 columns, ``max_nodes="auto"`` divides ten times
        `icp`'s default work among the searches.

    Returns
    -------
    networkx.DiGraph
        Each node has a ``status`` ("parents found", "nothing identifiable", "rejected",
        "incomplete" or "skipped") and a flag ``rejected``. Each edge has a ``pvalue``, already
        corrected, and a flag ``in_cycle``. The graph has a count of ``cycles`` and a ``note``.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import discover, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    >>> design = {"rest": {}, "A": {"a": simulate.Shift(3)}, "B": {"b": simulate.Shift(3)}}
    >>> data = sem.sample(500, design, rng=0)
    >>> list(discover(data.X.join(data.y), data.env, targets={"A": "a", "B": "b"}).edges)
    [('a', 'y')]
    """
    options = read_options(alpha, test, max_size, max_nodes, timeout, n_jobs, progress)
    system = read_system(X, environment_table(env))
    if len(system.names) < 2 or too_wide(system):
        raise ValueError(
            f"discover needs from 2 to {MOST_COLUMNS} columns, fewer with very many environments; "
            f"X has {len(system.values):,}."
        )
    plans = _plan(system, _read_targets(system, targets), baseline)
    searches = max(sum(map(len, plans)), 1)
    options, moments = replace(options, alpha=options.alpha / searches), compute_moments(system)
    if 1 << len(system.names) > MOST_SETS:
        # Past enumeration, a few searches can use up any budget, so they share one.
        options = replace(options, default_work=options.default_work * min(_BUDGETS / searches, 1))

    graph = nx.DiGraph()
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
    return _annotated(graph)


def _read_targets(system: Problem, targets: Any) -> list[set[int]]:
    """For each variable, the environments that act on it."""
    acted_on: list[set[int]] = [set() for _ in system.names]
    for label, names in listed_targets(targets, system.names).items():
        e = environment_position(system.environments, label, "targets")
        for j in system.positions(names, "targets"):
            acted_on[j].add(e)
    return acted_on


def _plan(
    system: Problem, acted_on: list[set[int]], baseline: Hashable | None
) -> list[list[list[int]]]:
    """For each variable, the groups of environments to search it in."""
    base = (
        None
        if baseline is None
        else environment_position(system.environments, baseline, "baseline")
    )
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
    """One search, or None if the variable has no noise in these environments."""
    data, columns = system.keep_environments(kept).with_target(j)
    choice = choose_model(data, test, "auto", rng, select_moments(moments, columns, kept))
    try:
        return search(choice, options, None).answer
    except NoNoiseError:
        return None


def _status(answers: list[Answer]) -> str:
    if not all(answer.exact for answer in answers):
        return "incomplete"
    return (
        "parents found" if any(answer.certified for answer in answers) else "nothing identifiable"
    )


def _annotated(graph: nx.DiGraph) -> nx.DiGraph:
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
        if names := [name for name, own in graph.nodes(data="status") if own == status]:
            notes.append(f"{words} {listing(names, 12, quote=False)}")
    graph.graph.update(cycles=len(loops), note=". ".join(notes))
    return graph
