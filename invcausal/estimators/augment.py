"""Copies of rows under transforms that keep their label."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from invcausal.data.arrays import Ints
from invcausal.discovery.options import read_count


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

    Examples
    --------
    >>> X, y, ids = augment([[1, 2], [3, 4]], [0, 1], lambda X: X[:, ::-1])
    >>> X.tolist(), y.tolist(), ids.tolist()
    ([[1, 2], [3, 4], [2, 1], [4, 3]], [0, 1, 0, 1], [0, 1, 0, 1])
    """
    X, y = (_wrap(part) for part in (X, y))
    if len(X) != len(y):
        raise ValueError(f"The inputs differ in length: X has {len(X)}, y has {len(y)} rows.")
    indexes = [nw.maybe_get_index(part) for part in (X, y) if not isinstance(part, np.ndarray)]
    if len(known := [i for i in indexes if i is not None]) == 2 and not known[0].equals(known[1]):
        raise ValueError("The pandas indexes of X and y disagree. Align them with .loc.")
    chosen = np.arange(len(X))
    if rows is not None and read_count("rows", rows) < len(X):
        chosen = np.sort(np.random.default_rng(rng).choice(len(X), int(rows), replace=False))
    parts = [X]
    for transform in [transforms] if callable(transforms) else transforms:
        given = X[chosen]
        parts.append(_like(given, transform(_unwrap(given)), transform))
    ids = np.concatenate([np.arange(len(X)), *[chosen] * (len(parts) - 1)])
    joined = np.concatenate(parts) if isinstance(X, np.ndarray) else _concatenate(parts)
    return Augmented(_unwrap(joined), _unwrap(y[ids]), ids)


def _wrap(data: Any) -> Any:
    wrapped = nw.from_native(data, pass_through=True, allow_series=True, eager_only=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else np.asarray(data)


def _unwrap(data: Any) -> Any:
    return data if isinstance(data, np.ndarray) else nw.maybe_reset_index(data).to_native()


def _like(given: Any, result: Any, transform: Callable[[Any], Any]) -> Any:
    result, name = _wrap(result), getattr(transform, "__name__", repr(transform))
    columns = [set(getattr(part, "columns", ())) for part in (given, result)]
    if result.shape != given.shape or columns[0] != columns[1]:
        raise ValueError(
            f"The transform {name} must return rows like those it gets, of shape {given.shape} and "
            f"with the same columns; it returned the shape {result.shape}."
        )
    return result[:, given.columns] if columns[0] else result


def _concatenate(frames: list[Any]) -> Any:
    """A column that a transform turned from integers to floats becomes floats throughout."""
    schemas = [frame.schema for frame in frames]
    kinds = {name: {own[name] for own in schemas} for name in schemas[0]}
    mixed = [
        name for name, own in kinds.items() if len(own) > 1 and all(k.is_numeric() for k in own)
    ]
    return nw.concat(
        [
            f.with_columns(f.get_column(c).cast(nw.Float64) for c in mixed) if mixed else f
            for f in frames
        ]
    )
