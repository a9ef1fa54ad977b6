"""Any table-like input as named one-dimensional arrays."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Column(NamedTuple):
    """One column as the user holds it. Missing entries are NaN, NaT or None."""

    name: Hashable
    entries: np.ndarray
    categorical: bool = False  # declared so by its dtype
    codes: np.ndarray | None = None  # if given, `entries` are distinct, and these pick each row's

    @property
    def values(self) -> np.ndarray:
        """Each row's entry."""
        return self.entries if self.codes is None else self.entries[self.codes]


class Table(NamedTuple):
    """Columns, converted one at a time so that no second copy of the whole input is held."""

    names: Sequence[Hashable]
    columns: Iterator[Column]
    rows: int
    named: bool
    pandas_index: Any = None
    series: bool = False


def read_table(data: Any, role: str) -> Table:
    """Read a frame, a series, a mapping of columns, an array or a list."""
    if not isinstance(data, np.ndarray | list | tuple | Mapping) and (
        table := _from_frame(data, role)
    ):
        return table
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return _from_mapping(data, role)
    array = _as_array(data, role)
    columns = (Column(j, array[:, j]) for j in range(array.shape[1]))
    return Table(range(array.shape[1]), columns, len(array), False)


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


def _from_frame(data: Any, role: str) -> Table | None:
    import narwhals.stable.v2 as nw  # here, so that a call on arrays does not pay for it

    def column(name: Hashable, series: Any) -> Column:
        dtype, codes = series.dtype, None
        categorical = isinstance(dtype, nw.Categorical | nw.Enum)
        # The frame's own library numbers text far faster than Python can.
        if series.implementation.is_pandas() and (categorical or _text_in_arrow(series)):
            codes, distinct = series.to_native().factorize(use_na_sentinel=False)
            series = nw.from_native(distinct.to_series(), series_only=True)
        elif (categorical or dtype == nw.String) and series.implementation.is_polars():
            text = series.cast(nw.String)
            series = text.unique()
            codes = text.replace_strict(
                series.to_list(), range(len(series)), return_dtype=nw.Int64
            ).to_numpy()
        values = series.to_numpy()
        if values.dtype == object and series.null_count():
            values = np.where(series.is_null().to_numpy(), np.array(None), values)
        return Column(name, values, categorical, codes)

    if nw.dependencies.is_pandas_like_dataframe(data):
        _require_distinct(list(data.columns), role)
    native = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(native, nw.LazyFrame):
        raise TypeError(f"{role} is a lazy frame. Collect it first.")
    if isinstance(native, nw.DataFrame):
        columns = map(column, native.columns, native.iter_columns())
        return Table(native.columns, columns, len(native), True, nw.maybe_get_index(native))
    if isinstance(native, nw.Series):
        named = getattr(data, "name", None) not in (None, "")
        only = column(data.name if named else 0, native)
        return Table(
            [only.name], iter([only]), len(native), named, nw.maybe_get_index(native), True
        )
    return None


def _text_in_arrow(series: Any) -> bool:
    """Text held as Python objects is left out, as pandas 2 compares it only up to a NUL."""
    native = series.to_native().dtype
    return native.name in ("str", "string") and native.storage != "python"


def _from_mapping(data: Mapping[Hashable, Any], role: str) -> Table:
    tables = {f"{role}[{name!r}]": read_table(column, role) for name, column in data.items()}
    if not tables or any(len(table.names) != 1 for table in tables.values()):
        raise ValueError(f"{role} is a mapping, so it must hold one column under each name.")
    require_aligned(tables)
    parts = list(tables.values())
    columns = (next(t.columns)._replace(name=n) for n, t in zip(data, parts, strict=True))
    index = next((t.pandas_index for t in parts if t.pandas_index is not None), None)
    return Table(list(data), columns, parts[0].rows, True, index)


def _as_array(data: Any, role: str) -> np.ndarray:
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
        raise ValueError(f"{role} has {array.ndim} dimensions; it must have one or two.")
    return array[:, None] if array.ndim == 1 else array
