"""Any table-like input as named one-dimensional arrays, and the error that names its gaps."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.columns import Column, MissingValuesError, is_infinite, plain, unusable
from invcausal._data.messages import count, listing

_STACK_THEM = (
    "If there is one for each environment, stack them, for example with pandas.concat, and give "
    "each row's environment in env."
)


class Table(NamedTuple):
    """Columns of one length, which share the input's memory wherever they can."""

    columns: Sequence[Column]
    rows: int
    named: bool
    pandas_index: Any = None
    series: bool = False

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    def take(self, kept: np.ndarray) -> "Table":
        """The rows that a mask marks."""
        columns = [column.take(kept) for column in self.columns]
        return self._replace(columns=columns, rows=int(kept.sum()), pandas_index=None)


def read_table(data: Any, role: str) -> Table:
    """Read a frame, a series, a mapping of columns, an array or a list."""
    if isinstance(data, Table):
        return data
    if not isinstance(data, np.ndarray | list | tuple | Mapping) and (
        table := _from_frame(data, role)
    ):
        return table
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return _from_mapping(data, role)
    array = _as_array(data, role)
    return Table([Column(j, array[:, j]) for j in range(array.shape[1])], len(array), False)


def require_one_table(data: Any, role: str) -> None:
    """Refuse a list of tables, which other packages take in place of `env`."""
    if isinstance(data, list | tuple) and data and _is_table(data[0]):
        raise ValueError(f"{role} is a list of tables, but must be one table. {_STACK_THEM}")


def require_aligned(tables: Mapping[str, Table]) -> None:
    """Refuse inputs whose rows cannot be paired by position."""
    if len({table.rows for table in tables.values()}) > 1:
        lengths = ", ".join(f"{role} has {table.rows}" for role, table in tables.items())
        raise ValueError(f"The inputs differ in length: {lengths} rows. Give each the same rows.")
    if not any(table.rows for table in tables.values()):
        raise ValueError("The data have no rows.")
    indexed = [(role, t.pandas_index) for role, t in tables.items() if t.pandas_index is not None]
    for role, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise ValueError(
                f"The pandas indexes of {indexed[0][0]} and {role} disagree, so their rows may "
                "not belong together. Align them with .loc, or pass .to_numpy() to pair rows "
                "by position."
            )


def _require_distinct(names: list[Hashable], role: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"{role} has duplicate column names: {repeated}. Rename or drop them.")


def _is_table(data: Any) -> bool:
    if isinstance(data, Mapping):
        return any(map(np.ndim, data.values()))
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], list)
    return len(getattr(data, "shape", ())) == 2


def _from_frame(data: Any, role: str) -> Table | None:
    # Imported here, so that a call on arrays does not pay for narwhals.
    import narwhals.stable.v2 as nw

    from invcausal._data.frames import read_series, wrap

    if nw.dependencies.is_pandas_like_dataframe(data):
        _require_distinct(list(data.columns), role)
    elif hasattr(data, "column_names"):  # Arrow allows duplicates too
        _require_distinct(list(data.column_names), role)
    native = wrap(data)
    if isinstance(native, nw.LazyFrame):
        raise TypeError(f"{role} is a lazy frame. Collect it first.")
    if isinstance(native, nw.DataFrame):
        pairs = zip(native.columns, native.iter_columns(), strict=True)
        columns = [read_series(plain(name), series, role) for name, series in pairs]
        return Table(columns, len(native), True, nw.maybe_get_index(native))
    if not isinstance(native, nw.Series):
        return None
    # A bare array or index has only the name and row labels that wrapping gave it.
    bare = not nw.dependencies.is_into_series(data)
    named = not bare and getattr(data, "name", None) not in (None, "")
    only = read_series(plain(data.name) if named else 0, native, role)
    return Table([only], len(native), named, None if bare else nw.maybe_get_index(native), True)


def _from_mapping(data: Mapping[Hashable, Any], role: str) -> Table:
    names = list(map(plain, data))
    parts = [read_table(data[key], f"{role}[{plain(key)!r}]") for key in data]
    if not parts or any(len(part.columns) != 1 for part in parts):
        advice = f" It holds tables. {_STACK_THEM}" if parts else ""
        raise ValueError(
            f"{role} is a mapping, so it must hold one column under each name.{advice}"
        )
    pairs = list(zip(names, parts, strict=True))
    require_aligned({f"{role}[{name!r}]": part for name, part in pairs})
    columns = [part.columns[0]._replace(name=name) for name, part in pairs]
    index = next((part.pandas_index for part in parts if part.pandas_index is not None), None)
    return Table(columns, parts[0].rows, True, index)


def _as_array(data: Any, role: str) -> np.ndarray:
    require_one_table(data, role)
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    # numpy would turn the numbers of a mixed list into text.
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim == 0:
        raise TypeError(
            f"{role} must be an array, a list, a series or a data frame with one entry for each "
            f"row, not {type(data).__name__}."
        )
    if array.ndim > 2:
        raise ValueError(
            f"{role} has {array.ndim} dimensions, so it holds several tables. {_STACK_THEM}"
        )
    return array[:, None] if array.ndim == 1 else array


# --------------------------------------------------------------------------------------------------
# The one error that names all the missing and infinite entries.
# --------------------------------------------------------------------------------------------------

_MOST_NAMED = 30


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
    infinite = sum(map(is_infinite, entries))
    kinds = {"missing value": len(entries) - infinite, "infinite value": infinite}
    return " and ".join(count(number, kind) for kind, number in kinds.items() if number)
