"""Columns that are exact sums of others, such as a total beside its parts.

Such a column has a mechanism without noise, and is evidence of nothing else, so it is left out of
the fit. The arithmetic does not say which member of a sum that is. But to leave out a part instead
makes its neighbours depend on the total and on all the other parts. So it is the member without
which the table has the fewest dependences and changes.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, WITHIN, compute_moments
from invcausal._data.problem import Problem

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
    left = np.diag(np.linalg.cholesky(correlation + 1e-11 * np.eye(len(columns)))) ** 2
    derived = np.flatnonzero((left < _EXACT) & (factor > 0))
    if not len(derived):
        return []

    # Each relation is a row of weights under which the standardised columns add up to zero.
    free = np.flatnonzero(left >= _EXACT)
    among_free, relations = np.ix_(free, free), np.eye(len(columns))[derived]
    relations[:, free] = -np.linalg.solve(correlation[among_free], correlation[free][:, derived]).T
    within = moments.grams[WITHIN][np.ix_(columns, columns)] * factor * factor[:, None]
    precision = np.zeros_like(within)
    precision[among_free] = np.linalg.inv(within[among_free] + _EXACT * np.eye(len(free)))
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
