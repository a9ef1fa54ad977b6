"""Background knowledge, from names to nodes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from invcausal._data.arguments import listed_targets
from invcausal._data.messages import listing
from invcausal._data.subsets import closure
from invcausal._jci.contexts import System
from invcausal._jci.fci.pag import Knowledge
from invcausal._shifts import knowledge as shifts

ASSUMPTIONS = ("0", "1", "123")


def read_assumptions(assumptions: Any) -> str:
    """One of JCI's sets of assumptions, given as a number or as text."""
    if str(assumptions) not in ASSUMPTIONS:
        raise ValueError(f"assumptions must be 0, 1 or 123; got {assumptions!r}.")
    return str(assumptions)


def read_knowledge(
    system: System,
    assumptions: str,
    targets: Any = None,
    forbidden: Any = None,
    tiers: Any = None,
    required: Any = None,
    randomized: Any = None,
) -> Knowledge:
    """What the assumptions and the user say of causes."""
    p, names = system.variables, system.names
    direct, barred = np.zeros((2, len(names), len(names)), bool)
    edges = shifts.read_knowledge(system.data, None, None, tiers, None, required, randomized)
    direct[:p, :p], barred[:p, :p] = edges.required, ~edges.allowed & ~np.eye(p, dtype=bool)
    barred[:p, p:] = assumptions != "0"
    barred[p:, p:] = assumptions == "123"
    for context, columns in listed_targets(targets, system.data.names).items():
        if not columns and context in system.data.environments:
            continue  # even the baseline may be said to act on nothing
        direct[
            context_node(system, context, "targets"), system.data.positions(columns, "targets")
        ] = True
    for pair in (
        forbidden if isinstance(forbidden, Iterable) else [forbidden] * (forbidden is not None)
    ):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"forbidden must be a list of (cause, effect) pairs; it has {pair!r}.")
        barred[node_of(system, pair[0], "forbidden"), node_of(system, pair[1], "forbidden")] = True
    if clash := np.argwhere(closure(direct) & barred).tolist():
        cause, effect = (names[node] for node in clash[0])
        source = "required" if clash[0][0] < p else "targets"
        denial = "forbidden" if tiers is None else "tiers or forbidden"
        raise ValueError(f"{source} says that {cause!r} causes {effect!r}, which {denial} denies.")
    exogenous = range(p if assumptions == "123" else len(names), len(names))
    return Knowledge(direct, barred, exogenous, edges.randomized)


def node_of(system: System, name: Hashable, role: str) -> int:
    """The node of a variable or a context."""
    if name not in system.names:
        raise ValueError(
            f"{role} names {name!r}, which is neither a column of X nor a context. The columns are "
            f"{listing(system.data.names)}; the contexts, {listing(system.contexts.names)}."
        )
    return system.names.index(name)


def context_node(system: System, name: Hashable, role: str) -> int:
    """The node of a context, given by its name or by its environment's label."""
    contexts, labels = system.contexts, system.data.environments
    if name in contexts.names:
        return system.variables + contexts.names.index(name)
    if contexts.baseline is not None and name in labels:
        if labels.index(name) == contexts.baseline:
            raise ValueError(
                f"{role} names {name!r}, which is the baseline. Set baseline= to another."
            )
        return system.variables + int(contexts.codes[labels.index(name)].argmax())
    raise ValueError(f"{role} names {name!r}, but the contexts are {listing(contexts.names)}.")
