"""The picture of a parent graph: columns of parents whose edges fan in to the target."""

import json
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from invcausal._plotting.marks import parent_kinds, percent
from invcausal._plotting.sketch import (
    HEAD,
    MARGIN,
    Point,
    Sketch,
    box,
    box_size,
    caption,
    curve,
    headline,
    legend,
    listing,
    new_figure,
    node_label,
    stack,
    text_options,
)
from invcausal._plotting.style import EDGES, FAINT, GUIDE, INK, MUTED, NODES, Label, typeset, wrap
from invcausal._report.graphs import ROLES, find_node, finding_of, target_of
from invcausal._report.report import UNUSED, format_interval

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
    if not graph.number_of_edges() and "caveat" not in graph.graph:  # or the title says so
        likely = any(role == "likely" for _, role in graph.nodes(data="role"))
        remarks.append("No certified parents" if likely else "No parents found")
    captions = [Label(remark, 9, INK) for remark in remarks]
    if graph.graph.get("effect") and any("low" in edge for *_, edge in graph.edges(data=True)):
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
        headline(finding_of(graph)),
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
            " or ".join(map(str, group))
            for group in json.loads(graph.graph.get("parent_groups", ""))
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


# --------------------------------------------------------------------------------------------------
# A parent graph beside a forest plot of its confidence intervals.
# --------------------------------------------------------------------------------------------------

MAX_ROWS = 60
PLOT_WIDTH = 210.0

Interval = tuple[float, float]


class Effect(NamedTuple):
    """One of a variable's effects."""

    variable: Hashable
    name: str


class Row(NamedTuple):
    name: Label
    numbers: Label
    ends: Interval | None  # as drawn
    role: str


def plot_with_intervals(
    graph: nx.DiGraph,
    intervals: Mapping[Hashable, Interval | None],
    *,
    alpha: float,
    truth: Any = None,
    conservative: bool = False,
    effect: str = "Coefficient",
    spreads: Mapping[Hashable, float] | None = None,
) -> Figure:
    """Draw a parent graph on the left and a forest plot of intervals on the right.

    Parameters
    ----------
    graph : networkx.DiGraph
        A graph from `parent_graph`.
    intervals : mapping
        ``(low, high)`` for each variable, or for each `Effect` of one that has several.
        None stands for a variable that is in no accepted set. Parents come first, and rows past
        the 60th are counted but not shown. If the mapping is empty, only the graph is drawn.
    alpha : float
        The intervals' confidence level is ``1 - alpha``.
    truth : optional
        As for `draw`.
    conservative : bool
        Label the intervals as conservative bounds.
    effect : str
        What the intervals are for, which names the scale of the axis.
    spreads : mapping, optional
        The standard deviation of each numeric variable. Its bar is then for a change of that size,
        so that variables in different units share an axis. The numbers stay in the data's units.

    Returns
    -------
    matplotlib.figure.Figure
        Its ``axes`` are the graph and then the forest plot.
    """
    sketch = sketch_parents(graph, parent_kinds(graph, truth), None)
    left, graph_height = sketch.width + 2 * MARGIN, sketch.height + 2 * MARGIN
    if not intervals:
        figure = new_figure(left, graph_height)
        sketch.render(figure.add_axes((0, 0, 1, 1)))
        return figure

    rows = _rows(graph, intervals, spreads or {})
    lines = [f"{effect}, {100 * (1 - alpha):.10g}% confidence interval"]
    if spreads:
        numeric = all(key in spreads or ends is None for key, ends in intervals.items())
        or_level = "" if numeric else ", or for a level"
        lines.append(f"for one standard deviation of a variable{or_level}")
    lines += ["(conservative bounds)"] if conservative else []
    lines += (
        [f"{len(intervals) - len(rows):,} more not shown"] if len(intervals) > len(rows) else []
    )
    title = Label("\n".join(lines), 9, INK)

    pitches = np.array([row.name.height + (8 if len(rows) < 16 else 2.5) for row in rows])
    plot_left = left + 16 + max(row.name.width for row in rows)
    plot_height, below = pitches.sum() + 8, title.height + 24
    heading = Label("In the data's units", 8, MUTED, bold=True)
    numbers = [row.numbers for row in rows] + [heading] * bool(spreads)
    above = heading.height * bool(spreads)
    width = plot_left + PLOT_WIDTH + max(label.width for label in numbers) + 8 + MARGIN
    height = max(graph_height, plot_height + below + above + 2 * MARGIN)
    figure = new_figure(width, height)
    sketch.render(figure.add_axes((0, 0, left / width, 1)))
    bottom = (height - plot_height + below - above) / 2
    ax = figure.add_axes(
        (plot_left / width, bottom / height, PLOT_WIDTH / width, plot_height / height)
    )
    ax.set_ylim(pitches.sum() + 4, -4)
    _forest(ax, rows, (np.cumsum(pitches) - pitches / 2).tolist())
    ax.set_xlabel(title.text, **text_options(title))
    if spreads:
        ax.text(1.03, 1, heading.text, va="bottom", transform=ax.transAxes, **text_options(heading))
    return figure


def _rows(
    graph: nx.DiGraph,
    intervals: Mapping[Hashable, Interval | None],
    spreads: Mapping[Hashable, float],
) -> list[Row]:
    entries = []
    for key, ends in intervals.items():
        node, name = find_node(graph, key), str(key)
        if isinstance(key, Effect):
            node, name = find_node(graph, key.variable), key.name
        if node is None:
            raise ValueError(f"intervals has {key!r}, which is no variable.")
        entries.append((graph.nodes[node]["role"], name, ends, spreads.get(key, 1.0)))
    entries.sort(key=lambda entry: (ROLES.index(entry[0]), entry[2] is None))
    rows = []
    for role, name, ends, spread in entries[:MAX_ROWS]:
        color = INK if role in ("parent", "contested", "likely") else MUTED
        label = Label(wrap(name, 40, 3), 8.5, color, bold=role == "parent")
        numbers = UNUSED if ends is None else typeset(format_interval(*ends))
        drawn = None if ends is None else (spread * ends[0], spread * ends[1])
        rows.append(Row(label, Label(numbers, 8, color), drawn, role))
    return rows


def _forest(ax: Axes, rows: list[Row], levels: list[float]) -> None:
    finite = [0.0, *(end for row in rows for end in row.ends or () if math.isfinite(end))]
    span = max(finite) - min(finite) or 1.0
    left, right = min(finite) - 0.12 * span, max(finite) + 0.12 * span
    ax.set_xlim(left, right)
    ax.axvline(0, color=FAINT, lw=0.8, zorder=1)
    for row, y in zip(rows, levels, strict=True):
        ax.axhline(y, color=GUIDE, lw=0.5, zorder=0)
        beside = ax.get_yaxis_transform()
        ax.text(
            1.03, y, row.numbers.text, va="center", transform=beside, **text_options(row.numbers)
        )
        if row.ends is None:
            continue
        color, width = (INK, 2.2) if row.role == "parent" else (MUTED, 1.0)
        ends = np.clip(row.ends, left + 0.02 * span, right - 0.02 * span)
        dashes = "dashed" if row.role in ("contested", "likely") else "solid"
        ax.plot(ends, [y, y], color=color, lw=width, ls=dashes, solid_capstyle="butt")
        for end, x, arrow in zip(row.ends, ends, "<>", strict=True):
            marker = arrow if math.isinf(end) else "|"
            ax.plot(x, y, marker=marker, color=color, ms=4 + width, mew=0.6 + width / 3)

    ax.set_yticks(levels, [row.name.text for row in rows], parse_math=False, usetex=False)
    for tick, row in zip(ax.get_yticklabels(), rows, strict=True):
        tick.set(va="center", **text_options(row.name))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    # Each tick carries its own exponent, since a shared one in the corner is easily missed.
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:.4g}"))
    ax.tick_params(axis="x", labelsize=8, colors=INK, top=False)
    ax.tick_params(axis="y", which="both", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.set_facecolor("white")
    ax.grid(False)
