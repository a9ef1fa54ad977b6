"""How rows hang together, and the variance of a sum over such rows."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints


class Dependence(NamedTuple):
    """Rows of one group may depend on each other in any way, and so may groups `lags` apart.

    Clusters are groups with no lags. The times of a series are groups in order. Kernels take this
    tuple as it is.
    """

    groups: Ints  # each row's, from 0
    size: int  # how many groups there are; 0 for independent rows
    lags: int
    absorbed: float = 0.0  # the share of a group's variance that went with the controls

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a variance, for Student's t."""
        # Bartlett's weights have squares that sum to about two thirds of the window's length.
        groups = 1.5 * self.size / (self.lags + 1) if self.lags else self.size
        return max(groups * (1 - self.absorbed) - 1, 1.0)

    @property
    def stretches(self) -> Ints:
        """Each row's cluster, or its stretch of `lags + 1` times. These are nearly independent."""
        return self.groups // (self.lags + 1)

    @property
    def span(self) -> int:
        """The most rows that all may depend on each other."""
        sizes = np.bincount(self.groups, minlength=self.size)
        return int(_moving_sums(sizes[None], self.lags).max())

    def take(self, rows: np.ndarray) -> "Dependence":
        """For some of the rows, given as positions or as a mask."""
        groups = self.groups[rows]
        used = np.bincount(groups, minlength=self.size) > 0
        size = int(used.sum())
        groups, lags = (np.cumsum(used) - 1)[groups], min(self.lags, size - 1)
        return Dependence(groups, size, lags, self.absorbed)


# For kernels, which cannot take None.
INDEPENDENT = Dependence(np.empty(0, np.int64), 0, 0)


def independent_sums(dependence: Dependence | None, scores: Floats) -> Floats:
    """Sums of the rows' scores, (any, rows), that can be taken as independent.

    With S the result, `S @ S.T` is the covariance of the scores' totals. Squared sums over a moving
    window give Bartlett's weights, as in Newey and West (1987).
    """
    if dependence is None:
        return scores
    groups, size, lags, absorbed = dependence
    sums = np.array([np.bincount(groups, score, size) for score in scores], float).reshape(-1, size)
    return _moving_sums(sums, lags) / np.sqrt((lags + 1) * (1 - absorbed))


def _moving_sums(values: np.ndarray, lags: int) -> np.ndarray:
    """Along each row, the sum over every window of `lags + 1` places that overlaps it."""
    if not lags:
        return values
    running = np.cumsum(np.pad(values, ((0, 0), (lags + 1, lags))), axis=1)
    return running[:, lags + 1 :] - running[:, : -lags - 1]


def resample_groups(
    dependence: Dependence, environments: Ints, rng: np.random.Generator
) -> tuple[Ints, Dependence]:
    """A bootstrap sample of whole clusters or stretches of time: its rows, and their dependence.

    Each is replaced by one that begins and ends in the same environments. The rows come grouped by
    environment, and an environment that would be left with none keeps its own.
    """
    blocks = dependence.stretches
    by_block, sizes = np.argsort(blocks, kind="stable"), np.bincount(blocks)
    starts = np.cumsum(sizes) - sizes
    first, last = environments[by_block[starts]], environments[by_block[starts + sizes - 1]]
    kinds = first * (last.max() + 1) + last
    _, strata, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    by_stratum, ends = np.argsort(strata, kind="stable"), np.cumsum(counts)
    drawn = by_stratum[ends[strata] - 1 - rng.integers(counts[strata])]
    copies = np.repeat(np.arange(len(drawn)), sizes[drawn])
    within = np.arange(len(copies)) - (np.cumsum(sizes[drawn]) - sizes[drawn])[copies]
    rows = by_block[starts[drawn][copies] + within]
    lost = np.flatnonzero(~np.isin(environments, environments[rows]))
    rows, copies = np.append(rows, lost), np.append(copies, blocks[lost])
    order = np.argsort(environments[rows], kind="stable")
    return rows[order], Dependence(copies[order], len(drawn), 0, dependence.absorbed)
