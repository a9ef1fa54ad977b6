"""Colours and line styles. The hues are Okabe and Ito's, which colour-blind readers tell apart."""

import re
from typing import NamedTuple

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter

INK = "#1f2933"
MUTED = "#616b75"
FAINT = "#aab2ba"
GUIDE = "#e8ebee"
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
GREEN_INK = "#00694c"  # dark enough for small text
SKY = "#56b4e9"
ORANGE = "#e69f00"


class NodeStyle(NamedTuple):
    fill: str
    border: str
    ink: str
    size: float
    padding: float
    bold: bool = False
    dashes: tuple[float, ...] = ()
    square: bool = False


class EdgeStyle(NamedTuple):
    meaning: str
    color: str
    dashes: tuple[float, ...] = ()
    width: float = 1.3
    head: str = "normal"


DASHED = (4, 2.5)
DOTTED = (1, 1.8)
DASH_DOT = (7, 1.5, 1, 1.5)
DASH_DOT_DOT = (3, 1.5, 1, 1, 1, 1.5)

NODES = {
    "target": NodeStyle(INK, INK, "white", 12, 8, bold=True),
    "parent": NodeStyle("#e8f1f8", INK, INK, 10, 5),
    "context": NodeStyle("#e3f5ef", GREEN, INK, 9, 4, square=True),
    "likely": NodeStyle("white", MUTED, INK, 10, 5, dashes=DASHED),
    "contested": NodeStyle("white", ORANGE, INK, 10, 5, dashes=DASHED),
    "missed": NodeStyle("white", FAINT, MUTED, 10, 5),
    "hidden": NodeStyle("white", MUTED, MUTED, 10, 5, dashes=DOTTED),
    "rejected": NodeStyle("white", VERMILION, INK, 10, 5, dashes=DASHED),
    "undecided": NodeStyle("white", FAINT, MUTED, 8, 2.5),
    "other": NodeStyle("#f2f4f5", "#f2f4f5", MUTED, 8, 2.5),
}

_LIKELY = "likely parent (no guarantee)"
_CONTESTED = "contested by the shift model"
EDGES = {
    "plain": EdgeStyle("edge", INK, width=1.0),
    "parent": EdgeStyle("certified parent", INK),
    "likely": EdgeStyle(_LIKELY, MUTED, DASHED),
    "found": EdgeStyle("found", BLUE),
    "false": EdgeStyle("false", VERMILION, DASH_DOT),
    "missed": EdgeStyle("missed", MUTED, DOTTED),
    "likely found": EdgeStyle(f"{_LIKELY}: true", BLUE, DASHED),
    "likely false": EdgeStyle(f"{_LIKELY}: false", VERMILION, DASH_DOT_DOT),
    "contested": EdgeStyle(_CONTESTED, ORANGE, (2, 2)),
    "contested missed": EdgeStyle(f"{_CONTESTED}, but true", ORANGE, (9, 2)),
    "associated": EdgeStyle("dependent, but no edge claimed", FAINT, width=0.7, head="none"),
    "associated missed": EdgeStyle("missed, but seen as dependent", SKY, DASHED, 1.0),
    "context": EdgeStyle("edge of a context", GREEN, width=0.7),
    "contradicted": EdgeStyle("contradictory evidence", VERMILION, DASH_DOT, 1.0),
    "unsettled": EdgeStyle("not fully tested", MUTED, DASHED, 1.0),
    "hidden": EdgeStyle("edge of a hidden variable", FAINT, DASHED, 1.0),
}

# What an edge from A to B says in a partial ancestral graph, by the marks at its tail and head.
MARKS = {
    ("none", "normal"): "A causes B",
    ("odot", "normal"): "A causes B, or they share a hidden cause",
    ("normal", "normal"): "They share a hidden cause",
    ("odot", "odot"): "Either causes the other, or they share a hidden cause",
}

# A colour and a marker for each of several series.
SERIES = (
    (BLUE, "o"),
    (VERMILION, "s"),
    (GREEN, "^"),
    (INK, "D"),
    ("#cc79a7", "v"),
    (SKY, "P"),
    (ORANGE, "X"),
    (MUTED, "*"),
)


# --------------------------------------------------------------------------------------------------
# Turning names into text of a known size.
# --------------------------------------------------------------------------------------------------

LINE_HEIGHT = 1.25
# A raster backend rounds each glyph to whole pixels, which can widen small text.
HINTING_SLACK = 1.12


class Label(NamedTuple):
    """Text, already broken into lines, and its look. Lengths are in points."""

    text: str
    size: float
    color: str
    bold: bool = False

    @property
    def font(self) -> FontProperties:
        return FontProperties(size=self.size, weight="bold" if self.bold else "normal")

    @property
    def width(self) -> float:
        measure = text_to_path.get_text_width_height_descent
        lines = self.text.splitlines()
        return HINTING_SLACK * max((measure(s, self.font, False)[0] for s in lines), default=0)

    @property
    def height(self) -> float:
        return LINE_HEIGHT * self.size * (self.text.count("\n") + 1)


def wrap(name: object, columns: int, max_lines: int = 4) -> str:
    """Break a name into lines of at most `columns` characters, between words where possible.

    A name too long for `max_lines` loses its middle, since similar names tend to differ at an end.

    >>> wrap("systolic_blood_pressure", 16).splitlines()
    ['systolic_blood_', 'pressure']
    """
    text = " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
    line = rf"\S.{{0,{columns - 1}}}"
    lines = re.findall(rf"{line}(?:$|(?= )|(?<=[_/-]))|{line}", text)
    if len(lines) > max_lines:
        rest = " ".join(lines[max_lines - 1 :])
        kept = min(len(rest), columns - 1)
        lines[max_lines - 1 :] = ["…" + text[-kept:].lstrip()]
    return "\n".join(lines)


def shortened(text: object, columns: int) -> str:
    """One line of at most `columns` characters, which loses its middle if it must."""
    line = wrap(text, len(str(text)) + 1)
    return line if len(line) <= columns else f"{line[: columns // 2]}…{line[1 - columns // 2 :]}"


def typeset(number: str) -> str:
    """Give a formatted number its proper minus and infinity signs."""
    return Formatter.fix_minus(number.replace("inf", "∞"))
