"""Changes and effects as rows of intervals, and contributions as waterfalls."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from invcausal._data.arrays import Floats
from invcausal._plotting.sketch import new_figure
from invcausal._plotting.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    VERMILION,
    Label,
    shortened,
    typeset,
    wrap,
)
from invcausal._report.report import format_estimate

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_ROW, _PANEL_WIDTH = 19, 250  # in points


class Bar(NamedTuple):
    """One estimate with its interval."""

    label: str
    figures: Floats  # the estimate, or NaN for none, and the interval's two ends
    firm: bool  # claimed, or identified
    text: str = ""  # to stand on the right


class Panel(NamedTuple):
    """The bars of one environment."""

    heading: str
    bars: Sequence[Bar]


def plot_bars(title: str, panels: Sequence[Panel], axis: str, meanings: tuple[str, str]) -> Figure:
    """`meanings` are those of a firm bar and of the others."""
    figure, grid = _grid(title, panels, axis, shared=False)
    looks: dict[bool, dict[str, Any]] = {
        True: {"color": BLUE},
        False: {"color": MUTED, "mfc": "white"},
    }
    for ax, (_, bars) in zip(grid, panels, strict=True):
        for y, bar in enumerate(bars):
            ax.plot(
                bar.figures[1:],
                [y, y],
                lw=1.6,
                color=looks[bar.firm]["color"],
                ls="-" if bar.firm else (0, (3, 1.5)),
            )
            ax.plot(bar.figures[0], y, "o", ms=5, **looks[bar.firm])
        _write_beside(ax, [bar.text for bar in bars])
    kinds = sorted({bar.firm for panel in panels for bar in panel.bars}, reverse=True)
    if False in kinds:
        keys = [
            Line2D([], [], marker="o", ms=5, ls="-" if firm else (0, (3, 1.5)), **looks[firm])
            for firm in kinds
        ]
        names = [meanings[not firm] for firm in kinds]
        figure.legend(keys, names, loc="outside lower center", ncols=2, fontsize=8.5, frameon=False)
    return figure


def plot_waterfalls(title: str, panels: Sequence[Panel], axis: str) -> Figure:
    """Each bar starts where the one above it ends. The last is their sum, and starts from zero."""
    panels = [
        Panel(heading, [bar._replace(text=" ".join(format_estimate(*bar.figures))) for bar in bars])
        for heading, bars in panels
    ]
    figure, grid = _grid(title, panels, axis, shared=True)
    for ax, (_, bars) in zip(grid, panels, strict=True):
        start = 0.0
        for y, bar in enumerate(bars):
            estimate = bar.figures[0]
            color = FAINT if not bar.firm else BLUE if estimate > 0 else VERMILION
            if y == len(bars) - 1:
                start, color = 0.0, MUTED
            else:
                ax.plot([start + estimate] * 2, [y, y + 1], color=FAINT, lw=0.7, zorder=0)
            ax.barh(y, estimate, 0.62, start, color=color)
            ax.plot(start + bar.figures[1:], [y, y], "|-", color=INK, lw=0.9, ms=4)
            start += estimate
        ax.use_sticky_edges = False
        _write_beside(ax, [bar.text for bar in bars])
    return figure


def _grid(
    title: str, panels: Sequence[Panel], axis: str, shared: bool
) -> tuple[Figure, list[Axes]]:
    """An empty panel for each, with its rows named, in up to two columns."""
    columns, bars = 1 + (len(panels) > 3), [bar for panel in panels for bar in panel.bars]
    lines = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(max(len(panel.bars) for panel in line), 1) + 0.4 for line in lines]
    widths = [
        max((Label(text, 8.5, INK).width for text in texts), default=0)
        for texts in ([shortened(bar.label, 44) for bar in bars], [bar.text for bar in bars])
    ]
    heading = Label(shortened(title, 90), 11, INK, bold=True)
    width = max(columns * (_PANEL_WIDTH + sum(widths) + 30), heading.width + 20, 420)
    figure = new_figure(width, 75 + sum(_ROW * height + 38 for height in heights))
    figure.set_layout_engine("constrained")
    grid = figure.subplots(
        len(lines), columns, sharex=shared, squeeze=False, height_ratios=heights
    ).ravel()
    for ax in grid[len(panels) :]:
        ax.remove()
    for place, (ax, (name, rows)) in enumerate(zip(grid, panels, strict=False)):
        ax.axvline(0, color=FAINT, lw=0.8, zorder=0)
        ax.set_ylim(heights[place // columns] - 0.7, -0.7)
        ax.set_yticks(
            range(len(rows)), [shortened(bar.label, 44) for bar in rows], color=INK, **_PLAIN
        )
        ax.tick_params(labelsize=8.5, labelbottom=True, left=False)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.set_title(shortened(name, 50), fontsize=9, color=MUTED, loc="left", **_PLAIN)
        if place >= len(panels) - columns:
            ax.set_xlabel(wrap(axis, 48, 2), fontsize=8.5, color=INK, **_PLAIN)
    figure.suptitle(heading.text, fontsize=heading.size, weight="bold", color=INK, **_PLAIN)
    return figure, list(grid[: len(panels)])


def _write_beside(ax: Axes, texts: Sequence[str]) -> None:
    for y, text in enumerate(texts):
        place: dict[str, Any] = {
            "xycoords": ("axes fraction", "data"),
            "textcoords": "offset points",
        }
        ax.annotate(
            typeset(text) if text[:1] in "-0123456789" else text,
            (1, y),
            (6, 0),
            va="center",
            size=8.5,
            color=INK,
            **place,
            **_PLAIN,
        )
