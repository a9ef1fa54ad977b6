"""Labels, of environments or of a categorical column, as integer codes."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Ints
from invcausal._data.column import Column, plain
from invcausal._data.messages import listing, warn
from invcausal._data.missing import MissingValuesError, is_unusable


class Labels(NamedTuple):
    """`levels[codes[i]]` is the label of row i.

    Levels are in their declared order, or else sorted, whatever the order of the rows.
    """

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
        texts = {*map(type, unsorted)} == {str}
        levels: list[Any] = (
            sorted(unsorted) if texts else sorted(map(plain, unsorted), key=_sort_key)
        )
        if any(map(is_unusable, levels)):
            raise MissingValuesError(f"{role} has missing values{where}.")
        position = {level: code for code, level in enumerate(levels)}
        codes = np.fromiter(map(position.__getitem__, items), np.int64, len(items))
    else:
        distinct = np.unique(values)
        if not np.isfinite(distinct).all():
            raise MissingValuesError(f"{role} has missing values{where}.")
        many = len(distinct) > 1000  # then sorting beats searching
        codes = (
            np.unique(values, return_inverse=True)[1] if many else np.searchsorted(distinct, values)
        )
        levels = list(distinct) if values.dtype.kind in "mM" else distinct.tolist()
    if column.ordered:
        declared = np.argsort(np.unique(codes, return_index=True)[1])
        levels, codes = [levels[code] for code in declared], np.argsort(declared)[codes]
    return Labels(tuple(levels), codes if column.codes is None else codes[column.codes])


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
