"""The call."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from invcausal._budget import quiet_blas, read_options
from invcausal._data.reading import read_system
from invcausal._data.validators import is_auto, read_choice
from invcausal._discover.graph import CausalGraph, shift_graph
from invcausal._models.choice import TestOption
from invcausal._shifts.fit import WHOLE_GRAPH_WORK, require_fittable
from invcausal._shifts.knowledge import read_knowledge


def discover(
    X: Any,
    env: Any,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    evidence: Literal["shifts", "all", "certified"] = "shifts",
    targets: Mapping[Hashable, Any] | None = None,
    baseline: Hashable | None = None,
    tiers: Iterable[Iterable[Hashable]] | None = None,
    forbidden: Iterable[tuple[Hashable, Hashable]] | None = None,
    required: Iterable[tuple[Hashable, Hashable]] | None = None,
    randomized: Iterable[Hashable] | None = None,
    alpha: float = 0.05,
    test: TestOption = "auto",
    max_size: int | None = None,
    max_nodes: int | Literal["auto"] | None = "auto",
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
    rng: Any = None,
) -> CausalGraph:
    """Find the causal graph among the columns of `X`, from data in several environments.

    Each variable has one mechanism, and each environment changes few of them. The graph that needs
    the fewest changes is the likeliest. You need not know what the environments act on.

    Parameters
    ----------
    X, env, controls, cluster, time, weights
        As for `icp`.
    evidence : {"shifts", "all", "certified"}
        What an edge needs. "shifts": a high probability, allowing for hidden causes. "all": the
        same if nothing is hidden, so that dependence alone may do. "certified": `icp` finds it, run
        on each column in turn.
    targets : mapping, optional
        For each environment that you know about, the column or list of columns that it acts on.
    baseline : label, optional
        The environment that changes nothing. With "certified", each other one is compared with it
        alone.
    tiers : list of lists of columns, optional
        Groups in order of time. No edge goes from a later group to an earlier one.
    forbidden, required : list of (cause, effect) pairs, optional
        Edges that must be absent, and edges that must be present.
    randomized : list of columns, optional
        Those that the experimenter set at random. They have no cause, hidden or not, so whatever
        goes with one is its effect.
    alpha : float
        An edge needs a probability above ``1 - alpha``. With "certified", it is the chance of any
        false edge in the graph.
    max_size : int, optional
        The most parents that a column may have.
    max_nodes, timeout, n_jobs, progress
        As for `icp`. The default budget is about five minutes of one core. With "certified" it is
        `icp`'s for each search, and past 33 columns ten times that for all.
    test, rng
        As for `icp`; only with "certified".

    Returns
    -------
    networkx.DiGraph
        Print it for a summary. Its ``to_frame()`` lists the edges, and then the leads that are too
        unsure to claim. A missing edge is not a missing effect.

        An edge's ``probability`` is how often one like it was right, in simulated studies with the
        troubles of real data. It has a ``coefficient`` in the data's units, unless one end has more
        than two levels. A node has ``shifted``, the environments that change its mechanism;
        ``associated``, the columns that go with it though no edge can be claimed; its ``leads``;
        the ``scale`` that it was fitted on; and its unexplained ``variance``. The graph has
        ``set_aside``, the gross rows that were left out; ``complete``, which is false if the budget
        ended the search; and a ``note``. Lists are JSON text, which every graph format can hold.

        With "certified", an edge has a ``pvalue``, already corrected, and a flag ``in_cycle``. A
        node has a ``status`` ("parents found", "nothing identifiable", "rejected", "incomplete" or
        "skipped") and a flag ``rejected``. The graph has a count of ``cycles`` and a ``note``.

    See Also
    --------
    icp : The causes of one target, with a guarantee.
    draw : The picture of the graph.

    References
    ----------
    Eaton and Murphy (2007). Exact Bayesian structure learning from uncertain interventions.
    Perry, von Kügelgen and Schölkopf (2022). Causal discovery in heterogeneous environments under
    the sparse mechanism shift hypothesis.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import discover, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    >>> design = {"rest": {}, "A": {"a": simulate.Shift(3)}, "B": {"b": simulate.Shift(3)}}
    >>> data = sem.sample(500, design, rng=0)
    >>> graph = discover(data.X.join(data.y), data.env)
    >>> list(graph.edges), graph.nodes["b"]["shifted"]
    ([('a', 'y'), ('y', 'b')], '["B"]')
    """
    options = read_options(alpha, test, max_size, max_nodes, timeout, n_jobs, progress)
    read_choice("evidence", evidence, ("shifts", "all", "certified"))
    if evidence != "certified" and not is_auto(test):
        raise ValueError(f"test={test!r} is a test for ICP. Pass evidence='certified' with it.")
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    if targets is not None and evidence != "certified":
        from invcausal._discover.screen_graph import is_screen, screen_graph

        if is_screen(X, env, targets):
            known = tiers, forbidden, required, randomized
            return screen_graph(X, env, targets, known, options, baseline=baseline, **about_rows)
    with quiet_blas(options):
        system = read_system(X, env, **about_rows)
        if len(system.names) < 2:
            raise ValueError(f"discover needs at least 2 columns; X has {len(system.names)}.")
        knowledge = read_knowledge(
            system, targets, baseline, tiers, forbidden, required, randomized
        )
        if evidence != "certified":
            require_fittable(system, "discover")
            options = replace(options, default_work=WHOLE_GRAPH_WORK)
            return shift_graph(system, knowledge, options, nothing_hidden=evidence == "all")
    if any(option is not None for option in (tiers, forbidden, required, randomized)):
        raise ValueError("evidence='certified' takes no tiers, forbidden, required or randomized.")
    from invcausal._discover.certified import certified_graph

    return certified_graph(system, knowledge, test, rng, options)
