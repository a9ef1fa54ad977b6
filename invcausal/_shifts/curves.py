"""Mechanisms that may bend, fitted to the rows.

The search fits straight lines. What a line misses then passes for a change of mechanism, or for an
edge from a sibling that carries the same bend. So each variable is fitted again on curves of its
proposed parents and on products of pairs of them, which for categories are their combinations.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import unit_diagonal
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem, offsets
from invcausal._shifts.evidence import Sorted
from invcausal._shifts.mechanisms import LEAST_DRIFT
from invcausal._shifts.score import Evidence, Findings

_MOST_ROWS = 40_000  # of more, an even sample is fitted
_BLOCK_ROWS = 1024
_MOST_TERMS, _ROWS_A_TERM = 100, 10
_MOST_GRAM_CELLS = 10_000_000  # of the terms, in all blocks
_RIDGE = 1e-4


class Rows(NamedTuple):
    """The standardised rows, with columns and environments in the order of the evidence.

    They lie in blocks of one length, so that one matrix product serves all environments. A block
    belongs to one environment, and is filled up with rows of no weight.
    """

    values: Floats  # (columns, blocks, rows)
    roots: Floats  # of the weights; an environment's sum of those is the rows that it is worth
    owners: Ints  # each block's environment
    firsts: Ints  # each environment's first block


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
    length = min(int(np.sort(taken)[(len(taken) - 1) // 2]), _BLOCK_ROWS)
    firsts = offsets(blocks := -(-taken // length))[:-1]
    owners = np.repeat(np.arange(len(sizes)), blocks)
    places = (np.arange(len(owners)) - firsts[owners])[:, None] * length + np.arange(length)
    real = places < taken[owners, None]
    rows = data.edges[order.environments[owners], None] + places * steps[owners, None] * real
    values = data.values.take(rows, axis=1)[order.columns]
    values -= moments.center[order.columns, None, None]
    units = moments.scale[order.columns] * unit_diagonal(np.diag(order.evidence.overall))[1]
    values *= units[:, None, None]
    weights = real * (1.0 if data.weights is None else data.weights[rows])
    shares = np.minimum(order.evidence.sizes, taken) / np.add.reduceat(weights.sum(axis=1), firsts)
    return Rows(values, np.sqrt(weights * shares[owners, None]), owners, firsts)


def fit_curves(
    evidence: Evidence, rows: Rows, found: Findings, direct: Bools, likely: Bools, proposed: Bools
) -> Curves:
    """Weigh the `proposed` edges. They include the `direct` ones, whose lines gave `found`."""
    size, starts, real = len(direct), evidence.starts, rows.roots > 0
    straight, bent, beside_all = np.zeros((3, size, size))
    bend, noises = np.zeros(size), np.empty((size, np.count_nonzero(real)))
    owners = np.repeat(np.arange(size), np.diff(starts))
    # A change that no move of the parents explains may have cut the variable off from them.
    acted_on = found.changed * (1 - np.nan_to_num(found.parents_moved))
    trust = (evidence.counted * (1 - 0.9 * acted_on) + 1e-6)[starts[owners]]
    # By the parents (narrow or wide), the kind (level or log variance), value or error, and column.
    compared = np.empty((2, 2, 2, *trust.shape))
    for j in range(size):
        pool, columns = np.flatnonzero(proposed[:, j]), np.flatnonzero(proposed[owners, j])
        targets = slice(starts[j], starts[j + 1])
        terms, uses = _terms(evidence, rows, columns, owners[columns, None] == pool)
        table = np.concatenate([*terms, rows.values[targets]])
        fit = _Regression(evidence, rows, table, trust[starts[j]], found.deviations[targets] ** 2)
        lines = np.arange(len(uses)) < len(columns)
        indirect, unlikely = ~direct[pool, j], ~(direct | likely)[pool, j]
        narrow, wide = ~(uses @ indirect), ~(uses @ unlikely)

        fit.reweight(wide)
        gains = [fit.gain(kept, kept & lines) for kept in (narrow, wide)]
        bend[j] = max(*gains, 0) / fit.freedom / fit.targets
        compared[..., targets, :], residuals = fit.compare_environments(narrow)
        noises[j] = residuals[real]
        if (wide != narrow).any():
            compared[1, ..., targets, :] = fit.compare_environments(wide)[0]
        for cause, its_terms in zip(pool, uses.T, strict=True):
            kept = ~(uses @ (indirect & (pool != cause)))
            straight[cause, j] = fit.gain(kept & lines, kept & lines & ~its_terms)
            bent[cause, j] = fit.gain(kept, kept & ~its_terms)
            kept = ~(uses @ (unlikely & (pool != cause)))
            beside_all[cause, j] = fit.gain(kept, kept & ~its_terms)
    # A change must show whichever parents are right.
    levels, spreads = _against_the_rest(compared[:, :, 0], compared[:, :, 1], trust, starts).min(0)
    has_spread = evidence.has_spread[starts[:-1], None]
    spreads, noises = spreads * has_spread, noises * has_spread
    return Curves(straight.clip(0), bent.clip(0), beside_all.clip(0), bend, levels, spreads, noises)


def _terms(
    evidence: Evidence, rows: Rows, columns: Ints, members: Bools
) -> tuple[list[Floats], Bools]:
    """The lines, then curves and products as far as there is room; and the members that each uses.

    Curves and products are of bounded functions, so that no far row has much leverage.
    """
    lines, quantity = rows.values[columns], evidence.has_spread[columns]
    terms, uses = [lines], [members]
    most = min(_MOST_TERMS, (_MOST_GRAM_CELLS / len(rows.owners)) ** 0.5)
    room = min(most, evidence.sizes.sum() / _ROWS_A_TERM) - len(columns)
    bounded = lines / np.sqrt(1 + lines * lines)
    if (room := room - 3 * quantity.sum()) >= 0:
        first = bounded[quantity]
        second = first * first
        terms += [first, second, second * first]
        uses += [members[quantity]] * 3
    one, other = np.nonzero(~(members @ members.T) & (columns[:, None] < columns))
    if len(one) <= room:
        terms.append(bounded[one] * bounded[other])
        uses.append(members[one] | members[other])
    return terms, np.concatenate(uses)


class _Regression:
    """One variable's columns on subsets of some terms, by weighted least squares.

    Each environment has a level and a spread of its own. `table` has the terms, and then the
    variable's columns, whose `variances` in each environment give the first weights.
    """

    def __init__(
        self, evidence: Evidence, rows: Rows, table: Floats, trust: Floats, variances: Floats
    ) -> None:
        self.rows, self.table, self.trust = rows, table, trust
        self.targets, self.terms = len(variances), len(table) - len(variances)
        weighted = np.empty((len(table) + 1, *rows.roots.shape))
        weighted[-1] = rows.roots
        np.multiply(table, rows.roots, out=weighted[:-1])
        blocks = weighted.swapaxes(0, 1)
        products = blocks @ blocks.mT
        for block in np.flatnonzero(np.diff(rows.owners) == 0)[::-1].tolist():
            products[block] += products[block + 1]
        products = products[rows.firsts] if len(rows.firsts) < len(products) else products
        self.sizes, sums = products[:, -1, -1], products[:, -1, :-1]
        self.means = sums.T / self.sizes
        self.grams = products[:, :-1, :-1] - sums[:, None] * self.means.T[..., None]
        self.level_sizes = self.sizes * evidence.level_sizes / evidence.sizes
        self.freedom = max(float(trust @ (self.sizes - 1)), 1.0)
        self._weigh(variances)

    def reweight(self, kept: Bools) -> None:
        """By the environments' variances under these terms."""
        self._weigh(self._variances(self._solve(kept)[0]))

    def gain(self, larger: Bools, smaller: Bools) -> float:
        """The chi-squared of the further terms, less its degrees of freedom."""
        ratios = self._solve(smaller)[1] / self._solve(larger)[1]
        size = np.count_nonzero(larger)
        further = size - np.count_nonzero(smaller)
        return sum(max(self.freedom - size, 1) * (ratio - 1) - further for ratio in ratios.tolist())

    def compare_environments(self, kept: Bools) -> tuple[Floats, Floats]:
        """Each one's level and log variance, with their errors; and the standardised residuals."""
        (contrast, rss), rows = self._solve(kept), self.rows
        levels, variances = contrast @ self.means, self._variances(contrast)
        usual = self.trust * self.sizes / (self.trust @ self.sizes)
        # A level is the less sure, the further its terms lie from those of the usual environment.
        terms = np.flatnonzero(kept)
        apart = self.means[terms] - self.means[terms] @ usual[:, None]
        leverages = (apart * np.linalg.solve(self.gram[terms][:, terms], apart)).sum(axis=0)
        errors = np.maximum(variances, _middle(variances)) * (1 / self.level_sizes + LEAST_DRIFT**2)
        errors += rss[:, None] / self.freedom * leverages

        residuals = (contrast @ self.table.reshape(len(self.table), -1)).reshape(
            -1, *rows.roots.shape
        )
        residuals -= levels[:, rows.owners, None]
        residuals /= np.sqrt(variances)[:, rows.owners, None]
        squares = residuals * residuals * rows.roots
        fourth = np.add.reduceat(np.vecdot(squares, squares), rows.firsts, axis=1)
        spread_errors = (np.maximum(_middle(fourth / self.sizes), 3) - 1) / self.sizes
        compared = [[levels, errors], [np.log(variances), spread_errors + LEAST_DRIFT**2]]
        return np.array(compared), residuals[0]

    def _weigh(self, variances: Floats) -> None:
        typical = (
            _middle(variances) + 0.1 * variances.sum(axis=1)[:, None] / len(self.sizes) + 1e-12
        )
        weights = self.trust / ((variances / typical).sum(axis=0) / self.targets + 0.1)
        self.gram = (weights @ self.grams.reshape(len(weights), -1)).reshape(self.grams.shape[1:])
        self.gram.flat[:: len(self.gram) + 1] += _RIDGE * self.gram.diagonal() + 1e-9
        self._solved = dict[bytes, tuple[Floats, Floats]]()

    def _solve(self, kept: Bools) -> tuple[Floats, Floats]:
        """The weights on the table that give each column's residual on these terms, and its RSS."""
        if (key := kept.tobytes()) not in self._solved:
            (terms,), contrast = kept.nonzero(), np.eye(self.targets, len(self.gram), self.terms)
            if len(terms):
                rows = self.gram[terms]
                contrast[:, terms] = -np.linalg.solve(rows[:, terms], rows[:, self.terms :]).T
            rss = np.vecdot(contrast, self.gram[self.terms :])
            self._solved[key] = contrast, np.maximum(rss, 1e-9)
        return self._solved[key]

    def _variances(self, contrast: Floats) -> Floats:
        """One row's worth of the pooled variance steadies a tiny environment's."""
        sums = np.maximum(np.vecdot(contrast @ self.grams, contrast).T, 0)
        return (sums + sums.sum(axis=1, keepdims=True) / self.sizes.sum() + 1e-12) / self.sizes


def _middle(values: Floats) -> Floats:
    """Each row's upper median, as a column."""
    return np.sort(values, axis=1)[:, values.shape[1] // 2, None]


def _against_the_rest(values: Floats, errors: Floats, trust: Floats, starts: Ints) -> Floats:
    """Each environment's distance from a robust mean in standard errors, by variable.

    The last two axes are the columns and the environments.
    """
    weights = precisions = trust**3 / errors
    for _ in range(4):
        centre = np.vecdot(weights, values) / weights.sum(axis=-1)
        squares = (values - centre[..., None]) ** 2 / errors
        weights = precisions / (1 + squares / 4) ** 2
    excess = np.add.reduceat(squares, starts[:-1], axis=-2) - np.diff(starts)[:, None] + 1
    return np.sqrt(np.maximum(excess, 0))
