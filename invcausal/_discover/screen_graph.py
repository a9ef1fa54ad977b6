"""A graph from a screen: experiments with known targets, and only a row or two each.

Such an experiment shows no mechanism. But it shows what it moved, which is the evidence of `lcd`.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np

from invcausal._budget import Options
from invcausal._data.arguments import gather, listed_targets, read_labels
from invcausal._data.arrays import Floats
from invcausal._discover.graph import CausalGraph, causal_graph
from invcausal._jci.lcd import lcd
from invcausal._jci.screen.edges import FEW_ROWS
from invcausal._report.graphs import list_as_text
from invcausal._shifts.knowledge import read_edge_knowledge
from invcausal._shifts.tasks import highest

_FALSE_SHARE = 0.5  # among the edges that are claimed or listed as leads


def is_screen(X: Any, env: Any, targets: Any) -> bool:
    """Whether targets are known, and most of their experiments are too small to fit."""
    if env is None:
        return False
    labels = read_labels(gather(X, env=env)["env"], "env")
    sizes = dict(zip(labels.levels, np.bincount(labels.codes), strict=True))
    acting = [sizes.get(label, 0) for label, names in listed_targets(targets, ()).items() if names]
    return bool(acting and 0 < np.median(acting) < FEW_ROWS)


def screen_graph(
    X: Any,
    env: Any,
    targets: Mapping[Hashable, Any],
    edge_knowledge: tuple[Any, ...],
    options: Options,
    **for_lcd: Any,
) -> CausalGraph:
    """`edge_knowledge` is the options `tiers`, `forbidden`, `required` and `randomized`."""
    moved = lcd(X, env, targets=targets, alpha=_FALSE_SHARE, **for_lcd)
    moved.remove_edges_from([(a, b) for a, b, q in moved.edges(data="qvalue") if q is None])
    names = tuple(moved)
    allowed, required = read_edge_knowledge(names, *edge_knowledge)
    qvalues = nx.to_numpy_array(moved, weight="qvalue", nonedge=np.inf)
    chances = _chances(qvalues) * allowed

    # A move that two other edges pass on may be indirect, and is left as a lead.
    sure = (chances > 1 - options.alpha).astype(np.float32)
    kept = highest(chances * (sure @ sure == 0), options.largest(len(names)) - required.sum(axis=0))
    chances = np.where(required, 1.0, np.where(kept, chances, chances.clip(max=0.5)))

    graph = causal_graph(
        names, chances, chances > 1 - options.alpha, np.full(chances.shape, np.nan)
    )
    acting = listed_targets(targets, names).items()
    for name in names:
        shifted = list_as_text(label for label, acted_on in acting if name in acted_on)
        graph.nodes[name].update(shifted=shifted, associated="[]", scale="plain")
    note = "With so few rows an experiment, each edge is a target and a column that it moved"
    graph.graph.update(complete=True, set_aside="[]", note=note, caveat="some may be indirect")
    return graph


def _chances(qvalues: Floats) -> Floats:
    """One less the local false discovery rate (Efron 2010).

    Of the best k edges, k times the last one's q-value are false. The rate is the slope of that.
    """
    from scipy.optimize import isotonic_regression

    chances, found = np.zeros(qvalues.shape), np.isfinite(qvalues)
    rates, which, counts = np.unique(qvalues[found], return_inverse=True, return_counts=True)
    if len(rates):
        slopes = np.diff(rates * np.cumsum(counts), prepend=0) / counts
        chances[found] = (1 - isotonic_regression(slopes, weights=counts).x).clip(0)[which]
    return chances
