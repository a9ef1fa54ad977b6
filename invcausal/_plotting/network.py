"""The picture of a general directed graph: layers of nodes, with causes above their effects."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise

import networkx as nx
import numpy as np
from matplotlib.path import Path
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from invcausal._data.messages import count
from invcausal._plotting.marks import (
    Edge,
    associated_pairs,
    edge_labels,
    end_marks,
    is_symmetric,
    keys,
    shift_labels,
)
from invcausal._plotting.sketch import (
    CHARACTER,
    HEAD,
    Point,
    Sketch,
    box,
    caption,
    curve,
    headline,
    legend,
    listing,
    mark_legend,
    neighbours,
    node_box,
    node_label,
    stack,
)
from invcausal._plotting.style import EDGES, INK, MUTED, NODES, Label, NodeStyle
from invcausal._report.graphs import finding_of, target_of

MAX_EDGES = 1000
MAX_ASSOCIATED = 30
MAX_CONTEXT_EDGES = 24
NODE_GAP = 18.0
LANE = 9.0
PORT_GAP = 7.5
# The straight run at each end of an edge, which holds its arrowhead.
STUB = HEAD + 0.5
WEIGHT = NodeStyle("white", "white", INK, 7.5, 0.5)

# A route is the vertices that an edge visits, from its upper end to its lower one. Within a layer
# it is an arch, by way of a vertex in the layer above.
Routes = dict[Edge, list[int]]


Layers = list[list[int]]


def sketch_network(graph: nx.DiGraph, kinds: Mapping[Edge, str]) -> Sketch:
    """Sketch the edges in `kinds` as a layered diagram, and list the nodes that have none."""
    if len(kinds) > MAX_EDGES:
        raise ValueError(
            f"{len(kinds):,} edges are too many to read; the limit is {MAX_EDGES:,}. "
            "Draw a part, such as networkx.ego_graph(graph, node, undirected=True)."
        )
    contexts = [node for node, kind in graph.nodes(data="kind") if kind == "context"]
    crowded = sum(not {*edge}.isdisjoint(contexts) for edge in kinds) > MAX_CONTEXT_EDGES
    listed = contexts if crowded else []
    kinds = {edge: kind for edge, kind in kinds.items() if {*edge}.isdisjoint(listed)}
    kinds, undrawn = _with_associated(graph, kinds)
    labels, shifts = edge_labels(graph), shift_labels(graph)
    joined = {node for edge in kinds for node in edge} | {target_of(graph)}
    drawn = nx.DiGraph()
    drawn.add_nodes_from(node for node in graph if node in joined)
    drawn.add_edges_from(kinds)
    diagram = _diagram(graph, drawn, kinds, labels, shifts) if drawn else Sketch()
    width = max(diagram.width, 380 if contexts or shifts else 260)
    marked = nx.get_edge_attributes(graph, "dir")
    remarks = keys(graph, labels, int(width / (8 * CHARACTER)))
    if undrawn:
        remarks.append(Label(f"Not shown: {count(undrawn, 'dependent pair')}", 8, MUTED))
    parts = [
        headline(finding_of(graph)),
        diagram,
        mark_legend({end_marks(graph, edge) for edge in kinds if edge in marked}),
        stack([legend(set(kinds.values()), width), *map(caption, remarks)], 4),
        neighbours(
            {c: [v for v in nx.all_neighbors(graph, c) if v not in listed] for c in listed}, width
        ),
        listing(
            "Without edges",
            [v for v in graph if v not in joined and v not in listed],
            "other",
            width,
            60,
            shifts,
        ),
    ]
    return stack(parts, 12)


def _with_associated(graph: nx.DiGraph, kinds: Mapping[Edge, str]) -> tuple[dict[Edge, str], int]:
    """Add the associated pairs, unless they would hide the edges. Count those left out."""
    every, loose = dict(kinds), []
    for pair in associated_pairs(graph):
        edges = [edge for edge in (pair, pair[::-1]) if edge in kinds]
        every |= {edge: "associated missed" for edge in edges if kinds[edge] == "missed"}
        loose += [] if edges else [pair]
    if not loose or len(loose) > MAX_ASSOCIATED:
        return every, len(loose)
    return every | dict.fromkeys(loose, "associated"), 0


def _diagram(
    graph: nx.DiGraph,
    drawn: nx.DiGraph,
    kinds: Mapping[Edge, str],
    labels: Mapping[Edge, str],
    shifts: Mapping[Hashable, Label],
) -> Sketch:
    """Give nodes, weights and passing edges each a place in a layer, so that none collide."""
    weights = {edge: text for edge, text in labels.items() if edge in kinds}
    # With weights to show, every second layer is kept for them.
    undirected = [
        edge for edge in kinds if kinds[edge] == "associated" or is_symmetric(graph, edge)
    ]
    ranks, routes, arches = _route(drawn, undirected, stride=2 if weights else 1)
    boxes = dict(enumerate(_node(graph, drawn, node, shifts.get(node)) for node in drawn))
    for edge, weight in weights.items():
        inner = routes[edge][1:-1:2]
        label = Label(weight, WEIGHT.size, WEIGHT.ink)
        boxes[inner[(len(inner) - 1) // 2]] = box(label, WEIGHT)

    loops = {i: (node, node) for i, node in enumerate(drawn) if drawn.has_edge(node, node)}
    widths, heights = np.full(len(ranks), LANE), np.zeros(len(ranks))
    for v, part in boxes.items():
        widths[v] = part.width + (NODE_GAP if v < len(drawn) else 6) + 30 * (v in loops)
        heights[v] = part.height
    links = [link for route in routes.values() for link in pairwise(route)]
    links += [(apex, end) for left, apex, right in arches.values() for end in (left, right)]
    layers = order_layers(ranks, links)
    # Long edges are the stiffest, because a bend in one is what misleads the eye.
    stiffness = [(1, 2, 8)[(u >= len(drawn)) + (v >= len(drawn))] for u, v in links]
    x = space_layers(layers, links, widths, stiffness)
    spans = {edge: abs(x[u] - x[v]) for edge, (u, _, v) in arches.items()}
    least_gaps = np.full(len(layers), 24.0 if weights else 38.0)
    for edge, (_, apex, _) in arches.items():
        least_gaps[ranks[apex]] = max(least_gaps[ranks[apex]], _rise(spans[edge]) + STUB + 6)
    y, bands = _levels(layers, links, x, heights, least_gaps)

    sketch = Sketch((x + widths / 2).max(), (y + bands / 2).max())
    for v, part in boxes.items():
        sketch.paste(part, x[v] - part.width / 2, y[v] - part.height / 2)
    ports = _ports(routes, arches, x, boxes)
    nodes = list(drawn)
    for edge, route in routes.items():
        marks = end_marks(graph, edge) if graph.has_edge(*edge) else ()
        step = 1 if nodes[route[0]] == edge[0] else -1
        across = np.array([ports.get((edge, v), x[v]) for v in route])
        path = _path(across, y[route], bands[route], heights[route], step)
        sketch.connect(path, EDGES[kinds[edge]], marks)
    for edge, (u, _, v) in arches.items():
        ends = [(ports[edge, end], y[end] - heights[end] / 2) for end in (u, v)]
        path = _arch(ends, y[u] - bands[u] / 2 - STUB, _rise(spans[edge]))
        sketch.connect(
            path, EDGES[kinds[edge]], end_marks(graph, edge) if graph.has_edge(*edge) else ()
        )
    for v, edge in loops.items():
        sketch.connect(_loop((x[v] + boxes[v].width / 2, y[v])), EDGES[kinds[edge]])
    return sketch


def _node(graph: nx.DiGraph, drawn: nx.DiGraph, node: Hashable, shifts: Label | None) -> Sketch:
    role = next((mark for mark in ("hidden", "rejected") if graph.nodes[node].get(mark)), "parent")
    role = "context" if graph.nodes[node].get("kind") == "context" else role
    style = NODES["target" if node == target_of(graph) else role]
    if shifts and node == target_of(graph):
        shifts = shifts._replace(color=style.ink)
    ends = max(drawn.in_degree(node), drawn.out_degree(node))
    return node_box(node_label(node, style, 20), shifts, style, PORT_GAP * ends + 8)


def _route(
    drawn: nx.DiGraph, undirected: Sequence[Edge], stride: int
) -> tuple[list[int], Routes, Routes]:
    """Rank the nodes, which are the first vertices, and add a vertex wherever an edge passes."""
    rank = _rank_side_by_side(drawn, undirected)
    level = [(u, v) for u, v in drawn.edges if u != v and rank[u] == rank[v]]
    headroom = any(rank[u] == 0 for u, _ in level)
    vertex = {node: i for i, node in enumerate(drawn)}
    ranks = [stride * rank[node] + headroom for node in drawn]
    routes, arches = {}, {}
    for u, v in drawn.edges:
        top, bottom = sorted((vertex[u], vertex[v]), key=ranks.__getitem__)
        if ranks[top] < ranks[bottom]:
            passed = range(ranks[top] + 1, ranks[bottom])
            routes[u, v] = [top, *range(len(ranks), len(ranks) + len(passed)), bottom]
            ranks += passed
        elif u != v:
            arches[u, v] = [top, len(ranks), bottom]
            ranks.append(ranks[top] - 1)
    return ranks, routes, arches


def _rank_side_by_side(drawn: nx.DiGraph, undirected: Sequence[Edge]) -> dict[Hashable, int]:
    """The ends of an edge with no direction share a layer, unless other edges put one above."""
    merged, group = nx.DiGraph(nx.restricted_view(drawn, [], undirected)), nx.utils.UnionFind(drawn)
    for u, v in undirected:
        pair = group[u], group[v]
        if not (nx.has_path(merged, *pair) or nx.has_path(merged, *pair[::-1])):
            group.union(u, v)
            nx.relabel_nodes(merged, {old: group[u] for old in pair if old != group[u]}, copy=False)
    rank = rank_nodes(merged)
    return {node: rank[group[node]] for node in drawn}


def _levels(
    layers: Layers, links: list[tuple[int, int]], x: NDArray, heights: NDArray, least_gaps: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the middle and the height of each vertex's layer. Long runs get a taller gap."""
    run, y, bands = np.zeros((3, len(x)))
    for upper, lower in links:
        run[upper] = max(run[upper], abs(x[upper] - x[lower]))
    top = 0.0
    for layer, least_gap in zip(layers, least_gaps, strict=True):
        bands[layer] = band = heights[layer].max()
        y[layer] = top + band / 2
        top += band + max(min(0.3 * run[layer].max(), 80), least_gap)
    return y, bands


def _ports(
    routes: Routes, arches: Routes, x: NDArray, boxes: Mapping[int, Sketch]
) -> dict[tuple[Edge, int], float]:
    """Spread the edges along the top and bottom of each node, in the order that they leave it."""
    sides = defaultdict(list)
    for edge, route in routes.items():
        sides[route[0], "bottom"].append((x[route[1]], edge))
        sides[route[-1], "top"].append((x[route[-2]], edge))
    for edge, (u, _, v) in arches.items():
        for here, there in ((u, v), (v, u)):
            # Arches lie outside the other edges, and the shortest furthest out, so that they nest.
            sides[here, "top"].append((x[here] + 1e8 / (x[there] - x[here]), edge))
    ports = {}
    for (v, _), ends in sides.items():
        pitch = min((boxes[v].width - 8) / len(ends), 2 * PORT_GAP)
        for i, (_, edge) in enumerate(sorted(ends, key=lambda end: end[0])):
            ports[edge, v] = x[v] + pitch * (i - (len(ends) - 1) / 2)
    return ports


def _path(x: NDArray, y: NDArray, bands: NDArray, heights: NDArray, step: int) -> Path:
    """Return an edge's path through its vertices, downward if `step` is 1 and upward if -1.

    It crosses each layer in a straight line within its own lane, and bends only between layers.
    """
    slopes = np.diff(x) / np.diff(y)
    before, after = slopes[:-1], slopes[1:]
    # Leaning in the direction of travel turns a staircase into one sweep.
    lean = np.sign(before) * np.minimum(abs(before), abs(after)) * (before * after > 0)
    most = NODE_GAP / np.maximum(bands[1:-1], LANE)
    stops = [(x[0], y[0] + heights[0] / 2, 0), (x[0], y[0] + bands[0] / 2 + STUB, 0)]
    for i, slope in enumerate(np.clip(lean, -most, most), start=1):
        stops += [(x[i] + slope * dy, y[i] + dy, slope) for dy in (-bands[i] / 2, bands[i] / 2)]
    stops += [(x[-1], y[-1] - bands[-1] / 2 - STUB, 0), (x[-1], y[-1] - heights[-1] / 2, 0)]
    return curve([stop[:2] for stop in stops[::step]], "y", [stop[2] for stop in stops[::step]])


def _rise(span: float) -> float:
    """Return an arch's height. It grows with the span, so that arches nest."""
    return 1.2 * span**0.65


def _arch(ends: Sequence[Point], spring: float, rise: float) -> Path:
    """Return the path between the tops of two nodes of one layer, which bends from `spring` up."""
    (left, _), (right, _) = ends
    top = spring - 4 / 3 * rise
    vertices = [ends[0], (left, spring), (left, top), (right, top), (right, spring), ends[1]]
    return Path(vertices, [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO])


def _loop(side: Point) -> Path:
    """Return the path of an edge from a node's right side back to it."""
    shape = np.array([(0, -5), (22, -12), (22, 12), (0, 5)])
    return Path(shape + side, [Path.MOVETO] + [Path.CURVE4] * 3)


# --------------------------------------------------------------------------------------------------
# Layered graph layout after Sugiyama: rank the nodes, order each layer, then space it out.
#
# Vertices are the integers 0..n-1. A link joins a vertex to one in the next layer down.
# --------------------------------------------------------------------------------------------------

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
