"""UT-IGSP of graphical-model-learning, with the Gaussian tests of conditional-independence."""

import random
import warnings
from collections.abc import Hashable, Mapping

import conditional_independence as tests
import networkx as nx
import pandas as pd
from graphical_model_learning import unknown_target_igsp

_ALPHA = 1e-3  # for both kinds of test


def ut_igsp(
    X: pd.DataFrame,
    env: pd.Series,
    baseline: Hashable,
    targets: Mapping[Hashable, Hashable] | None = None,
) -> nx.DiGraph:
    """The graph that it returns, in which every edge has a direction."""
    names, targets = list(X), targets or {}
    samples = {label: part.to_numpy(float) for label, part in X.groupby(env)}
    observed = samples.pop(baseline)
    known = [
        {"known_interventions": [names.index(targets[label])] if label in targets else []}
        for label in samples
    ]
    random.seed(0)  # It draws its starting orders from the global generator.
    with warnings.catch_warnings(action="ignore"):
        independence = tests.MemoizedCI_Tester(
            tests.partial_correlation_test,
            tests.partial_correlation_suffstat(observed),
            alpha=_ALPHA,
        )
        invariance = tests.MemoizedInvarianceTester(
            tests.gauss_invariance_test,
            tests.gauss_invariance_suffstat(observed, list(samples.values())),
            alpha=_ALPHA,
        )
        dag, _ = unknown_target_igsp(known, set(range(len(names))), independence, invariance)
    return nx.DiGraph([(names[i], names[j]) for i, j in dag.arcs])
