"""From the `test=` option of `jci` and `lcd` to a test of independence."""

from typing import Any

import networkx as nx

from invcausal._data.degeneracy import check_system
from invcausal._jci.contexts import System
from invcausal._jci.independence.linear import Independence
from invcausal._jci.independence.typed import TypedIndependence


def choose_independence(system: System, exogenous: bool, test: Any) -> Independence:
    """Check the option against the data."""
    if isinstance(test, nx.Graph) or callable(test):
        from invcausal._jci.independence.oracles import CustomIndependence, GraphOracle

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
