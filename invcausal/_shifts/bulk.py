"""The bulk of the rows, with each column on a scale that suits it.

The shift model reads means and covariances, which one wild row can decide. And it fits lines with
steady noise, which amounts that multiply have only as logarithms.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gaps import impute
from invcausal._data.gram import inverse_gram, precision_of, unexplained_shares, unit_diagonal
from invcausal._data.messages import count, listing
from invcausal._data.moments import POOLED, WITHIN, compute_moments
from invcausal._data.problem import Problem

SCALES = ("plain", "square root", "logarithm")

_GROSS = 6.0  # in standard deviations of the bulk
_TAIL, _TAIL_DEVIATE = 0.05, 1.645  # the share on each side that the bulk lacks; where that starts
_FEWEST_ROWS = 20  # in fewer, nothing tells a wild row from the rest
_LEAST_GAIN = 0.03  # in log likelihood for each row: a column is left alone for less
_MOST_SCALE_CELLS = 500_000
_MOST_QUANTILE_ROWS = 20_011  # of an environment; a prime, so that no period of the rows fits it


class Bulk(NamedTuple):
    """What the shift model is fitted to."""

    data: Problem  # the rows that are kept, on the chosen scales
    untransformed: Problem  # the same rows as they were given
    set_aside: Ints  # where the others stood in the input
    scales: Ints  # by column, a position in SCALES
    information: Floats | None = None  # by environment: the share that is not filled in
    lost_cells: int = 0  # gross values that became gaps, while their rows were kept

    def informative(self, rows: Ints) -> Ints:
        """What so many rows of each environment are worth, less what was filled in."""
        if self.information is None:
            return rows
        return np.minimum(np.maximum(rows * self.information, 2), rows).astype(np.int64)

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
        if self.lost_cells:
            notes.append(
                f"The shift model took {count(self.lost_cells, 'gross value')} as missing."
            )
        taken = [
            f"the {scale} of {listing(names, 5, quote=False)}"
            for scale in SCALES
            if (names := [name for name in scales if scales[name] == scale])
        ]
        return notes + [f"The shift model took {', and '.join(taken)}."] * bool(taken)


def find_bulk(data: Problem) -> Bulk:
    """A scale is chosen without the gross rows, and what is gross is then judged on that scale.

    Both go by the observed cells. The gaps are then drawn on that scale.
    """
    quantities = _quantities(data)
    cells = _gross_cells(data, data.values, quantities)
    gross = _gross_rows(data, cells)
    kept = data.take(np.flatnonzero(~gross)) if gross.any() else data
    scales = np.zeros(len(data.values), np.int64)
    scales[quantities] = _choose_scales(kept, quantities)
    offsets = {column: _offset(kept.values[column]) for column in np.flatnonzero(scales).tolist()}
    scaled = data
    if offsets:
        scaled = replace(data, values=data.values.copy())
        for column, offset in offsets.items():
            scaled.values[column] = _on_scale(data.values[column], scales[column], offset)
        cells = _gross_cells(data, scaled.values, quantities)
        gross = _gross_rows(data, cells)
        gross |= ((data.values < 0) & ~data.gaps_by_column())[scales > 0].any(axis=0)
    lost = 0
    if 2 * cells.any(axis=0).sum() > data.rows:
        # So wide a table would have no bulk of rows. It loses the cells instead.
        data, lost, gross = _with_gaps(data, quantities, cells), int(cells.sum()), gross & False
        scaled = replace(scaled, gaps=data.gaps)
    # A cell can be ordinary for its column, and still far from what the rest of its row foretells.
    drawn, information = _drawn(scaled, gross)
    if len(quantities) > 1 and 10 * len(data.values) < data.rows:
        # Of a column that is mostly one value, such as a sparse count, little can be foretold.
        spread = quantities[_count_at_ends(scaled.values).max(axis=0)[quantities] <= data.rows // 2]
        residuals = _given_the_rest(drawn, gross)
        if (unforeseen := _gross_rows(data, _gross_cells(data, residuals, spread)) & ~gross).any():
            gross |= unforeseen
            drawn, information = _drawn(scaled, gross)
    plain = _in_own_units(data, drawn, scales, offsets)
    if gross.any():
        tables = {table: table.take(np.flatnonzero(~gross)) for table in {drawn, plain}}
        drawn, plain = tables[drawn], tables[plain]
    return Bulk(drawn, plain, np.sort(data.source_rows[gross]), scales, information, lost)


def _with_gaps(data: Problem, quantities: Ints, cells: Bools) -> Problem:
    """With a gap in each of these cells too."""
    gaps = np.zeros((len(data.starts), data.rows), bool) if data.gaps is None else data.gaps.copy()
    gaps[np.searchsorted(data.starts, quantities, side="right") - 1] |= cells
    return replace(data, gaps=gaps)


def _drawn(data: Problem, gross: Bools) -> tuple[Problem, Floats | None]:
    """With a draw in each gap of the rows that are not gross, and the information in those."""
    if data.gaps is None:
        return data, None
    kept, information = impute(data.take(np.flatnonzero(~gross)))
    values = data.values.copy()
    values[:, ~gross] = kept.values
    return replace(data, values=values), information


def _in_own_units(
    data: Problem, drawn: Problem, scales: Ints, offsets: dict[int, float]
) -> Problem:
    """The table as it was given, with the draws in its gaps."""
    if data.gaps is None:
        return data
    values = drawn.values.copy()
    for column, offset in offsets.items():
        draws = values[column]
        draws = (draws.clip(0) ** 2 / 4 if scales[column] == 1 else np.exp(draws)) - offset
        # A normal draw of a logarithm can be far beyond all that was seen.
        values[column] = draws.clip(max=data.values[column].max())
    if data.outcome.survival is not None:
        values[-1] = values[-1].round()
    return replace(data, values=np.where(data.gaps_by_column(), values, data.values))


def _count_at_ends(values: Floats) -> Ints:
    """How many of each column's values are its lowest, and how many its highest."""
    counts = [
        [np.count_nonzero(column == end) for end in (column.min(), column.max())]
        for column in values
    ]
    return np.array(counts).reshape(-1, 2).T


def two_valued(values: Floats) -> Bools:
    """The columns that hold at most two values."""
    found = _count_at_ends(values[:, :_FEWEST_ROWS]).sum(axis=0) >= min(
        values.shape[1], _FEWEST_ROWS
    )
    found[found] = _count_at_ends(values[found]).sum(axis=0) >= values.shape[1]
    return found


def _quantities(data: Problem) -> Ints:
    return np.flatnonzero(~two_valued(data.values))


def _gross_cells(data: Problem, values: Floats, columns: Ints) -> Bools:
    """Of these columns, the observed values far outside the bulk in their environment.

    Each side has its own spread, so a skewed law keeps its tail. An environment is not taken to be
    tighter than most are, and a column that is nearly constant has no bulk to be outside of.
    """
    gross = np.zeros((len(columns), data.rows), bool)
    if data.rows < _FEWEST_ROWS or not len(columns):
        return gross
    low, middle, high = _quantiles(data, values)[:, columns]
    usual = np.median(high - low, axis=1, keepdims=True)
    if (small := data.sizes < _FEWEST_ROWS).any():
        centred = values[columns] - np.repeat(middle, data.sizes, axis=1)
        usual = np.ptp(np.quantile(centred, [_TAIL, 1 - _TAIL], axis=1), axis=0)[:, None]
        low[:, small] = high[:, small] = middle[:, small]
    least = np.where(usual > 0, np.maximum(usual / 2, (high - low) / 4), np.inf)
    below, above = (
        _GROSS / _TAIL_DEVIATE * np.maximum(side, least) for side in (middle - low, high - middle)
    )
    floors, tops, starts = middle - below, middle + above, data.edges[:-1]
    beyond = np.minimum.reduceat(values, starts, axis=1)[columns] < floors
    beyond |= np.maximum.reduceat(values, starts, axis=1)[columns] > tops
    for place in np.flatnonzero(beyond.any(axis=1)):
        column = values[columns[place]]
        gross[place] = column < floors[place].repeat(data.sizes)
        gross[place] |= column > tops[place].repeat(data.sizes)
    return gross if data.gaps is None else gross & ~data.gaps_by_column()[columns]


def _gross_rows(data: Problem, cells: Bools) -> Bools:
    """The rows with a gross cell. An environment without a bulk is left whole."""
    gross = cells.any(axis=0)
    return gross & np.repeat(2 * np.add.reduceat(gross, data.edges[:-1]) < data.sizes, data.sizes)


def _quantiles(data: Problem, values: Floats) -> Floats:
    """The lower end, middle and upper end of the bulk, as (3, columns, environments)."""
    quantiles = np.empty((3, len(values), len(data.sizes)))
    for rows in np.unique(data.sizes).tolist():
        alike, size = np.flatnonzero(data.sizes == rows), min(rows, _MOST_QUANTILE_ROWS)
        stack = values.take(data.edges[alike, None] + np.arange(size) * rows // size, axis=1)
        stack.sort(axis=2)
        tail, last = int(_TAIL * size), size - 1
        middle = stack[..., size // 2] / 2 + stack[..., last // 2] / 2
        quantiles[:, :, alike] = stack[..., tail], middle, stack[..., last - tail]
    return quantiles


def _unit_range(values: Floats) -> Floats:
    """In units whose squares cannot overflow."""
    return values / (np.abs(values).max(axis=1, keepdims=True) + 1e-300)


def _given_the_rest(data: Problem, gross: Bools) -> Floats:
    """Each column's residual on all the others, as fitted within environments to the bulk."""
    values, starts = data.values.copy(), data.edges[:-1]
    left_out, counts = np.flatnonzero(gross), np.add.reduceat(~gross, starts).clip(1)
    for column in values:
        column[left_out] = 0
        column /= max(column.max(), -column.min()) + 1e-300
        column -= np.repeat(np.add.reduceat(column, starts) / counts, data.sizes)
        column[left_out] = 0
        column *= max(column.max(), -column.min()) > 1e-12  # less is only rounding
    weights = inverse_gram(values @ values.T)
    for start in range(0, data.rows, _MOST_QUANTILE_ROWS):  # in place, a block at a time
        block = values[:, start : start + _MOST_QUANTILE_ROWS]
        block[:] = weights @ block
    return values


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
    """Box and Cox's choice for each quantity that is never negative.

    A scale must raise the likelihood of the column on its own, and then also given the other
    columns. So a skewed column that follows its causes in a straight line stays as it is.
    """
    scales = np.zeros(len(data.values), np.int64)
    if data.gaps is not None and 10 * len(scales) < (complete := ~data.gaps.any(axis=0)).sum():
        # Placeholders keep each column's own law, but not its ties to the others.
        amounts = quantities[data.values[quantities].min(axis=1) >= 0]
        data = data.take(np.flatnonzero(complete))
        scales[amounts] = _choose_scales(data.regrouped(data.codes), amounts)
        return scales[quantities]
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
    versions = np.array([data.centred(_on_scale(shifted, s, 0.0)) for s in range(len(SCALES))])
    costs = _log_spreads(data, versions)
    costs[1:] += _LEAST_GAIN
    scales[amounts] = costs.argmin(axis=0)
    if scales.any() and 10 * len(data.values) < data.rows:
        columns = _unit_range(data.centred(data.values))
        scales[amounts] = _scales_together(data, columns, amounts, versions, scales[amounts])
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


def _scales_together(
    data: Problem, columns: Floats, amounts: Ints, versions: Floats, scales: Ints
) -> Ints:
    """From the scales that suit the columns alone, to those that suit them together.

    Each column in turn takes the scale on which the others foretell it best. Columns that are tied
    in a straight line cannot leave a scale one at a time, so the plain table is tried as well.
    """
    columns[amounts] = versions[0]
    plain = _joint_cost(data, columns)
    scales, places = scales.copy(), np.arange(len(amounts))
    columns[amounts] = versions[scales, places]
    gram = columns @ columns.T
    for place in np.flatnonzero(scales):
        column = amounts[place]
        others = np.delete(np.arange(len(columns)), column)
        products = versions[:, place] @ columns.T
        products[:, column] = 0
        slopes = np.zeros_like(products)
        slopes[:, others] = products[:, others] @ inverse_gram(gram[np.ix_(others, others)])
        costs = _log_spreads(data, versions[:, place] - slopes @ columns)
        costs[1:] += _LEAST_GAIN
        scales[place] = costs.argmin()
        columns[column] = versions[scales[place], place]
        gram[column] = gram[:, column] = columns @ columns[column]
    better = _joint_cost(data, columns) + _LEAST_GAIN * np.count_nonzero(scales) < plain
    return scales * better


def _joint_cost(data: Problem, columns: Floats) -> float:
    """`_log_spreads` of the columns, less what their correlations explain."""
    correlation = unit_diagonal(columns @ columns.T)[0] + 1e-6 * np.eye(len(columns))
    return float(_log_spreads(data, columns).sum() + np.linalg.slogdet(correlation)[1] / 2)


# --------------------------------------------------------------------------------------------------
# Columns that are exact sums of others, such as a total beside its parts.
#
# Such a column has a mechanism without noise, and is evidence of nothing else, so it is left out of
# the fit. The arithmetic does not say which member of a sum that is. But to leave out a part
# instead makes its neighbours depend on the total and on all the other parts. So it is the member
# without which the table has the fewest dependences and changes.
# --------------------------------------------------------------------------------------------------

_EXACT = 1e-7  # the share of a column's variance that rounding may leave
_NEEDED = 12.0  # the squared z from which a dependence or a change counts
_COST = 2.0  # the log odds against one more of those


class Sum(NamedTuple):
    """One exact relation among variables."""

    total: int
    parts: Ints
    chances: Floats  # for each part, and last for the total: that it is the derived one


def find_sums(data: Problem) -> list[Sum]:
    """Among the variables of one column, in the complete rows."""
    if data.gaps is not None and (complete := ~data.gaps.any(axis=0)).any():
        data = data.take(np.flatnonzero(complete))
        data = data.regrouped(data.codes)
    single, moments = np.flatnonzero(data.widths == 1), compute_moments(data)
    columns = data.starts[single]
    correlation, factor = moments.correlation(POOLED)
    correlation, factor = correlation[np.ix_(columns, columns)], factor[columns]
    if not len(columns) or data.rows < 2 * len(columns) + 10:
        return []  # in so few rows, an exact fit says nothing
    left = unexplained_shares(correlation)
    derived = np.flatnonzero((left < _EXACT) & (factor > 0))
    if not len(derived):
        return []

    # Each relation is a row of weights under which the standardised columns add up to zero.
    free = np.flatnonzero(left >= _EXACT)
    among_free, relations = np.ix_(free, free), np.eye(len(columns))[derived]
    relations[:, free] = -np.linalg.solve(correlation[among_free], correlation[free][:, derived]).T
    within = moments.grams[WITHIN][np.ix_(columns, columns)] * factor * factor[:, None]
    precision = np.zeros_like(within)
    precision[among_free] = precision_of(within[among_free], _EXACT)
    shifts = (moments.means - np.median(moments.means, axis=0))[:, columns] * factor
    # Medians do not add up, so the environment nearest to them is the reference.
    shifts = shifts - shifts[np.abs(shifts).sum(axis=1).argmin()]
    shifts *= np.sqrt(moments.rows * data.rows / 2)[:, None]

    sums = []
    for relation in relations:
        members = np.flatnonzero(np.abs(relation) > np.sqrt(_EXACT) * np.abs(relation).max())
        signs = np.sign(relation[members])
        costs = np.array(
            [
                _count(_without(precision, relation, m), members, shifts, data.rows)
                for m in members.tolist()
            ]
        ).round(3)
        costs -= signs * signs.sum() == 2 - len(members)  # sums are more common than differences
        order = np.argsort(-costs, kind="stable")  # of equals, the last column is the total
        chances, (*parts, total) = np.exp(_COST * (costs.min() - costs[order])), members[order]
        sums.append(Sum(int(single[total]), single[parts], chances / chances.sum()))
        precision = _without(precision, relation, total)
        relations -= np.outer(relations[:, total], relation / relation[total])
    return sums


def _without(precision: Floats, relation: Floats, member: int) -> Floats:
    """The precision matrix, once this member is written in terms of the others."""
    weights = relation / relation[member]
    half = precision - np.outer(weights, precision[member])
    return half - np.outer(half[:, member], weights)


def _count(precision: Floats, members: Ints, shifts: Floats, rows: int) -> float:
    """How many of the members' partial correlations and changes stand out from chance."""
    spread = np.sqrt(np.diag(precision).clip(0)) + 1e-100
    scaled = precision[members] / spread[members, None]
    squares = rows * (scaled / spread) ** 2
    dependences, changes = (z**2 / (z**2 + _NEEDED**2) for z in (squares, (scaled @ shifts.T) ** 2))
    return float(dependences.sum() - dependences[:, members].sum() / 2 + changes.sum())
