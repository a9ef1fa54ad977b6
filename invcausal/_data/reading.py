"""From the arguments of a call to a Problem."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from invcausal._data.column import Column
from invcausal._data.environments import environment_table, read_environments
from invcausal._data.labels import Labels, encode
from invcausal._data.messages import listing, warn
from invcausal._data.missing import naming_missing, require_finite
from invcausal._data.problem import Outcome, Problem, offsets
from invcausal._data.table import Table, read_table, require_aligned
from invcausal._data.variables import interpret, numbers_in

MOST_INDICATOR_CELLS = 500_000_000
_STRETCH = 8192


def read_problem(X: Any, y: Any, env: Any, anchors: Any = None) -> Problem:
    """Check the input and copy it, once. Any `anchors` become variables after those of X."""
    return _with_target(X, y, environment_table(env), anchors)


def read_pooled(X: Any, y: Any, anchors: Any = None) -> Problem:
    """The same, with all rows in one environment."""
    return _with_target(X, y, None, anchors)


def _with_target(X: Any, y: Any, groups: Table | None, anchors: Any) -> Problem:
    predictors, response = read_table(X, "X"), read_table(y, "y")
    if not predictors.names and not predictors.rows:
        # Some libraries forget the length of a frame with no columns.
        predictors = predictors._replace(rows=response.rows, pandas_index=None)
    extra = None if anchors is None else read_table(anchors, "anchors")
    given = {"X": predictors, "y": response, "env": groups, "anchors": extra}
    tables = {role: table for role, table in given.items() if table is not None}
    require_aligned(tables)
    with naming_missing(tables):
        data = _assemble(predictors, groups, *_read_target(response, predictors), extra)
    if data.y.min() == data.y.max():
        raise ValueError(f"y ({data.target!r}) is constant, so there is nothing to explain.")
    return data


def read_system(X: Any, groups: Table) -> Problem:
    """The same for a method that has no target, given `env` as a table."""
    variables = read_table(X, "X")
    tables = {"X": variables, "env": groups}
    require_aligned(tables)
    with naming_missing(tables):
        return _assemble(variables, groups, None, None)


def _assemble(
    predictors: Table,
    groups: Table | None,
    target: Hashable,
    outcome: np.ndarray | Labels | None,
    anchors: Table | None = None,
) -> Problem:
    environments = Labels((None,), np.zeros(predictors.rows, np.int64))
    if groups is not None:
        environments = read_environments(groups)
    if (
        groups
        and groups.named
        and (shared := [name for name in groups.names if name in predictors.names])
    ):
        warn(f"X includes {listing(shared)}, which also defines env. Drop it unless you mean it.")

    tables = {"X": predictors} | ({} if anchors is None else {"anchors": anchors})
    roles, names = (
        [role for role, t in tables.items() for _ in t.names],
        [n for t in tables.values() for n in t.names],
    )
    variables = [
        interpret(c, role, f" in column {c.name!r}")
        for role, t in tables.items()
        for c in t.columns
    ]
    levels = tuple(v.levels if isinstance(v, Labels) else () for v in variables)
    starts = offsets([max(len(level) - 1, 1) for level in levels])
    if (starts[-1] - len(levels)) * predictors.rows > MOST_INDICATOR_CELLS:
        name, most = max(zip(names, levels, strict=True), key=lambda v: len(v[1]))
        raise ValueError(
            f"X has {len(most):,} levels in column {name!r}, too many to expand for "
            f"{predictors.rows:,} rows. Merge levels or drop the column."
        )

    # Narrow integers sort by radix, in linear time.
    narrow = environments.codes.astype(np.min_scalar_type(len(environments.levels)))
    order = np.argsort(narrow, kind="stable")
    variables += [] if outcome is None else [outcome]
    values = np.empty((starts[-1] + (outcome is not None), predictors.rows))
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    blocks = np.split(values, starts[1:])
    # A stretch of rows at a time, which stays in the cache if the user's array is laid out by rows.
    for start in range(0, len(order), _STRETCH):
        rows = slice(start, start + _STRETCH)
        for variable, block in zip(variables, blocks, strict=False):
            if isinstance(variable, Labels):
                block[:, places[rows]] = (
                    variable.codes[rows] == np.arange(1, len(block) + 1)[:, None]
                )
            else:
                block[0][places[rows]] = variable[rows]
    for role, block in zip(roles, blocks, strict=False):
        require_finite(block, role)
    return Problem(
        names=tuple(names),
        levels=levels,
        starts=starts,
        outcome=Outcome(target, outcome.levels if isinstance(outcome, Labels) else ()),
        values=values,
        environments=environments.levels,
        edges=offsets(np.bincount(environments.codes)),
        source_rows=order,
    )


def target_column(response: Table) -> Column:
    """The one column of y."""
    if len(response.names) != 1:
        raise ValueError(f"y has {len(response.names)} columns; it must have one.")
    return response.columns[0]


def numeric_target(y: Any) -> Table:
    """`y` for a method that predicts it as a number, to which categories of numbers are numbers."""
    response = read_table(y, "y")
    column = target_column(response)._replace(categorical=False)
    if numbers_in(column, "y", "") is None:
        with naming_missing({"y": response}):
            levels = encode(column, "y").levels
        if not all(isinstance(level, bool) for level in levels):
            raise ValueError(
                f"y has the labels {listing(levels)}, but a regression predicts numbers. Convert "
                "them to numbers, or use a classifier."
            )
    return response._replace(columns=[column._replace(ordered=False)])


def _read_target(response: Table, predictors: Table) -> tuple[Hashable, np.ndarray | Labels]:
    column = target_column(response)
    target = response.names[0] if response.named else "y"
    if target in predictors.names:
        raise ValueError(
            f"X has a column named {target!r}, like the target. Drop it if it is the target, or "
            "rename one of them."
        )
    where = f" in column {target!r}" if response.named else ""
    outcome = interpret(column, "y", where)
    if not isinstance(outcome, Labels):
        require_finite(outcome, "y")
    if isinstance(outcome, Labels) and len(outcome.levels) > 2:
        raise ValueError(
            f"y has {len(outcome.levels)} classes{where}: {listing(outcome.levels)}. The target "
            "must be numeric or have two classes; compare one class with the rest."
        )
    return target, outcome
