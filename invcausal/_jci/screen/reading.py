"""A screen's rows, experiments and targets. Its variables are read a block at a time."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.absorption import Absorber
from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.column import Column
from invcausal._data.environments import read_labels
from invcausal._data.labels import Labels
from invcausal._data.messages import listing
from invcausal._data.missing import naming_missing, require_finite
from invcausal._data.problem import Problem, environment_position
from invcausal._data.reading import read_arguments
from invcausal._data.sampling import read_weights
from invcausal._data.table import Table
from invcausal._data.targets import listed_targets
from invcausal._data.variables import interpret

_BLOCK_CELLS, _STRETCH = 8_000_000, 4096
_WATCHED = 20  # so many variables are searched for dependence between neighbouring rows


class Moves(NamedTuple):
    """What each experiment did to each variable. Tables are indexed by (experiment, variable)."""

    log_ps: Floats
    scores: Floats  # signed, and standard where nothing happened
    # For triples: the shifts of the plain means in standard errors, and centred rows that little
    # has moved, as (variables, rows).
    linear: Callable[[], tuple[Floats, np.ndarray]]


@dataclass(frozen=True)
class Screen:
    """The checked input, but for the variables' values, which stay where the user has them."""

    table: Table
    matrix: Any  # the values by column, if they came as a sparse matrix; else None
    rows: Problem  # the rows' order, experiments, weights, dependence and controls
    controls: Bools  # by experiment: it is known to act on nothing
    targets: dict[int, list[int]]  # for each experiment whose targets are known

    def single_targets(self) -> tuple[Ints, Ints]:
        """The experiments that are known to act on one variable, and those variables."""
        pairs = [(e, own[0]) for e, own in self.targets.items() if len(own) == 1]
        experiments, variables = np.array(pairs, np.int64).reshape(-1, 2).T
        return experiments, variables

    def units(self) -> Ints:
        """Each row's unit: itself, or with clusters its cluster's part of its experiment."""
        dependence = self.rows.dependence
        if dependence is None or dependence.lags:
            return np.arange(self.rows.rows)
        cells = self.rows.codes * dependence.size + dependence.groups
        return np.unique(cells, return_inverse=True)[1]

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Some variables at a time, as (variables, rows) with the rows grouped by experiment."""
        order, width = self.rows.source_rows, _BLOCK_CELLS // self.table.rows + 1
        for start in range(0, len(self.table.columns), width):
            part = slice(start, start + width)
            with naming_missing({"X": self.table._replace(columns=self.table.columns[part])}):
                block = self._read(part)
                require_finite(block, "X")
            yield part, block.take(order, axis=1).astype(float, copy=False)

    def less_controls(self, values: Floats) -> Floats:
        """What `controls` leave of some variables."""
        return (
            values if self.rows.controls is None else self._absorber.residuals(values.astype(float))
        )

    @cached_property
    def _absorber(self) -> Absorber:
        assert self.rows.controls is not None
        return Absorber(self.rows.controls, self.rows.weights)

    def _read(self, part: slice) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix[:, part].T.toarray()
        columns = list(map(_numbers, self.table.columns[part]))
        block = np.empty(
            (len(columns), self.table.rows), np.result_type(*{c.dtype for c in columns})
        )
        # A stretch of rows stays in the cache if the user's array is laid out by rows.
        for start in range(0, self.table.rows, _STRETCH):
            for own, column in zip(block, columns, strict=True):
                own[start : start + _STRETCH] = column[start : start + _STRETCH]
        return block


def sparse_stand_in(matrix: Any) -> Table:
    """A table with the shape of a sparse matrix, which takes no memory."""
    rows, columns = matrix.shape
    return Table([Column(j, np.broadcast_to(0.0, rows)) for j in range(columns)], rows, False)


def read_screen(
    tables: Tables, matrix: Any, baseline: Hashable | None, targets: Any, independent: bool
) -> Screen:
    """`independent` says that the user has declared the rows so."""
    table = tables["X"]
    if len(table.names) < 2:
        raise ValueError(f"A screen needs at least 2 columns; X has {len(table.names)}.")
    watched = table.columns[:_WATCHED]
    if matrix is not None:
        matrix = matrix.tocsc()
        watched = [Column(j, own) for j, own in enumerate(matrix[:, :_WATCHED].T.toarray())]
    rows = _read_rows(tables | {"X": table._replace(columns=watched)}, independent)

    position = {name: j for j, name in enumerate(table.names)}
    known = {}
    for label, names in listed_targets(targets, tuple(table.names)).items():
        if unknown := [name for name in names if name not in position]:
            raise ValueError(
                f"targets names {listing(unknown)}, which X does not have. Leave out experiments "
                f"whose target was not measured. The columns are {listing(table.names)}."
            )
        e = environment_position(rows.environments, label, "targets")
        known[e] = sorted({position[name] for name in names})
    controls = np.zeros(len(rows.environments), bool)
    controls[[e for e, own in known.items() if not own]] = True
    if baseline is not None:
        if known.get(e := environment_position(rows.environments, baseline, "baseline")):
            raise ValueError(f"targets says that the baseline {baseline!r} acts on a column.")
        controls[e] = True
    elif not controls.any() and len(known) == len(controls) - 1:
        controls[[e for e in range(len(controls)) if e not in known]] = True
    if controls.all():
        raise ValueError("targets says that no experiment acts on anything.")
    return Screen(table, matrix, rows, controls, dict(sorted(known.items())))


def _read_rows(tables: Tables, independent: bool) -> Problem:
    """As other methods read them, except that every row may be its own experiment."""
    kept = np.arange(tables["X"].rows)
    if "weights" in tables:
        with naming_missing(tables):
            kept = np.flatnonzero(read_weights(tables["weights"]))
    labels = read_labels(tables["env"].take(kept), "env")
    about: dict[str, Any] = {role: table for role, table in tables.items() if role != "X"}
    if independent:
        about["cluster"] = False
    if 2 * len(labels.levels) <= len(kept) or len(labels.levels) < 2:
        rows = read_arguments(tables["X"], **about)[0]
    else:
        about = {"cluster": False} | about | {"env": None}
        rows = read_arguments(tables["X"], **about)[0]
        rows = replace(rows.regrouped(labels.codes[rows.source_rows]), environments=labels.levels)
    return replace(rows.select([]), source_rows=kept[rows.source_rows])


def _numbers(column: Column) -> np.ndarray:
    values = interpret(column, "X", f" in column {column.name!r}")
    if not isinstance(values, Labels):
        return values
    if len(values.levels) > 2:
        raise ValueError(
            f"X has {len(values.levels)} labels in column {column.name!r}, but a screen compares "
            "numbers. Drop the column, or make an indicator of each label."
        )
    return values.codes
