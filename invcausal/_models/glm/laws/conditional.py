"""The logistic law given each stratum's number of cases, which frees it of the stratum's intercept.

Fitting an intercept for each of many small groups would bias the slopes, by up to twofold. Ordered
classes are compared above and below each cut, and unordered ones in pairs. Each comparison is a
conditional likelihood of its own, so their weighted sum has a score of mean zero too.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import offsets
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import dot, exp, fill
from invcausal._models.glm.laws import multinomial
from invcausal._models.glm.state import (
    MOST_EXACT_CASES,
    Comparisons,
    Likelihood,
    RowScores,
    Strata,
)

_MOST_STEPS = 100
_CHANCE, _MOMENT = 0, 1  # the rows of a law of the number of cases, as in `_add_member`


class _Stratum(NamedTuple):
    """One stratum. The vectors are by member, in `RowScores.kept`."""

    members: Ints
    cases: int
    odds: Floats
    chance: Floats  # of being a case, with the intercept that makes these sum to `cases`
    given: Floats  # the same, given that so many are
    direction: Floats
    rise: Floats  # of `given`, along the direction


def conditional_likelihood(codes: Ints, ordered: bool, weights: Floats, groups: Ints) -> Likelihood:
    """For an outcome whose classes are numbered from 0. A group's weight is its rows' mean.

    A comparison counts by its two classes' share of the rows. With no slopes and one large group,
    the residuals are then those of the full likelihood.
    """
    shares, count = np.bincount(codes, weights) / weights.sum(), groups.max() + 1
    group_weights = np.bincount(groups, weights) / np.maximum(np.bincount(groups), 1)
    parts = []
    for ones, others, predictors, share in _comparisons(codes, shares, ordered):
        first, second = (np.bincount(groups[side], minlength=count) for side in (ones, others))
        mixed, flipped = np.minimum(first, second) > 0, first > second
        rows = np.flatnonzero((ones | others) & mixed[groups])
        rows = rows[np.lexsort([ones[rows] == flipped[groups[rows]], groups[rows]])]
        pairs = np.where(flipped[mixed, None], predictors[::-1], predictors)
        cases = np.minimum(first, second)[mixed]
        parts.append((rows, (first + second)[mixed], cases, pairs, share * group_weights[mixed]))
    members, sizes, *comparisons = map(np.concatenate, zip(*parts, strict=True))
    return Likelihood(
        Comparisons(*comparisons),
        codes.astype(float),
        weights,
        predictors=1 if ordered else len(shares) - 1,
        strata=Strata(members, offsets(sizes)),
    )


def _comparisons(
    codes: Ints, shares: Floats, ordered: bool
) -> Iterator[tuple[Bools, Bools, tuple[int, int], float]]:
    """The rows on each side, each side's predictor, and the comparison's weight."""
    if ordered:
        for k in range(len(shares) - 1):
            yield codes > k, codes <= k, (0, 1), shares[k] + shares[k + 1]
    else:
        for a, b in combinations(range(len(shares)), 2):
            yield codes == a, codes == b, (a, b), shares[a] + shares[b]


@routine
def _balance(stratum: _Stratum, tolerance: float) -> None:
    """Find the chances by Newton's method, in steps that are sure to come closer."""
    odds, chance = stratum.odds, stratum.chance
    factor = stratum.cases / (len(odds) - stratum.cases)
    for _ in range(_MOST_STEPS):
        lacking, variance = float(stratum.cases), 1e-200
        for m in range(len(odds)):
            chance[m] = factor * odds[m] / (1 + factor * odds[m])
            lacking -= chance[m]
            variance += chance[m] * (1 - chance[m])
        if abs(lacking) < tolerance:
            break
        growth = 1 + min(abs(lacking) / variance, 1e6)
        factor *= growth if lacking > 0 else 1 / growth


@routine
def _add_member(before: Floats, after: Floats, chance: float, moved: float, cases: int) -> None:
    """From the law of some members' number of cases, that with one member more.

    Entry s + 1 of row `_CHANCE` is the chance of s cases. Row `_MOMENT` has it times their mean
    total direction.
    """
    after[_CHANCE, 0] = after[_MOMENT, 0] = 0.0
    for s in range(cases, 0, -1):
        after[_MOMENT, s] = (1 - chance) * before[_MOMENT, s] + chance * before[_MOMENT, s - 1]
        after[_MOMENT, s] += chance * moved * before[_CHANCE, s - 1]
        after[_CHANCE, s] = (1 - chance) * before[_CHANCE, s] + chance * before[_CHANCE, s - 1]


@routine
def _condition_exactly(stratum: _Stratum, table: Floats) -> None:
    """A member is a case if those before it and those after it have one case too few together."""
    cases, chance, direction = stratum.cases, stratum.chance, stratum.direction
    earlier, later = table[0], table[-1]
    for s in range(cases + 1):
        earlier[_CHANCE, s] = later[_CHANCE, s] = s == 1
        earlier[_MOMENT, s] = later[_MOMENT, s] = 0.0
    for m in range(len(chance)):
        _add_member(table[m], table[m + 1], chance[m], direction[m], cases)
    total = 1e-300
    for m in range(len(chance) - 1, -1, -1):
        earlier, joint, moved = table[m], 0.0, 0.0
        for s in range(1, cases + 1):
            rest = cases + 1 - s
            joint += earlier[_CHANCE, s] * later[_CHANCE, rest]
            moved += (
                earlier[_MOMENT, s] * later[_CHANCE, rest]
                + earlier[_CHANCE, s] * later[_MOMENT, rest]
            )
        stratum.given[m] = chance[m] * joint
        stratum.rise[m] = chance[m] * (moved + direction[m] * joint)
        total += stratum.given[m] / cases
        _add_member(later, later, chance[m], direction[m], cases)
    expected = dot(stratum.given, direction) / total
    for m in range(len(chance)):
        stratum.given[m] /= total
        stratum.rise[m] = stratum.rise[m] / total - stratum.given[m] * expected


@routine
def _condition_roughly(stratum: _Stratum) -> None:
    """By the normal law of a large stratum's number of cases, with its first correction."""
    chance, total, typical, moved = stratum.chance, 1e-300, 0.0, 0.0
    for m in range(len(chance)):
        variance = chance[m] * (1 - chance[m])
        total += variance
        typical += variance * chance[m]
        moved += variance * stratum.direction[m]
    for m in range(len(chance)):
        variance = chance[m] * (1 - chance[m])
        stratum.given[m] = chance[m] + variance * (chance[m] - typical / total) / max(total, 1.0)
        stratum.rise[m] = variance * (stratum.direction[m] - moved / total)


@routine
def _stratum(likelihood: Likelihood, scores: RowScores, s: int) -> _Stratum:
    members = likelihood.strata.members[likelihood.strata.edges[s] : likelihood.strata.edges[s + 1]]
    kept, size, cases = scores.kept, len(members), likelihood.law.cases[s]
    return _Stratum(
        members,
        cases,
        kept[0, :size],
        kept[1, :size],
        kept[2, :size],
        kept[3, :size],
        kept[4, :size],
    )


@routine
def _condition(
    likelihood: Likelihood, scores: RowScores, s: int, stratum: _Stratum, direction: Floats
) -> None:
    """Fill in a stratum's vectors."""
    members, predictors, center = stratum.members, likelihood.law.predictors[s], 0.0
    for m in range(len(members)):
        i = members[m]
        stratum.odds[m] = scores.predictor[predictors[0], i] - scores.predictor[predictors[1], i]
        stratum.direction[m] = direction[i] - direction[members[0]]
        center += stratum.odds[m] / len(members)
    for m in range(len(members)):
        stratum.odds[m] = exp(stratum.odds[m] - center)
    exact = stratum.cases <= MOST_EXACT_CASES
    # The exact chances do not depend on the intercept, which only keeps the numbers in range.
    _balance(stratum, 2.0 if exact else 1e-12 * len(members))
    if exact:
        _condition_exactly(stratum, scores.table)
    else:
        _condition_roughly(stratum)


@routine
def scores(likelihood: Likelihood, scores: RowScores) -> None:
    comparisons = likelihood.law
    for k in range(len(scores.residual)):
        fill(scores.residual[k], 0.0)
        fill(scores.variance[k], 0.0)
    for s in range(len(comparisons.cases)):
        stratum, weight = _stratum(likelihood, scores, s), comparisons.weights[s]
        _condition(likelihood, scores, s, stratum, scores.predictor[-1])
        total, squares = 1e-100, 0.0
        for given in stratum.given:
            total, squares = total + given * (1 - given), squares + (given * (1 - given)) ** 2
        # Given their sum, the members' residuals correlate negatively. So a difference between
        # them varies more than each does, by this factor; it is exact for a pair.
        stretch = 1 / max(1 - squares / total**2, 0.5)
        for m in range(len(stratum.members)):
            i, given = stratum.members[m], stratum.given[m]
            for side in range(2):
                k = comparisons.predictors[s, side]
                scores.residual[k, i] += (1 - 2 * side) * weight * ((m < stratum.cases) - given)
                scores.variance[k, i] += weight * stretch * max(given * (1 - given), 0.0)


@routine
def information(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    comparisons = likelihood.law
    for k in range(len(out)):
        fill(out[k], 0.0)
    for s in range(len(comparisons.cases)):
        one, other = comparisons.predictors[s, 0], comparisons.predictors[s, 1]
        if moved in (one, other):
            stratum = _stratum(likelihood, scores, s)
            _condition(likelihood, scores, s, stratum, direction)
            for m in range(len(stratum.members)):
                rise = comparisons.weights[s] * stratum.rise[m]
                out[moved, stratum.members[m]] += rise
                out[one + other - moved, stratum.members[m]] -= rise


add_influence = multinomial.add_influence


@routine
def deviance(likelihood: Likelihood, scores: RowScores) -> float:
    """A sum of comparisons that share rows is no likelihood, so it has no ratio to test."""
    return math.nan
