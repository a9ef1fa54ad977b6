"""Local causal discovery."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from scipy.sparse import issparse

from invcausal._data.arguments import Tables, gather, read_labels
from invcausal._data.validators import read_alpha
from invcausal._jci.contexts import (
    MOST_CONTEXTS,
    MOST_VARIABLES,
    indicator_names,
    is_design,
    prefix_of,
    read_with_contexts,
    require_env,
)
from invcausal._jci.independence.choice import choose_independence
from invcausal._jci.independence.linear import Independence
from invcausal._jci.screen.counts import has_depth
from invcausal._jci.screen.edges import FEW_ROWS, Edge, screen_edges, screened_off
from invcausal._jci.screen.reading import read_screen, sparse_stand_in
from invcausal._linalg.tails import LOG_ZERO
from invcausal._report.graphs import plain_name

if TYPE_CHECKING:
    import pandas as pd

_LEVEL, _FALSE_SHARE = 0.01, 0.05
_MANY_EXPERIMENTS = 30


class AncestorGraph(nx.DiGraph):
    """What `lcd` returns: a networkx graph with an edge from each cause to each of its effects."""

    def to_frame(self) -> "pd.DataFrame":
        """One row for each edge, the highest score first.

        Returns
        -------
        pandas.DataFrame
            With ``cause``, ``effect``, ``context``, ``score`` and ``qvalue``. The last is NaN for
            an edge that does not come from a known target.
        """
        import pandas as pd

        edges = sorted(self.edges(data=True), key=lambda edge: -edge[2].get("score", 0))
        rows = [{"cause": a, "effect": b, **figures} for a, b, figures in edges]
        return pd.DataFrame(rows, columns=["cause", "effect", "context", "score", "qvalue"])


def lcd(
    X: Any,
    env: Any,
    *,
    targets: Mapping[Hashable, Any] | None = None,
    baseline: Hashable | None = None,
    alpha: float | None = None,
    test: str | Callable[..., Any] | nx.DiGraph = "linear",
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
) -> AncestorGraph:
    """Find pairs where one column of `X` causes another, perhaps indirectly. It suits screens.

    Where an experiment's target is known, that causes whatever else the experiment moved. Where it
    is not, triples decide: if a context changes b, and no longer does once a is given, then a
    causes b. Both allow hidden confounders and feedback, and need only that no variable causes a
    context. It takes thousands of experiments and columns, with one row an experiment or many.

    Parameters
    ----------
    X : data frame, array, list or scipy.sparse matrix, of shape (rows, variables)
        The variables. They may be skewed. Give counts raw: a screen compares their rates, and
        allows for each row's depth.
    env : series, array, list, data frame, scipy.sparse matrix or name of a column
        As for `jci`. For several guides in a cell, a table with a column of 0 and 1 for each guide.
        Its columns are then the experiments, and rows with no guide are controls.
    targets : mapping, optional
        For each experiment that you know about, the column or list of columns that it acts on, and
        on no other. An empty list marks controls.
    baseline : label, optional
        The label of the control rows. A screen can do without them.
    alpha : float, optional
        Of the edges from known targets, the share that may be false (0.05 by default). For
        triples, the level of each test (0.01 by default).
    test : "linear", "nonlinear", callable or networkx.DiGraph
        As for `jci`. A screen has its own tests, and takes only the default.
    controls, cluster, time, weights
        As for `icp`. These `controls` are columns to adjust for, such as batch. In a screen,
        rows are compared only within the levels of the categorical ones.

    Returns
    -------
    networkx.DiGraph
        An edge's ``score`` is minus the logarithm of the p-value for the change in its effect, in
        the ``context`` where that is largest. Low scores are the least reliable. An edge from a
        known target also has a ``qvalue``, the least `alpha` that would keep it. The graph's
        ``to_frame()`` lists the edges.

    See Also
    --------
    jci : One graph over fewer variables, which also tells direct from indirect causes.

    References
    ----------
    Cooper (1997). A simple constraint-based algorithm for efficiently mining observational
    databases for causal relationships.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import lcd, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    >>> data = sem.sample(500, [{}, {"a": simulate.Shift(2)}], rng=0)
    >>> sorted(lcd(data.X.join(data.y), data.env).edges)
    [('a', 'b'), ('a', 'y'), ('y', 'b')]
    >>> sorted(lcd(data.X.join(data.y), data.env, targets={1: "a"}).edges)
    [('a', 'b'), ('a', 'y')]
    """
    level, rate = (_LEVEL, _FALSE_SHARE) if alpha is None else (read_alpha(alpha),) * 2
    require_env(env)
    matrix, independent = X if issparse(X) else None, cluster is False or cluster is np.False_
    guides = env if issparse(env) else None
    about_rows = {"controls": controls, "time": time, "weights": weights}
    tables = gather(
        X if matrix is None else sparse_stand_in(matrix),
        env=env if guides is None else sparse_stand_in(guides),
        cluster=None if independent or cluster is True else cluster,
        **about_rows,
    )
    default_test = isinstance(test, str) and test == "linear"
    if targets or issparse(X) or issparse(env) or (default_test and _is_screen(tables)):
        if not default_test or cluster is True:
            raise ValueError(
                "With targets or a sparse matrix, lcd needs cluster to be labels or False, and "
                "test to be left as it is."
            )
        screen = read_screen(tables, matrix, baseline, targets, independent, guides)
        contexts: Sequence[Hashable] = screen.experiments
        if guides is None and not is_design(tables["env"]):
            contexts = indicator_names(prefix_of(tables["env"]), screen.experiments)
        return _graph(tables["X"].names, contexts, screen_edges(screen, rate, level))
    system = read_with_contexts(X, env, baseline, cluster=cluster, **about_rows)
    edges = _from_contexts(choose_independence(system, True, test), math.log(level))
    return _graph(system.data.names, system.contexts.names, edges)


def _is_screen(tables: Tables) -> bool:
    """Whether the data are counts, or too wide, or their experiments too many, for a regression
    in each. Fractions that each label a row or two are a measurement, not experiments."""
    if is_design(tables["env"]):
        wide = len(tables["env"].names) > MOST_CONTEXTS or len(tables["X"].names) > MOST_VARIABLES
        flags = all(set(c.entries.tolist()) <= {0, 1} for c in tables["env"].columns)
        return flags and (wide or has_depth(tables["X"]))
    labels = read_labels(tables["env"], "env")
    small = np.median(np.bincount(labels.codes)) < FEW_ROWS
    if small and any(isinstance(level, float) and level % 1 for level in labels.levels):
        return False
    if len(labels.levels) > MOST_CONTEXTS + 1 or len(tables["X"].names) > MOST_VARIABLES:
        return True
    if not small and has_depth(tables["X"]):
        return True
    numeric = all(c.entries.dtype.kind in "biuf" and not c.categorical for c in tables["X"].columns)
    return numeric and len(labels.levels) > _MANY_EXPERIMENTS


def _from_contexts(test: Independence, floor: float) -> Iterator[Edge]:
    p, ask = test.system.variables, partial(test.log_ps, floor=floor)
    nodes = np.mgrid[p : len(test.system.names), :p]
    alone = test.log_ps(nodes[::-1].reshape(2, -1).T, -math.inf).reshape(-1, p)
    for context, marginal_log_ps in enumerate(alone):
        changed = np.flatnonzero(marginal_log_ps <= floor)
        found = screened_off(
            ask, p + context, changed, marginal_log_ps[changed], len(changed), floor
        )
        causes, effects = changed[np.argwhere(found)].T
        # A context refutes the pair if it moves the cause, and the effect fails to follow.
        other, pair = np.nonzero((alone[:, causes] <= floor) & (alone[:, effects] > floor))
        failed = pair[ask(np.column_stack([effects[pair], p + other, causes[pair]])) <= floor]
        for a, b in np.delete([causes, effects], failed, axis=1).T.tolist():
            yield Edge(a, b, context, float(marginal_log_ps[b]))


def _graph(
    variables: Sequence[Hashable], contexts: Sequence[Hashable], edges: Iterable[Edge]
) -> AncestorGraph:
    """Each pair keeps its best evidence. A triple is not believed if anything says the reverse."""
    best: dict[tuple[int, int], Edge] = {}
    for edge in sorted(edges, key=lambda edge: (edge.qvalue is None, edge.log_p)):
        best.setdefault(edge[:2], edge)
    names, graph = list(map(plain_name, variables)), AncestorGraph()
    graph.add_nodes_from(names)
    for (a, b), edge in sorted(best.items()):
        if edge.qvalue is not None or (b, a) not in best:
            figures = {} if edge.qvalue is None else {"qvalue": edge.qvalue}
            context, score = plain_name(contexts[edge.experiment]), -max(edge.log_p, LOG_ZERO)
            graph.add_edge(names[a], names[b], score=score, context=context, **figures)
    return graph
