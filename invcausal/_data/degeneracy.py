"""Constant and collinear columns, and targets that the columns or environments determine."""

from itertools import pairwise

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.messages import listing, warn
from invcausal._data.moments import POOLED, WITHIN, Moments
from invcausal._data.problem import Problem

# The tests compare sums of squares to within one row's variance, which rounding in the Gram
# matrices hides once the noise is this small a share of y's variance, times the rows.
_NOISE_PER_ROW = 1e-14

# Telling a cut of y from a shift of it takes this many rows on each side.
_LEAST_BESIDE_CUT = 50
# Across a cut, rows lie about as far apart as on either side; across a shift, some three times.
_MOST_THINNING = 1.3
# A step between neighbouring values is this many times their mean step once in 20,000.
_LONGEST_STEP = 10
# In standard errors of the mean. A uniform law's sample is so skewed less than once in 1,000.
_LEAST_SKEW = 3.5


class NoNoiseError(ValueError):
    """The target is constant, or a function of the other columns or of the environment."""


def check_columns(data: Problem, moments: Moments) -> None:
    """Refuse a target with no noise; warn of columns that add nothing to the others."""
    correlation, factor = moments.correlation(POOLED)
    if factor[-1] == 0 and data.absorbed is not None:
        raise NoNoiseError(
            f"The controls determine y ({data.target!r}), so there is nothing left to explain. "
            "Drop the control that repeats it, or within whose levels it never varies."
        )
    if factor[-1] == 0:
        raise NoNoiseError(f"y ({data.target!r}) is constant, so there is nothing to explain.")
    if data.absorbed is None:
        check_environments(data)
    constant = factor[:-1] == 0
    eigenvalues, vectors = np.linalg.eigh(correlation[:-1, :-1])
    null = eigenvalues < RANK_TOLERANCE

    # With as many columns as rows, an exact fit is arithmetic and says nothing of the data.
    spare_rows = moments.freedom[POOLED] - (~null).sum()
    if spare_rows > 1:
        basis = vectors[:, ~null]
        slopes = basis @ (correlation[-1, :-1] @ basis / eigenvalues[~null])
        least = max(RANK_TOLERANCE, _NOISE_PER_ROW * data.rows)
        if 1 - slopes @ correlation[-1, :-1] < least:
            used = _names(data, np.abs(slopes) > 1e-3 * np.abs(slopes).max())
            raise NoNoiseError(
                f"y ({data.target!r}) is a copy or an exact function of X's columns "
                f"{used}, to within "
                f"{np.sqrt(least):.0e} of its spread. Drop the columns that define or repeat it."
            )
        collinear = _involved(vectors[:, null]) & ~constant
        if collinear.any():
            warn(
                f"X has duplicate or collinear columns: {_names(data, collinear)}. They can "
                "stand in for one another, which may hide a parent among them."
            )
    if constant.any() and data.absorbed is not None:
        warn(
            f"The controls leave no variation in {_names(data, constant)}, as person effects do "
            "with a person's fixed traits. Such columns cannot be found as parents."
        )
    elif constant.any():
        warn(f"X has constant columns, which cannot be found as parents: {_names(data, constant)}.")


def check_environments(data: Problem) -> None:
    """Refuse environments that were made from the target, as its values or as bins of it."""
    if data.blocks_of_time:
        return
    low, high = (ends.reduceat(data.y, data.edges[:-1]) for ends in (np.minimum, np.maximum))
    if len(low) > 1 and (low == high).all():
        what = "which is constant in each"
    elif _is_binned(data, low, high):
        what = "whose range they cut into bins"
    else:
        return
    raise NoNoiseError(
        f"The environments determine y ({data.target!r}), {what}. Its mechanism cannot then be "
        "the same in all of them. Define env without using the target."
    )


def _is_binned(data: Problem, low: Floats, high: Floats) -> bool:
    """Whether y runs smoothly through most of the values at which its environments part.

    A strong shift parts them too, but leaves a gap or thin tails between them.
    """
    order = np.argsort(low)
    apart = np.maximum.accumulate(high[order])[:-1] < low[order][1:]
    # One experiment among many may well set y to the next stretch of its range.
    if np.diff([0, *(np.flatnonzero(apart) + 1), len(low)]).max() > 0.75 * len(low):
        return False
    groups = np.split(np.sort(data.y), np.cumsum(data.sizes[order])[:-1][apart])
    smooth = [
        _runs_through(below, above)
        for below, above in pairwise(groups)
        if min(len(below), len(above)) >= _LEAST_BESIDE_CUT
    ]
    if 2 * sum(smooth) <= len(smooth):
        return False
    # If y ends as abruptly where nothing cut it, as a uniform law does, that proves nothing.
    large = [g for g, group in enumerate(groups) if len(group) >= _LEAST_BESIDE_CUT]
    bottom, top = np.concatenate(groups[: large[0] + 1]), np.concatenate(groups[large[-1] :])
    return _thins_out(-bottom) or _thins_out(top)


def _thins_out(values: Floats) -> bool:
    """Whether the values lie plainly below the middle of their range."""
    skew = (values.min() + values.max()) / 2 - values.mean()
    return bool(skew > _LEAST_SKEW * values.std() / np.sqrt(len(values)))


def _runs_through(below: Floats, above: Floats) -> bool:
    """Whether sorted values are as dense where these two groups meet as they are to each side."""
    quarter = min(len(below), len(above)) // 4
    across = np.concatenate([below[-quarter:], above[:quarter]])
    sides = np.ptp(below[-3 * quarter : -quarter]) + np.ptp(above[quarter : 3 * quarter])
    step = np.ptp(across) / len(np.unique(across))
    dense = np.ptp(across) <= _MOST_THINNING * sides / 2
    return bool(dense and above[0] - below[-1] <= _LONGEST_STEP * step)


def check_system(data: Problem, moments: Moments) -> None:
    """Warn of variables that have no noise of their own, in a method with no target."""
    correlation, factor = moments.correlation(WITHIN)
    implied = np.isin(np.arange(len(factor)), data.starts[:-1][data.widths > 1])
    correlation[implied] = correlation[:, implied] = 0  # the other levels give the first
    eigenvalues, vectors = np.linalg.eigh(correlation)
    null = eigenvalues < RANK_TOLERANCE
    collinear = _involved(vectors[:, null]) & (factor > 0) & ~implied
    if collinear.any() and moments.freedom[WITHIN] > (~null).sum():
        warn(
            f"X has duplicate or collinear columns: {_names(data, collinear)}. No test can tell "
            "them apart, so their edges are left unclear."
        )
    if (flat := np.bincount(data.owners, factor)[data.owners] == 0).any():
        warn(
            f"X has columns that are constant in each environment: {_names(data, flat)}. "
            "No edge to another column can be found; drop them, or make them contexts."
        )


def _involved(null_space: Floats) -> Bools:
    return (null_space**2).sum(axis=1) > 1e-8


def _names(data: Problem, columns: Bools) -> str:
    return listing(data.named(set(data.owners[columns])))
