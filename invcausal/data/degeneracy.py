"""Constant and collinear columns, and targets that the columns determine."""

import numpy as np

from invcausal.data.arrays import Bools
from invcausal.data.dataset import Dataset
from invcausal.data.messages import listing, warn
from invcausal.data.moments import POOLED, RANK_TOLERANCE, Moments

# The tests compare sums of squares to within one row's variance, which rounding in the Gram
# matrices hides once the noise is this small a share of y's variance, times the rows.
_NOISE_PER_ROW = 1e-14


class NoNoiseError(ValueError):
    """The target is constant, or a function of the other columns."""


def check_columns(data: Dataset, moments: Moments) -> None:
    """Refuse a target with no noise; warn of columns that add nothing to the others."""
    correlation, factor = moments.correlation(POOLED)
    if factor[-1] == 0:
        raise NoNoiseError(f"y ({data.target!r}) is constant, so there is nothing to explain.")
    constant = factor[:-1] == 0
    eigenvalues, vectors = np.linalg.eigh(correlation[:-1, :-1])
    null = eigenvalues < RANK_TOLERANCE

    def names(columns: Bools) -> str:
        return listing(data.named(set(data.owners[columns])))

    # With as many columns as rows, an exact fit is arithmetic and says nothing of the data.
    spare_rows = data.rows - 1 - (~null).sum()
    if spare_rows > 1:
        basis = vectors[:, ~null]
        slopes = basis @ (correlation[-1, :-1] @ basis / eigenvalues[~null])
        least = max(RANK_TOLERANCE, _NOISE_PER_ROW * data.rows)
        if 1 - slopes @ correlation[-1, :-1] < least:
            raise NoNoiseError(
                f"y ({data.target!r}) is a copy or an exact function of X's columns "
                f"{names(np.abs(slopes) > 1e-3 * np.abs(slopes).max())}, to within "
                f"{np.sqrt(least):.0e} of its spread. Drop the columns that define or repeat it."
            )
        collinear = ((vectors[:, null] ** 2).sum(axis=1) > 1e-8) & ~constant
        if collinear.any():
            warn(
                f"X has duplicate or collinear columns: {names(collinear)}. They can stand in for "
                "one another, which may hide a parent among them."
            )
    if constant.any():
        warn(f"X has constant columns, which cannot be found as parents: {names(constant)}.")
