"""Per-environment means and Gram matrices: all that a linear fit needs of the rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import RIDGE_MARGIN, regress, unit_diagonal
from invcausal._data.messages import listing
from invcausal._data.problem import Problem

# The fits, in the order of Moments.grams: one intercept for all rows; an intercept for each
# environment with shared slopes; then each environment on its own.
POOLED, WITHIN, SEPARATE = 0, 1, 2


MOST_GRAM_CELLS = 200_000_000
_BLOCK_CELLS = 1 << 17
_FEW_ROWS = 150
# Floats end near 1e308, and this leaves room for sums over rows and for wide intervals.
_LARGEST = 1e250


@dataclass(frozen=True, eq=False)
class Moments:
    """Moments of `(values - center) * scale`, which is free of the data's units and offsets."""

    center: Floats
    scale: Floats
    means: Floats  # (environments, columns)
    grams: Floats  # (fits, columns, columns), centred as each fit's intercepts require
    freedom: Ints  # each fit's rows, less its intercepts and any controls
    weights: Floats | None = None  # each environment's sum of them, where that is not `rows`

    @property
    def rows(self) -> Ints:
        """How many rows each environment counts as."""
        return self.freedom[SEPARATE:] + 1

    @property
    def totals(self) -> Floats:
        """Each environment's sum of weights, to which its Gram matrix is proportional."""
        return self.rows.astype(float) if self.weights is None else self.weights

    def correlation(self, fit: int) -> tuple[Floats, Floats]:
        """`unit_diagonal` of a fit's Gram matrix."""
        return unit_diagonal(self.grams[fit])

    def standardise(self, data: Problem, columns: Sequence[int]) -> Floats:
        """A copy of some of the data's columns, on the scale of the moments."""
        values = data.values[list(columns)]
        values -= self.center[list(columns), None]
        values *= self.scale[list(columns), None]
        return values

    def residuals(self, data: Problem, variables: Iterable[int]) -> Floats:
        """The pooled least-squares residuals on these variables."""
        weights = regress(self.grams[POOLED], data.columns(variables))[0]
        residuals = np.zeros(data.rows)
        for column in np.flatnonzero(weights).tolist():
            residuals += weights[column] * self.standardise(data, [column])[0]
        return residuals


def gram_cells(data: Problem) -> int:
    """The size of the Gram matrices."""
    return (len(data.sizes) + SEPARATE) * len(data.values) ** 2


_KNOWN: WeakKeyDictionary[Problem, Moments] = WeakKeyDictionary()


def compute_moments(data: Problem) -> Moments:
    """The weighted moments. They are taken once for each problem, so no one may alter them."""
    if data not in _KNOWN:
        _KNOWN[data] = _take_moments(data)
    return _KNOWN[data]


def _take_moments(data: Problem) -> Moments:
    """In one pass over the rows, a block at a time."""
    values, sizes = data.values, data.totals
    if gram_cells(data) > MOST_GRAM_CELLS:
        raise ValueError(
            f"{len(sizes):,} environments of {len(values) - 1:,} columns need more than "
            f"{8 * MOST_GRAM_CELLS / 1e9:.1f} GB for their moments. Merge environments or drop "
            "columns."
        )
    low, high = values.min(axis=1), values.max(axis=1)
    _require_representable(data, low, high)
    scale = 1 / np.where(high > low, high - low, 1.0)
    weighted = values if data.weights is None else values * data.weights
    rough = (np.add.reduceat(weighted, data.edges[:-1], axis=1) / sizes).T.copy()  # in C order
    center = sizes / data.rows @ rough

    grams = np.zeros((len(sizes) + SEPARATE, len(values), len(values)))
    separate = grams[SEPARATE:]
    drift = np.zeros_like(rough)
    for group, rows, stack in centred_stacks(data, rough):
        stack *= scale[:, None]
        weighted = stack if data.weights is None else stack * data.weights[rows][..., None, :]
        separate[group] += weighted @ stack.mT
        drift[group] += weighted @ np.ones(stack.shape[2])
    drift /= sizes[:, None]
    separate -= sizes[:, None, None] * drift[:, :, None] * drift[:, None, :]
    means = (rough - center) * scale + drift

    # A spread of a few units in the last place is a constant, written in two ways.
    rounding = (4 * np.finfo(float).eps * rough * scale) ** 2 * sizes[:, None]
    varies = np.einsum("eii->ei", separate) > rounding
    separate *= varies[:, :, None] & varies[:, None, :]
    means *= high - low > 4 * np.finfo(float).eps * np.abs(center)
    return _pool(center, scale, means, grams, _rows_left(data), sizes)


def _rows_left(data: Problem) -> Ints:
    """Each environment's rows, less its share of the degrees of freedom that the controls took."""
    if data.absorbed is None:
        return data.sizes
    shares = np.add.reduceat(data.absorbed, data.edges[:-1])
    spent = np.floor(shares).astype(np.int64)
    spent[np.argsort(spent - shares)[: round(shares.sum()) - spent.sum()]] += 1
    return np.maximum(data.sizes - spent, 1)


def _require_representable(data: Problem, low: Floats, high: Floats) -> None:
    """Refuse units in which a column's moments, or its effect on the target, would overflow."""
    names = [*(data.names[j] for j in data.owners), *[data.target] * (len(low) - len(data.owners))]

    def refuse(columns: Bools, reason: str) -> None:
        if columns.any():
            named = listing(dict.fromkeys(names[c] for c in np.flatnonzero(columns)))
            raise ValueError(f"The values of {named} {reason} for floating point. Rescale them.")

    refuse(np.maximum(-low, high) > _LARGEST, "are too large")
    varies = high > low
    digits = np.log10(np.where(varies, high - low, 1.0))
    refuse(digits < -np.log10(_LARGEST), "are too small")
    if len(low) > len(data.owners):
        apart = np.abs(digits - digits[-1]) > np.log10(_LARGEST)
        refuse(varies & apart, f"differ too much in size from those of {data.target!r}")


def select_moments(moments: Moments, columns: Sequence[int], kept: Sequence[int]) -> Moments:
    """The moments of some columns in some environments, with no pass over the rows."""
    fits = [POOLED, WITHIN, *(SEPARATE + e for e in kept)]
    return _pool(
        moments.center[list(columns)],
        moments.scale[list(columns)],
        moments.means[np.ix_(kept, columns)],
        moments.grams[np.ix_(fits, columns, columns)],
        moments.rows[list(kept)],
        moments.totals[list(kept)],
    )


def counted_as(moments: Moments, rows: Ints) -> Moments:
    """The same means and covariances, as if each environment had so many rows of equal weight."""
    grams = moments.grams.copy()
    grams[SEPARATE:] *= ((rows - 1) / np.maximum(moments.rows - 1, 1))[:, None, None]
    grams[SEPARATE:] *= (moments.rows / moments.totals)[:, None, None]
    return _pool(
        moments.center, moments.scale, moments.means.copy(), grams, rows, rows.astype(float)
    )


def merge_moments(moments: Moments, groups: Sequence[Sequence[int]]) -> Moments:
    """The moments with each of these groups of environments as one, and the others left out."""
    sizes = moments.totals
    if len(groups) == len(sizes) and all(group == [e] for e, group in enumerate(groups)):
        return moments
    means = np.empty((len(groups), len(moments.center)))
    grams = np.empty((len(groups) + SEPARATE, *moments.grams.shape[1:]))
    for g, group in enumerate(map(list, groups)):
        deviations = moments.means[group] - moments.means[group[0]]
        offset = sizes[group] @ deviations / sizes[group].sum()
        means[g], deviations = moments.means[group[0]] + offset, deviations - offset
        grams[SEPARATE + g] = (
            moments.grams[SEPARATE:][group].sum(axis=0) + deviations.T * sizes[group] @ deviations
        )
    totals = np.array([sizes[list(group)].sum() for group in groups])
    rows = np.array([moments.rows[list(group)].sum() for group in groups])
    return _pool(moments.center, moments.scale, means, grams, rows, totals)


def _pool(
    center: Floats, scale: Floats, means: Floats, grams: Floats, rows: Ints, totals: Floats
) -> Moments:
    """Complete the moments from the environments' own, in place."""
    # From the first environment's, so that equal means become exactly zero.
    overall = means[0] + totals / totals.sum() @ (means - means[0])
    means -= overall
    grams[WITHIN] = grams[SEPARATE:].sum(axis=0)
    grams[POOLED] = grams[WITHIN] + (means.T * totals) @ means
    freedom = np.concatenate([[rows.sum() - 1, rows.sum() - len(rows)], rows - 1])
    return Moments(center + overall / scale, scale, means, grams, freedom, totals)


def centred_stacks(
    data: Problem, centers: Floats
) -> Iterator[tuple[Ints | slice, Ints | slice, Floats]]:
    """Centred rows as (environments, columns, rows): part of a large one, or small ones alike.

    Before each come its environments and its rows.
    """
    length, sizes, edges = _block_length(data), data.sizes, data.edges
    for e, rows in data.blocks(length, np.flatnonzero(sizes > _FEW_ROWS).tolist()):
        yield slice(e, e + 1), rows, data.values[None, :, rows] - centers[e, :, None]
    for size in np.unique(sizes[sizes <= _FEW_ROWS]).tolist():
        alike = np.flatnonzero(sizes == size)
        for start in range(0, len(alike), at_once := length // max(size, len(data.values)) + 1):
            group = alike[start : start + at_once]
            places = edges[group, None] + np.arange(size)
            stack = data.values.take(places, axis=1).swapaxes(0, 1)
            stack -= centers[group, :, None]
            yield group, places, stack


def _block_length(data: Problem) -> int:
    return max(_BLOCK_CELLS // len(data.values), 1024)


def leverages(data: Problem, moments: Moments, factors: Floats) -> Floats:
    """Each row's, about its environment's mean, given each environment's lower Cholesky factor.

    One factor may serve them all. It is of the first so many columns.
    """
    columns, found = factors.shape[-1], np.empty(data.rows)
    whiteners = np.linalg.inv(factors) * moments.scale[:columns]
    for group, rows, stack in centred_stacks(data, moments.center + moments.means / moments.scale):
        white = (whiteners[group] if len(whiteners) > 1 else whiteners) @ stack[:, :columns]
        found[rows] = np.einsum("eji,eji->ei", white, white)
    return RIDGE_MARGIN * (found if data.weights is None else found * data.weights)
