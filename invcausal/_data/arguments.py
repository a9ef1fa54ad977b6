"""The arguments of a call as tables of one length. Each may be data, or name columns of X.

A level of a pandas index can be named like a column.
"""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np

from invcausal._data.column import plain
from invcausal._data.environments import environment_table
from invcausal._data.messages import listing
from invcausal._data.table import Table, read_table, require_aligned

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
        own = tables[role].names if role in tables and tables[role].named else []
        if shared := [name for name in own if name in tables["y"].names]:
            raise ValueError(
                f"{role} includes {listing(shared)}, which is the target. Leave it out of {role}."
            )
