"""Wording shared by errors, warnings and summaries."""

import re
import sys
import warnings
from collections.abc import Iterable
from types import FrameType

# Control codes, line separators, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class DataWarning(UserWarning):
    """The data can be analysed, but hold something that is often a mistake.

    See Also
    --------
    warnings.simplefilter : Silence these warnings, or turn them into errors.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=DataWarning):
    ...     warnings.warn("A column is constant.", DataWarning)
    """


def warn(message: str) -> None:
    """Issue a DataWarning that points at the user's own line."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("invcausal."):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), DataWarning, stacklevel=level)


def printable(text: str) -> str:
    """The text with an escape sequence for each character that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8, quote: bool = True) -> str:
    """The first few items, and how many more there are."""
    shown = [repr(item) if quote else str(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return printable(", ".join(shown[:most])) + rest
