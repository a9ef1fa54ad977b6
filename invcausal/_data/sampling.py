"""Reading `weights`, `cluster` and `time`."""

import re

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.column import Column
from invcausal._data.environments import read_labels
from invcausal._data.labels import Labels, encode
from invcausal._data.messages import count
from invcausal._data.missing import require_finite
from invcausal._data.table import Table
from invcausal._data.variables import numbers_in

_YEAR_FIRST = re.compile(r"\d{4}(\D.*)?")


def read_weights(table: Table, role: str = "weights") -> Floats:
    """Weights that are finite and not negative."""
    column, where = _only_column(table, role)
    if column.entries.dtype == bool:
        column = column._replace(entries=column.entries.astype(float))
    weights = numbers_in(column, role, where)
    if weights is None:
        first = encode(column, role, where).levels[0]
        raise ValueError(f"{role} must be numbers, but has labels{where}, such as {first!r}.")
    require_finite(weights, role)
    if negative := int((weights < 0).sum()):
        raise ValueError(
            f"{role} has {count(negative, 'negative value')}{where}, down to {weights.min():g}. A "
            "weight says how many units a row stands for, so it must be zero or more."
        )
    if not weights.any():
        raise ValueError(f"{role} are all zero{where}, so no row counts.")
    return weights.astype(float)


def read_clusters(table: Table) -> Labels:
    """The clusters, of which there must be several."""
    advice = " For nested clusters give the outer ones; two-way clustering is not supported."
    where = _only_column(table, "cluster", advice)[1]
    labels = read_labels(table, "cluster")
    if len(labels.levels) < 2:
        raise ValueError(
            f"cluster has only one cluster{where}, {labels.levels[0]!r}. Variances come from "
            "comparing clusters, so there must be several. For one series, pass time instead."
        )
    return labels


def read_times(table: Table) -> Labels:
    """The distinct times in order. Only their order counts, not the gaps between them."""
    column, where = _only_column(table, "time")
    labels = encode(column, "time", where)
    texts = [level for level in labels.levels if isinstance(level, str)]
    # Text sorts as time does if the year comes first, and the rest is in digits of fixed places.
    shapes = {re.sub(r"\d", "0", text) for text in texts}
    if texts and not column.ordered and (len(shapes) > 1 or not _YEAR_FIRST.fullmatch(texts[0])):
        raise ValueError(
            f"time has text{where} whose order is unclear, such as {texts[0]!r}. Convert it to "
            "numbers, to dates, or to an ordered categorical."
        )
    if len(labels.levels) < 2:
        raise ValueError(f"time has only one value{where}, so it puts the rows in no order.")
    return labels


def order_rows(environments: Labels, clusters: Labels | None, times: Labels | None) -> Ints:
    """The rows by environment, then by cluster, then by time, and else as they came."""
    # Narrow integers sort by radix, in linear time.
    keys = [
        labels.codes.astype(np.min_scalar_type(len(labels.levels)))
        for labels in (times, clusters, environments)
        if labels is not None
    ]
    return np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0], kind="stable")


def _only_column(table: Table, role: str, advice: str = "") -> tuple[Column, str]:
    """The column, and the words that place it in a message."""
    if len(table.columns) != 1:
        raise ValueError(f"{role} has {len(table.columns)} columns; it must have one.{advice}")
    return table.columns[0], f" in column {table.names[0]!r}" if table.named else ""
