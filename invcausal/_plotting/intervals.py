"""A parent graph beside a forest plot of its confidence intervals."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from invcausal._plotting.parents import sketch_parents
from invcausal._plotting.sketch import MARGIN, new_figure, text_options
from invcausal._plotting.style import FAINT, GUIDE, INK, MUTED
from invcausal._plotting.text import Label, typeset, wrap
from invcausal._plotting.truth import parent_kinds
from invcausal._report.graphs import ROLES, find_node
from invcausal._report.numbers import UNUSED, format_interval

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
