"""Joint causal inference."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import networkx as nx

from invcausal._budget import quiet_blas, read_options
from invcausal._data.arguments import listed_targets
from invcausal._jci.contexts import read_with_contexts
from invcausal._jci.fci.learning import learn
from invcausal._jci.independence.choice import choose_independence
from invcausal._jci.knowledge import read_assumptions, read_knowledge
from invcausal._jci.result import JCIResult

_LEVEL = 0.01


def jci(
    X: Any,
    env: Any,
    *,
    alpha: float | None = None,
    assumptions: int | str = 123,
    test: str | Callable[..., Any] | nx.DiGraph = "linear",
    baseline: Hashable | None = None,
    targets: Mapping[Hashable, Any] | None = None,
    tiers: Iterable[Iterable[Hashable]] | None = None,
    forbidden: Iterable[tuple[Hashable, Hashable]] | None = None,
    required: Iterable[tuple[Hashable, Hashable]] | None = None,
    randomized: Iterable[Hashable] | None = None,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    max_size: int | None = None,
    max_tests: int | Literal["auto"] | None = "auto",
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> JCIResult:
    """Learn one causal graph over the columns of `X` and the contexts that `env` defines.

    This is joint causal inference. It starts from the graph of `discover`'s shift model, removes
    the edges that a hidden confounder explains, and directs the rest by the rules of FCI. It allows
    hidden confounders and interventions on unknown targets. One column is said to cause another
    only with a probability above ``1 - alpha``, as in `discover`. The other marks assume no
    feedback, no selection bias, and that every causal path shows as a dependence.

    Parameters
    ----------
    X : data frame, array or list, of shape (rows, variables)
        The system's variables.
    env : series, array, list, data frame or names of columns
        Each row's label; every environment but the baseline then gets a context of its own. The
        columns of a frame are taken as the contexts; see `context_variables`.
    alpha : float, optional
        A causal relation needs a probability above ``1 - alpha`` (0.05 by default). It is also the
        level of each test of independence (0.01 by default).
    assumptions : {123, 1, 0}
        0 assumes nothing of the contexts. 1: no variable causes a context. 123: nor is any
        confounded with one, as when the experimenter sets the contexts.
    test : "linear", "nonlinear", callable or networkx.DiGraph
        "linear" fits lines to numbers, and `icp`'s models to labels and small counts. "nonlinear"
        fits splines. A callable takes two columns and a matrix of those given, and returns a
        p-value. A graph answers by d-separation, and the data then only supply the names. With the
        last two, the search is plain FCI.
    baseline : label, optional
        The environment that the others are compared with. By default, the one that differs from
        the others in the fewest places.
    targets : mapping, optional
        For a context, or its environment's label, columns that it is known to act on directly.
    tiers : list of lists of columns, optional
        Groups in order of time. No column causes one of an earlier group.
    forbidden : list of (cause, effect), optional
        Pairs where the first is known not to cause the second, even indirectly.
    required : list of (cause, effect), optional
        Pairs of columns where the first is known to be a direct cause of the second.
    randomized : list of columns, optional
        Those that the experimenter set at random. They have no cause, hidden or not.
    controls, cluster, time, weights
        As for `icp`. The controls are given in every test, and are no nodes of the graph.
    max_size : int, optional
        The most nodes to give in one test. Under 123 the contexts are always given, and free.
    max_tests : "auto", int or None
        How many tests the search for edges may make. "auto" is a fixed amount of work, some ten
        seconds of one core, or no limit if there is a `timeout`.
    timeout, n_jobs, progress
        As for `icp`. A search that ends at a limit leaves extra edges, but its marks still hold.

    Returns
    -------
    JCIResult
        Print it for a summary. ``ancestors`` has the definite causal relations, ``targets`` what
        each context acts on, and ``graph`` or ``to_frame()`` every edge with its marks.

    See Also
    --------
    discover : Direct causes, by the shift model alone.
    lcd : Causal pairs in screens with thousands of experiments.
    context_variables : Contexts for doses and combined treatments.

    References
    ----------
    Mooij, Magliacane and Claassen (2020). Joint causal inference from multiple contexts.
    Ogarrio, Spirtes and Ramsey (2016). A hybrid causal search algorithm for latent variable models.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import jci, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    >>> data = sem.sample(500, {"rest": {}, "drug": {"a": simulate.Shift(2)}}, rng=0)
    >>> result = jci(data.X.join(data.y), data.env, baseline="rest")
    >>> sorted(result.ancestors.edges)
    [('a', 'b'), ('a', 'y'), ('y', 'b')]
    >>> result.parents("b"), result.targets
    (('y',), {'env=drug': ('a',)})
    """
    level = _LEVEL if alpha is None else alpha
    options = read_options(level, test, max_size, max_tests, timeout, n_jobs, progress, "max_tests")
    if alpha is not None:
        options = replace(options, claim_alpha=options.alpha)
    assumed = read_assumptions(assumptions)
    acting = [context for context, columns in listed_targets(targets, ()).items() if columns]
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    with quiet_blas(options):
        system = read_with_contexts(X, env, baseline, acting, isinstance(test, str), **about_rows)
        knowledge = read_knowledge(system, assumed, targets, forbidden, tiers, required, randomized)
        independence = choose_independence(system, assumed == "123", test)
        return JCIResult(assumed, independence, options, learn(independence, knowledge, options))
