"""Confidence intervals for the pooled fit that allow for noise of any variance.

An estimate is u'X'y for some weights u on the columns. Its variance is the larger of least
squares' and the sandwich's, which is the variance of the sum of (Xu) * r over the rows, with r the
set's residual. That is HC1, or its form for clusters or a series.
"""

from functools import cached_property

import numpy as np

from invcausal._budget import CALL_WORK, pass_work, product_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.gram import whitening
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.least_squares import ALIASED, fit_sets, most_columns
from invcausal._models.effects import list_effects
from invcausal._models.fourth_moments import count_pairs, pair_products
from invcausal._models.protocol import lacking

_BLOCK_ROWS = 2048
_BLOCK_CELLS = 1 << 19
_MOST_CELLS = 20_000_000


class PooledSandwiches:
    """The intervals of one problem's effects, in any of its sets."""

    def __init__(self, data: Problem, moments: Moments) -> None:
        self._data, self._moments, self._effects = data, moments, list_effects(data, moments)
        self._gram, self._freedom = moments.grams[POOLED], moments.freedom[:1]

    def work(self, sets: Ints) -> float:
        """Of `intervals`."""
        return min(self._work_by_rows(sets), self._work_by_moments(sets))

    def intervals(self, sets: Ints, reaches: Floats) -> Floats:
        """The lowest and highest end of each effect's intervals, with `reaches` as in `Model`."""
        by_moments = self._work_by_moments(sets) < self._work_by_rows(sets)
        sandwiches = self._from_moments if by_moments else self._from_rows
        contrasts, columns = self._effects.contrasts, len(self._gram)
        # Regressing a contrast on a set, as if it were one more column, gives its u.
        bordered = np.block([[self._gram, contrasts.T], [contrasts, np.eye(len(contrasts))]])
        targets, length = range(columns - 1, len(bordered)), _BLOCK_CELLS // len(bordered) ** 2 + 1
        low, high = np.full(len(contrasts), np.inf), np.full(len(contrasts), -np.inf)
        for block in (sets[start : start + length] for start in range(0, len(sets), length)):
            fitted = fit_sets(bordered[None], self._freedom, self._data.starts, block, targets)
            residual, u = fitted.weights[0, 0, :, :columns], -fitted.weights[0, 1:, :, :columns]
            rss = np.maximum(np.einsum("si,si->s", residual @ self._gram, residual), 1e-300)
            assumed = (u @ contrasts[:, :, None])[..., 0] * rss
            variances = np.maximum(assumed, self._correction * sandwiches(residual, u))
            variances[self._aliased(block, u)] = np.inf
            reach = np.where(variances > 0, reaches[fitted.ranks[0].astype(np.int64)], 0)
            estimates, half = -contrasts @ residual.T, np.sqrt(reach * variances.clip(0))
            low = np.minimum(low, (estimates - half).min(axis=1))
            high = np.maximum(high, (estimates + half).max(axis=1))
        return np.column_stack([low, high]) * self._effects.units[:, None]

    def most_noise(self, smallest: Bools, largest: Bools) -> float:
        """An RSS with which least squares' variances exceed the sandwiches of all sets between.

        Take u so that Xu has unit length. With the smallest set's residual, the sandwich is at most
        the top eigenvalue of its meat. Another set's residual differs from that by a vector in the
        largest set's span, whose squared length is at most the fall in RSS between the two. No row
        has more than its leverage's share of that. By Minkowski's inequality the two roots add up.
        """
        data, moments, chosen = self._data, self._moments, np.flatnonzero(largest)
        columns, residual = data.columns(chosen), self._residual(smallest)
        whitener = whitening(self._gram[np.ix_(columns, columns)])
        white = whitener.T @ moments.standardise(data, columns) * self._roots
        sums = independent_sums(data.dependence, white * residual)
        peak = np.linalg.eigvalsh(sums @ sums.T).max(initial=0)
        moved = np.einsum("ji,ji->i", white, white).max() * np.sum((white @ residual) ** 2)
        if data.dependence is not None:  # at worst, all the rows that hang together are alike
            moved *= data.dependence.span / (1 - data.dependence.absorbed)
        return float(self._correction * (np.sqrt(peak) + np.sqrt(moved)) ** 2)

    def most_inflation(self, smallest: Bools, largest: Bools) -> float:
        """How many times the sandwich of a set between these may exceed least squares' variance."""
        least_rss = np.sum(self._residual(largest) ** 2) + 1e-300
        return max(self.most_noise(smallest, largest) / least_rss, 1.0)

    def _residual(self, member: Bools) -> Floats:
        return self._moments.residuals(self._data, np.flatnonzero(member)) * self._roots

    def _aliased(self, sets: Ints, u: Floats) -> Bools:
        """By effect and set: whether u fails to give the contrast, on some column of the set."""
        held = ~lacking(sets, len(self._data.names) + 1)[:, [*self._data.owners, -1]]
        missed = np.abs(u @ self._gram - self._effects.contrasts[:, None]) > ALIASED
        return (missed & held).any(axis=2)

    def _from_rows(self, residuals: Floats, u: Floats) -> Floats:
        """The sandwiches by effect and set, in a pass through the rows for each set."""
        variances = np.empty(u.shape[:2])
        for s, residual in enumerate(residuals):
            used = np.flatnonzero((residual != 0) | u[:, s].any(axis=0))
            values = self._moments.standardise(self._data, used.tolist()) * self._roots
            sums = independent_sums(self._data.dependence, values * (residual[used] @ values))
            weights = u[:, s, used]
            variances[:, s] = np.einsum("ci,ci->c", weights @ (sums @ sums.T), weights)
        return variances

    def _from_moments(self, residuals: Floats, u: Floats) -> Floats:
        """The same without the rows: a meat is a quadratic form in the residual's weights."""
        to_white, table = self._fourth_moments
        residuals, u, size = residuals @ to_white, (u @ to_white).swapaxes(0, 1), to_white.shape[1]
        meats = (pair_products(residuals.T).T @ table).reshape(-1, size, size)
        return np.einsum("sci,sci->cs", u @ meats, u)

    @cached_property
    def _fourth_moments(self) -> tuple[Floats, Floats]:
        """The map from weights on the columns to weights on whitened ones, in which large terms do
        not cancel. Then the meat that each pair of a residual's weights adds."""
        data, moments, whitener = self._data, self._moments, whitening(self._gram)
        length, size = _BLOCK_ROWS if data.dependence is None else data.rows, whitener.shape[1]
        products = np.zeros((count_pairs(size), count_pairs(size)))
        for rows in (slice(start, start + length) for start in range(0, data.rows, length)):
            values = (data.values[:, rows] - moments.center[:, None]) * moments.scale[:, None]
            pairs = pair_products(whitener.T @ values * self._roots[rows])
            sums = independent_sums(data.dependence, pairs)
            products += sums @ sums.T
        (later, earlier), pair = np.tril_indices(size), np.zeros((size, size), np.int64)
        pair[later, earlier] = pair[earlier, later] = np.arange(len(later))
        table = products[pair[earlier, :, None], pair[later, None, :]]
        table = (table + table.mT) * np.where(earlier == later, 0.5, 1.0)[:, None, None]
        return self._gram @ whitener, table.reshape(len(table), -1)

    @cached_property
    def _roots(self) -> Floats:
        data = self._data
        return np.ones(data.rows) if data.weights is None else np.sqrt(data.weights)

    @cached_property
    def _correction(self) -> float:
        """For the size of the sample: the factor on a sandwich, times the residual df."""
        if (dependence := self._data.dependence) is None:
            return float(self._data.rows)
        # For clusters this is G / (G - 1) * (n - 1), as in Stata and statsmodels.
        kept = 1 - (dependence.lags + 1) / max(dependence.size, dependence.lags + 2)
        return float(self._moments.rows.sum() - 1) / kept

    def _work_by_rows(self, sets: Ints) -> float:
        columns = most_columns(self._data.starts, sets)
        return len(sets) * (CALL_WORK + 2 * pass_work(self._data.rows, columns))

    def _work_by_moments(self, sets: Ints) -> float:
        pairs, rows = count_pairs(len(self._gram)), self._data.rows
        if pairs * max(2 * pairs, 0 if self._data.dependence is None else rows) > _MOST_CELLS:
            return np.inf
        to_take = 0 if "_fourth_moments" in vars(self) else rows * pairs * (pairs + 50)
        return product_work(to_take + 2 * len(sets) * pairs**2)
