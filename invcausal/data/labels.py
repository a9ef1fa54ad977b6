"""Labels, of environments or of a categorical column, as integer codes."""

from collections import defaultdict
from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from invcausal.data.arrays import Ints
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
        raise missing_values(role, int(missing[codes].sum()), where)
    return Labels(tuple(levels), codes)


def missing_values(role: str, number: int, where: str, kind: str = "missing") -> ValueError:
    """The error for entries that cannot be used."""
    return ValueError(
        f"{role} has {count(number, f'{kind} value')}{where}. Drop or impute those rows first."
    )


def warn_of_near_duplicates(labels: Labels, role: str, where: str = "") -> None:
    """Warn of labels that differ only in case or spaces."""
    spellings = defaultdict(list)
    for level in labels.levels:
        spellings["".join(str(level).split()).casefold()].append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if groups:
        warn(
            f"{role} has labels{where} that differ only in case or spaces: {listing(groups)}. "
            "They are kept apart; merge them if they mean the same."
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
