"""From the arguments of a call to a Problem."""

from collections.abc import Container, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from invcausal._data.arguments import (
    ABOUT_ROWS,
    Tables,
    gather,
    order_rows,
    read_clusters,
    read_environments,
    read_times,
    read_weights,
)
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.clusters_and_time import cut_into_blocks, in_clusters, in_time_or_input_order
from invcausal._data.columns import (
    Labels,
    MissingValuesError,
    encode,
    interpret,
    missing_entries,
    numbers_in,
    require_finite,
)
from invcausal._data.controls import holds_codes, informative_rows, read_controls
from invcausal._data.gaps import (
    COMPLETE_ROWS,
    EVERY_CELL,
    carried_forward,
    complete_rows,
    describe_gaps,
    described_rows,
    find_gaps,
    with_placeholders,
)
from invcausal._data.messages import count, listing, warn
from invcausal._data.outcome import Outcome, read_outcome, target_column
from invcausal._data.problem import Problem, offsets
from invcausal._data.row_order import with_detected_dependence
from invcausal._data.tables import Table, naming_missing, read_table

MOST_INDICATOR_CELLS = 500_000_000
_STRETCH = 8192


def read_problem(
    X: Any,
    y: Any,
    env: Any,
    anchors: Any = None,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    family: str | None = None,
    use: str = COMPLETE_ROWS,
) -> Problem:
    """Check the input and copy it, once. Any `anchors` become variables after those of X."""
    if y is None:
        raise TypeError("y must be an array, a series or the name of a column, not NoneType.")
    if env is None and time is None:
        raise TypeError(
            "env is missing. Give each row's environment, or pass time to compare the stretches "
            "of one long series."
        )
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    return read_arguments(X, y=y, env=env, anchors=anchors, family=family, use=use, **about_rows)[0]


def read_system(
    X: Any,
    env: Any,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
) -> Problem:
    """The same for a method that has no target."""
    if env is None:
        raise TypeError("env must be each row's environment, or name a column of X; got None.")
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    return read_arguments(X, env=env, use=EVERY_CELL, **about_rows)[0]


def read_arguments(
    X: Any,
    *,
    cluster: Any = None,
    family: str | None = None,
    use: str = COMPLETE_ROWS,
    **arguments: Any,
) -> tuple[Problem, Tables]:
    """The problem, and each argument as a table. Without `env` the rows are one environment.

    If there are gaps, `use` tells the user what becomes of them. Unless it is `COMPLETE_ROWS`, the
    caller must see to the problem's `gaps`.
    """
    if cluster is True or cluster is np.True_:
        raise TypeError("cluster must be each row's cluster, a column's name, or False; got True.")
    independent = cluster is False or cluster is np.False_
    tables = gather(X, **arguments, cluster=None if independent else cluster)
    index = next((t.pandas_index for t in tables.values() if t.pandas_index is not None), None)
    try:
        data, tables = _read_tables(tables, family, independent)
    except MissingValuesError:
        data, tables = _read_around_gaps(tables, family, independent, use)
    return replace(data, index=index), tables


def _read_around_gaps(
    given: Tables, family: str | None, independent: bool, use: str
) -> tuple[Problem, Tables]:
    """Leave out the rows that cannot be placed, and mark the gaps of the others."""
    if "env" in given:
        with naming_missing({"env": given["env"]}):
            for column in given["env"].columns:
                encode(column, "env")
    # Rows with no outcome teach a fit nothing. But they show what the gaps follow.
    needed = ABOUT_ROWS if use.startswith(EVERY_CELL) else ("y", *ABOUT_ROWS)
    with naming_missing({role: given[role] for role in ("y", *ABOUT_ROWS) if role in given}):
        described_rows(given, ("y", *ABOUT_ROWS))
    kept, notes = described_rows(given, needed)
    tables = _take(given, kept)
    found = {role: find_gaps(tables[role]) for role in ("X", "anchors", "y") if role in tables}
    tables |= {role: carried_forward(tables[role], missing) for role, missing in found.items()}
    of_outcome = found.pop("y", np.zeros((0, tables["X"].rows), bool)).any(axis=0)
    gaps = np.vstack([*found.values(), of_outcome])
    empty = np.count_nonzero(gaps, axis=1) == tables["X"].rows
    data, tables = _read_tables(tables, family, independent, gaps & ~empty[:, None])
    if empty.any():
        notes.append(f"Empty, and taken as constant: {listing(data.named(np.flatnonzero(empty)))}.")
    if data.gaps is not None:
        notes.append(f"{describe_gaps(data)} {use}")
    rows = np.flatnonzero(kept)[data.source_rows]
    data = replace(data, source_rows=rows, notes=(*data.notes, *notes))
    data = complete_rows(data) if use == COMPLETE_ROWS else data
    warn(" ".join(notes))
    return data, tables


def _read_tables(
    tables: Tables, family: str | None, independent: bool, gaps: Bools | None = None
) -> tuple[Problem, Tables]:
    """The problem, and the tables' rows that it holds. `gaps` marks entries that only stand in."""
    with naming_missing(tables):
        weights = read_weights(tables["weights"]) if "weights" in tables else None
    rows, where = np.arange(tables["X"].rows), ""
    if weights is not None and not weights.all():
        tables, rows = _take(tables, weights > 0), rows[weights > 0]
        where = " (one value or class) in the rows of positive weight"
    data, clusters, times = _read_rows(tables, family)
    if data.controls is not None:
        kept = informative_rows(data.controls.codes)[np.argsort(data.source_rows)]
        # With no row left, absorbing the controls says what is wrong.
        if kept.any() and not kept.all():
            tables, rows = _take(tables, kept), rows[kept]
            data, clusters, times = _without_lone_rows(data, tables, family)
    if "y" in tables and data.y.min() == data.y.max():
        raise ValueError(f"y ({data.target!r}) is constant{where}, so there is nothing to explain.")
    if weights is not None:
        data = _with_weights(data, weights[rows[data.source_rows]])
    if times is not None and "env" not in tables:
        data = cut_into_blocks(data, times)
    if gaps is not None:
        gaps = gaps[:, rows[data.source_rows]]
        data = with_placeholders(data, gaps & ~gaps.all(axis=1, keepdims=True))
    if clusters is not None:
        data = in_clusters(data, clusters.codes[data.source_rows])
    elif times is not None and not independent:
        data = in_time_or_input_order(data, times.codes, tables)
    elif not independent:
        data = with_detected_dependence(data, tables)
    return replace(data, source_rows=rows[data.source_rows]), tables


def _take(tables: Tables, kept: Bools) -> Tables:
    return {role: table.take(kept) for role, table in tables.items()}


def _read_rows(
    tables: Tables, family: str | None, as_labels: Container[Hashable] | None = None
) -> tuple[Problem, Labels | None, Labels | None]:
    """The problem with its controls, and each input row's cluster and time."""
    with naming_missing(tables):
        outcome = read_outcome(tables["y"], tables["X"], family) if "y" in tables else None
        environments = _environments(tables)
        clusters = read_clusters(tables["cluster"]) if "cluster" in tables else None
        times = read_times(tables["time"]) if "time" in tables else None
        order = order_rows(environments, clusters, times)
        data = _assemble(tables, environments, order, *(outcome or (Outcome(None, ()), [])))
        return _with_controls(data, tables, clusters, as_labels), clusters, times


def _without_lone_rows(
    whole: Problem, tables: Tables, family: str | None
) -> tuple[Problem, Labels | None, Labels | None]:
    """Read the rows again, now that those alone in a level of a control have left the tables."""
    assert whole.controls is not None
    factors = whole.controls.names[len(whole.controls.numeric) :]
    note = (
        f"Left out as the only one in its level of {listing(factors, quote=False)}, whose effect "
        f"fits it exactly: {count(whole.rows - tables['X'].rows, 'row')}."
    )
    try:
        data, clusters, times = _read_rows(tables, family, factors)
    except ValueError as error:
        raise ValueError(f"{note} Without those, {error}") from None
    if lost := [label for label in whole.environments if label not in set(data.environments)]:
        warn(f"{note} That leaves no row of the environments {listing(lost)}.")
    return replace(data, notes=(*whole.notes, note)), clusters, times


def _environments(tables: Tables) -> Labels:
    predictors, groups = tables["X"], tables.get("env")
    if groups is None:
        return Labels((None,), np.zeros(predictors.rows, np.int64))
    environments = read_environments(groups)
    if groups.named and (shared := [name for name in groups.names if name in predictors.names]):
        warn(f"X includes {listing(shared)}, which also defines env. Drop it unless you mean it.")
    return environments


def _with_weights(data: Problem, weights: Floats) -> Problem:
    shares = np.maximum(weights / weights.max(), 1e-100)
    data = replace(data, mean_weight=float(weights.max() * shares.mean()))
    if shares.min() == 1:
        return data
    note = "The rows are weighted, and the standard errors allow for that."
    return replace(data, weights=shares / shares.mean(), notes=(*data.notes, note))


def _with_controls(
    data: Problem, tables: Tables, clusters: Labels | None, as_labels: Container[Hashable] | None
) -> Problem:
    """Unless `as_labels` settles it, a control of numbers is categorical if they are codes, or if
    it is also the environment or the cluster."""
    if "controls" not in tables or not (table := tables["controls"]).columns:
        return data
    what = listing(table.names, quote=False) if table.named else count(len(table.names), "column")
    note, codes = f"Adjusted for {what}.", []
    if as_labels is None:
        labels = [c for role in ("env", "cluster") if role in tables for c in tables[role].columns]
        same = [
            control.name
            for control in table.columns
            if any(np.array_equal(control.values, column.values) for column in labels)
        ]
        given = read_controls(table, same).take(data.source_rows)
        groups = None if clusters is None else clusters.codes[data.source_rows]
        numeric = zip(given.names, given.numeric, strict=False)
        codes = [
            name for name, values in numeric if holds_codes(values, data.values, data.codes, groups)
        ]
        as_labels = [*same, *codes]
    if codes:
        which = listing(codes, quote=False) if table.named else "the whole numbers"
        note += f" Each value of {which} has an effect of its own, as a line does not fit."
    controls = read_controls(table, as_labels).take(data.source_rows)
    return replace(data, controls=controls, notes=(*data.notes, note))


def _assemble(
    given: Tables, environments: Labels, order: Ints, outcome: Outcome, response: list[np.ndarray]
) -> Problem:
    """Copy the variables and the outcome's columns, with the rows in this order."""
    predictors = given["X"]
    tables = {role: given[role] for role in ("X", "anchors") if role in given}
    roles = [role for role, t in tables.items() for _ in t.names]
    names = [n for t in tables.values() for n in t.names]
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

    variables += response
    values = np.empty((starts[-1] + len(response), predictors.rows))
    blocks = np.split(values, [*starts[1:], *range(starts[-1] + 1, len(values))])
    _copy_in_order(variables, order, blocks)
    for role, block in zip(roles, blocks, strict=False):
        require_finite(block, role)
    return Problem(
        names=tuple(names),
        levels=levels,
        starts=starts,
        outcome=outcome,
        values=values,
        environments=environments.levels,
        edges=offsets(np.bincount(environments.codes)),
        source_rows=order,
    )


def _copy_in_order(variables: list[np.ndarray | Labels], order: Ints, blocks: list[Floats]) -> None:
    """Fill each variable's block with its numbers, or with indicators of its later levels."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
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


def numeric_target(y: Any) -> Table:
    """`y` for a method that predicts it as a number, to which categories of numbers are numbers."""
    response = read_table(y, "y")
    column = target_column(response)._replace(categorical=False)
    if numbers_in(column, "y", "") is None:
        with naming_missing({"y": response}):
            gaps = missing_entries(column)
            levels = encode(column if gaps.all() else column.take(~gaps), "y").levels
        if not all(isinstance(level, bool) for level in levels):
            raise ValueError(
                f"y has the labels {listing(levels)}, but a regression predicts numbers. Convert "
                "them to numbers, or use a classifier."
            )
    return response._replace(columns=[column._replace(ordered=False)])
