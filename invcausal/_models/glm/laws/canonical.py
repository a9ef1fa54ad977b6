"""The logistic and the log-linear law. The second may have an intercept for each stratum."""

import math

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import offsets
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import exp, fill, log
from invcausal._models.glm.state import Canonical, Likelihood, RowScores, Strata


def group_rows(groups: Ints) -> Strata:
    """A stratum for each group, in the order of their numbers."""
    return Strata(np.argsort(groups, kind="stable"), offsets(np.bincount(groups)))


def binomial_likelihood(events: Floats, weights: Floats) -> Likelihood:
    """For an outcome of zeros and ones."""
    odds = (weights @ events + 0.5) / (weights @ (1 - events) + 0.5)
    return Likelihood(Canonical(counts=False), events, weights, null_intercept=math.log(odds))


def poisson_likelihood(counts: Floats, weights: Floats, groups: Ints | None) -> Likelihood:
    """Maximising out the groups' intercepts biases nothing here, however small the groups."""
    # This frees the fit of y's unit, and changes only the intercept.
    scaled = counts / (counts.mean() or 1)
    strata = Strata() if groups is None else group_rows(groups)
    return Likelihood(Canonical(counts=True), scaled, weights, strata=strata)


@routine
def _binomial_scores(likelihood: Likelihood, scores: RowScores) -> None:
    y, weights = likelihood.y, likelihood.weights
    predictor, residual, variance = scores.predictor[0], scores.residual[0], scores.variance[0]
    for i in range(len(y)):
        odds = exp(-predictor[i])
        mean = 1 / (1 + odds)
        residual[i] = weights[i] * mean * (y[i] * odds + (y[i] - 1))
        variance[i] = weights[i] * mean * mean * odds


@routine
def _poisson_scores(likelihood: Likelihood, scores: RowScores) -> None:
    y, weights, strata = likelihood.y, likelihood.weights, likelihood.strata
    predictor, residual, variance = scores.predictor[0], scores.residual[0], scores.variance[0]
    for i in range(len(y)):
        variance[i] = weights[i] * exp(predictor[i])
    for s in range(len(strata.edges) - 1):
        members = strata.members[strata.edges[s] : strata.edges[s + 1]]
        observed, expected = 0.0, 0.0
        for i in members:
            observed += weights[i] * y[i]
            expected += variance[i]
        for i in members:
            variance[i] *= observed / expected if observed > 0 else 0.0
    for i in range(len(y)):
        residual[i] = weights[i] * y[i] - variance[i]


@routine
def _add_centred(
    likelihood: Likelihood, scores: RowScores, direction: Floats, factors: Floats, out: Floats
) -> None:
    """Add to `out` the direction, less what its stratum's intercept takes up, times `factors`."""
    strata, variance = likelihood.strata, scores.variance[0]
    for i in range(len(out)):
        out[i] += factors[i] * direction[i]
    for s in range(len(strata.edges) - 1):
        members, total, moved = strata.members[strata.edges[s] : strata.edges[s + 1]], 1e-300, 0.0
        for i in members:
            total += variance[i]
            moved += variance[i] * direction[i]
        for i in members:
            out[i] -= factors[i] * moved / total


@routine
def scores(likelihood: Likelihood, scores: RowScores) -> None:
    if likelihood.law.counts:
        _poisson_scores(likelihood, scores)
    else:
        _binomial_scores(likelihood, scores)


@routine
def information(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    fill(out[0], 0.0)
    _add_centred(likelihood, scores, direction, scores.variance[0], out[0])


@routine
def add_influence(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    _add_centred(likelihood, scores, direction, scores.residual[0], out)


@routine
def deviance(likelihood: Likelihood, scores: RowScores) -> float:
    y, predictor, mean, total = likelihood.y, scores.predictor[0], scores.variance[0], 0.0
    if likelihood.law.counts:
        for i in range(len(y)):
            total += mean[i] - y[i] * log(mean[i] + 1e-300)
    else:
        for i in range(len(y)):
            total += log(1 + exp((1 - 2 * y[i]) * predictor[i]))
    return 2 * total
