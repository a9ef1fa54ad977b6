"""New rows, read the way that a fitted predictor's own were."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.columns import Column, encode, numbers_in, require_finite
from invcausal._data.gaps import find_gaps
from invcausal._data.messages import count, listing, warn
from invcausal._data.tables import Table, naming_missing, read_table


class Encoding(NamedTuple):
    """The variables of a Problem, without its rows."""

    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...], ...]
    named: bool = False  # the names came from a frame
    usual: Floats | None = None  # each column's mean, which then stands in for a gap

    @property
    def columns(self) -> list[Hashable]:
        """A name for each column: the variable's, or (variable, level) for an indicator."""
        pairs = zip(self.names, self.levels, strict=True)
        return [
            column
            for name, levels in pairs
            for column in ([(name, level) for level in levels[1:]] if len(levels) > 2 else [name])
        ]

    @property
    def owners(self) -> list[Hashable]:
        """Each column's variable."""
        pairs = zip(self.names, self.widths, strict=True)
        return [name for name, width in pairs for _ in range(width)]

    @property
    def widths(self) -> list[int]:
        """How many columns each variable has."""
        return [max(len(levels) - 1, 1) for levels in self.levels]

    def combine(self, X: Any, coef: Floats) -> Floats:
        """X's columns times their coefficients, which may be a row for each of several sums."""
        numeric = isinstance(X, np.ndarray) and X.dtype.kind in "iuf" and not np.ma.is_masked(X)
        if numeric and not any(self.levels):
            with np.errstate(invalid="ignore"):
                total = np.asarray(X) @ coef.T
            # A coefficient of zero could hide a missing value.
            if np.isfinite(total).all() and coef.all():
                return total
        table = self._table(X)
        if self.usual is not None and (gaps := find_gaps(table)).any():
            return self._around_gaps(table, gaps, coef, self.usual)
        total = np.zeros((table.rows, *coef.shape[:-1]))
        blocks = np.split(coef.T, np.cumsum(self.widths)[:-1])
        for values, levels, block in zip(self._variables(table), self.levels, blocks, strict=True):
            if levels:
                total += np.insert(block, 0, 0.0, axis=0)[values]
            else:
                total += np.multiply.outer(values, block[0])
        return total

    def _around_gaps(self, table: Table, gaps: Bools, coef: Floats, usual: Floats) -> Floats:
        total = np.zeros((table.rows, *coef.shape[:-1]))
        ends = np.cumsum(self.widths).tolist()
        for j, (column, missing) in enumerate(zip(table.columns, gaps, strict=True)):
            span = slice(ends[j] - self.widths[j], ends[j])
            total[missing] += coef[..., span] @ usual[span]
            if not missing.all():
                seen = Table([column.take(~missing)], int((~missing).sum()), False)
                alone = Encoding(self.names[j : j + 1], self.levels[j : j + 1])
                total[~missing] += alone.combine(seen, coef[..., span])
        warn(f"X has {count(int(gaps.sum()), 'missing value')}. Each counts as its column's mean.")
        return total

    def checked_rows(self, X: Any) -> int:
        """The number of new rows, once their columns and values have been checked."""
        return len(self._variables(self._table(X))[0])

    def _table(self, X: Any) -> Table:
        """New rows, which must have the columns of the fit."""
        table = read_table(X, "X")
        if self.named and table.named and tuple(table.names) != self.names:
            raise ValueError(
                f"X has the columns {listing(table.names)}, but the fit had {listing(self.names)}. "
                "Give the same ones in the same order."
            )
        return table

    def _variables(self, table: Table) -> list[np.ndarray]:
        """Each variable's numbers, or the positions of its labels among the levels."""
        with naming_missing({"X": table}):
            return [_values(*variable) for variable in zip(table.columns, self.levels, strict=True)]


def _values(column: Column, levels: tuple[Hashable, ...]) -> np.ndarray:
    where = f" in column {column.name!r}"
    if levels:
        return _codes(column, levels, where)
    if (values := numbers_in(column._replace(categorical=False), "X", where)) is None:
        encode(column, "X", where)
        raise ValueError(f"X has labels{where}, where the fit had numbers.")
    require_finite(values, "X")
    return values


def _codes(column: Column, levels: tuple[Hashable, ...], where: str) -> np.ndarray:
    labels = encode(column, "X", where)
    position = {level: code for code, level in enumerate(levels)}
    if unseen := [level for level in labels.levels if level not in position]:
        raise ValueError(
            f"X has levels{where} that the fit never saw: {listing(unseen)}. It knows "
            f"{listing(levels)}."
        )
    return np.array([position[level] for level in labels.levels], np.int64)[labels.codes]
