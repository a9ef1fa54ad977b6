"""Variables that are in every set, and are never parents."""

from collections.abc import Container, Hashable
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.labels import encode
from invcausal._data.missing import require_finite
from invcausal._data.table import Table
from invcausal._data.variables import numbers_in


class Controls(NamedTuple):
    """Numeric controls as columns, and categorical ones as codes, however many their levels."""

    names: tuple[Hashable, ...]  # the numeric ones first
    numeric: Floats  # (numeric controls, rows)
    codes: Ints  # (categorical controls, rows)
    levels: tuple[tuple[Hashable, ...], ...]  # that each row of `codes` stands for

    def take(self, rows: Ints) -> "Controls":
        """For the rows at these positions. Some levels may then have no row."""
        return self._replace(
            numeric=self.numeric.take(rows, axis=1), codes=self.codes.take(rows, axis=1)
        )


def read_controls(table: Table, as_labels: Container[Hashable]) -> Controls:
    """A control is numeric if it holds numbers, unless it is among `as_labels`."""
    numeric, factors = {}, {}
    for column in table.columns:
        where = f" in column {column.name!r}"
        numbers = None if column.name in as_labels else numbers_in(column, "controls", where)
        if numbers is None:
            factors[column.name] = encode(column, "controls", where)
        else:
            require_finite(numbers, "controls")
            numeric[column.name] = numbers
    return Controls(
        names=(*numeric, *factors),
        numeric=np.array(list(numeric.values()), float).reshape(-1, table.rows),
        codes=np.array([f.codes for f in factors.values()], np.int64).reshape(-1, table.rows),
        levels=tuple(f.levels for f in factors.values()),
    )
