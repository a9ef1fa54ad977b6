"""Paragraphs and a table, as text or as HTML, and the formats of the numbers in them."""

import math
import textwrap
from abc import ABC, abstractmethod
from html import escape
from typing import NamedTuple

from invcausal._data.messages import printable

_WIDTH = 88


class Report(NamedTuple):
    """Sentences above a table, and notes below it. The first sentence is the finding."""

    lead: list[str]
    table: list[list[str]]  # the header first; empty for no table
    notes: list[str]

    def text(self) -> str:
        rows = [[printable(" ".join(cell.split())) for cell in row] for row in self.table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        parts = [map(_wrap, self.lead), lines, map(_wrap, self.notes)]
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def html(self) -> str:
        parts = [f"<p><strong>{_markup(self.lead[0])}</strong></p>"]
        parts += [f"<p>{_markup(sentence)}</p>" for sentence in self.lead[1:]]
        if self.table:
            header, *rows = self.table
            body = "".join(_html_row("td", row) for row in rows)
            parts.append(
                f"<table><thead>{_html_row('th', header)}</thead><tbody>{body}</tbody></table>"
            )
        parts += [f"<p><small>{_markup(note)}</small></p>" for note in self.notes]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Reported(ABC):
    """Something that prints as a report, and shows as HTML in a notebook."""

    @abstractmethod
    def _report(self) -> Report: ...

    def summary(self) -> str:
        """What was found, in words and a table."""
        return self._report().text()

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._report().html()


def format_pvalue(pvalue: float) -> str:
    """Two significant digits."""
    return "< 1e-300" if pvalue < 1e-300 else f"{pvalue:.2g}"


def _wrap(sentence: str) -> str:
    lines = textwrap.wrap(sentence, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(printable, lines))


def _markup(text: str) -> str:
    # A dollar sign in an element of its own cannot open a formula in a notebook.
    return escape(printable(text)).replace("$", "<span>$</span>")


def _html_row(tag: str, cells: list[str]) -> str:
    return (
        "<tr>"
        + "".join(f'<{tag} style="text-align:left">{_markup(c)}</{tag}>' for c in cells)
        + "</tr>"
    )


# --------------------------------------------------------------------------------------------------
# Numbers and intervals as short plain text.
# --------------------------------------------------------------------------------------------------

# In place of an interval of [0, 0], which would read as proof of no effect.
UNUSED = "in no accepted set"


def format_interval(low: float, high: float) -> str:
    """Write an interval with as few digits as keep its ends apart, and away from zero.

    >>> format_interval(0.4312, 0.5891), format_interval(1.00012e9, 1.00019e9)
    ('[0.43, 0.59]', '[1.00012e9, 1.00019e9]')
    """
    place = _place(low, high)
    return f"[{format_number(low, place)}, {format_number(high, place)}]"


def _place(low: float, high: float) -> int:
    largest = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    place = _exponent(largest) - (2 if 1 <= largest < 1000 else 1)
    return min(place, _exponent((high - low) / 3)) if 0 < high - low < math.inf else place


def format_number(value: float, place: int | None = None) -> str:
    """Round to the decimal `place` (-2 for hundredths), or else to two significant digits."""
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    exponent = _exponent(value)
    place = exponent - 1 if place is None else min(place, exponent)
    if -4 <= exponent < 6:
        return f"{value:.{max(-place, 0)}f}"
    mantissa, power = f"{value:.{exponent - place}e}".split("e")
    return f"{mantissa}e{int(power)}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def format_probability(probability: float) -> str:
    """Two decimals, but never a claim of certainty."""
    return (
        "> 0.99" if probability > 0.99 else "< 0.01" if probability < 0.01 else f"{probability:.2f}"
    )


def format_estimate(estimate: float, low: float, high: float) -> list[str]:
    """An estimate and its interval, to the same decimal place."""
    return [format_number(estimate, _place(low, high)), format_interval(low, high)]
