"""Mechanisms that may bend, fitted to the rows.

The search fits straight lines. What a line misses then passes for a change of mechanism, or for an
edge from a sibling that carries the same bend. So each variable is fitted again on curves of its
proposed parents and on products of pairs of them, which for categories are their combinations.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import Moments, unit_diagonal
from invcausal._data.problem import Problem, offsets
from invcausal._shifts.evidence import Sorted
from invcausal._shifts.mechanisms import LEAST_DRIFT
from invcausal._shifts.score import Evidence, Findings

_MOST_ROWS = 40_000  # of more, an even sample is fitted
_MOST_TERMS, _ROWS_A_TERM = 100, 10
_RIDGE = 1e-4


class Rows(NamedTuple):
    """The standardised rows, with columns and environments in the order of the evidence."""

    values: Floats  # (columns, rows)
    edges: Ints  # environment e owns rows edges[e]:edges[e + 1]
    weights: Floats  # an environment's sum of them is the independent rows that it is worth

    def sums(self, values: Floats) -> Floats:
        """Each environment's weighted sum."""
        return np.add.reduceat(values * self.weights, self.edges[:-1], axis=-1)

    def spread(self, values: Floats) -> Floats:
        """From a value for each environment to one for each row."""
        return values.repeat(np.diff(self.edges), axis=-1)


class Curves(NamedTuple):
    """What the bent mechanisms say. A gain is a chi-squared less its degrees of freedom."""

    # The gain of each proposed edge, by (cause, effect).
    straight: Floats  # as a line, beside the direct causes
    bent: Floats  # with curves and products, beside the same
    beside_all: Floats  # likewise, beside every likely parent, direct or not
    bend: Floats  # by variable: the gain from bending, for each row
    levels: Floats  # (variables, environments): the z of the level, against the common one
    spreads: Floats  # likewise, of the log variance
    noises: Floats  # (variables, rows): the residuals, with a unit variance in each environment


def arrange_rows(data: Problem, moments: Moments, order: Sorted) -> Rows:
    """A small environment keeps all its rows."""
    sizes = data.sizes[order.environments]
    steps = np.minimum(data.rows // _MOST_ROWS, sizes // 100) + 1
    taken = -(-sizes // steps)
    edges = offsets(taken)
    places = np.arange(edges[-1]) - edges[:-1].repeat(taken)
    rows = data.edges[order.environments].repeat(taken) + places * steps.repeat(taken)
    values = data.values.take(rows, axis=1)[order.columns]
    values -= moments.center[order.columns, None]
    values *= moments.scale[order.columns, None]
    values *= unit_diagonal(np.diag(order.evidence.overall))[1][:, None]
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    shares = np.minimum(order.evidence.sizes, taken) / np.add.reduceat(weights, edges[:-1])
    return Rows(values, edges, weights * shares.repeat(taken))


def fit_curves(
    evidence: Evidence, rows: Rows, found: Findings, direct: Bools, likely: Bools, proposed: Bools
) -> Curves:
    """Weigh the `proposed` edges. They include the `direct` ones, whose lines gave `found`."""
    size, environments = len(direct), len(evidence.sizes)
    straight, bent, beside_all = np.zeros((3, size, size))
    bend, (levels, spreads) = np.zeros(size), np.zeros((2, size, environments))
    noises = np.zeros((size, len(rows.weights)))
    owners = np.repeat(np.arange(size), np.diff(evidence.starts))
    for j in range(size):
        pool, columns = np.flatnonzero(proposed[:, j]), np.flatnonzero(proposed[owners, j])
        terms, uses = _terms(evidence, rows, columns, owners[columns, None] == pool)
        fit = _Regression(evidence, rows, found, terms, np.flatnonzero(owners == j))
        lines = np.arange(len(terms)) < len(columns)
        indirect, unlikely = ~direct[pool, j], ~(direct | likely)[pool, j]
        narrow, wide = (~(uses @ others) for others in (indirect, unlikely))

        fit.reweight(wide)
        gains = [fit.gain(kept, kept & lines) for kept in (narrow, wide)]
        bend[j] = max(*gains, 0) / fit.freedom / len(fit.targets)
        levels[j], spreads[j], noises[j] = fit.compare_environments(narrow)
        if (wide != narrow).any():  # a change must show whichever parents are right
            changes = fit.compare_environments(wide)[:2]
            levels[j], spreads[j] = np.minimum(changes, (levels[j], spreads[j]))
        for cause, its_terms in zip(pool, uses.T, strict=True):
            kept = ~(uses @ (indirect & (pool != cause)))
            straight[cause, j] = fit.gain(kept & lines, kept & lines & ~its_terms)
            bent[cause, j] = fit.gain(kept, kept & ~its_terms)
            kept = ~(uses @ (unlikely & (pool != cause)))
            beside_all[cause, j] = fit.gain(kept, kept & ~its_terms)
    return Curves(straight.clip(0), bent.clip(0), beside_all.clip(0), bend, levels, spreads, noises)


def _terms(evidence: Evidence, rows: Rows, columns: Ints, members: Bools) -> tuple[Floats, Bools]:
    """The lines, then curves and products as far as there is room; and the members that each uses.

    Curves and products are of bounded functions, so that no far row has much leverage.
    """
    lines, quantity = rows.values[columns], evidence.has_spread[columns]
    terms, uses = [lines], [members]
    room = min(_MOST_TERMS, evidence.sizes.sum() / _ROWS_A_TERM) - len(columns)
    bounded = lines / np.sqrt(1 + lines * lines)
    if (room := room - 3 * quantity.sum()) >= 0:
        first = bounded[quantity]
        second = first * first
        terms += [first, second, second * first]
        uses += [members[quantity]] * 3
    one, other = np.nonzero(np.triu(~(members @ members.T)))
    if len(one) <= room:
        terms.append(bounded[one] * bounded[other])
        uses.append(members[one] | members[other])
    return np.vstack(terms), np.vstack(uses)


class _Regression:
    """One variable's columns on subsets of some terms, by weighted least squares.

    Each environment has a level and a spread of its own.
    """

    def __init__(
        self, evidence: Evidence, rows: Rows, found: Findings, terms: Floats, targets: Ints
    ) -> None:
        self.rows, self.targets, self.terms = rows, targets, len(terms)
        self.has_spread = evidence.has_spread[targets[0]]
        self.sizes = np.add.reduceat(rows.weights, rows.edges[:-1])
        self.level_sizes = self.sizes * evidence.level_sizes / evidence.sizes
        self.table = np.vstack([terms, rows.values[targets]])
        self.means = rows.sums(self.table) / self.sizes
        self.table -= rows.spread(self.means)
        # A change that no move of the parents explains may have cut the variable off from them.
        first = targets[0]
        acted_on = found.changed[first] * (1 - np.nan_to_num(found.parents_moved[first]))
        self.trust = evidence.counted[first] * (1 - 0.9 * acted_on) + 1e-6
        self.freedom = max(self.trust @ (self.sizes - 1), 1.0)
        self._weigh(found.deviations[targets] ** 2)

    def reweight(self, kept: Bools) -> None:
        """By the environments' variances under these terms."""
        self._weigh(self._variances((self._contrast(kept) @ self.table) ** 2))

    def gain(self, larger: Bools, smaller: Bools) -> float:
        """The chi-squared of the further terms, less its degrees of freedom."""
        ratios = self._solve(smaller)[1] / self._solve(larger)[1]
        size = np.count_nonzero(larger)
        further = size - np.count_nonzero(smaller)
        return float((max(self.freedom - size, 1) * (ratios - 1) - further).sum())

    def compare_environments(self, kept: Bools) -> tuple[Floats, Floats, Floats]:
        """The z of each one's level and of its log variance; and the standardised residuals."""
        contrast = self._contrast(kept)
        residuals = contrast @ self.table
        squares = residuals * residuals
        variances = self._variances(squares)
        usual = self.trust * self.sizes / (self.trust @ self.sizes)
        # A level is the less sure, the further its terms lie from those of the usual environment.
        terms = np.flatnonzero(kept)
        apart = self.means[terms] - self.means[terms] @ usual[:, None]
        leverages = (apart * np.linalg.solve(self.gram[terms][:, terms], apart)).sum(axis=0)
        noise = np.maximum(variances, _middle(variances))
        errors = noise * (1 / self.level_sizes + LEAST_DRIFT**2)
        errors += np.outer(self._solve(kept)[1] / self.freedom, leverages)
        levels = _against_the_rest(contrast @ self.means, errors, self.trust)
        if not self.has_spread:
            return levels, 0 * levels, 0 * residuals[0]
        kurtosis = _middle(self.rows.sums(squares * squares) / self.sizes / variances**2).clip(3)
        errors = (kurtosis - 1) / self.sizes + LEAST_DRIFT**2
        spreads = _against_the_rest(np.log(variances), errors, self.trust)
        return levels, spreads, residuals[0] / self.rows.spread(np.sqrt(variances[0]))

    def _weigh(self, variances: Floats) -> None:
        typical = _middle(variances) + 0.1 * variances.mean(axis=1, keepdims=True) + 1e-12
        weights = self.trust / ((variances / typical).mean(axis=0) + 0.1)
        scaled = self.table * np.sqrt(self.rows.weights * self.rows.spread(weights))
        self.gram = scaled @ scaled.T
        self.gram.flat[:: len(self.gram) + 1] += _RIDGE * np.diag(self.gram) + 1e-9
        self._solved = dict[bytes, tuple[Floats, Floats]]()

    def _solve(self, kept: Bools) -> tuple[Floats, Floats]:
        """The slopes on these terms, and each column's residual sum of squares."""
        if (key := kept.tobytes()) not in self._solved:
            terms = np.flatnonzero(kept)
            rows = self.gram[terms]
            slopes = np.linalg.solve(rows[:, terms], rows[:, self.terms :])
            left = self.gram.diagonal()[self.terms :] - (slopes * rows[:, self.terms :]).sum(axis=0)
            self._solved[key] = slopes, np.maximum(left, 1e-9)
        return self._solved[key]

    def _contrast(self, kept: Bools) -> Floats:
        """The weights on the table's columns that give the residuals."""
        contrast = np.eye(len(self.targets), len(self.table), self.terms)
        contrast[:, : self.terms][:, kept] = -self._solve(kept)[0].T
        return contrast

    def _variances(self, squares: Floats) -> Floats:
        """One row's worth of the pooled variance steadies a tiny environment's."""
        sums = self.rows.sums(squares)
        return (sums + sums.sum(axis=1, keepdims=True) / self.sizes.sum() + 1e-12) / self.sizes


def _middle(values: Floats) -> Floats:
    """Each row's upper median, as a column."""
    return np.sort(values, axis=1)[:, values.shape[1] // 2, None]


def _against_the_rest(values: Floats, errors: Floats, trust: Floats) -> Floats:
    """Each environment's distance from a robust mean in standard errors, over all columns."""
    weights = precisions = trust**3 / errors
    for _ in range(4):
        centre = (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        squares = (values - centre) ** 2 / errors
        weights = precisions / (1 + squares / 4) ** 2
    return np.sqrt(np.maximum(squares.sum(axis=0) - len(values) + 1, 0))
