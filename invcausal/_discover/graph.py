"""What `discover` returns, and how the shift model fills it."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

from invcausal._budget import Options
from invcausal._data.arrays import Bools, Floats
from invcausal._data.messages import count
from invcausal._data.moments import compute_moments
from invcausal._data.problem import Problem
from invcausal._icp.row_order import ORDER_CAVEAT, doubt_of_claims
from invcausal._report.graphs import finding_of, list_as_text, listed_attribute
from invcausal._report.report import (
    Report,
    Reported,
    format_number,
    format_probability,
    format_pvalue,
)
from invcausal._shifts.bulk import Bulk, find_bulk
from invcausal._shifts.fit import Shifts, fit_coefficients, fit_shifts
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import any_change_pvalue
from invcausal._shifts.score import ACTED_ON

if TYPE_CHECKING:
    import pandas as pd

_LEAST_LEAD = 0.05
_MOST_EDGES_SHOWN, _MOST_LEADS_SHOWN = 40, 5


class CausalGraph(Reported, nx.DiGraph):
    """A networkx graph with an edge for each direct cause that `discover` claims.

    Print it for a summary.
    """

    __str__ = Reported.summary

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

    def _report(self) -> Report:
        frame = self.to_frame()
        formats = {
            "probability": format_probability,
            "pvalue": format_pvalue,
            "coefficient": format_number,
        }
        columns = [column for column in frame if column in formats]
        shown = frame.head(min(self.number_of_edges() + _MOST_LEADS_SHOWN, _MOST_EDGES_SHOWN))
        rows = [["cause", "effect", "role", *columns]]
        for row in shown.to_dict("records"):
            figures = ["" if np.isnan(row[c]) else formats[c](row[c]) for c in columns]
            role = "claimed" if row["claimed"] else "lead"
            rows.append([str(row["cause"]), str(row["effect"]), role, *figures])
        notes = [f"to_frame() has {len(frame) - len(shown):,} more."] * (len(frame) > len(shown))
        notes += [f"{note}." for note in [self.graph.get("note")] if note]
        return Report([f"{finding_of(self) or 'A graph'}."], rows if len(shown) else [], notes)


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


# --------------------------------------------------------------------------------------------------
# The shift model as a networkx graph.
# --------------------------------------------------------------------------------------------------


def shift_graph(
    system: Problem, knowledge: Knowledge, options: Options, nothing_hidden: bool
) -> CausalGraph:
    """The edges and the changes of mechanism that are claimed, and what a reader must know."""
    data, alpha = system.with_all_levels(), options.alpha
    untargeted = np.flatnonzero(~(knowledge.roles == ACTED_ON).any(axis=0))
    if knowledge.baseline is None and len(untargeted) == 1:
        knowledge = knowledge._replace(baseline=int(untargeted[0]))

    def fit(bulk: Bulk) -> Shifts:
        return fit_shifts(bulk, knowledge, options, options.budget(), nothing_hidden=nothing_hidden)

    fitted = fit(bulk := find_bulk(system))
    claimed, model, scales = fitted.claimed, fitted.model, bulk.transformed()
    coefficients, variances = fit_coefficients(bulk, knowledge, fitted)
    graph = causal_graph(data.names, fitted.probabilities, claimed, coefficients)
    associated = (model.posterior + model.posterior.T > 1 - alpha) & ~claimed & ~claimed.T
    for j, name in enumerate(data.names):
        graph.nodes[name].update(
            shifted=list_as_text(data.environments[e] for e in np.flatnonzero(fitted.shifted[j])),
            associated=list_as_text(data.named(np.flatnonzero(associated[j]))),
            scale=scales.get(name, "plain"),
        )
        if np.isfinite(variances[j]):
            graph.nodes[name]["variance"] = float(variances[j])

    notes = doubt_of_claims(system, claimed, lambda other: fit(find_bulk(other)).claimed)
    caveats = [ORDER_CAVEAT] * len(notes)
    if not fitted.complete:
        caveats.append("search incomplete")
        notes.append("The budget ended the search, so edges may be wrong")
    if model.too_dense.any():
        columns = count(int(model.too_dense.sum()), "column")
        caveats.append("too dense in places")
        notes.append(f"The graph is too dense around {columns} to direct the edges there")
    if model.any_change_pvalue > alpha:
        # Dependent rows can hide a difference that a plain test of the columns shows.
        alike = any_change_pvalue(data, compute_moments(data), data.rows) > alpha
        verdict = "look alike, so they reveal no" if alike else "differ too little to reveal a"
        caveats.append("environments too alike")
        notes.append(f"The environments {verdict} cause")
    elif not claimed.any() and associated.any():
        pairs = count(int(associated.sum()) // 2, "dependent pair")
        notes.append(f"{pairs}, but no direction is borne out. See to_frame() for leads")
    graph.graph.update(
        complete=fitted.complete,
        caveat=caveats[0] if caveats else "",
        set_aside=list_as_text(bulk.set_aside.tolist()),
        note=". ".join(note.rstrip(".") for note in (*notes, *fitted.notes, *data.notes)),
    )
    return graph
