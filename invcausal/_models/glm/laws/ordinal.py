"""The proportional odds law: y is at most class k with log odds `cuts[k] - predictor`.

The strata are the classes. Let `above` be a row's chance of a higher class than its own, and
`below` that of a lower one. Its likelihood is then

    (1 - above) * (1 - below) * (1 - exp(lower cut - upper cut)),

so the information on the cuts is tridiagonal.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import exp, log
from invcausal._models.glm.laws.canonical import group_rows
from invcausal._models.glm.state import Cuts, Likelihood, RowScores

_MOST_STEPS = 100
# Once the cuts are this close, in squared standard errors, the rest of the way is a straight line.
_CLOSE = 1e-2


class _OrdinalVectors(NamedTuple):
    """The vectors of `RowScores.kept`. Cut k lies between classes k and k + 1."""

    odds: Floats  # by row: exp(predictor)
    above: Floats  # by member
    below: Floats
    cuts: Floats
    diagonal: Floats  # by cut: the pivots of the information
    ties: Floats  # by class: the information that ties its two cuts together
    pulls: Floats  # by class: the score that pulls them apart
    shifts: Floats  # by cut


def ordinal_likelihood(codes: Ints, weights: Floats) -> Likelihood:
    """For an outcome whose classes are numbered from 0, with a row in each."""
    return Likelihood(
        Cuts(int(codes.max())), codes.astype(float), weights, strata=group_rows(codes)
    )


@routine
def _vectors(scores: RowScores) -> _OrdinalVectors:
    kept = scores.kept
    return _OrdinalVectors(kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6], kept[7])


@routine
def _take_derivatives(likelihood: Likelihood, vectors: _OrdinalVectors) -> None:
    """The rows' chances at these cuts, the factored information, and the score in `shifts`."""
    edges, last = likelihood.strata.edges, likelihood.law.number
    for k in range(last + 1):
        members = likelihood.strata.members[edges[k] : edges[k + 1]]
        above, below = vectors.above[edges[k] :], vectors.below[edges[k] :]
        upper = exp(vectors.cuts[k]) if k < last else 1e300
        lower = exp(vectors.cuts[k - 1]) if k else 0.0
        total = up = up_variance = down = down_variance = 0.0
        for m in range(len(members)):
            odds, weight = vectors.odds[members[m]], likelihood.weights[members[m]]
            above[m], below[m] = odds / (odds + upper), lower / (odds + lower)
            total, up, down = total + weight, up + weight * above[m], down + weight * below[m]
            up_variance += weight * above[m] * (1 - above[m])
            down_variance += weight * below[m] * (1 - below[m])
        apart = 1 / math.expm1(vectors.cuts[k] - vectors.cuts[k - 1]) if 0 < k < last else 0.0
        vectors.pulls[k], vectors.ties[k] = apart, total * apart * (1 + apart)
        vectors.shifts[k] = up + total * apart
        vectors.diagonal[k] = up_variance + vectors.ties[k] + 1e-200
        if k:
            vectors.shifts[k - 1] -= down + total * apart
            vectors.diagonal[k - 1] += down_variance + vectors.ties[k]
            vectors.diagonal[k] -= vectors.ties[k] ** 2 / vectors.diagonal[k - 1]


@routine
def _solve(vectors: _OrdinalVectors, cuts: int) -> float:
    """Divide `shifts` by the information on the cuts. Returns the product of before and after."""
    shifts, gain = vectors.shifts, 0.0
    for k in range(cuts):
        if k:
            shifts[k] += vectors.ties[k] * shifts[k - 1] / vectors.diagonal[k - 1]
        gain += shifts[k] ** 2 / vectors.diagonal[k]
    shifts[cuts] = 0.0
    for k in range(cuts - 1, -1, -1):
        shifts[k] = (shifts[k] + vectors.ties[k + 1] * shifts[k + 1]) / vectors.diagonal[k]
    return gain


@routine
def _move_cuts(vectors: _OrdinalVectors, cuts: int) -> float:
    """Take Newton's step, or as much of it as is sure to rise and keep the cuts in order."""
    shifts, longest = vectors.shifts, 1e-300
    for k in range(cuts):
        longest = max(longest, abs(shifts[k]))
    share = math.log1p(longest) / longest if longest > 0.5 else 1.0
    for k in range(1, cuts):
        if shifts[k - 1] > shifts[k]:
            gap = vectors.cuts[k] - vectors.cuts[k - 1]
            share = min(share, 0.75 * gap / (shifts[k - 1] - shifts[k]))
    for k in range(cuts):
        shifts[k] *= share
        vectors.cuts[k] += shifts[k]
    return share


@routine
def scores(likelihood: Likelihood, scores: RowScores) -> None:
    vectors, predictor, edges = _vectors(scores), scores.predictor[0], likelihood.strata.edges
    residual, variance, cuts = scores.residual[0], scores.variance[0], likelihood.law.number
    for i in range(len(predictor)):
        vectors.odds[i] = exp(predictor[i])
    # The last fit's cuts are the start, unless there was none or it ran off to infinity.
    if not 0 < abs(vectors.cuts[0]) + abs(vectors.cuts[cuts - 1]) < 100:
        for k in range(cuts):
            vectors.cuts[k] = math.log(edges[k + 1] / (edges[-1] - edges[k + 1]))
    for _ in range(_MOST_STEPS):
        _take_derivatives(likelihood, vectors)
        gain = _solve(vectors, cuts)
        if _move_cuts(vectors, cuts) == 1 and gain < _CLOSE:
            break
    for k in range(cuts + 1):
        upper, lower = vectors.shifts[k], vectors.shifts[k - 1] if k else 0.0
        for m in range(edges[k], edges[k + 1]):
            i, above, below = likelihood.strata.members[m], vectors.above[m], vectors.below[m]
            up, down, weight = above * (1 - above), below * (1 - below), likelihood.weights[i]
            residual[i] = weight * (below - above + up * upper + down * lower)
            variance[i] = weight * (up + down)


@routine
def _follow(likelihood: Likelihood, vectors: _OrdinalVectors, direction: Floats) -> None:
    """Put in `shifts` how far the cuts follow the predictor in this direction."""
    edges, cuts = likelihood.strata.edges, likelihood.law.number
    for k in range(cuts + 1):
        up = down = 0.0
        for m in range(edges[k], edges[k + 1]):
            i, above, below = likelihood.strata.members[m], vectors.above[m], vectors.below[m]
            moved = likelihood.weights[i] * direction[i]
            up, down = up + moved * above * (1 - above), down + moved * below * (1 - below)
        vectors.shifts[k] = up
        if k:
            vectors.shifts[k - 1] += down
    _solve(vectors, cuts)


@routine
def information(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    vectors, edges = _vectors(scores), likelihood.strata.edges
    _follow(likelihood, vectors, direction)
    for k in range(len(edges) - 1):
        upper, lower = vectors.shifts[k], vectors.shifts[k - 1] if k else 0.0
        for m in range(edges[k], edges[k + 1]):
            i, above, below = likelihood.strata.members[m], vectors.above[m], vectors.below[m]
            up, down = above * (1 - above), below * (1 - below)
            out[0, i] = likelihood.weights[i] * (
                up * (direction[i] - upper) + down * (direction[i] - lower)
            )


@routine
def add_influence(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    vectors, edges = _vectors(scores), likelihood.strata.edges
    _follow(likelihood, vectors, direction)
    for k in range(len(edges) - 1):
        upper, lower = vectors.shifts[k], vectors.shifts[k - 1] if k else 0.0
        widening = vectors.pulls[k] * (upper - lower)
        for m in range(edges[k], edges[k + 1]):
            i, above, below = likelihood.strata.members[m], vectors.above[m], vectors.below[m]
            out[i] += likelihood.weights[i] * (
                below * (direction[i] - lower) - above * (direction[i] - upper) + widening
            )


@routine
def deviance(likelihood: Likelihood, scores: RowScores) -> float:
    vectors, edges, total = _vectors(scores), likelihood.strata.edges, 0.0
    for k in range(len(edges) - 1):
        upper = exp(vectors.cuts[k]) if k < likelihood.law.number else math.inf
        lower = exp(vectors.cuts[k - 1]) if k else 0.0
        total -= (edges[k + 1] - edges[k]) * math.log1p(-lower / upper)
        for i in likelihood.strata.members[edges[k] : edges[k + 1]]:
            total += log((1 + vectors.odds[i] / upper) * (1 + lower / vectors.odds[i]))
    return 2 * total
