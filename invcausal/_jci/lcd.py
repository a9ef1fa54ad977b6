"""Local causal discovery."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import networkx as nx
import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.validators import read_alpha
from invcausal._jci.contexts import read_with_contexts
from invcausal._jci.independence.choice import choose_independence
from invcausal._jci.independence.linear import Independence
from invcausal._linalg.tails import LOG_ZERO
from invcausal._report.graphs import plain_name

# A weak change is easily lost in a test, so the cause must take away all but this share of it.
_MOST_LEFT = 0.1


def lcd(
    X: Any,
    env: Any,
    *,
    alpha: float = 0.01,
    test: str | Callable[..., Any] | nx.DiGraph = "linear",
    baseline: Hashable | None = None,
) -> nx.DiGraph:
    """Find pairs where one column of `X` causes another, perhaps indirectly, from triples alone.

    If a context changes b, and no longer does once a is given, then a causes b (Cooper 1997). That
    needs only that no variable causes a context, and that every causal path shows as a dependence.
    A test can miss a dependence, so three checks guard the step: giving a must remove nearly all
    the evidence, the context must still change a when b is given, and no third variable may
    explain both better.

    Parameters
    ----------
    X, env, alpha, test, baseline
        As for `jci`. The other contexts are given in every test.

    Returns
    -------
    networkx.DiGraph
        An edge's ``score`` is minus the logarithm of the p-value for the change in its effect, in
        the ``context`` where that is largest. Low scores are the least reliable.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import lcd, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    >>> data = sem.sample(500, [{}, {"a": simulate.Shift(2)}], rng=0)
    >>> sorted(lcd(data.X.join(data.y), data.env).edges)
    [('a', 'b'), ('a', 'y'), ('y', 'b')]
    """
    floor, system = math.log(read_alpha(alpha)), read_with_contexts(X, env, baseline)
    independence, p = choose_independence(system, True, test), system.variables
    scores, sources = np.zeros((p, p)), np.zeros((p, p), np.int64)
    for context in range(p, len(system.names)):
        found = _scores(independence, context, floor)
        sources[found > scores] = context
        scores = np.maximum(scores, found)

    names = list(map(plain_name, system.names))
    graph = nx.DiGraph()
    graph.add_nodes_from(names[:p])
    # Where two contexts disagree on the direction, neither is believed.
    disputed = (scores > 0) & (scores.T > 0)
    for a, b in np.argwhere((scores > 0) & ~disputed).tolist():
        graph.add_edge(names[a], names[b], score=float(scores[a, b]), context=names[sources[a, b]])
    return graph


def _scores(test: Independence, context: int, floor: float) -> Floats:
    """For each (cause, effect), the score that one context gives, or 0."""
    p = test.system.variables

    def log_ps(*columns: Ints | int, floor: float = floor) -> Floats:
        return test.log_ps(np.column_stack(np.broadcast_arrays(*columns)), floor)

    alone = log_ps(np.arange(p), context, floor=-math.inf)
    changed = alone <= floor
    a, b = np.nonzero(changed[:, None] & changed & ~np.eye(p, dtype=bool))
    given, scores = np.full((p, p), np.nan), np.zeros((p, p))
    given[a, b] = log_ps(b, context, a)
    separates = given > floor
    a, b = np.nonzero((given > np.maximum(floor, _MOST_LEFT * alone)) & (floor >= given.T))
    scores[a, b] = np.where(log_ps(a, b) <= floor, -np.maximum(alone[b], LOG_ZERO), 0)
    # A rival z also screens b off, does not come after a, and leaves nothing between the two.
    pair, z = np.nonzero(separates[:, b].T & ~separates[a] & (a[:, None] != np.arange(p)))
    explained = pair[log_ps(a[pair], b[pair], z) > floor]
    scores[a[explained], b[explained]] = 0
    return scores
