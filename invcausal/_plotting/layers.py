"""Layered graph layout after Sugiyama: rank the nodes, order each layer, then space it out.

Vertices are the integers 0..n-1. A link joins a vertex to one in the next layer down.
"""

from collections.abc import Hashable, Sequence

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

Layers = list[list[int]]
Link = tuple[int, int]


def rank_nodes(graph: nx.DiGraph) -> dict[Hashable, int]:
    """Give each node a layer, so that edges are short and only some in cycles point up."""
    order = _causal_order(graph)
    place = {node: i for i, node in enumerate(order)}
    dag = nx.DiGraph()
    dag.add_nodes_from(order)
    dag.add_edges_from((u, v) if place[u] < place[v] else (v, u) for u, v in graph.edges if u != v)
    rank: dict[Hashable, int] = {}
    for node in order:
        rank[node] = max((rank[u] + 1 for u in dag.pred[node]), default=0)
    for node in reversed(order):
        if dag.out_degree(node) >= max(dag.in_degree(node), 1):
            rank[node] = min(rank[v] for v in dag.succ[node]) - 1
    used = {r: i for i, r in enumerate(sorted(set(rank.values())))}
    return {node: used[r] for node, r in rank.items()}


def order_layers(ranks: Sequence[int], links: Sequence[Link]) -> Layers:
    """Order each layer for few crossings: the best of barycentre sweeps from several starts."""
    above: Layers = [[] for _ in ranks]
    below: Layers = [[] for _ in ranks]
    for upper, lower in links:
        below[upper].append(lower)
        above[lower].append(upper)
    layers: Layers = [[] for _ in range(max(ranks) + 1)]
    for vertex, rank in enumerate(ranks):
        layers[rank].append(vertex)

    rng = np.random.default_rng(0)
    best, fewest = layers, np.inf
    for _ in range(np.clip(3000 // len(ranks), 1, 16)):
        place = {v: i for layer in layers for i, v in enumerate(layer)}
        for sweep in range(8):
            fixed, step = (below, -1) if sweep % 2 else (above, 1)
            for layer in layers[::step]:
                centre = {v: _mean([place[u] for u in fixed[v]] or [place[v]]) for v in layer}
                layer.sort(key=centre.__getitem__)
                place.update((v, i) for i, v in enumerate(layer))
            for layer in layers[::-step]:
                _swap_neighbours(layer, place, above, below)
            crossings = sum(_crossings(layer, place, below) for layer in layers)
            if crossings < fewest:
                best, fewest = [list(layer) for layer in layers], crossings
            if fewest == 0:
                return best
        layers = [rng.permutation(layer).tolist() for layer in layers]
    return best


def space_layers(
    layers: Layers, links: Sequence[Link], widths: NDArray, stiffness: Sequence[float]
) -> NDArray:
    """Return each vertex's x, so that links are near vertical and no two vertices overlap.

    Minimises the sum of stiffness * (horizontal run)², one layer at a time.
    """
    ends = np.array(links, dtype=int).reshape(-1, 2)
    here, there = np.concatenate([ends, ends[:, ::-1]]).T
    pull = np.tile(stiffness, 2)
    # The small extra weight keeps a vertex without links where it is.
    weight = np.bincount(here, pull, len(widths)) + 1e-6
    packed = [np.cumsum(widths[layer]) - widths[layer] / 2 for layer in layers]
    x = np.zeros(len(widths))
    for sweep in range(80):
        for layer, offsets in list(zip(layers, packed, strict=True))[:: -1 if sweep % 2 else 1]:
            wanted = (np.bincount(here, pull * x[there], len(x)) / weight)[layer]
            x[layer] = offsets + isotonic_regression(wanted - offsets, weights=weight[layer]).x
    return x - (x - widths / 2).min()


def _causal_order(graph: nx.DiGraph) -> list[Hashable]:
    """Order the nodes so that few edges point back, by Eades, Lin and Smyth's greedy rule."""
    rest = nx.DiGraph(graph)
    rest.remove_edges_from(nx.selfloop_edges(graph))
    first: list[Hashable] = []
    last: list[Hashable] = []
    while rest:
        if ends := [node for node in rest if not rest.succ[node]]:
            last = ends + last
        else:
            sources = [node for node in rest if not rest.pred[node]]
            ends = sources or [max(rest, key=lambda v: len(rest.succ[v]) - len(rest.pred[v]))]
            first += ends
        rest.remove_nodes_from(ends)
    return first + last


def _swap_neighbours(layer: list[int], place: dict[int, int], above: Layers, below: Layers) -> None:
    """Swap each adjacent pair of vertices whose links then cross no more often."""
    for i in range(len(layer) - 1):
        u, v = layer[i : i + 2]
        saved = sum(
            (place[a] > place[b]) - (place[a] < place[b])
            for side in (above, below)
            for a in side[u]
            for b in side[v]
        )
        if saved >= 0:
            layer[i : i + 2] = v, u
            place[u], place[v] = i + 1, i


def _crossings(layer: list[int], place: dict[int, int], below: Layers) -> int:
    ends = np.array([end for v in layer for end in sorted(place[u] for u in below[v])])
    return int(np.triu(ends[:, None] > ends).sum())


def _mean(values: list[int]) -> float:
    return sum(values) / len(values)
