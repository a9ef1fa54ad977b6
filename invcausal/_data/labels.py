"""Labels, of environments or of a categorical column, as integer codes."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Ints
from invcausal._data.messages import count, listing, warn
from invcausal._data.table import Column


class Labels(NamedTuple):
    """`levels[codes[i]]` is the label of row i. Levels are sorted, whatever the row order."""

    levels: tuple[Hashable, ...]
    codes: Ints


def encode(column: Column, role: str, where: str = "") -> Labels:
    """Encode labels, refusing missing ones. `role` and `where` place them in a message."""
    values = column.entries
    if values.dtype.kind in "OUST":
        items = values.tolist()
        try:
            unsorted = set(items)
        except TypeError:
            raise ValueError(
                f"{role} holds lists or other unhashable entries{where}. Each entry must be one "
                "number or label, and all rows equally long."
            ) from None
        levels: list[Any] = sorted(
            unsorted, key=None if {*map(type, unsorted)} == {str} else _sort_key
        )
        position = {level: code for code, level in enumerate(levels)}
        codes = np.fromiter(map(position.__getitem__, items), np.int64, len(items))
        missing = np.fromiter(map(_is_missing, levels), bool, len(levels))
    else:
        distinct = np.unique(values)
        many = len(distinct) > 1000  # then sorting beats searching
        codes = (
            np.unique(values, return_inverse=True)[1] if many else np.searchsorted(distinct, values)
        )
        levels = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
        missing = ~np.isfinite(distinct)
    codes = codes if column.codes is None else codes[column.codes]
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
    return ValueError(
        f"{role} has {count(number, f'{kind} value')}{where}. {advice} (no NaN or inf)."
    )


def warn_of_near_duplicates(labels: Labels, role: str, where: str = "") -> None:
    """Warn of labels that differ only in case, spaces, Unicode form or a final stop."""
    texts = any(issubclass(kind, str) for kind in set(map(type, labels.levels)))
    keys = list(map(_spelling, labels.levels)) if texts else []
    if len(set(keys)) < len(keys):
        spellings = defaultdict(list)
        for key, level in zip(keys, labels.levels, strict=True):
            spellings[key].append(level)
        groups = [group for group in spellings.values() if len(group) > 1]
        warn(
            f"{role} has labels{where} that differ only in case, spaces or the like: "
            f"{listing(groups)}. They are kept apart; merge them if they mean the same."
        )


def _spelling(level: Hashable) -> str:
    text = unicodedata.normalize("NFKC", str(level)).casefold()
    visible = text if text.isprintable() else "".join(filter(str.isprintable, text))
    return visible.replace(" ", "").rstrip(".,;")


def _sort_key(level: Any) -> tuple[int, Any]:
    return (0, level) if isinstance(level, Real) else (1, str(level))


def _is_missing(level: Any) -> bool:
    if isinstance(level, str):
        return not level.strip()
    if isinstance(level, tuple):
        return any(map(_is_missing, level))
    if isinstance(level, float):
        return not np.isfinite(level)
    # pandas.NA compares to neither True nor False.
    same = level == level
    return level is None or not (isinstance(same, bool | np.bool_) and same)
