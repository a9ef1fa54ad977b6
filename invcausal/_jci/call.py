"""Joint causal inference."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal

import networkx as nx

from invcausal._budget import read_options
from invcausal._data.targets import listed_targets
from invcausal._jci.contexts import read_with_contexts
from invcausal._jci.fci.learning import learn
from invcausal._jci.independence.choice import choose_independence
from invcausal._jci.knowledge import read_assumptions, read_knowledge
from invcausal._jci.result import JCIResult


def jci(
    X: Any,
    env: Any,
    *,
    alpha: float = 0.01,
    assumptions: int | str = 123,
    test: str | Callable[..., Any] | nx.DiGraph = "linear",
    baseline: Hashable | None = None,
    targets: Mapping[Hashable, Any] | None = None,
    forbidden: Iterable[tuple[Hashable, Hashable]] | None = None,
    max_size: int | None = None,
    max_tests: int | Literal["auto"] | None = "auto",
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> JCIResult:
    """Learn one causal graph over the columns of `X` and the contexts that `env` defines.

    This is FCI on the pooled data (Mooij, Magliacane and Claassen 2020). It allows hidden
    confounders and interventions on unknown targets. It assumes no feedback, no selection bias,
    and that every causal path shows as a dependence. Unlike `icp`, it has no bound on its errors.

    Parameters
    ----------
    X : data frame, array or list, of shape (rows, variables)
        The system's variables.
    env : series, array, list or data frame
        Each row's label; every environment but the baseline then gets a context of its own. The
        columns of a frame are taken as the contexts; see `context_variables`.
    alpha : float
        The level of each test of independence.
    assumptions : {123, 1, 0}
        0 assumes nothing of the contexts. 1: no variable causes a context. 123: nor is any
        confounded with one, as when the experimenter sets the contexts.
    test : "linear", callable or networkx.DiGraph
        A callable takes two columns and a matrix of those given, and returns a p-value. A graph
        answers by d-separation, and the data then only supply the names.
    baseline : label, optional
        The environment that the others are compared with. By default, the one that differs from
        the others in the fewest places.
    targets : mapping, optional
        For a context, or its environment's label, columns that it is known to act on directly.
    forbidden : list of (cause, effect), optional
        Pairs where the first is known not to cause the second, even indirectly.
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
    options = read_options(alpha, test, max_size, max_tests, timeout, n_jobs, progress, "max_tests")
    assumed = read_assumptions(assumptions)
    acting = [context for context, columns in listed_targets(targets, ()).items() if columns]
    system = read_with_contexts(X, env, baseline, acting)
    knowledge = read_knowledge(system, assumed, targets, forbidden)
    independence = choose_independence(system, assumed == "123", test)
    return JCIResult(assumed, independence, options, learn(independence, knowledge, options))
