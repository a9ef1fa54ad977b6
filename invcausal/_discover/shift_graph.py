"""The shift model as a networkx graph."""

import networkx as nx
import numpy as np

from invcausal._budget import Options
from invcausal._data.absorption import without_controls
from invcausal._data.messages import count
from invcausal._data.moments import compute_moments, gram_cells
from invcausal._data.problem import Problem
from invcausal._report.graphs import list_as_text
from invcausal._shifts.fit import fit_shifts
from invcausal._shifts.knowledge import Knowledge

_MOST_COLUMNS, _MOST_GRAM_CELLS = 3000, 60_000_000


def shift_graph(
    system: Problem, knowledge: Knowledge, options: Options, guarded: bool
) -> nx.DiGraph:
    """The likely edges; if `guarded`, only those that the environments bear out."""
    data, alpha = system.with_all_levels(), options.alpha
    if len(data.values) > _MOST_COLUMNS or gram_cells(data) > _MOST_GRAM_CELLS:
        raise ValueError(
            f"{len(data.values):,} columns in {len(data.sizes):,} environments are too many for "
            f"discover. It takes up to {_MOST_COLUMNS:,} columns, and their square times the "
            f"environments up to {_MOST_GRAM_CELLS:,}. Drop columns or merge environments."
        )
    data = without_controls(data)
    fitted = fit_shifts(data, compute_moments(data), knowledge, options, options.budget())
    claimed = fitted.supported(alpha) if guarded else fitted.probabilities > 1 - alpha
    claimed |= knowledge.required
    associated = (fitted.dependent > 1 - alpha) & ~claimed & ~claimed.T

    graph = nx.DiGraph(complete=fitted.complete)
    for j, name in enumerate(data.names):
        shifted = [data.environments[e] for e in np.flatnonzero(fitted.changed[j] > 1 - alpha)]
        graph.add_node(
            name,
            shifted=list_as_text(shifted),
            associated=list_as_text(data.named(np.flatnonzero(associated[j]))),
        )
    for i, j in np.argwhere(claimed):
        figures = {
            "probability": fitted.probabilities[i, j],
            "coefficient": fitted.coefficients[i, j],
        }
        known = {key: float(value) for key, value in figures.items() if not np.isnan(value)}
        graph.add_edge(data.names[i], data.names[j], **known)

    notes = [] if fitted.complete else ["The budget ended the search, so edges may be wrong"]
    if fitted.tangled.any():
        columns = count(int(fitted.tangled.sum()), "column")
        notes.append(f"The graph is too dense around {columns} to direct the edges there")
    if not (fitted.moved > 1 - alpha).any():
        notes.append("The environments look alike, so they reveal no cause")
    elif not claimed.any() and associated.any():
        notes.append(
            f"{count(int(associated.sum()) // 2, 'dependent pair')}, but no direction is borne out"
        )
    graph.graph["note"] = ". ".join([*notes, *(note.rstrip(".") for note in data.notes)])
    return graph
