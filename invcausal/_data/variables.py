"""Deciding whether a column holds numbers or categories, and refusing what is neither."""

import datetime
import re
from decimal import Decimal
from numbers import Real

import numpy as np

from invcausal._data.column import Column
from invcausal._data.labels import Labels, encode, warn_of_near_duplicates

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
