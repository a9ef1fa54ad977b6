"""causal-learn's FCI and CD-NOD, called on the same data."""

import contextlib
import io
from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from causallearn.search.ConstraintBased import CDNOD, FCI

from tests.worlds import World

_TAIL, _ARROW = -1, 1


def _fci(table: np.ndarray, **options: Any) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        return FCI.fci(table, alpha=0.01, show_progress=False, **options)[0].graph


def _ancestors(marks: np.ndarray, names: list[Hashable]) -> nx.DiGraph:
    graph = nx.empty_graph(names, nx.DiGraph)
    directed = ((marks == _TAIL) & (marks.T == _ARROW))[: len(names), : len(names)]
    graph.add_edges_from((names[a], names[b]) for a, b in np.argwhere(directed))
    return nx.transitive_closure(graph, reflexive=None)


def fci(X: pd.DataFrame) -> nx.DiGraph:
    """The ancestors that follow from FCI's directed edges."""
    return _ancestors(_fci(X.to_numpy()), list(X))


def cdnod(X: pd.DataFrame, env: pd.Series) -> nx.DiGraph:
    """The same for CD-NOD, which takes the environment's number as a variable."""
    index = pd.factorize(env)[0][:, None].astype(float)
    with contextlib.redirect_stderr(io.StringIO()):
        result = CDNOD.cdnod(X.to_numpy(), index, alpha=0.01, show_progress=False)
    return _ancestors(result.G.graph, list(X))


def oracle_skeleton(world: World) -> set[frozenset[Hashable]]:
    """The adjacent pairs, with d-separation as FCI's test."""
    names = world.observed
    truth = nx.relabel_nodes(world.graph, {name: j for j, name in enumerate(names)})
    marks = _fci(np.eye(len(names)), independence_test_method="d_separation", true_dag=truth)
    return {frozenset((names[a], names[b])) for a, b in np.argwhere(marks)}
