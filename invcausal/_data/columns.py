"""One column of the input: its entries, its gaps, and whether it holds numbers or labels."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Ints
from invcausal._data.messages import listing, warn


class Column(NamedTuple):
    """One column as the user holds it. Missing entries are NaN, NaT or None."""

    name: Hashable
    entries: np.ndarray
    categorical: bool = False  # declared so by its dtype
    codes: np.ndarray | None = None  # if given, `entries` are distinct, and these pick each row's
    ordered: bool = False  # the distinct `entries` stand in an order that the dtype declares
    ranked: bool = False  # the dtype also says that this order runs from low to high

    @property
    def values(self) -> np.ndarray:
        """Each row's entry."""
        return self.entries if self.codes is None else self.entries[self.codes]

    def take(self, kept: np.ndarray) -> "Column":
        """The rows that a mask marks."""
        if self.codes is None:
            return self._replace(entries=self.entries[kept])
        return self._replace(codes=self.codes[kept]).without_unused()

    def without_unused(self) -> "Column":
        """Without the distinct entries that no row has."""
        if self.codes is None:
            return self
        used = np.bincount(self.codes, minlength=len(self.entries)) > 0
        if used.all():
            return self
        return self._replace(entries=self.entries[used], codes=(np.cumsum(used) - 1)[self.codes])


def plain(label: Any) -> Any:
    """A name or label with Python's scalars in place of numpy's, as file writers need.

    Times stay as they are, because numpy would turn the finest into integers.
    """
    if type(label) is tuple:
        return tuple(map(plain, label))
    scalar = isinstance(label, np.generic) and label.dtype.kind not in "mM"
    return label.item() if scalar else label


# --------------------------------------------------------------------------------------------------
# Missing and infinite entries.
# --------------------------------------------------------------------------------------------------


class MissingValuesError(ValueError):
    """Some entries are missing or infinite."""


def unusable(entries: np.ndarray) -> Bools:
    """Which entries are missing, blank or infinite."""
    if entries.dtype.kind in "OUST":
        return np.fromiter(map(is_unusable, entries.tolist()), bool, len(entries))
    return ~np.isfinite(entries)


def is_unusable(entry: Any) -> bool:
    """Whether one entry is."""
    if isinstance(entry, str):
        return not entry.strip()
    if isinstance(entry, tuple):
        return any(map(is_unusable, entry))
    if isinstance(entry, float | np.floating):
        return not np.isfinite(entry)
    # pandas.NA compares to neither True nor False.
    same = entry == entry
    return entry is None or not (isinstance(same, bool | np.bool_) and same)


def missing_entries(column: Column) -> Bools:
    """Which rows have NaN, a null or a blank label. Infinity is a value, and is refused later."""
    entries = column.entries
    if entries.dtype.kind in "OUST":
        gaps = unusable(entries)
        gaps[gaps] = [not is_infinite(entry) for entry in entries[gaps].tolist()]
    else:
        gaps = np.isnan(entries)
    return gaps if column.codes is None else gaps[column.codes]


def is_infinite(entry: Any) -> bool:
    return isinstance(entry, float | np.floating) and bool(np.isinf(entry))


def require_finite(values: np.ndarray, role: str) -> None:
    """Refuse NaN and infinity. `naming_missing` adds where they are."""
    if not np.isfinite(values).all():
        raise MissingValuesError(f"{role} has values that are NaN or infinite as floats.")


# --------------------------------------------------------------------------------------------------
# Labels, of environments or of a categorical column, as integer codes.
# --------------------------------------------------------------------------------------------------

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
    elif variants := _rare_variants(labels):
        warn(
            f"{role} has labels{where} that occur once and contain a common one: "
            f"{listing(variants)}. They are kept apart; merge them if they mean the same."
        )


def _rare_variants(labels: Labels) -> list[list[str]]:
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


# --------------------------------------------------------------------------------------------------
# Deciding whether a column holds numbers or categories, and refusing what is neither.
# --------------------------------------------------------------------------------------------------

MOST_TEXT_LEVELS = 50

# A number as people type it: any sign, grouping, decimal mark, exponent, currency or percent.
_NUMERAL = re.compile(
    r"""[\s'"=(<>~+\-\u2212$€£¥]*[.,]?\d[\d\s.,'\u2019_]*(e[+\-]?\d+)?[\s"%)\-$€£¥]*""",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"\s*[+\-\u2212]?\d+[.,]\d+\s*\D{1,8}")
# A range of numbers: "<=20", "20-50", "65+" or "(0, 5]".
_BIN = re.compile(r"[<>≤≥]=?\s*\S+|\S+\s*(-|\u2013|to)\s*\d\S*|\d\S*\+|[(\[].*\d\s*,.*\d[)\]]")
_DATE = re.compile(r"\s*\d{1,4}[-/]\d{1,2}[-/]\d{1,4}([ T].*)?")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def numbers_in(column: Column, role: str, where: str) -> np.ndarray | None:
    """A column's numbers; None if it holds labels."""
    values = column.entries
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {role} has complex numbers{where}.")
    if column.categorical:
        return None
    if values.dtype == object and _holds_numbers(values):
        values = values.astype(np.float64)
    return column._replace(entries=values).values if values.dtype.kind in "iuf" else None


def interpret(column: Column, role: str, where: str = "") -> np.ndarray | Labels:
    """Return a column's numbers, or its labels if it is categorical."""
    if (numbers := numbers_in(column, role, where)) is not None:
        return numbers
    labels = encode(column, role, where)
    if not column.categorical:
        _require_text_categories(labels, role, where)
    if len(labels.levels) > max(len(labels.codes) // 2, 2):
        raise _identifiers(labels, role, where, "Drop the column")
    warn_of_near_duplicates(labels, role, where)
    return labels


def _holds_numbers(values: np.ndarray) -> bool:
    kinds = set(map(type, values.tolist())) - {type(None)}
    return kinds != {bool} and all(issubclass(kind, Real | Decimal) for kind in kinds)


def _require_text_categories(labels: Labels, role: str, where: str) -> None:
    levels = labels.levels
    if isinstance(levels[0], _TIMES) or _DATE.fullmatch(str(levels[0])):
        raise ValueError(
            f"{role} has dates or times{where}, such as {str(levels[0])!r}. Convert them to "
            "numbers or to a categorical dtype, or use them to define env."
        )
    texts = list(map(str, levels))
    numeral = np.array([bool(_NUMERAL.fullmatch(t) or _QUANTITY.fullmatch(t)) for t in texts])
    binned = np.mean([bool(_BIN.fullmatch(t)) and not _is_float(t) for t in texts]) > 0.5
    if not binned and max(numeral.mean(), numeral[labels.codes].mean()) > 0.5:
        example = min(zip(numeral, map(_is_float, texts), texts, strict=True))[2]
        raise ValueError(
            f"{role} has numbers stored as text{where}, such as {example!r}. Convert the column "
            "to numbers (see the decimal=, thousands= and na_values= options of your reader), or "
            "to a categorical dtype if these are labels."
        )
    if len(levels) > MOST_TEXT_LEVELS:
        raise _identifiers(
            labels, role, where, "Drop the column, or give it a categorical dtype to keep them all"
        )


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _identifiers(labels: Labels, role: str, where: str, advice: str) -> ValueError:
    return ValueError(
        f"{role} has {len(labels.levels):,} distinct labels in {len(labels.codes):,} rows{where}, "
        f"such as {labels.levels[0]!r}, which look like identifiers. {advice}."
    )
