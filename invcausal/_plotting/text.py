"""Turning names into text of a known size."""

import re
from typing import NamedTuple

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter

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


def typeset(number: str) -> str:
    """Give a formatted number its proper minus and infinity signs."""
    return Formatter.fix_minus(number.replace("inf", "∞"))
