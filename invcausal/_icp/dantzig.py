"""The causal Dantzig: coefficients whose residual has the same products with X everywhere."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtrc, fdtrc

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.design_effect import design_effects
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._models.effects import list_effects
from invcausal._models.mean.rows import inflation_of

# A direction is identified if the environments move it this many times more than chance would.
_LEAST_STRENGTH = 10.0
# A coefficient is not, if the other directions make up more than this share of its variance.
_MOST_WEAK_SHARE = 0.8
_ROWS_PER_MOMENT = 10


class Estimate(NamedTuple):
    """Effects in the data's units: one for a column, or one for each of more than two levels."""

    owners: Ints  # each effect's variable
    coefficients: Floats
    errors: Floats  # infinite where the environments do not identify an effect
    pvalues: Floats  # for each variable, that it has no effect
    model_pvalue: float
    freedom: float  # of the errors, for Student's t


def causal_dantzig(data: Problem, moments: Moments, intercept: bool) -> Estimate:
    """The estimate from the residual's mean and its products with x.

    For two environments the products alone determine it, as in the paper and in R. The mean is
    then added only if it identifies more effects.
    """
    choices = (False, True) if len(data.sizes) == 2 else (True,)
    estimates = (_solve(data, moments, intercept, with_mean) for with_mean in choices)
    return max(estimates, key=lambda own: int(np.isfinite(own.errors).sum()))


def _solve(data: Problem, moments: Moments, intercept: bool, with_mean: bool) -> Estimate:
    """Minimise the sum over environments of n * |mean(z * residual) - its overall mean|**2.

    z is whitened x, after a constant if `with_mean`. The constant makes the environments
    instruments, as in two-stage least squares. Without it, the minimum for two environments is
    zero, at the difference of their Gram matrices solved against that of their products with y.
    """
    values = moments.standardise(data, range(len(data.values)))
    if not intercept:
        values += (moments.center * moments.scale)[:, None]
    roots = np.ones(data.rows) if data.weights is None else np.sqrt(data.weights)
    values *= roots
    # Redundant directions are dropped here, and marked as not identified below.
    variances, axes = np.linalg.eigh(values[:-1] @ values[:-1].T / data.rows)
    kept = variances > 1e-12 * variances[-1]
    whitener = axes[:, kept] / np.sqrt(variances[kept])
    table = np.vstack([whitener.T @ values[:-1], values[-1:]])
    x, sizes, size = table[:-1], data.totals, int(kept.sum())

    z = np.vstack([roots * with_mean, x])
    parts = list(map(slice, data.edges, data.edges[1:]))
    averages = np.array([z[:, rows] @ table[:, rows].T for rows in parts]) / sizes[:, None, None]
    differences = averages - z @ table.T / data.rows
    normal = np.einsum("e,eki,ekj->ij", sizes, differences[:, :, :-1], differences)
    # The averages' own variance biases that towards least squares, for each environment past two.
    chance = x * (z**2).sum(axis=0) @ table.T
    chance -= np.einsum("e,eki,ekj->ij", sizes, averages[:, :, :-1], averages)
    system = normal - (len(sizes) - 2) * chance / (data.rows - len(sizes))
    inverse = np.linalg.pinv(system[:, :-1], rcond=1e-14, hermitian=True)
    slopes = inverse @ system[:, -1]
    residuals = table[-1] - slopes @ x

    influence, centring = np.empty_like(x), np.zeros(size)
    for e, rows in enumerate(parts):
        gain = inverse @ differences[e, :, :-1].T
        products = z[:, rows] * residuals[rows]
        mean = products.sum(axis=1, keepdims=True) / sizes[e]
        influence[:, rows] = gain @ (products - mean * roots[rows] ** 2)
        centring += gain @ z[:, rows] @ roots[rows] / data.rows
    influence -= intercept * centring[:, None] * residuals * roots
    sums, freedom = _independent_parts(data, influence)

    strength, directions = _strength(x, z[0], sizes, differences[:, :, :-1])
    strength /= design_effects(data).max()
    effects = list_effects(data, moments)
    contrasts = effects.contrasts[:, :-1] @ whitener
    loadings = (contrasts @ directions) ** 2 / np.maximum(strength - 1, 0.1)
    weak_part = loadings[:, strength < _LEAST_STRENGTH].sum(axis=1)
    weak = weak_part > _MOST_WEAK_SHARE * loadings.sum(axis=1)
    weak |= ((effects.contrasts[:, :-1] @ axes[:, ~kept]) ** 2).sum(axis=1) > 1e-8
    estimates, covariance = contrasts @ slopes, contrasts @ (sums @ sums.T) @ contrasts.T
    identified = [np.flatnonzero((effects.owners == j) & ~weak) for j in range(len(data.names))]
    return Estimate(
        effects.owners,
        estimates * effects.units,
        np.where(weak, np.inf, np.sqrt(np.abs(np.diag(covariance))) * effects.units),
        np.array(
            [_wald(estimates[own], covariance[np.ix_(own, own)], freedom) for own in identified]
        ),
        _overidentification(data, np.vstack([roots, table]), slopes),
        freedom,
    )


def _strength(
    x: Floats, constant: Floats, sizes: Floats, differences: Floats
) -> tuple[Floats, Floats]:
    """How many times more than by chance the environments move each direction of x, and those.

    It is the F statistic of the products plus that of the means. Chance can pick the direction in
    which the means differ, so each further column counts as one more degree of freedom.
    """
    means, products = differences[:, 0], differences[:, 1:]
    chance = (len(sizes) - 1) * (x * (x**2).sum(axis=0) @ x.T) / sizes.sum()
    of_products = np.einsum("e,eki,ekj->ij", sizes, products, products)
    if not constant.any():
        return eigh(of_products, chance)
    # As x is whitened, its variance within environments is 1 less the share between them.
    shares, axes = np.linalg.eigh(means.T * sizes @ means / sizes.sum())
    of_means = axes * (sizes.sum() * shares / np.maximum(1 - shares, 1e-6)) @ axes.T
    # On the scale of the products' chance, in the direction where that is least.
    scale = np.linalg.eigvalsh(chance)[0] / (len(sizes) + len(x) - 2)
    return eigh(of_products + scale * of_means, chance)


def _independent_parts(data: Problem, scores: Floats) -> tuple[Floats, float]:
    """Columns whose products give the covariance of the scores' totals, and its df."""
    if data.dependence is not None:
        freedom = data.dependence.freedom
        return independent_sums(data.dependence, scores) * np.sqrt(1 + 1 / freedom), freedom
    return scores if data.absorbed is None else scores * inflation_of(data), np.inf


def _wald(estimates: Floats, covariance: Floats, freedom: float) -> float:
    """The p-value for these effects all being zero. Those of all levels are linearly dependent."""
    if not len(estimates):
        return 1.0
    solution, _, rank, _ = np.linalg.lstsq(covariance, estimates, 1e-10)
    statistic, left = estimates @ solution, freedom - rank + 1
    if freedom == np.inf:
        return float(chdtrc(rank, statistic))
    return float(fdtrc(rank, left, statistic * left / (freedom * rank))) if left > 0 else 1.0


def _overidentification(data: Problem, table: Floats, slopes: Floats) -> float:
    """Hansen's test that some coefficients equalise the residual's mean and products.

    `table` has a constant, the columns and y, each row times the root of its weight.
    Environments too small to estimate the moments' covariance are left out.
    """
    size = len(slopes)
    blocks = []
    for e, rows in data.blocks(data.rows):
        own, total = data.take(np.arange(rows.start, rows.stop)), data.totals[e]
        instruments, part = table[:-1, rows], table[1:, rows]
        products = instruments * (part[-1] - slopes @ part[:-1])
        products -= products.sum(axis=1, keepdims=True) / total * instruments[0] ** 2
        sums, freedom = _independent_parts(own, products)
        if min(own.rows, freedom + 1) >= _ROWS_PER_MOMENT * (size + 1):
            variances, axes = np.linalg.eigh(sums @ sums.T / total**2 * own.rows / (own.rows - 1))
            kept = variances > 1e-10 * variances[-1]
            # The inverse of an estimated covariance is too large, by Hotelling's factor.
            excess = 1 / (1 - (kept.sum() + 1) / min(own.rows - 1, freedom))
            weights = axes[:, kept].T / np.sqrt(variances[kept] * excess)[:, None]
            blocks.append(weights @ np.hstack([np.eye(size + 1), instruments @ part.T / total]))
    if len(blocks) < 2:
        return 1.0
    system = np.vstack(blocks)
    solution, _, rank, _ = np.linalg.lstsq(system[:, :-1], system[:, -1])
    misfit = system[:, -1] - system[:, :-1] @ solution
    return float(chdtrc(len(system) - rank, misfit @ misfit)) if len(system) > rank else 1.0
