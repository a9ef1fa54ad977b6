"""Least squares on one Gram matrix, in NumPy. `_linalg/least_squares.py` is for very many fits.

Everything here goes by way of the correlations, so that no column's unit matters.
"""

from collections.abc import Sequence

import numpy as np

from invcausal._data.arrays import Floats

# A column adds nothing to a fit when less than this share of its sum of squares is left.
RANK_TOLERANCE = 1e-10
# A ridge of a hundredth of that takes at most a hundredth off a leverage, which the margin covers.
_RIDGE, RIDGE_MARGIN = 1e-12, 1.01


def unit_diagonal(gram: Floats) -> tuple[Floats, Floats]:
    """A Gram matrix scaled to a unit diagonal, and each column's factor.

    Both are zero for a column that does not vary.
    """
    spread = np.sqrt(np.diag(gram))
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return gram * factor * factor[:, None], factor


def positive_definite(grams: Floats) -> Floats:
    """A copy with a slight ridge, so that redundant and constant columns can be factored."""
    grams = grams.copy()
    diagonals = np.einsum("fii->fi", grams)
    diagonals += np.where(diagonals > 0, _RIDGE * diagonals, 1.0)
    return grams


def regress(gram: Floats, predictors: Sequence[int], target: int = -1) -> tuple[Floats, int]:
    """The weights on all columns that give the target's residual, and the predictors' rank."""
    columns, weights = list(predictors), np.zeros(len(gram))
    correlation, factor = unit_diagonal(gram[np.ix_(columns, columns)])
    slopes, _, rank, _ = np.linalg.lstsq(
        correlation, gram[columns, target] * factor, RANK_TOLERANCE
    )
    weights[columns], weights[target] = -slopes * factor, 1.0
    return weights, int(rank)


def precision_of(correlation: Floats, ridge: float) -> Floats:
    """The inverse. The ridge keeps constant and redundant columns harmless."""
    return np.asarray(np.linalg.inv(correlation + ridge * np.eye(len(correlation))), float)


def inverse_gram(gram: Floats, ridge: float = 1e-6) -> Floats:
    """`precision_of` a Gram matrix, in its own units."""
    correlation, factor = unit_diagonal(gram)
    return precision_of(correlation, ridge) * factor * factor[:, None]


def steadying_ridge(columns: int, rows: float) -> float:
    """Next to nothing, until the rows are few for so many columns."""
    return 1e-6 + (columns / rows) ** 2


def partial_correlations(correlation: Floats, rows: float) -> Floats:
    """The size of each pair's correlation given all the other columns."""
    return np.abs(
        unit_diagonal(precision_of(correlation, steadying_ridge(len(correlation), rows)))[0]
    )


def unexplained_shares(correlation: Floats) -> Floats:
    """Of each column's variance, by the columns before it."""
    return np.diag(np.linalg.cholesky(correlation + 1e-11 * np.eye(len(correlation)))) ** 2


def whitening(gram: Floats) -> Floats:
    """W such that W' gram W is the identity. Directions with nothing in them are left out."""
    correlation, factor = unit_diagonal(gram)
    variances, axes = np.linalg.eigh(correlation)
    kept = variances > RANK_TOLERANCE
    return factor[:, None] * axes[:, kept] / np.sqrt(variances[kept])
