"""Missing values: finding them, and the rows that have none.

A Problem never holds NaN. Each gap has a placeholder, and `Problem.gaps` marks it. A method then
either keeps the `complete_rows`, or has the gaps drawn anew by `imputation.impute`.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Ints
from invcausal._data.column import Column
from invcausal._data.messages import count, listing
from invcausal._data.missing import MissingValuesError, missing_entries
from invcausal._data.problem import Problem
from invcausal._data.table import Table

EVERY_CELL = "The shift model uses every observed cell."
COMPLETE_ROWS = "Only those are used, which assumes that the gaps do not follow an outcome."
EVERY_CELL_AND_ROWS = f"{EVERY_CELL} The tests use the complete rows."
DRAWN = "For the fit, each gap is drawn given the rest of its row."


def find_gaps(table: Table) -> Bools:
    """The missing entries, as (columns, rows). Infinity is no gap."""
    return np.array([missing_entries(c) for c in table.columns], bool).reshape(-1, table.rows)


def described_rows(tables: Tables, roles: tuple[str, ...]) -> tuple[Bools, list[str]]:
    """The rows with no gap in these arguments, and a note on any others."""
    lacking = {role: find_gaps(tables[role]).any(axis=0) for role in roles if role in tables}
    kept = ~np.any([np.zeros(tables["X"].rows, bool), *lacking.values()], axis=0)
    if kept.all():
        return kept, []
    which = listing([role for role, rows in lacking.items() if rows.any()], quote=False)
    if not kept.any():
        raise MissingValuesError(f"Every row has a missing value in {which}.")
    return kept, [f"Left out for a missing value in {which}: {count(int((~kept).sum()), 'row')}."]


def carried_forward(table: Table, gaps: Bools) -> Table:
    """With the entry before each gap in it, so that the table can be read, and is still sorted if
    it was. An empty column becomes a constant."""
    columns = []
    for column, own in zip(table.columns, gaps, strict=True):
        if own.all():
            column = Column(column.name, np.zeros(table.rows))
        elif own.any():
            last, seen = (np.cumsum(~own) - 1).clip(0), column.take(~own)
            if seen.codes is None:
                column = seen._replace(entries=seen.entries[last])
            else:
                column = seen._replace(codes=seen.codes[last])
        columns.append(column)
    return table._replace(columns=columns)


def with_placeholders(data: Problem, gaps: Bools) -> Problem:
    """Mark the gaps, and spread the values that each environment does have evenly over them.

    So a column's quantiles stay those of its observed cells.
    """
    rng, values = np.random.default_rng(0), data.values.copy()
    for j in np.flatnonzero(gaps.any(axis=1)).tolist():
        block = values[data.span(j)]
        ranked = np.lexsort(block)
        ranked = ranked[~gaps[j, ranked]]
        codes = data.codes[ranked]
        groups = np.split(
            ranked[np.argsort(codes, kind="stable")],
            np.cumsum(np.bincount(codes, minlength=len(data.sizes)))[:-1],
        )
        for (_, rows), own in zip(data.blocks(data.rows), groups, strict=True):
            if len(empty := rows.start + np.flatnonzero(gaps[j, rows])):
                donors = own if len(own) else ranked
                shares = (rng.permutation(len(empty)) + 0.5) / len(empty)
                block[:, empty] = block[:, donors[(shares * len(donors)).astype(np.int64)]]
    return replace(data, values=values, gaps=gaps)


def describe_gaps(data: Problem) -> str:
    """How many there are, and where."""
    assert data.gaps is not None
    return (
        f"The data have {count(int(data.gaps.sum()), 'missing value')}, in "
        f"{listing(names_of(data, np.flatnonzero(data.gaps.any(axis=1))))}; "
        f"{int((~data.gaps.any(axis=0)).sum()):,} of {count(data.rows, 'row')} are complete."
    )


def names_of(data: Problem, variables: Ints) -> list[Hashable]:
    """Names for rows of `gaps`, whose last is the outcome's."""
    return [(*data.names, data.target)[j] for j in variables]


def complete_rows(data: Problem) -> Problem:
    """The rows with no gap, in the environments that have any."""
    if data.gaps is None:
        return data
    rows = np.flatnonzero(~data.gaps.any(axis=0))
    present = np.unique(data.codes[rows]).tolist()
    if len(present) < min(len(data.sizes), 2) or len(rows) <= len(data.values) + len(present):
        raise MissingValuesError(
            f"Too few rows are complete: {len(rows):,} of {data.rows:,}, in "
            f"{count(len(present), 'environment')}. {advise_on_gaps(data)}".strip()
        )
    data = data.keep_environments(present)
    if data.gaps is None:
        return data
    return data.take(np.flatnonzero(~data.gaps.any(axis=0)))


def advise_on_gaps(data: Problem) -> str:
    """The columns to drop so that most rows of each environment are complete, if they are not."""
    assert data.gaps is not None
    gaps, dropped = data.gaps[:-1], []
    shares = np.add.reduceat(gaps, data.edges[:-1], axis=1) / data.sizes
    counts = gaps.sum(axis=0)
    while (lost := np.add.reduceat(counts > 0, data.edges[:-1]) / data.sizes).max() > 0.5:
        dropped.append(worst := int(shares[:, lost.argmax()].argmax()))
        counts -= gaps[worst]
        shares[worst] = 0
    if not dropped:
        return ""
    left = int(((counts == 0) & ~data.gaps[-1]).sum())
    return f"Drop {listing(data.named(dropped), 30)} to have {count(left, 'complete row')}."
