"""The bulk of the rows, with each column on a scale that suits it.

The shift model reads means and covariances, which one wild row can decide. And it fits lines with
steady noise, which amounts that multiply have only as logarithms.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.messages import count, listing
from invcausal._data.moments import unit_diagonal
from invcausal._data.problem import Problem

SCALES = ("plain", "square root", "logarithm")

_GROSS = 6.0  # in standard deviations of the bulk
_TAIL, _TAIL_DEVIATE = 0.05, 1.645  # the share on each side that the bulk lacks; where that starts
_FEWEST_ROWS = 20  # in fewer, nothing tells a wild row from the rest
_LEAST_GAIN = 0.03  # in log likelihood for each row: a column is left alone for less
_MOST_SCALE_CELLS = 500_000


class Bulk(NamedTuple):
    """What the shift model is fitted to."""

    data: Problem  # the rows that are kept, on the chosen scales
    untransformed: Problem  # the same rows as they were given
    set_aside: Ints  # where the others stood in the input
    scales: Ints  # by column, a position in SCALES
    information: Floats | None = None  # by environment: the share that is not filled in

    def transformed(self) -> dict[Hashable, str]:
        """The scale of each variable that is not left plain."""
        names, firsts = [*self.data.names, self.data.target], self.data.starts
        return {
            name: SCALES[self.scales[first]]
            for name, first in zip(names, firsts, strict=True)
            if first < len(self.scales) and self.scales[first]
        }

    def notes(self) -> list[str]:
        """What a reader must know of this."""
        notes, scales = [], self.transformed()
        if len(rows := self.set_aside.tolist()):
            notes.append(
                f"The shift model set aside {count(len(rows), 'row')} with gross values, at "
                f"{listing(rows, 5)}."
            )
        taken = [
            f"the {scale} of {listing(names, 5, quote=False)}"
            for scale in SCALES
            if (names := [name for name in scales if scales[name] == scale])
        ]
        return notes + [f"The shift model took {', and '.join(taken)}."] * bool(taken)


def find_bulk(data: Problem) -> Bulk:
    """A scale is chosen without the gross rows, and what is gross is then judged on that scale."""
    quantities = _quantities(data)
    values = data.values[quantities]
    gross = _gross_rows(data, values)
    kept = data.take(np.flatnonzero(~gross)) if gross.any() else data
    scales = np.zeros(len(data.values), np.int64)
    scales[quantities] = _choose_scales(kept, quantities)
    scaled = data
    if scales.any():
        scaled = replace(data, values=data.values.copy())
        for column in np.flatnonzero(scales):
            scaled.values[column] = _on_scale(
                data.values[column], scales[column], _offset(kept.values[column])
            )
        values = scaled.values[quantities]
        gross = _gross_rows(data, values) | (data.values[scales > 0] < 0).any(axis=0)
    # A cell can be ordinary for its column, and still far from what the rest of its row foretells.
    if len(quantities) > 1 and 10 * len(data.values) < data.rows:
        # Of a column that is mostly one value, such as a sparse count, little can be foretold.
        spread = np.array([column.min() < np.median(column) < column.max() for column in values])
        gross |= _gross_rows(data, _given_the_rest(scaled, ~gross)[quantities[spread]])
    if not gross.any():
        return Bulk(scaled, data, np.empty(0, np.int64), scales)
    rows = np.flatnonzero(~gross)
    return Bulk(scaled.take(rows), data.take(rows), np.sort(data.source_rows[gross]), scales)


def two_valued(values: Floats) -> Bools:
    """The columns that hold at most two values."""
    low, high = values.min(axis=1)[:, None], values.max(axis=1)[:, None]
    return ((values == low) | (values == high)).all(axis=1)


def _quantities(data: Problem) -> Ints:
    return np.flatnonzero(~two_valued(data.values))


def _gross_rows(data: Problem, values: Floats) -> Bools:
    """The rows with a value far outside the bulk of its column in its environment.

    Each side has its own spread, so a skewed law keeps its tail. An environment is not taken to be
    tighter than most are, and a column that is nearly constant has no bulk to be outside of.
    """
    if data.rows < _FEWEST_ROWS or not len(values):
        return np.zeros(data.rows, bool)
    low, middle, high = _quantiles(data, values)
    usual = np.median(high - low, axis=1, keepdims=True)
    if (small := data.sizes < _FEWEST_ROWS).any():
        centred = values - np.repeat(middle, data.sizes, axis=1)
        usual = np.ptp(np.quantile(centred, [_TAIL, 1 - _TAIL], axis=1), axis=0)[:, None]
        low[:, small] = high[:, small] = middle[:, small]
    least = np.where(usual > 0, np.maximum(usual / 2, (high - low) / 4), np.inf)
    below, above = (
        _GROSS / _TAIL_DEVIATE * np.maximum(side, least) for side in (middle - low, high - middle)
    )
    gross = np.zeros(data.rows, bool)
    for column, floor, ceiling in zip(values, middle - below, middle + above, strict=True):
        gross |= (column < floor.repeat(data.sizes)) | (column > ceiling.repeat(data.sizes))
    # An environment without a bulk is left whole.
    return gross & np.repeat(2 * np.add.reduceat(gross, data.edges[:-1]) < data.sizes, data.sizes)


def _quantiles(data: Problem, values: Floats) -> Floats:
    """The lower end, middle and upper end of the bulk, as (3, columns, environments)."""
    quantiles = np.empty((3, len(values), len(data.sizes)))
    for size, alike, stack in _by_size(data, values):
        stack.sort(axis=2)
        tail, last = int(_TAIL * size), size - 1
        middle = stack[..., size // 2] / 2 + stack[..., last // 2] / 2
        quantiles[:, :, alike] = stack[..., tail], middle, stack[..., last - tail]
    return quantiles


def _by_size(data: Problem, values: Floats) -> Iterator[tuple[int, Ints, Floats]]:
    """Copies of the environments of each size, as (columns, environments, rows)."""
    for size in np.unique(data.sizes).tolist():
        alike = np.flatnonzero(data.sizes == size)
        yield size, alike, values.take(data.edges[alike, None] + np.arange(size), axis=1)


def centred(data: Problem, values: Floats) -> Floats:
    """Less each environment's mean."""
    means = np.add.reduceat(values, data.edges[:-1], axis=-1) / data.sizes
    return values - np.repeat(means, data.sizes, axis=-1)


def _unit_range(values: Floats) -> Floats:
    """In units whose squares cannot overflow."""
    return values / (np.abs(values).max(axis=1, keepdims=True) + 1e-300)


def inverse_gram(gram: Floats) -> Floats:
    """The inverse, with a slight ridge that keeps constant and redundant columns harmless."""
    correlation, factor = unit_diagonal(gram)
    return np.linalg.inv(correlation + 1e-6 * np.eye(len(gram))) * factor * factor[:, None]


def _given_the_rest(data: Problem, kept: Bools) -> Floats:
    """Each column's residual on all the others, as fitted within environments to the kept rows."""
    values = np.where(kept, data.values, 0.0)
    counts = np.add.reduceat(kept, data.edges[:-1]).clip(1)
    values = _unit_range(values)
    values -= np.repeat(np.add.reduceat(values, data.edges[:-1], axis=1) / counts, data.sizes, 1)
    values *= kept & (np.abs(values) > 1e-12)  # less is only rounding
    return inverse_gram(values @ values.T) @ values


def _offset(column: Floats) -> float:
    """What is added before a logarithm: nothing, or with zeros half the least positive value."""
    return 0.0 if column.min() > 0 else float(column[column > 0].min() / 2)


def _on_scale(column: Floats, scale: int, offset: float) -> Floats:
    """A value below zero has no place on the scale, and its row is set aside."""
    if scale == 0:
        return column
    shifted = np.maximum(column, 0) + offset + 1e-300
    return 2 * np.sqrt(shifted) if scale == 1 else np.log(shifted)


def _choose_scales(data: Problem, quantities: Ints) -> Ints:
    """Box and Cox's choice for each quantity that is never negative."""
    scales = np.zeros(len(data.values), np.int64)
    if data.values.size > _MOST_SCALE_CELLS:
        data = data.take(
            np.arange(
                0,
                data.rows,
                min(data.values.size // _MOST_SCALE_CELLS + 1, max(data.rows // 2000, 1)),
            )
        )
        data = data.regrouped(data.codes)
    amounts = quantities[data.values[quantities].min(axis=1) >= 0]
    amounts = amounts[~two_valued(data.values[amounts])]
    if not len(amounts) or data.rows - len(data.sizes) < _FEWEST_ROWS:
        return scales[quantities]
    # In units of its geometric mean, no scale stretches a column more than another.
    shifted = np.array([column + _offset(column) for column in data.values[amounts]])
    shifted /= np.exp(np.log(shifted).mean(axis=1, keepdims=True))
    versions = np.array([centred(data, _on_scale(shifted, s, 0.0)) for s in range(len(SCALES))])
    costs = _log_spreads(data, versions)
    costs[1:] += _LEAST_GAIN
    scales[amounts] = costs.argmin(axis=0)
    return scales[quantities]


def _log_spreads(data: Problem, residuals: Floats) -> Floats:
    """Minus the normal log likelihood for each row, with a variance for each environment."""
    squares = np.add.reduceat(residuals**2, data.edges[:-1], axis=-1)
    pooled = squares.sum(axis=-1, keepdims=True) / data.rows + 1e-300
    return (
        np.log((squares + _FEWEST_ROWS * pooled) / (data.sizes + _FEWEST_ROWS))
        @ data.sizes
        / (2 * data.rows)
    )
