"""Columns of pandas, polars and Arrow, read by asking their library for dtypes and nulls."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from invcausal._data.columns import Column


def wrap(data: Any) -> Any:
    """A narwhals frame or series, or else the data as they are."""
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if arrow and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    elif arrow and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    elif (
        pandas
        and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray)
        and isinstance(data.dtype, pandas.CategoricalDtype | pandas.ArrowDtype)
    ):
        data = pandas.Series(data)  # numpy would lose the categories
    return nw.from_native(data, pass_through=True, allow_series=True)


def read_series(name: Hashable, series: Any, role: str) -> Column:
    """Read a narwhals series. Its own library numbers labels far faster than Python can."""
    dtype, library = series.dtype, series.implementation
    if dtype.is_nested():
        raise ValueError(
            f"{role} has several values in each row of column {name!r}, whose dtype is "
            f"{type(dtype).__name__}. Give each a column of its own, for example with unnest."
        )
    categorical = isinstance(dtype, nw.Categorical | nw.Enum)
    numbered = categorical or (
        dtype == nw.String and (library.is_polars() or (library.is_pandas() and _in_arrow(series)))
    )
    if not numbered or (nulls := series.is_null()).all():
        return Column(name, _entries(series, categorical), categorical)
    gaps = nulls.to_numpy()
    entries, codes, ordered, ranked = _numbered(series.filter(~nulls) if gaps.any() else series)
    if gaps.any():  # a null is one more entry, so that the others keep their declared order
        codes, known = np.full(len(gaps), len(entries)), codes
        codes[~gaps] = known
        entries = np.fromiter([*entries, None], object, len(entries) + 1)
    return Column(name, entries, categorical, codes, ordered, ranked).without_unused()


def _entries(series: nw.Series, categorical: bool = False) -> np.ndarray:
    """Each row's entry. Numbers and times have NaN or NaT for a null, and the rest get None."""
    values = series.to_numpy()
    if (categorical or values.dtype == object) and (nulls := series.is_null()).any():
        return np.where(nulls.to_numpy(), np.array(None), values)
    return values


def _numbered(series: nw.Series) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """The distinct entries, and each row's position in them. Then whether their order is declared,
    and whether it ranks them: pandas lists even unordered categories in an order."""
    native = series.to_native()
    if series.implementation.is_polars():
        ordered, text = isinstance(series.dtype, nw.Enum), series.cast(nw.String)
        distinct = series.cat.get_categories() if ordered else text.unique()
        codes = text.replace_strict(distinct.to_list(), range(len(distinct)), return_dtype=nw.Int64)
        return distinct.to_numpy(), codes.to_numpy(), ordered, ordered
    if series.implementation.is_pyarrow():
        return _dictionary(native)
    if series.dtype == nw.String:
        positions, texts = native.factorize()
        return texts.to_numpy(), positions, False, False
    if native.dtype.name == "category":
        categories = nw.from_native(native.cat.categories.to_series(), series_only=True)
        return _entries(categories), native.cat.codes.to_numpy(), True, bool(native.cat.ordered)
    return _dictionary(native.array.__arrow_array__())


def _dictionary(chunks: Any) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """Unless it is flagged as ordered, Arrow's dictionary may just follow the order of the rows."""
    array = chunks.combine_chunks()
    entries = array.dictionary.to_numpy(zero_copy_only=False)
    ordered = array.type.ordered
    return entries, array.indices.to_numpy().astype(np.int64), ordered, ordered


def _in_arrow(series: nw.Series) -> bool:
    """Text held as Python objects is left out, as pandas 2 compares it only up to a NUL."""
    native = series.to_native().dtype
    return native.name in ("str", "string") and native.storage != "python"
