"""From the `test=` option of `jci` and `lcd` to a test of independence.

The two that wrap what the user passes are here too: a function, and d-separation in a graph.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from joblib import wrap_non_picklable_objects

from invcausal._budget import CALL_WORK, pass_work
from invcausal._data.arrays import Floats, Ints
from invcausal._data.degeneracy import check_system
from invcausal._data.messages import listing
from invcausal._jci.contexts import System
from invcausal._jci.independence.linear import Independence
from invcausal._jci.independence.typed import TypedIndependence
from invcausal._models.custom import read_pvalue
from invcausal._models.protocol import log_of


def choose_independence(system: System, exogenous: bool, test: Any) -> Independence:
    """Check the option against the data."""
    if isinstance(test, nx.Graph) or callable(test):
        kind = GraphOracle if isinstance(test, nx.Graph) else CustomIndependence
        return kind(system, exogenous, test)
    if not isinstance(test, str) or test not in ("linear", "nonlinear"):
        raise ValueError(
            "test must be 'linear', 'nonlinear', a function of (x, y, Z) that returns a p-value, "
            f"or a networkx.DiGraph; got {test!r}."
        )
    check_system(system.data, system.moments)
    if test == "linear":
        return TypedIndependence(system, exogenous)
    from invcausal._jci.independence.nonlinear import NonlinearIndependence

    return NonlinearIndependence(system, exogenous)


# --------------------------------------------------------------------------------------------------
# Independence as a user's own test or a known graph has it.
# --------------------------------------------------------------------------------------------------


class OneByOne(Independence):
    """A test that takes one question at a time, and is never asked the same one twice."""

    @abstractmethod
    def pvalue(self, a: int, b: int, given: list[int]) -> float:
        """The p-value of one question."""

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        pvalues = np.empty(len(questions))
        for i, (a, b, *listed) in enumerate(questions.tolist()):
            given = sorted({*listed, *self.given_contexts(a, b, listed)} - {-1})
            key = (min(a, b), max(a, b), *given)
            if key not in self._kept:
                self._kept[key] = self.pvalue(key[0], key[1], given)
            pvalues[i] = self._kept[key]
        return log_of(pvalues)


class CustomIndependence(OneByOne):
    """Calls `function(x, y, Z)` on fresh arrays in the input's row order."""

    def __init__(self, system: System, exogenous: bool, function: Callable[..., Any]) -> None:
        super().__init__(system, exogenous)
        self.function = wrap_non_picklable_objects(partial(function))
        self.name = getattr(function, "__name__", type(function).__name__)

    def work(self, tests: int, size: int, contexts: int) -> float:
        return tests * (2 * CALL_WORK + 5 * pass_work(self.system.data.rows))

    def pvalue(self, a: int, b: int, given: list[int]) -> float:
        names, table = self.system.names, self._table
        outcome = self.function(table[a].copy(), table[b].copy(), table[given].T)
        question = f"{names[a]!r} and {names[b]!r} given {[names[c] for c in given]}"
        return read_pvalue(outcome, self.name, question)

    @cached_property
    def _table(self) -> Floats:
        """A row of numbers for each node. Labels are numbered in their sorted order."""
        data, contexts = self.system.data, self.system.contexts
        blocks = np.split(data.values, data.starts[1:-1])
        rows = [block[0] if len(block) == 1 else block.argmax(axis=0) for block in blocks]
        for levels, codes in zip(contexts.levels, contexts.codes.T, strict=True):
            numeric = all(isinstance(level, Real) for level in levels)
            rows.append((np.array(levels, float)[codes] if numeric else codes)[data.codes])
        return np.array(rows)[:, np.argsort(data.source_rows)]


class GraphOracle(OneByOne):
    """Answers by d-separation in an acyclic graph, whose other nodes are hidden."""

    name = "d-separation"

    def __init__(self, system: System, exogenous: bool, graph: nx.DiGraph) -> None:
        super().__init__(system, exogenous)
        if not nx.is_directed_acyclic_graph(graph):
            raise ValueError("A graph given as the test must be directed and acyclic.")
        if missing := [name for name in system.names if name not in graph]:
            raise ValueError(
                f"The graph given as the test lacks {listing(missing)}. It needs a node for each "
                "variable and each context."
            )
        self.graph = graph.copy()

    def work(self, tests: int, size: int, contexts: int) -> float:
        return tests * CALL_WORK * len(self.graph) / 12

    def pvalue(self, a: int, b: int, given: list[int]) -> float:
        names = self.system.names
        return float(
            nx.is_d_separator(self.graph, {names[a]}, {names[b]}, {names[c] for c in given})
        )
