"""One mechanism's slopes, from within the environments and from between them.

Least squares within environments is precise, but a hidden cause of a parent and its child biases
it. Between environments, a move of the parent is an instrument, unless the child's own mechanism
changed too. Neither is known, so both are weighed. Each hypothesis names one confounded parent or
none. Under each, the estimate from within is the prior, and Kalman's filter then takes in the
environments' means, each with its chance of a change. The hypotheses that foresee those best win.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, Moments
from invcausal._shifts.mechanisms import LEAST_DRIFT

# The chance, before the data, that an edge also has a hidden common cause; and if the user knows
# the edge. One environment alone can then hardly raise that doubt, but several can.
CONFOUNDED, CONFOUNDED_IF_KNOWN = 0.06, 0.003
_BIAS = 0.5  # what that adds to a slope, in the child's noise for each unit of the parent's
_MISFIT = 0.05  # of the move that the parents pass on: a line may miss so much, with no change
_MOST_ENVIRONMENTS = 200  # the means of more add little


class Environments(NamedTuple):
    """What is known of one variable's mechanism in each environment."""

    level_errors: Floats  # the variance of its mean, for each unit of the noise's
    same_slopes: Floats  # the chance that it keeps the shared slopes
    changed: Floats  # the chance of any change, before its mean is seen
    order: Ints  # those whose means are taken in, the baseline first


def describe_environments(
    level_errors: Floats, same_slopes: Floats, change_probabilities: Floats, baseline: int
) -> Environments:
    """A hidden cause feigns a change, so the shift model's chance of one is only a hint."""
    changed = change_probabilities.clip(0.1, 0.25)
    order = np.lexsort([level_errors, changed, np.arange(len(changed)) != baseline])
    return Environments(level_errors, same_slopes + 1e-6, changed, order[:_MOST_ENVIRONMENTS])


class Within(NamedTuple):
    """Least squares within environments, for several sets of parents. Other slopes are 0."""

    slopes: Floats  # (sets, parents)
    covariances: Floats
    noises: Floats  # (sets, environments): the residual variance
    weights: Floats  # likewise: what each of its rows counts for
    rows: float  # how many independent ones the covariances stand for


def fit_within(moments: Moments, columns: Ints, held: Bools, environments: Environments) -> Within:
    """Of the last of these columns on the others that each row of `held` marks.

    An environment counts the less, the noisier it is. A weak prior holds the slope of a column
    that varies only between environments.
    """
    grams, rows = moments.grams[SEPARATE:, columns[:, None], columns], moments.rows
    overall = moments.grams[POOLED, columns, columns] / rows.sum() + 1e-100
    held = held & (overall[:-1] > 1e-20)  # a constant has no slope
    pairs, prior = held[:, :, None] & held[:, None], np.diag(overall[:-1] / overall[-1] / 4)
    noises = np.full((len(held), len(rows)), overall[-1])
    for _ in range(3):
        weights = environments.same_slopes / noises
        pooled = np.tensordot(weights, grams, 1)
        precisions = np.where(pairs, pooled[:, :-1, :-1], 0) * (1 + 1e-9 * np.eye(len(prior)))
        covariances = np.linalg.inv(precisions + prior) * pairs
        slopes = np.vecdot(covariances, pooled[:, None, -1, :-1])
        residual = np.column_stack([-slopes, np.ones(len(held))])
        squares = np.vecdot(residual @ grams, residual).T.clip(0)
        # A few rows' worth of the pooled variance steady a small environment's.
        usual = squares.sum(axis=1, keepdims=True) / max(rows.sum() - len(rows), 1)
        noises = (squares + 3 * usual) / (rows + 2) + 1e-8 * overall[-1]
    return Within(slopes, covariances, noises, weights, rows.sum())


class Suspects(NamedTuple):
    """The parents that may be confounded."""

    columns: Bools  # (suspects, parents' columns)
    chances: Floats


def draw_slopes(
    moments: Moments,
    columns: Ints,
    within: Within,
    environments: Environments,
    suspects: Suspects,
    sets: Ints,
    rng: np.random.Generator,
) -> Floats:
    """The first set's posterior mean, and then a draw for each of `sets`, as places in `within`."""
    states, covariances, log_weights = _hypotheses(within, suspects)
    means = moments.means[:, columns] - moments.means[environments.order[0], columns]
    errors = within.noises[:, None] * (environments.level_errors + LEAST_DRIFT**2)
    covariances[..., -1, -1] = errors[..., environments.order[0]]
    for e in environments.order[1:].tolist():
        design = np.append(means[e, :-1], 1.0)
        error = errors[..., e] + (_MISFIT * within.slopes @ means[e, :-1])[:, None] ** 2
        noise, changed = within.noises[:, None, e], environments.changed[e]
        log_weights += _take_in(states, covariances, design, means[e, -1], error, noise, changed)

    chances, evenly = softmax(log_weights, axis=1), (rng.permutation(len(sets)) + 0.5) / len(sets)
    chosen = (chances.cumsum(axis=1)[sets] < evenly[:, None]).sum(axis=1)
    spreads, axes = np.linalg.eigh(covariances[..., :-1, :-1])
    roots = (axes * np.sqrt(spreads.clip(0))[..., None, :])[sets, chosen]
    noise = np.vecdot(roots, normal_draws(rng, len(sets), len(columns) - 1)[:, None])
    drawn = np.vstack([chances[0] @ states[0, :, :-1], states[sets, chosen, :-1] + noise])
    return drawn * (np.einsum("sii->si", within.covariances) > 0)[np.append(0, sets)]


def _hypotheses(within: Within, suspects: Suspects) -> tuple[Floats, Floats, Floats]:
    """By set and hypothesis: the prior mean and covariance of the slopes and the level, and the log
    prior of the hypothesis.

    A hidden cause makes the noise covary with one parent's column. That biases the slopes along
    that column of the inverse Gram matrix, to which the covariance is proportional.
    """
    plain, (sets, size) = within.covariances, within.slopes.shape
    variances = np.einsum("sii->si", plain)
    biases = np.einsum(
        "hk,sik,sjk->shij", suspects.columns, plain / (variances[:, None] + 1e-300), plain
    )
    states = np.zeros((sets, 1 + len(suspects.chances), size + 1))
    covariances = np.zeros((sets, 1 + len(suspects.chances), size + 1, size + 1))
    states[..., :-1], covariances[..., :-1, :-1] = within.slopes[:, None], plain[:, None]
    covariances[:, 1:, :-1, :-1] += _BIAS**2 * within.rows * biases
    priors = np.where((variances > 0) @ suspects.columns.T, np.log(suspects.chances), -np.inf)
    return states, covariances, np.column_stack([np.zeros(sets), priors])


def _take_in(
    states: Floats,
    covariances: Floats,
    design: Floats,
    observed: float,
    error: Floats,
    noise: Floats,
    changed: float,
) -> Floats:
    """Update the filters by one environment's mean, in place, and return its log likelihood.

    A change has Cauchy's law on the scale of the noise, and teaches nothing. The mixture of that
    and the usual update is replaced by the normal law with the same mean and covariance.
    """
    gains = covariances @ design
    misses, variances = observed - states @ design, (gains @ design).clip(0) + error
    if_kept = math.log1p(-changed) - (misses**2 / variances + np.log(2 * np.pi * variances)) / 2
    scales = np.sqrt(noise + variances)
    if_changed = math.log(changed / np.pi) - np.log(scales + misses**2 / scales)
    likelihoods = np.logaddexp(if_kept, if_changed)
    kept = np.exp(if_kept - likelihoods)
    states += (kept * misses / variances)[..., None] * gains
    shrinking = kept * (1 - (1 - kept) * misses**2 / variances) / variances
    covariances -= shrinking[..., None, None] * gains[..., None] * gains[..., None, :]
    return likelihoods


def normal_draws(rng: np.random.Generator, draws: int, *shape: int) -> Floats:
    """Along the first axis, the normal law's quantiles in a random order. So their mean is 0."""
    quantiles = ndtri((np.arange(draws) + 0.5) / draws)
    return np.moveaxis(rng.permuted(np.broadcast_to(quantiles, (*shape, draws)), axis=-1), -1, 0)
