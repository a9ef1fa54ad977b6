"""Reading `env`."""

from typing import Any

import numpy as np

from invcausal._data.labels import Labels, encode, warn_of_near_duplicates
from invcausal._data.missing import naming_missing
from invcausal._data.table import Table, read_table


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
