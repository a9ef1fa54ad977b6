"""Variables that are in every set, and are never parents."""

from collections.abc import Container, Hashable
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.columns import encode, numbers_in, require_finite
from invcausal._data.tables import Table

_LEVEL = 0.01


class Controls(NamedTuple):
    """Numeric controls as columns, and categorical ones as codes, however many their levels."""

    names: tuple[Hashable, ...]  # the numeric ones first
    numeric: Floats  # (numeric controls, rows)
    codes: Ints  # (categorical controls, rows)
    levels: tuple[tuple[Hashable, ...], ...]  # that each row of `codes` stands for
    named: bool = False  # `names` are those of columns, and no mere positions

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
        named=table.named,
    )


def holds_codes(
    control: Floats, columns: Floats, environments: Ints, clusters: Ints | None
) -> bool:
    """Whether a numeric control's values are labels, such as those of sites or years.

    They are if they are whole numbers that repeat, and a line in them fails to fit some column.
    This is the F-test for lack of fit, within environments. A cluster's rows of one value count
    as one, or the clusters' own effects would fail the line.
    """
    if (control != control.round()).any():
        return False
    values, codes = np.unique(control, return_inverse=True)
    if not 2 < len(values) <= len(control) / 2:
        return False
    pairs, cells = np.unique(environments * len(values) + codes, return_inverse=True)
    if clusters is not None:
        _, firsts, units = np.unique(cells * (clusters.max() + 1) + clusters, True, True)
        columns, cells = _means(columns, units), cells[firsts]
    environments, line = pairs[cells] // len(values), values[pairs[cells] % len(values)]
    bends, spare = len(pairs) - int(environments.max()) - 2, len(cells) - len(pairs)
    if bends < 0:
        # It is constant in each environment. An effect for each of those would leave no evidence.
        return len(values) < len(pairs)
    if not len(columns):
        return len(values) ** 2 <= len(cells)
    if min(bends, spare) < 1:
        return False
    from scipy.special import fdtrc

    columns = columns / np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    line = line / np.abs(line).max()
    line -= _means(line[None], environments)[0, environments]
    left = columns - _means(columns, environments)[:, environments]
    left -= np.outer(left @ line / (line @ line + 1e-300), line)
    between = _means(left, cells)[:, cells]
    noise = ((left - between) ** 2).sum(axis=1) / spare + 1e-24
    largest = ((between**2).sum(axis=1) / bends / noise).max()
    return bool(fdtrc(bends, spare, largest) * len(columns) < _LEVEL)


def _means(columns: Floats, groups: Ints) -> Floats:
    sizes = np.bincount(groups)
    means = [np.bincount(groups, column) / sizes for column in columns]
    return np.array(means).reshape(-1, len(sizes))


def informative_rows(codes: Ints) -> Bools:
    """The rows that are left once those alone in a level of some control have gone, in turn.

    That level's effect fits such a row exactly, so it says nothing (Correia 2015).
    """
    kept = np.ones(codes.shape[1], bool)
    while True:
        alone = np.zeros_like(kept)
        for factor in codes:
            alone |= kept & (np.bincount(factor, kept)[factor] == 1)
        if not alone.any():
            return kept
        kept &= ~alone
