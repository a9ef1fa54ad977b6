"""The shift model as a networkx graph."""

import numpy as np

from invcausal._budget import Options
from invcausal._data.messages import count
from invcausal._data.moments import compute_moments, gram_cells
from invcausal._data.problem import Problem
from invcausal._discover.graph import CausalGraph, causal_graph
from invcausal._icp.diagnosis.row_order import doubt_of_claims
from invcausal._report.graphs import list_as_text
from invcausal._shifts.bulk import Bulk, find_bulk
from invcausal._shifts.fit import Shifts, fit_coefficients, fit_shifts
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.moves import any_change_pvalue
from invcausal._shifts.score import ACTED_ON

_MOST_COLUMNS, _MOST_GRAM_CELLS = 3000, 60_000_000


def shift_graph(
    system: Problem, knowledge: Knowledge, options: Options, nothing_hidden: bool
) -> CausalGraph:
    """The edges and the changes of mechanism that are claimed, and what a reader must know."""
    data, alpha = system.with_all_levels(), options.alpha
    if len(data.values) > _MOST_COLUMNS or gram_cells(data) > _MOST_GRAM_CELLS:
        raise ValueError(
            f"{len(data.values):,} columns in {len(data.sizes):,} environments are too many for "
            f"discover. It takes up to {_MOST_COLUMNS:,} columns, and their square times the "
            f"environments up to {_MOST_GRAM_CELLS:,}. Drop columns or merge environments."
        )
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
    if not fitted.complete:
        notes.append("The budget ended the search, so edges may be wrong")
    if model.too_dense.any():
        columns = count(int(model.too_dense.sum()), "column")
        notes.append(f"The graph is too dense around {columns} to direct the edges there")
    if model.any_change_pvalue > alpha:
        # Dependent rows can hide a difference that a plain test of the columns shows.
        alike = any_change_pvalue(data, compute_moments(data), data.rows) > alpha
        verdict = "look alike, so they reveal no" if alike else "differ too little to reveal a"
        notes.append(f"The environments {verdict} cause")
    elif not claimed.any() and associated.any():
        pairs = count(int(associated.sum()) // 2, "dependent pair")
        notes.append(f"{pairs}, but no direction is borne out. See to_frame() for leads")
    graph.graph.update(
        complete=fitted.complete,
        set_aside=list_as_text(bulk.set_aside.tolist()),
        note=". ".join(note.rstrip(".") for note in (*notes, *fitted.notes, *data.notes)),
    )
    return graph
