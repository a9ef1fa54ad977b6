"""The arguments of a call as tables of one length, and the reading of those that describe the rows.

Each argument may be data, or name columns of X. A level of a pandas index can be named like a
column. The readers here are for `env`, `weights`, `cluster`, `time` and `targets`.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.columns import (
    Column,
    Labels,
    encode,
    numbers_in,
    plain,
    require_finite,
    warn_of_near_duplicates,
)
from invcausal._data.messages import count, listing
from invcausal._data.tables import Table, naming_missing, read_table, require_aligned

Tables = dict[str, Table]

# A column of X that is named like one of these is no candidate, even if that came as data.
ABOUT_ROWS = ("controls", "cluster", "time", "weights")


def gather(X: Any, **arguments: Any) -> Tables:
    """A table for X and for each argument that is not None. X loses the columns that they name."""
    whole = read_table(X, "X")
    tables, taken = {}, set[Hashable]()
    for role, value in arguments.items():
        if value is None or (role == "controls" and isinstance(value, list | tuple) and not value):
            continue
        named = with_index_levels(whole, _possible_names(value, whole.rows))
        if (names := _names_in(named, value, role)) is not None:
            tables[role] = _named_columns(named, names, role, _is_name(named, value))
        elif role in ("env", "cluster"):
            tables[role] = environment_table(value, role)
        else:
            tables[role] = read_table(value, role)
        if names is not None or (role in ABOUT_ROWS and tables[role].named):
            taken.update(tables[role].names)
    _require_target_apart(tables)
    predictors = whole._replace(columns=[c for c in whole.columns if c.name not in taken])
    if tables and not whole.names and not whole.rows:
        # Some libraries forget the length of a frame with no columns.
        predictors = whole._replace(rows=next(iter(tables.values())).rows, pandas_index=None)
    tables = {"X": predictors} | tables
    require_aligned(tables)
    return tables


def with_index_levels(table: Table, names: Iterable[Hashable]) -> Table:
    """With a column for each level of a pandas index that has one of these names, and no column."""
    index = table.pandas_index
    wanted = {name for name in names if name is not None} - set(table.names)
    levels = [
        read_table(index.get_level_values(k).to_series(), "X").columns[0]._replace(name=name)
        for k, name in enumerate([] if index is None else index.names)
        if name in wanted
    ]
    return table._replace(columns=[*table.columns, *levels]) if levels else table


def _possible_names(value: Any, rows: int) -> list[Hashable]:
    listed = not isinstance(value, str | Table) and isinstance(value, Collection)
    items = value if listed and getattr(value, "ndim", 1) == 1 and len(value) != rows else [value]
    return [item for item in items if isinstance(item, str)]


def _is_name(table: Table, value: Any) -> bool:
    if isinstance(value, tuple):
        return table.named and len(value) != table.rows and value in table.names
    whole_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return isinstance(value, str) or (whole_number and value in table.names)


def _names_in(table: Table, value: Any, role: str) -> list[Hashable] | None:
    """The names that an argument gives; None if it is data, which have an entry for each row."""
    if _is_name(table, value):
        return [plain(value)]
    listed = isinstance(value, list | tuple | set | frozenset) or (
        role == "controls" and getattr(value, "ndim", 0) == 1 and not hasattr(value, "index")
    )
    if isinstance(value, Table) or not listed or len(value) in (0, table.rows):
        return None
    names = list(map(plain, value))
    if len(names) <= len(table.names) + 1 and all(_is_name(table, name) for name in names):
        # Numbers that repeat are data of the wrong length.
        return names if len(set(names)) == len(names) else None
    return None


def _named_columns(table: Table, names: list[Hashable], role: str, single: bool) -> Table:
    by_name = dict(zip(table.names, table.columns, strict=True))
    if unknown := [name for name in names if name not in by_name]:
        has = f"Its columns are {listing(table.names)}" if table.named else "It has no column names"
        raise ValueError(f"{role} names {listing(unknown)}, which X does not have. {has}.")
    return table._replace(columns=[by_name[name] for name in names], named=True, series=single)


def _require_target_apart(tables: Tables) -> None:
    if "y" not in tables or not tables["y"].named:
        return
    for role in ABOUT_ROWS:
        names = tables[role].names if role in tables and tables[role].named else []
        if shared := [name for name in names if name in tables["y"].names]:
            raise ValueError(
                f"{role} includes {listing(shared)}, which is the target. Leave it out of {role}."
            )


# --------------------------------------------------------------------------------------------------
# Reading `env`.
# --------------------------------------------------------------------------------------------------


def environment_table(env: Any, role: str = "env") -> Table:
    """Read `env` as a table. In a list, a tuple is one label."""
    if isinstance(env, list | tuple) and env and isinstance(env[0], tuple):
        env = np.fromiter(env, dtype=object, count=len(env))
    return read_table(env, role)


def read_labels(table: Table, role: str) -> Labels:
    """Encode the labels of one column, or the combinations of several."""
    parts = []
    for column in table.columns:
        where = f" in column {column.name!r}" if table.named or len(table.columns) > 1 else ""
        with naming_missing({role: table}):
            parts.append(encode(column, role, where))
        warn_of_near_duplicates(parts[-1], role, where)
    if not parts:
        raise ValueError(f"{role} has no columns. Give one label for each row.")
    return parts[0] if len(parts) == 1 else _combine(parts)


def read_environments(table: Table) -> Labels:
    """Encode the environments, of which there must be several, each with some rows."""
    labels = read_labels(table, "env")
    number = len(labels.levels)
    if number < 2:
        raise ValueError(
            f"env has only one environment, {labels.levels[0]!r}. Invariance compares "
            "environments, so it needs at least two."
        )
    if number > 0.75 * table.rows:
        raise ValueError(
            f"env has {number:,} distinct labels in {table.rows:,} rows, so nearly every row is "
            "its own environment. Bin it first, for example with pandas.qcut(env, 5)."
        )
    return labels


def _combine(parts: list[Labels]) -> Labels:
    codes = parts[0].codes
    for part in parts[1:]:
        _, first, codes = np.unique(
            codes * len(part.levels) + part.codes, return_index=True, return_inverse=True
        )
    levels = tuple(tuple(part.levels[part.codes[row]] for part in parts) for row in first)
    return Labels(levels, codes)


# --------------------------------------------------------------------------------------------------
# Reading `weights`, `cluster` and `time`.
# --------------------------------------------------------------------------------------------------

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


# --------------------------------------------------------------------------------------------------
# Reading `targets`: the variables that each environment is known to act on.
# --------------------------------------------------------------------------------------------------


def listed_targets(targets: Any, columns: tuple[Hashable, ...]) -> dict[Hashable, list[Hashable]]:
    """The option `targets`, with a lone name made a list."""
    if not isinstance(targets, Mapping | None):
        raise TypeError(
            "targets must map each environment to the columns that it acts on, such as "
            f"{{'knockout': ['gene']}}; got {type(targets).__name__}."
        )

    def several(names: Any) -> bool:
        single = isinstance(names, str) or (isinstance(names, tuple) and names in columns)
        return isinstance(names, Iterable) and not single

    return {
        key: list(names) if several(names) else [names] for key, names in (targets or {}).items()
    }
