"""Turning names and numbers into text of a known size."""

import math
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


def format_interval(low: float, high: float) -> str:
    """Write an interval with as few digits as keep its ends apart, and away from zero.

    >>> format_interval(0.4312, 0.5891), format_interval(1.00012e9, 1.00019e9)
    ('[0.43, 0.59]', '[1.00012e9, 1.00019e9]')
    """
    largest = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    place = _exponent(largest) - (2 if 1 <= largest < 1000 else 1)
    if 0 < high - low < math.inf:
        place = min(place, _exponent((high - low) / 3))
    return f"[{format_number(low, place)}, {format_number(high, place)}]"


def format_number(value: float, place: int | None = None) -> str:
    """Round to the decimal `place` (-2 for hundredths), or else to two significant digits."""
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return Formatter.fix_minus(str(value).replace("inf", "∞"))
    exponent = _exponent(value)
    place = exponent - 1 if place is None else min(place, exponent)
    if -4 <= exponent < 6:
        return Formatter.fix_minus(f"{value:.{max(-place, 0)}f}")
    mantissa, power = f"{value:.{exponent - place}e}".split("e")
    return Formatter.fix_minus(f"{mantissa}e{int(power)}")


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0
