"""New rows, read the way that a fitted predictor's own were."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.column import Column
from invcausal._data.labels import encode
from invcausal._data.messages import listing
from invcausal._data.missing import naming_missing, require_finite
from invcausal._data.table import Table, read_table
from invcausal._data.variables import numbers_in


class Encoding(NamedTuple):
    """The variables of a Problem, without its rows."""

    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...], ...]
    named: bool = False  # the names came from a frame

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
        pairs = zip(self.names, self.levels, strict=True)
        return [name for name, levels in pairs for _ in range(max(len(levels) - 1, 1))]

    def combine(self, X: Any, coef: Floats) -> Floats:
        """The sum of X's columns, each times its coefficient."""
        if isinstance(X, np.ndarray) and X.dtype.kind in "iuf" and not any(self.levels):
            with np.errstate(invalid="ignore"):
                total = np.asarray(X) @ coef
            if np.isfinite(total).all() and coef.all() and not np.ma.is_masked(X):
                return total
        table = read_table(X, "X")
        if self.named and table.named and tuple(table.names) != self.names:
            raise ValueError(
                f"X has the columns {listing(table.names)}, but the fit had {listing(self.names)}. "
                "Give the same ones in the same order."
            )
        with naming_missing({"X": table}):
            return self._combine_columns(table, coef)

    def _combine_columns(self, table: Table, coef: Floats) -> Floats:
        total, start = np.zeros(table.rows), 0
        for column, levels in zip(table.columns, self.levels, strict=True):
            width, where = max(len(levels) - 1, 1), f" in column {column.name!r}"
            if levels:
                total += np.append(0.0, coef[start : start + width])[_codes(column, levels, where)]
            elif (values := numbers_in(column._replace(categorical=False), "X", where)) is None:
                encode(column, "X", where)
                raise ValueError(f"X has labels{where}, where the fit had numbers.")
            else:
                require_finite(values, "X")
                total += coef[start] * values
            start += width
        return total


def _codes(column: Column, levels: tuple[Hashable, ...], where: str) -> np.ndarray:
    labels = encode(column, "X", where)
    position = {level: code for code, level in enumerate(levels)}
    if unseen := [level for level in labels.levels if level not in position]:
        raise ValueError(
            f"X has levels{where} that the fit never saw: {listing(unseen)}. It knows "
            f"{listing(levels)}."
        )
    return np.array([position[level] for level in labels.levels], np.int64)[labels.codes]
