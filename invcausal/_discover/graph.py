"""What `discover` returns."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._report.graphs import list_as_text, listed_attribute

if TYPE_CHECKING:
    import pandas as pd

_LEAST_LEAD = 0.05


class CausalGraph(nx.DiGraph):
    """A networkx graph with an edge for each direct cause that `discover` claims."""

    def to_frame(self) -> "pd.DataFrame":
        """The claimed edges and then the leads, each with the likeliest first.

        A lead is an edge that the data suggest, but with too low a probability to claim it. If the
        graph is empty, the leads say where to look, or which experiment to run next.

        Returns
        -------
        pandas.DataFrame
            With ``cause``, ``effect``, ``claimed``, ``probability`` and ``coefficient``. For
            ``evidence="certified"`` there are no leads, and ``pvalue`` replaces the last two.
        """
        import pandas as pd

        rows = [
            {"cause": cause, "effect": effect, "claimed": True, **figures}
            for cause, effect, figures in self.edges(data=True)
        ]
        nodes = {list_as_text([node]): node for node in self}
        for effect, leads in listed_attribute(self, "leads").items():
            for name, chance in leads:
                cause = nodes.get(list_as_text([name]))
                if cause is not None and not self.has_edge(cause, effect):
                    lead = {"claimed": False, "probability": chance}
                    rows.append({"cause": cause, "effect": effect, **lead})
        rows.sort(
            key=lambda row: (-row["claimed"], -row.get("probability", 0), row.get("pvalue", 0))
        )
        figures = ["pvalue"] if "cycles" in self.graph else ["probability", "coefficient"]
        frame = pd.DataFrame(rows, columns=["cause", "effect", "claimed", *figures])
        return frame.astype({"claimed": bool} | dict.fromkeys(figures, float))


def causal_graph(
    names: Sequence[Hashable], probabilities: Floats, claimed: Bools, coefficients: Floats
) -> CausalGraph:
    """From matrices indexed by (cause, effect). A coefficient that is NaN is left out."""
    graph = CausalGraph()
    for name, chances, known in zip(names, probabilities.T, claimed.T, strict=True):
        causes = np.flatnonzero((chances >= _LEAST_LEAD) & ~known).tolist()
        graph.add_node(name, leads=list_as_text((names[i], float(chances[i])) for i in causes))
    for i, j in np.argwhere(claimed):
        graph.add_edge(names[i], names[j], probability=float(probabilities[i, j]))
        if not np.isnan(coefficients[i, j]):
            graph.edges[names[i], names[j]]["coefficient"] = float(coefficients[i, j])
    return graph
