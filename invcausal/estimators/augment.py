"""Copies of rows under transforms that keep their label."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from invcausal._data.arrays import Ints
from invcausal._data.frames import wrap
from invcausal._data.tables import Table, require_aligned
from invcausal._data.validators import read_count


class Augmented(NamedTuple):
    """The original rows, then the copies. A row's ID is the position of its original."""

    X: Any
    y: Any
    ids: Ints


def augment(
    X: Any,
    y: Any,
    transforms: Callable[[Any], Any] | Iterable[Callable[[Any], Any]],
    *,
    rows: int | None = None,
    rng: Any = None,
) -> Augmented:
    """Add transformed copies of the rows, with the IDs that the CoRe estimators take.

    Parameters
    ----------
    X : data frame or array
        An array may have any shape, such as that of images.
    y : series, array or list
    transforms : callable, or list of them
        Each takes a copy of some rows of `X`, and returns them changed in a way that must not
        change the prediction: another style, or a counterfactual with the same label.
    rows : int, optional
        Copy only so many rows, drawn at random. A few hundred often suffice.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    X, y, ids
        Frames and series keep their type, under a fresh index. ``env[ids]`` extends an array.

    See Also
    --------
    CoReRegressor, CoReClassifier

    References
    ----------
    Heinze-Deml and Meinshausen (2021). Conditional variance penalties and domain shift robustness.

    Examples
    --------
    >>> X, y, ids = augment([[1, 2], [3, 4]], [0, 1], lambda X: X[:, ::-1])
    >>> X.tolist(), y.tolist(), ids.tolist()
    ([[1, 2], [3, 4], [2, 1], [4, 3]], [0, 1, 0, 1], [0, 1, 0, 1])
    """
    steps = [transforms] if callable(transforms) else transforms
    if not isinstance(steps, Iterable) or not all(map(callable, steps := list(steps))):
        raise TypeError(f"transforms must be a function or a list of them; got {transforms!r}.")
    X, y = _wrap(X), _wrap(y)
    if isinstance(X, nw.Series):
        raise ValueError("X is a series. Pass a frame or an array.")
    require_aligned({"X": _extent(X), "y": _extent(y)})
    chosen = np.arange(len(X))
    if rows is not None and read_count("rows", rows) < len(X):
        chosen = np.sort(np.random.default_rng(rng).choice(len(X), int(rows), replace=False))
    parts = [_unwrap(X), *(_transformed(X[chosen], step) for step in steps)]
    ids = np.concatenate([np.arange(len(X)), *[chosen] * (len(parts) - 1)])
    return Augmented(_concatenate(parts), _unwrap(y[ids]), ids)


def _wrap(data: Any) -> Any:
    if hasattr(data, "column_names"):  # a record batch becomes a table
        return wrap(data)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True, eager_only=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series | np.ndarray):
        return wrapped
    array = np.asarray(data)
    return np.array(data, object) if array.dtype.kind == "U" else array  # numbers stay numbers


def _unwrap(data: Any) -> Any:
    return data if isinstance(data, np.ndarray) else nw.maybe_reset_index(data).to_native()


def _extent(data: Any) -> Table:
    index = None if isinstance(data, np.ndarray) else nw.maybe_get_index(data)
    return Table([], len(data), False, index)


def _transformed(given: Any, transform: Callable[[Any], Any]) -> Any:
    def form(part: Any) -> tuple[tuple[int, ...], list[str]]:
        return part.shape, sorted(map(repr, getattr(part, "columns", ())))

    expected, result = form(given), _wrap(transform(_unwrap(given)))
    if form(result) != expected:
        raise ValueError(
            f"The transform {getattr(transform, '__name__', transform)} must return rows like "
            f"those it gets, with the shape and columns {expected}; it returned {form(result)}."
        )
    return _unwrap(result)


def _concatenate(parts: list[Any]) -> Any:
    """Frames are matched by column name. Integers that a transform made floats become floats."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    frames = [nw.from_native(part, eager_only=True) for part in parts]
    schemas = [frame.schema for frame in frames]
    kinds = {name: {schema[name] for schema in schemas} for name in schemas[0]}
    mixed = [
        name
        for name, dtypes in kinds.items()
        if len(dtypes) > 1 and all(k.is_numeric() for k in dtypes)
    ]
    frames = [
        frame.with_columns(nw.col(name).cast(nw.Float64) for name in mixed) for frame in frames
    ]
    return nw.concat([frame.select(list(kinds)) for frame in frames]).to_native()
