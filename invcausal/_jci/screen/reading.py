"""A screen's rows, experiments and targets. Its variables are read a block at a time."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from invcausal._data.arguments import ABOUT_ROWS, Tables, listed_targets, read_labels, read_weights
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.columns import Column, Labels, interpret, unusable
from invcausal._data.controls import read_controls
from invcausal._data.gaps import described_rows
from invcausal._data.messages import count, listing, warn
from invcausal._data.problem import Problem, environment_position
from invcausal._data.reading import read_arguments
from invcausal._data.tables import Table, naming_missing
from invcausal._jci.contexts import is_design
from invcausal._jci.screen.stratified import Partition

_BLOCK_CELLS, _STRETCH = 4_000_000, 4096
_NO_GUIDE = "no guide"
_WATCHED = 20  # so many variables are searched for dependence between neighbouring rows


class ScreenEffects(NamedTuple):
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
    # The rows' order, weights, dependence and controls. Its environments are the experiments,
    # unless a row can be in several.
    rows: Problem
    experiments: tuple[Hashable, ...]
    carried: sparse.csr_array  # (rows, experiments): 1 where the row is in the experiment
    controls: Bools  # by experiment: it is known to act on nothing
    targets: dict[int, list[int]]  # for each experiment whose targets are known

    @property
    def sizes(self) -> Ints:
        """Each experiment's number of rows."""
        return np.bincount(self.carried.indices, minlength=len(self.experiments))

    def single_targets(self) -> tuple[Ints, Ints]:
        """The experiments that are known to act on one variable, and those variables."""
        pairs = [(e, variables[0]) for e, variables in self.targets.items() if len(variables) == 1]
        experiments, variables = np.array(pairs, np.int64).reshape(-1, 2).T
        return experiments, variables

    def units(self) -> Ints:
        """Each row's unit: itself, or with clusters its cluster's part of its experiment."""
        dependence = self.rows.dependence
        if dependence is None or dependence.lags:
            return np.arange(self.rows.rows)
        cells = self.rows.codes * dependence.size + dependence.groups
        return np.unique(cells, return_inverse=True)[1]

    def blocks(self, variables: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
        """Some variables at a time, as (variables, rows) with the rows grouped by experiment.

        Gaps are NaN.
        """
        order, width = self.rows.source_rows, _BLOCK_CELLS // self.table.rows + 1
        variables = np.arange(len(self.table.columns)) if variables is None else variables
        for start in range(0, len(variables), width):
            part = variables[start : start + width]
            yield part, self._read(part).take(order, axis=1).astype(float, copy=False)

    def _read(self, part: Ints) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix[:, part].T.toarray()
        columns = [_numbers(self.table.columns[j]) for j in part]
        block = np.empty(
            (len(columns), self.table.rows), np.result_type(*{c.dtype for c in columns})
        )
        # A stretch of rows stays in the cache if the user's array is laid out by rows.
        for start in range(0, self.table.rows, _STRETCH):
            for copied, column in zip(block, columns, strict=True):
                copied[start : start + _STRETCH] = column[start : start + _STRETCH]
        return block


def sparse_stand_in(matrix: Any) -> Table:
    """A table with the shape of a sparse matrix, which takes no memory."""
    rows, columns = matrix.shape
    return Table([Column(j, np.broadcast_to(0.0, rows)) for j in range(columns)], rows, False)


def read_screen(
    tables: Tables,
    matrix: Any,
    baseline: Hashable | None,
    targets: Any,
    independent: bool,
    guides: Any = None,
) -> Screen:
    """`independent` says that the user has declared the rows so. If X or `env` is sparse, its
    table is a stand-in for `matrix` or `guides`."""
    table = tables["X"]
    if len(table.names) < 2:
        raise ValueError(f"A screen needs at least 2 columns; X has {len(table.names)}.")
    watched = table.columns[:_WATCHED]
    if matrix is not None:
        matrix = matrix.tocsc()
        watched = [Column(j, values) for j, values in enumerate(matrix[:, :_WATCHED].T.toarray())]
    _check_gaps(table, matrix)
    tables = tables | {"X": table._replace(columns=list(map(_without_gaps, watched)))}
    if by_guide := guides is not None or is_design(tables["env"]):
        experiments = (*tables["env"].names, _NO_GUIDE)
        carried = _read_guides(tables["env"], guides)
        rows = _read_rows(tables | {"env": _rarest(carried)}, independent)
        carried = carried[rows.source_rows]
    else:
        rows = _read_rows(tables, independent)
        experiments, carried = rows.environments, Partition.of(rows.codes).sums.T.tocsr()

    known = _read_targets(targets, table, experiments)
    controls = np.zeros(len(experiments), bool)
    controls[-1] = by_guide
    controls[[e for e, variables in known.items() if not variables]] = True
    if baseline is not None:
        if known.get(e := environment_position(experiments, baseline, "baseline")):
            raise ValueError(f"targets says that the baseline {baseline!r} acts on a column.")
        controls[e] = True
    elif not controls.any() and len(known) == len(controls) - 1:
        controls[[e for e in range(len(controls)) if e not in known]] = True
    used = np.unique(carried.indices).tolist()  # a library has guides that reached no cell
    if controls[used].all():
        raise ValueError("targets says that no experiment acts on anything.")
    known = {place: known[e] for place, e in enumerate(used) if e in known}
    experiments = tuple(experiments[e] for e in used)
    return Screen(table, matrix, rows, experiments, carried[:, used], controls[used], known)


def _read_targets(
    targets: Any, table: Table, experiments: tuple[Hashable, ...]
) -> dict[int, list[int]]:
    """The variables that each experiment is known to act on, both by position."""
    position = {name: j for j, name in enumerate(table.names)}
    known = {}
    for label, names in listed_targets(targets, tuple(table.names)).items():
        if unknown := [name for name in names if name not in position]:
            raise ValueError(
                f"targets names {listing(unknown)}, which X does not have. Leave out experiments "
                f"whose target was not measured. The columns are {listing(table.names)}."
            )
        e = environment_position(experiments, label, "targets")
        known[e] = sorted({position[name] for name in names})
    return known


def _read_guides(table: Table, matrix: Any) -> sparse.csr_array:
    """Which guides each row has, with one more column for the rows that have none."""
    if matrix is None:
        matrix = sparse.vstack(
            [sparse.csr_array(_flags(column)[None]) for column in table.columns]
        ).T
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (wrong := np.flatnonzero(matrix.data != 1)).size:
        raise ValueError(
            f"env is a table of guides, so it must hold only 0 and 1, but column "
            f"{table.names[matrix.indices[wrong[0]]]!r} has {matrix.data[wrong[0]]:g}. Decide "
            "which guides each row has, as with guide_counts >= 5."
        )
    bare = sparse.csr_array(1.0 * (np.diff(matrix.indptr) == 0)[:, None])
    return sparse.hstack([matrix, bare], format="csr")


def _flags(column: Column) -> Floats:
    if any(isinstance(entry, str) for entry in column.entries[:1].tolist()):
        raise ValueError(
            f"env has labels in column {column.name!r}, but a screen takes either one column of "
            "labels or a column of 0 and 1 for each guide. See pandas.get_dummies."
        )
    return np.where(unusable(column.values), np.nan, column.values).astype(float)


def _rarest(carried: sparse.csr_array) -> Table:
    """Each row's rarest guide, as the one label that the other readers expect."""
    order = np.argsort(carried.sum(axis=0), kind="stable")
    labels = order[np.minimum.reduceat(order.argsort()[carried.indices], carried.indptr[:-1])]
    return Table([Column(0, labels)], len(labels), False)


def _check_gaps(table: Table, matrix: Any) -> None:
    """Refuse infinity, and say that gaps are skipped."""
    gaps = {}
    for j, column in enumerate(table.columns):
        values = column.entries
        if matrix is not None:
            values = matrix.data[matrix.indptr[j] : matrix.indptr[j + 1]]
        if values.dtype.kind not in "biu" and unusable(values).any():
            values = _numbers(column) if matrix is None else values
            if infinite := int(np.isinf(values).sum()):
                found = count(infinite, "infinite value")
                raise ValueError(
                    f"X has {found} in column {column.name!r}. Make them NaN or finite."
                )
            gaps[column.name] = int(np.isnan(values).sum())
    if gaps:
        warn(
            f"X has {count(sum(gaps.values()), 'missing value')}, in the columns {listing(gaps)}. "
            "Each is compared in the rows that have it, as if its gaps fell at random."
        )


def _without_gaps(column: Column) -> Column:
    """With its mean in each gap, for the search for dependent neighbours, which keeps all rows."""
    values = _numbers(column)
    gaps = np.isnan(values)
    return Column(column.name, np.where(gaps, 0 if gaps.all() else values[~gaps].mean(), values))


def _read_rows(tables: Tables, independent: bool) -> Problem:
    """As other methods read them, except that every row may be its own experiment.

    The controls stay as they were given, for `stratified.py` to interpret.
    """
    weighed, notes = described_rows(tables, ABOUT_ROWS)
    if "weights" in tables:
        with naming_missing(tables):
            weighed[weighed.copy()] = read_weights(tables["weights"].take(weighed)) > 0
    for note in notes:
        warn(note)
    kept = np.flatnonzero(weighed)
    labels = read_labels(tables["env"].take(weighed), "env")
    about: dict[str, Any] = {
        role: table.take(weighed) for role, table in tables.items() if role != "controls"
    }
    if independent:
        about["cluster"] = False
    if 2 * len(labels.levels) <= len(kept) or len(labels.levels) < 2:
        rows = read_arguments(**about)[0]
    else:
        about = {"cluster": False} | about | {"env": None}
        rows = read_arguments(**about)[0]
        rows = replace(rows.regrouped(labels.codes[rows.source_rows]), environments=labels.levels)
    rows = replace(rows.select([]), source_rows=kept[rows.source_rows])
    if "controls" not in tables or not tables["controls"].columns:
        return rows
    with naming_missing({"controls": tables["controls"]}):
        controls = read_controls(tables["controls"].take(weighed), ())
    return replace(rows, controls=controls.take(np.searchsorted(kept, rows.source_rows)))


def _numbers(column: Column) -> np.ndarray:
    if column.entries.dtype.kind == "O" and (gaps := unusable(column.values)).any():
        numbers = np.full(len(gaps), np.nan)
        numbers[~gaps] = 0 if gaps.all() else _numbers(column.take(~gaps))
        return numbers
    values = interpret(column, "X", f" in column {column.name!r}")
    if not isinstance(values, Labels):
        return values
    if len(values.levels) > 2:
        raise ValueError(
            f"X has {len(values.levels)} labels in column {column.name!r}, but a screen compares "
            "numbers. Drop the column, or make an indicator of each label."
        )
    return values.codes
