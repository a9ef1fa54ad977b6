"""Labels, of environments or of a categorical column, as integer codes."""

import re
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

# A label counts as common from this many rows, and as a word from this many characters.
_COMMON_ROWS, _WORD_LENGTH = 10, 3
_MOST_COMPARISONS = 100_000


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
    """Warn of labels that differ only in spelling, and of stray text around a common one."""
    if not any(issubclass(kind, str) for kind in set(map(type, labels.levels))):
        return
    keys = list(map(_spelling, labels.levels))
    if len(set(keys)) < len(keys):
        spellings = defaultdict(list)
        for key, level in zip(keys, labels.levels, strict=True):
            spellings[key].append(level)
        groups = [group for group in spellings.values() if len(group) > 1]
        warn(
            f"{role} has labels{where} that differ only in case, spaces or the like: "
            f"{listing(groups)}. They are kept apart; merge them if they mean the same."
        )
    elif strays := _strays(labels):
        warn(
            f"{role} has labels{where} that occur once and contain a common one: "
            f"{listing(strays)}. They are kept apart; merge them if they mean the same."
        )


def _strays(labels: Labels) -> list[list[str]]:
    """Pairs such as '<b>Oslo</b>' and 'Oslo'. A longer number, as in 'site12', is another label."""
    sizes = np.bincount(labels.codes)
    lone, common = np.flatnonzero(sizes == 1), np.flatnonzero(sizes >= _COMMON_ROWS)
    if not 0 < len(lone) * len(common) <= _MOST_COMPARISONS:
        return []
    texts = list(map(str, labels.levels))
    return [
        [texts[rare], word]
        for word in (texts[usual] for usual in common if len(texts[usual]) >= _WORD_LENGTH)
        for rare in lone
        if word in texts[rare] and re.search(rf"(?<!\d){re.escape(word)}(?!\d)", texts[rare])
    ]


def _spelling(level: Hashable) -> str:
    text = unicodedata.normalize("NFKC", str(level)).casefold()
    visible = text if text.isprintable() else "".join(filter(str.isprintable, text))
    return visible.replace(" ", "").rstrip(".,;")


def _sort_key(level: Any) -> tuple[int, Any]:
    return (0, level) if isinstance(level, Real) else (1, str(level))
