"""Labels, of environments or of a categorical column, as integer codes."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from invcausal.data.arrays import Bools, Ints
from invcausal.data.messages import count, listing, warn


class Labels(NamedTuple):
    """`levels[codes[i]]` is the label of row i. Levels are sorted, whatever the row order."""

    levels: tuple[Hashable, ...]
    codes: Ints


def encode(values: np.ndarray, role: str, where: str = "") -> Labels:
    """Encode labels, refusing missing ones. `role` and `where` place them in a message."""
    if values.dtype.kind in "OUST":
        items = values.tolist()
        try:
            levels: list[Any] = sorted(set(items), key=_sort_key)
        except TypeError:
            raise ValueError(
                f"{role} holds lists or other unhashable entries{where}. Each entry must be one "
                "number or label, and all rows equally long."
            ) from None
        position = {level: code for code, level in enumerate(levels)}
        codes = np.fromiter(map(position.__getitem__, items), np.int64, len(items))
    else:
        distinct = np.unique(values)
        codes = np.searchsorted(distinct, values)
        levels = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
    missing = np.array([_is_missing(level) for level in levels], dtype=bool)
    if missing.any():
        raise missing_values(role, missing[codes], where)
    return Labels(tuple(levels), codes)


def missing_values(role: str, unusable: Bools, where: str, kind: str = "missing") -> ValueError:
    """The error for entries that cannot be used."""
    number = int(unusable.sum())
    advice = (
        "The column is empty; drop it"
        if unusable.all() and role == "X"
        else "Drop or impute those rows first"
    )
    return ValueError(f"{role} has {count(number, f'{kind} value')}{where}. {advice}.")


def warn_of_near_duplicates(labels: Labels, role: str, where: str = "") -> None:
    """Warn of labels that differ only in case, spaces, Unicode form or a final stop."""
    spellings = defaultdict(list)
    for level in labels.levels:
        text = unicodedata.normalize("NFKC", str(level)).casefold()
        visible = "".join(c for c in text if c.isprintable() and not c.isspace())
        spellings[visible.rstrip(".,;")].append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if groups:
        warn(
            f"{role} has labels{where} that differ only in case, spaces or the like: "
            f"{listing(groups)}. They are kept apart; merge them if they mean the same."
        )


def _sort_key(level: Any) -> tuple[int, Any]:
    return (0, level) if isinstance(level, Real) else (1, str(level))


def _is_missing(level: Any) -> bool:
    if isinstance(level, tuple):
        return any(map(_is_missing, level))
    if isinstance(level, str):
        return not level.strip()
    if isinstance(level, float):
        return not np.isfinite(level)
    # pandas.NA compares to neither True nor False.
    same = level == level
    return level is None or not (isinstance(same, bool | np.bool_) and same)
