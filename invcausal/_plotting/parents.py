"""The picture of a parent graph: columns of parents whose edges fan in to the target."""

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

import networkx as nx
import numpy as np

from invcausal._plotting.findings import percent
from invcausal._plotting.notes import headline, legend, listing
from invcausal._plotting.sketch import (
    HEAD,
    Point,
    Sketch,
    box,
    box_size,
    caption,
    curve,
    node_label,
    stack,
)
from invcausal._plotting.style import EDGES, INK, MUTED, NODES
from invcausal._plotting.text import Label, typeset, wrap
from invcausal._report.graphs import target_of
from invcausal._report.numbers import format_interval

# The shape that decides between one column of parents and two when the room is unlimited.
PAGE = (560.0, 500.0)
LEGIBLE = 0.68
ROW_GAP = 6.0
PORT_GAP = 7.0


class Detail(NamedTuple):
    """How much is shown: edges, names in each list, and the characters and lines of a name."""

    edges: int
    listed: int
    columns: int = 26
    lines: int = 4
    least_scale: float = LEGIBLE


# Names without edges go first, then the middle of long names. Parents go last, and only once
# the text would be half its size.
DETAILS = (
    *(Detail(50, listed) for listed in (60, 20, 6, 0)),
    *(Detail(edges, 0, 18, 2, least_scale=0.5) for edges in (50, 30, 20, 12, 8, 4)),
)


def sketch_parents(graph: nx.DiGraph, kinds: Mapping[Hashable, str], room: Point | None) -> Sketch:
    """Sketch a parent graph in as much detail as stays legible in `room` (None: no limit)."""
    if room is None:
        return _page(graph, kinds, DETAILS[0], PAGE)
    tried = []
    for detail in DETAILS:
        tried.append(_page(graph, kinds, detail, room))
        if tried[-1].scale_in(room) >= detail.least_scale:
            return tried[-1]
    best = max(sketch.scale_in(room) for sketch in tried)
    return next(sketch for sketch in tried if sketch.scale_in(room) >= 0.85 * best)


def _page(graph: nx.DiGraph, kinds: Mapping[Hashable, str], detail: Detail, room: Point) -> Sketch:
    names = list(kinds)[: detail.edges]
    splits = [[names]]
    if len(names) > 6:
        half = (len(names) + 1) // 2
        splits.append([names[:half], names[half:]])
    fans = [_fan(graph, kinds, sides, detail) for sides in splits]
    fan = max(fans, key=lambda fan: fan.scale_in(room))

    remarks = []
    if len(kinds) > len(names):
        remarks.append(f"and {len(kinds) - len(names):,} more edges")
    if not graph.number_of_edges():
        likely = any(role == "likely" for _, role in graph.nodes(data="role"))
        remarks.append("No certified parents" if likely else "No parents found")
    captions = [Label(remark, 9, INK) for remark in remarks]
    if graph.graph.get("effect") and any("low" in own for *_, own in graph.edges(data=True)):
        captions.append(Label(wrap(f"On an edge: {graph.graph['effect']}", 52), 8, MUTED))
    diagram = stack([fan, *map(caption, captions)], 6)

    rest: dict[str, list[Hashable]] = {"undecided": [], "other": []}
    for name, role in graph.nodes(data="role"):
        if role != "target" and name not in kinds:
            rest["undecided" if role == "undecided" else "other"].append(name)
    listed = [name for group in rest.values() for name in group[: detail.listed]]
    # Growing as a square root keeps a long list about as tall as it is wide, or flatter.
    wanted = np.clip(15 * sum(len(str(name)) + 3 for name in listed) ** 0.5, 310, PAGE[0])
    width = max(fan.width, min(wanted, room[0] / LEGIBLE - 20), 150)
    parts = [
        headline(graph.graph.get("note", ""), width),
        diagram,
        legend({kinds[name] for name in names}, width),
        listing("Groups that each hold a parent", _groups(graph), "parent", width, detail.listed),
        listing("Undecided", rest["undecided"], "undecided", width, detail.listed),
        listing("Other variables", rest["other"], "other", width, detail.listed),
    ]
    return stack(parts, 12)


def _groups(graph: nx.DiGraph) -> list[str]:
    """Return each of the graph's `parent_groups` in words. Other text counts as no groups."""
    with suppress(TypeError, ValueError):
        return [
            " or ".join(map(str, own)) for own in json.loads(graph.graph.get("parent_groups", ""))
        ]
    return []


def _fan(
    graph: nx.DiGraph, kinds: Mapping[Hashable, str], sides: list[list[Hashable]], detail: Detail
) -> Sketch:
    """Sketch the target with a column of parents on its left, and perhaps one on its right."""
    label = node_label(target_of(graph), NODES["target"], min(detail.columns, 18), detail.lines + 1)
    width, height = box_size(label, NODES["target"])
    height = max(height, PORT_GAP * len(sides[0]) + 10)
    target = box(label, NODES["target"], (max(width, 40), height))
    wings = [
        _wing(graph, {name: kinds[name] for name in names}, detail, height, mirrored=bool(side))
        for side, names in enumerate(sides)
    ]
    row = [wings[0], target, *wings[1:]]
    fan = Sketch(0, max(part.height for part in row))
    for part in row:
        fan.paste(part, fan.width, (fan.height - part.height) / 2)
        fan.width += part.width
    return fan


def _wing(
    graph: nx.DiGraph, kinds: Mapping[Hashable, str], detail: Detail, span: float, *, mirrored: bool
) -> Sketch:
    """Sketch a column of parents and their edges, which end within `span` of the target's side.

    Each edge runs level beneath its interval before it bends, so no label meets another edge.
    """
    if not kinds:
        return Sketch()
    styles = [NODES.get(kind.split()[0], NODES["parent"]) for kind in kinds.values()]
    labels = [
        node_label(name, style, detail.columns, detail.lines)
        for name, style in zip(kinds, styles, strict=True)
    ]
    widths, heights = np.array(list(map(box_size, labels, styles))).T
    intervals = [Label(_evidence(graph, name), 8.5, INK) for name in kinds]
    tops = np.cumsum(heights + ROW_GAP) - heights - ROW_GAP
    height, start = tops[-1] + heights[-1], widths.max()
    bend = start + max(interval.width for interval in intervals) + 12
    wing = Sketch(bend + 30 + 0.14 * height, height)
    pitch = min((span - 10) / len(kinds), 10)
    ports = height / 2 + pitch * (np.arange(len(kinds)) - (len(kinds) - 1) / 2)

    def across(x: float) -> float:
        return wing.width - x if mirrored else x

    for i, kind in enumerate(kinds.values()):
        node = box(labels[i], styles[i], (start, heights[i]))
        wing.paste(node, min(across(0), across(start)), tops[i])
        y = tops[i] + heights[i] / 2
        stops = [(start, y), (bend, y), (wing.width - 2 * HEAD, ports[i]), (wing.width, ports[i])]
        wing.connect(curve([(across(x), y) for x, y in stops], "x"), EDGES[kind])
        if intervals[i].text:
            wing.write(intervals[i], across((start + bend) / 2), y - 7.5)
    return wing


def _evidence(graph: nx.DiGraph, name: Hashable) -> str:
    """Return the words on a variable's edge: its interval, or failing that its probability."""
    known = graph.nodes[name] | graph.get_edge_data(name, target_of(graph), default={})
    if "low" in known:
        return typeset(format_interval(known["low"], known["high"]))
    return f"probability {percent(known['probability'])}" if "probability" in known else ""
