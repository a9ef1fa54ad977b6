"""A picture measured in points, with y pointing down, that scales as a whole to fit an Axes."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, Patch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from invcausal._plotting.style import (
    EDGES,
    INK,
    MARKS,
    MUTED,
    NODES,
    EdgeStyle,
    Label,
    NodeStyle,
    shortened,
    wrap,
)

Point = tuple[float, float]
POINTS_PER_INCH = 72
HEAD = 6.0
MARGIN = 8.0


@dataclass
class Sketch:
    """A rectangle of artists, each with its offset from the top left corner."""

    width: float = 0.0
    height: float = 0.0
    parts: list[tuple[Text | Patch, float, float]] = field(default_factory=list)

    def paste(self, other: "Sketch", x: float, y: float) -> None:
        """Move another sketch in, with its top left corner at (x, y)."""
        self.parts += [(artist, x + dx, y + dy) for artist, dx, dy in other.parts]

    def write(self, label: Label, x: float, y: float, align: str = "center") -> None:
        """Add text that is centred vertically on y."""
        text = Text(x, y, label.text, ha=align, va="center", zorder=4, **text_options(label))
        self.parts.append((text, 0, 0))

    def connect(self, path: Path, style: EdgeStyle, marks: Sequence[str] = ()) -> None:
        """Add an edge. `marks` are its tail and head: "none", "normal" (an arrow) or "odot"."""
        marks = marks or ("none", style.head)
        vertices = np.array(path.vertices, dtype=float)
        for mark, end, inner in zip(marks, (0, -1), (1, -2), strict=True):
            tip = vertices[end].copy()
            back = (vertices[inner] - tip) * HEAD / np.hypot(*(vertices[inner] - tip))
            if mark == "none":
                continue
            # The line stops short, or its square end would blunt the arrow.
            vertices[end] += 0.8 * back
            side = 0.42 * back[::-1] * (1, -1)
            head = (
                Circle(tuple(tip + 0.45 * back), 0.4 * HEAD, fc="white", ec=style.color, lw=0.9)
                if mark == "odot"
                else Polygon([tip, tip + back + side, tip + back - side], fc=style.color, lw=0)
            )
            head.set_zorder(3)
            self.parts.append((head, 0, 0))
        line = PathPatch(Path(vertices, path.codes), fill=False, ec=style.color, lw=style.width)
        line.set_linestyle((0, style.dashes) if style.dashes else "solid")
        self.parts.append((line, 0, 0))

    def scale_in(self, room: Point) -> float:
        """Return the factor at which the sketch just fits a room of (width, height)."""
        return min(room[0] / (self.width + 2 * MARGIN), room[1] / (self.height + 2 * MARGIN))

    def render(self, ax: Axes) -> None:
        """Draw centred on `ax`, at natural size or else as large as fits."""
        room = room_in(ax)
        width, height = np.array(room) / min(1, self.scale_in(room))
        left, top = (self.width - width) / 2, (self.height - height) / 2
        ax.set(xlim=(left, left + width), ylim=(top + height, top), aspect="equal")
        ax.set_axis_off()
        for artist, x, y in self.parts:
            artist.set(transform=Affine2D().translate(x, y) + ax.transData, in_layout=False)
            ax.add_artist(artist)
        ax.add_artist(_Scaler(ax, (artist for artist, _, _ in self.parts)))


class _Scaler(Artist):
    """Keeps fonts and lines in proportion when a layout engine or a window resizes the Axes."""

    zorder = -1  # Runs before the artists it adjusts are drawn.

    def __init__(self, ax: Axes, artists: Iterable[Text | Patch]) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax = ax
        self._natural = [
            (a, a.get_fontproperties().get_size() if isinstance(a, Text) else a.get_linewidth())
            for a in artists
        ]

    def draw(self, renderer: RendererBase) -> None:
        left, right = self._ax.get_xlim()
        scale = room_in(self._ax)[0] / abs(right - left)
        for artist, size in self._natural:
            # Being part of this draw, the change must not ask an interactive figure for another.
            callback, artist.stale_callback = artist.stale_callback, None
            if isinstance(artist, Text):
                artist.set_fontsize(max(size * scale, 1))
            else:
                artist.set_linewidth(size * scale)
            artist.stale_callback = callback


def text_options(label: Label) -> dict[str, Any]:
    """Return the matplotlib options that show a label as measured, and never as mathtext or TeX."""
    return {
        "fontproperties": label.font,
        "color": label.color,
        "parse_math": False,
        "usetex": False,
    }


def room_in(ax: Axes) -> Point:
    """Return the width and height of `ax` in points."""
    width, height = ax.bbox.size
    pixel = POINTS_PER_INCH / ax.figure.dpi
    return width * pixel, height * pixel


def new_figure(width: float, height: float) -> Figure:
    """Open a white figure whose size is given in points."""
    size = (width / POINTS_PER_INCH, height / POINTS_PER_INCH)
    return plt.figure(figsize=size, facecolor="white", layout="none")


def node_label(name: object, style: NodeStyle, columns: int, max_lines: int = 4) -> Label:
    """Return a node's name, wrapped and styled."""
    return Label(wrap(name, columns, max_lines), style.size, style.ink, style.bold)


def box_size(label: Label, style: NodeStyle) -> Point:
    """Return the size of the smallest box for a label, which is never taller than wide."""
    height = label.height + 2 * style.padding
    return max(label.width + 2 * style.padding + 2, height), height


def box(label: Label, style: NodeStyle, size: Point | None = None) -> Sketch:
    """Sketch a node: a label in a rounded box."""
    width, height = size or box_size(label, style)
    sketch = _frame(style, width, height)
    sketch.write(label, width / 2, height / 2)
    return sketch


def node_box(label: Label, below: Label | None, style: NodeStyle, least_width: float = 0) -> Sketch:
    """Sketch a node, with any small print under its name."""
    width, height = box_size(label, style)
    if below is None:
        return box(label, style, (max(width, least_width), height))
    width = max(width, least_width, below.width + 2 * style.padding)
    sketch = _frame(style, width, height + below.height + 1)
    sketch.write(label, width / 2, height / 2)
    sketch.write(below, width / 2, sketch.height - style.padding - below.height / 2)
    return sketch


def _frame(style: NodeStyle, width: float, height: float) -> Sketch:
    corners = f"round,pad=0,rounding_size={1e-3 if style.square else 0.8 * style.padding}"
    patch = FancyBboxPatch((0, 0), width, height, corners, fc=style.fill, ec=style.border, lw=0.8)
    patch.set(linestyle=(0, style.dashes) if style.dashes else "solid", zorder=2)
    return Sketch(width, height, [(patch, 0, 0)])


def caption(label: Label) -> Sketch:
    """Sketch bare text."""
    sketch = Sketch(label.width, label.height)
    sketch.write(label, sketch.width / 2, sketch.height / 2)
    return sketch


def curve(points: Sequence[Point], along: Literal["x", "y"], slopes: Sequence[float] = ()) -> Path:
    """Join points by a smooth path with the given slope to the axis `along` (or 0) at each."""
    tangents = [(1, s) if along == "x" else (s, 1) for s in slopes or [0.0] * len(points)]
    vertices = [np.array(points[0])]
    for (start, leaving), (end, arriving) in pairwise(np.stack([points, tangents], axis=1)):
        reach = 0.45 * (end - start)["xy".index(along)]
        vertices += [start + reach * leaving, end - reach * arriving, end]
    return Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))


def stack(sketches: Iterable[Sketch], gap: float) -> Sketch:
    """Centre sketches one below another, leaving out empty ones."""
    rows = [sketch for sketch in sketches if sketch.parts]
    whole = Sketch(max((row.width for row in rows), default=0))
    top = 0.0
    for row in rows:
        whole.paste(row, (whole.width - row.width) / 2, top)
        whole.height = top + row.height
        top = whole.height + gap
    return whole


def flow(sketches: Iterable[Sketch], width: float, gap: float) -> Sketch:
    """Set sketches side by side like words, in centred lines of at most `width`."""
    lines: list[Sketch] = []
    for sketch in sketches:
        if not lines or lines[-1].width + gap + sketch.width > width:
            lines.append(Sketch(-gap))
        line = lines[-1]
        line.paste(sketch, line.width + gap, -sketch.height / 2)
        line.width += gap + sketch.width
        line.height = max(line.height, sketch.height)
    for line in lines:
        line.parts = [(artist, x, y + line.height / 2) for artist, x, y in line.parts]
    return stack(lines, 3)


# --------------------------------------------------------------------------------------------------
# What surrounds a diagram: its note, its legend and the lists of variables without edges.
# --------------------------------------------------------------------------------------------------

SAMPLE = 34.0
# The mean width of a character, as a share of the font size.
CHARACTER = 0.56


def headline(finding: str) -> Sketch:
    """Sketch a graph's finding, in one line."""
    return caption(Label(shortened(finding, 80), 10, INK, bold=True)) if finding else Sketch()


def legend(kinds: Collection[str], width: float) -> Sketch:
    """Sketch a sample of each kind of edge, unless all are of the kind that needs no key."""
    if set(kinds) <= {"plain", "parent"}:
        return Sketch()
    entries = []
    for kind, style in EDGES.items():
        if kind in kinds and kind != "plain":
            label = Label(wrap(style.meaning, int((width - SAMPLE) / (8 * CHARACTER))), 8, INK)
            entry = Sketch(SAMPLE + 5 + label.width, label.height)
            entry.connect(curve([(0, entry.height / 2), (SAMPLE, entry.height / 2)], "x"), style)
            entry.write(label, SAMPLE + 5, entry.height / 2, "left")
            entries.append(entry)
    return flow(entries, width, 12)


def mark_legend(marks: Collection[tuple[str, str]]) -> Sketch:
    """Sketch each of these edges of a partial ancestral graph, between two nodes."""
    key, size = Sketch(), 13.0
    for ends, meaning in MARKS.items():
        if ends in marks or ends[::-1] in marks:
            label, middle = Label(meaning, 8, INK), key.height + size / 2
            for name, x in (("A", 0), ("B", size + SAMPLE)):
                key.paste(box(Label(name, 7.5, INK), NODES["parent"], (size, size)), x, key.height)
            key.connect(curve([(size, middle), (size + SAMPLE, middle)], "x"), EDGES["plain"], ends)
            key.write(label, left := 2 * size + SAMPLE + 7, middle, "left")
            key.width, key.height = max(key.width, left + label.width), key.height + size + 3
    return key


def listing(
    title: str,
    names: Sequence[Hashable],
    role: str,
    width: float,
    limit: int,
    below: Mapping[Hashable, Label] | None = None,
) -> Sketch:
    """Sketch the first `limit` names quietly under a title, and count the rest."""
    if not names:
        return Sketch()
    style, below = NODES[role], below or {}
    chips = [
        node_box(node_label(name, style, 36, 3), below.get(name), style) for name in names[:limit]
    ]
    if 0 < limit < len(names):
        chips.append(caption(Label(f"and {len(names) - limit:,} more", style.size, MUTED)))
    count = f"{len(names):,}" if limit else f"{len(names):,}, not shown"
    heading = caption(Label(f"{title} ({count})", style.size, MUTED, bold=limit > 0))
    return stack([heading, flow(chips, width, 3)], 4)


def neighbours(adjacent: Mapping[Hashable, Sequence[Hashable]], width: float) -> Sketch:
    """Sketch a line for each context, in place of edges that would hide the others."""
    if not adjacent:
        return Sketch()
    style, table = NODES["context"], Sketch()
    chips = [box(node_label(context, style, 30, 2), style) for context in adjacent]
    indent = max(chip.width for chip in chips) + 6
    for chip, names in zip(chips, adjacent.values(), strict=True):
        text = wrap(
            ", ".join(map(str, names)) or "none", int((width + 60 - indent) / (8 * CHARACTER))
        )
        label = Label(text, 8, INK)
        middle = table.height + max(chip.height, label.height) / 2
        table.paste(chip, indent - 6 - chip.width, middle - chip.height / 2)
        table.write(label, indent, middle, "left")
        table.width = max(table.width, indent + label.width)
        table.height = 2 * middle - table.height + 3
    return stack([caption(Label("The contexts' edges", 8, MUTED, bold=True)), table], 4)
