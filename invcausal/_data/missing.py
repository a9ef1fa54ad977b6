"""Missing and infinite entries, and the one error that names them all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.column import Column
from invcausal._data.messages import count, listing
from invcausal._data.table import Table

_MOST_NAMED = 30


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
        gaps[gaps] = [not _is_infinite(entry) for entry in entries[gaps].tolist()]
    else:
        gaps = np.isnan(entries)
    return gaps if column.codes is None else gaps[column.codes]


def _is_infinite(entry: Any) -> bool:
    return isinstance(entry, float | np.floating) and bool(np.isinf(entry))


def require_finite(values: np.ndarray, role: str) -> None:
    """Refuse NaN and infinity. `naming_missing` adds where they are."""
    if not np.isfinite(values).all():
        raise MissingValuesError(f"{role} has values that are NaN or infinite as floats.")


@contextmanager
def naming_missing(tables: Mapping[str, Table]) -> Iterator[None]:
    """Turn the first sign of missing values into an error that names all those in the tables."""
    try:
        yield
    except MissingValuesError as first:
        raise MissingValuesError(_describe(tables) or str(first)) from None


def _describe(tables: Mapping[str, Table]) -> str:
    findings, empty, blank, incomplete = [], [], [], set()
    for role, table in tables.items():
        found = []
        for column in table.columns:
            if not (rows := unusable(column.values)).any():
                continue
            named = table.named or len(table.columns) > 1 or role == "X"
            found.append(_amount(column, rows) + (f" in column {column.name!r}" if named else ""))
            if not rows.all():
                incomplete.add(role)
            elif role == "X":
                empty.append(column.name)
            else:
                blank.append(role)
        if found:
            findings.append(f"{role} has {listing(found, _MOST_NAMED, quote=False)}")

    advice = []
    if len(empty) == 1 and not (blank or incomplete):
        advice.append("The column is empty; drop it")
    elif empty:
        advice.append(f"Drop the columns that are empty: {listing(empty, _MOST_NAMED)}")
    if blank:
        advice.append(f"Check that you passed the right column for {listing(blank, quote=False)}")
    if incomplete - {"env"}:
        advice.append("Drop or impute those rows first")
    if "env" in incomplete:
        advice.append(
            "If the rows with no label are the controls, give them one, as with "
            "env.fillna('control'); otherwise drop them"
        )
    return f"{'; '.join(findings)}. {'. '.join(advice)} (no NaN or inf)." if findings else ""


def _amount(column: Column, rows: Bools) -> str:
    """Such as '3 missing values and 1 infinite value'."""
    entries = column.values[rows].tolist()
    infinite = sum(map(_is_infinite, entries))
    kinds = {"missing value": len(entries) - infinite, "infinite value": infinite}
    return " and ".join(count(number, kind) for kind, number in kinds.items() if number)
