"""Wording shared by errors, warnings and summaries."""

import sys
import warnings
from collections.abc import Iterable
from types import FrameType


class DataWarning(UserWarning):
    """The data can be analysed, but hold something that is often a mistake."""


def warn(message: str) -> None:
    """Issue a DataWarning that points at the user's own line."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("invcausal."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)


def count(number: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8, quote: bool = True) -> str:
    """The first few items, and how many more there are."""
    shown = [repr(item) if quote else str(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
