"""Missing values: finding them, the rows that have none, and drawing what is missing."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import Absorber
from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.columns import Column, MissingValuesError, missing_entries
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem
from invcausal._data.tables import Table

EVERY_CELL = "The shift model uses every observed cell."
COMPLETE_ROWS = "Only those are used, which assumes that the gaps do not follow an outcome."
EVERY_CELL_AND_ROWS = f"{EVERY_CELL} The tests use the complete rows."
DRAWN = "For the fit, each gap is drawn given the rest of its row."


def find_gaps(table: Table) -> Bools:
    """The missing entries, as (columns, rows). Infinity is no gap."""
    return np.array([missing_entries(c) for c in table.columns], bool).reshape(-1, table.rows)


def described_rows(tables: Tables, roles: tuple[str, ...]) -> tuple[Bools, list[str]]:
    """The rows with no gap in these arguments, and a note on any others."""
    lacking = {role: find_gaps(tables[role]).any(axis=0) for role in roles if role in tables}
    kept = ~np.any([np.zeros(tables["X"].rows, bool), *lacking.values()], axis=0)
    if kept.all():
        return kept, []
    which = listing([role for role, rows in lacking.items() if rows.any()], quote=False)
    if not kept.any():
        raise MissingValuesError(f"Every row has a missing value in {which}.")
    return kept, [f"Left out for a missing value in {which}: {count(int((~kept).sum()), 'row')}."]


def carried_forward(table: Table, gaps: Bools) -> Table:
    """With the entry before each gap in it, so that the table can be read, and is still sorted if
    it was. An empty column becomes a constant."""
    columns = []
    for column, missing in zip(table.columns, gaps, strict=True):
        if missing.all():
            column = Column(column.name, np.zeros(table.rows))
        elif missing.any():
            last, seen = (np.cumsum(~missing) - 1).clip(0), column.take(~missing)
            if seen.codes is None:
                column = seen._replace(entries=seen.entries[last])
            else:
                column = seen._replace(codes=seen.codes[last])
        columns.append(column)
    return table._replace(columns=columns)


def with_placeholders(data: Problem, gaps: Bools) -> Problem:
    """Mark the gaps, and spread the values that each environment does have evenly over them.

    So a column's quantiles stay those of its observed cells.
    """
    rng, values = np.random.default_rng(0), data.values.copy()
    for j in np.flatnonzero(gaps.any(axis=1)).tolist():
        block = values[data.span(j)]
        ranked = np.lexsort(block)
        ranked = ranked[~gaps[j, ranked]]
        codes = data.codes[ranked]
        groups = np.split(
            ranked[np.argsort(codes, kind="stable")],
            np.cumsum(np.bincount(codes, minlength=len(data.sizes)))[:-1],
        )
        for (_, rows), observed in zip(data.blocks(data.rows), groups, strict=True):
            if len(empty := rows.start + np.flatnonzero(gaps[j, rows])):
                donors = observed if len(observed) else ranked
                shares = (rng.permutation(len(empty)) + 0.5) / len(empty)
                block[:, empty] = block[:, donors[(shares * len(donors)).astype(np.int64)]]
    return replace(data, values=values, gaps=gaps)


def describe_gaps(data: Problem) -> str:
    """How many there are, and where."""
    assert data.gaps is not None
    return (
        f"The data have {count(int(data.gaps.sum()), 'missing value')}, in "
        f"{listing(names_of(data, np.flatnonzero(data.gaps.any(axis=1))))}; "
        f"{int((~data.gaps.any(axis=0)).sum()):,} of {count(data.rows, 'row')} are complete."
    )


def names_of(data: Problem, variables: Ints) -> list[Hashable]:
    """Names for rows of `gaps`, whose last is the outcome's."""
    return [(*data.names, data.target)[j] for j in variables]


def complete_rows(data: Problem) -> Problem:
    """The rows with no gap, in the environments that have any."""
    if data.gaps is None:
        return data
    rows = np.flatnonzero(~data.gaps.any(axis=0))
    present = np.unique(data.codes[rows]).tolist()
    if len(present) < min(len(data.sizes), 2) or len(rows) <= len(data.values) + len(present):
        raise MissingValuesError(
            f"Too few rows are complete: {len(rows):,} of {data.rows:,}, in "
            f"{count(len(present), 'environment')}. {advise_on_gaps(data)}".strip()
        )
    data = data.keep_environments(present)
    if data.gaps is None:
        return data
    return data.take(np.flatnonzero(~data.gaps.any(axis=0)))


def advise_on_gaps(data: Problem) -> str:
    """The columns to drop so that most rows of each environment are complete, if they are not."""
    assert data.gaps is not None
    gaps, dropped = data.gaps[:-1], []
    shares = np.add.reduceat(gaps, data.edges[:-1], axis=1) / data.sizes
    counts = gaps.sum(axis=0)
    while (lost := np.add.reduceat(counts > 0, data.edges[:-1]) / data.sizes).max() > 0.5:
        dropped.append(worst := int(shares[:, lost.argmax()].argmax()))
        counts -= gaps[worst]
        shares[worst] = 0
    if not dropped:
        return ""
    left = int(((counts == 0) & ~data.gaps[-1]).sum())
    return f"Drop {listing(data.named(dropped), 30)} to have {count(left, 'complete row')}."


# --------------------------------------------------------------------------------------------------
# Drawing each gap given the rest of its row, and how much of the table that leaves unknown.
#
# Each environment has its own normal law, fitted to the observed cells by expectation and
# maximisation (Dempster, Laird and Rubin 1977). One law for all would carry each environment's
# changes into the others. The fit is right if gaps follow only what is observed.
# --------------------------------------------------------------------------------------------------

_MOST_STEPS, _TOLERANCE = 50, 1e-3  # a step ends the fit if no cell moves so many deviations
_RIDGE = 1e-8
_BATCH_CELLS = 4_000_000


class Imputed(NamedTuple):
    """A table with a draw in each gap. Its `gaps` still say where."""

    data: Problem
    information: Floats  # by environment: what a row is worth, as a share of a complete one


class _Laws(NamedTuple):
    """A normal law for each environment, in standard units."""

    levels: Floats  # (columns, rows): the environment's mean, and the effects of the controls
    covariances: Floats  # (environments, columns, columns)


class _Batch(NamedTuple):
    """Rows with equally many gaps. Those of one pattern share an inverse."""

    cells: tuple[Ints, Ints]  # the gaps' columns as (rows, gaps), and their rows
    patterns: Ints  # the distinct ones: an environment, and then the columns
    which: Ints  # each row's pattern


def impute(data: Problem) -> Imputed:
    """The same table gives the same draws, in whatever order its rows are."""
    if data.gaps is None:
        return Imputed(data, np.ones(len(data.sizes)))
    missing = data.gaps_by_column()
    values = np.where(missing, np.nan, data.values)
    values[missing.all(axis=1)] = 0
    missing = np.isnan(values)
    center = np.nanmedian(values, axis=1, keepdims=True)
    extent = np.nanmax(np.abs(values - center), axis=1, keepdims=True)
    unit = extent * np.nanstd((values - center) / (extent + 1e-300), axis=1, keepdims=True)
    values = np.nan_to_num((values - center) / (unit + 1e-300))

    batches = list(_by_number_of_gaps(data, missing))
    laws, values, unknown = _fit_laws(data, values, missing, batches)
    precisions = np.asarray(np.linalg.inv(laws.covariances), float)
    noise = _noise(data, values - laws.levels, precisions)
    values = _given_observed(data, values, missing, batches, laws.levels, precisions, noise)[0]
    completed = np.where(missing, values * unit + center, data.values)
    for j in np.flatnonzero(data.gaps.any(axis=1) & ~data.gaps.all(axis=1)).tolist():
        if _is_discrete(data, j):
            span, gaps = data.span(j), data.gaps[j]
            predicted = _conditional_means(data, values, laws.levels, precisions, span)
            donors = _matched_donors(data, predicted + _RIDGE * np.tanh(noise[span]), gaps)
            for table in (values, completed):
                table[span][:, gaps] = table[span][:, donors]
    return Imputed(replace(data, values=completed), _information(data, missing, laws, unknown))


def _fit_laws(
    data: Problem, values: Floats, missing: Bools, batches: list[_Batch]
) -> tuple[_Laws, Floats, Floats]:
    """The laws, the table with each gap's expectation, and the gaps' summed covariances.

    One covariance is fitted first. It stands in wherever an environment shows too little.
    """
    starts, sizes, columns = data.edges[:-1], data.sizes, len(values)
    counts = np.add.reduceat(~missing, starts, axis=1)
    means = np.add.reduceat(values, starts, axis=1) / counts.clip(1)
    values = np.where(missing, means.repeat(sizes, axis=1), values)
    unknown = np.eye(columns) * (sizes - counts).T[:, None]
    absorber = None if data.controls is None else Absorber(data.controls, None)
    effects, prior = np.zeros_like(values), (1 + columns**2 / sizes)[:, None, None]
    for shared in (True, False):
        for _ in range(_MOST_STEPS):
            if absorber is not None:
                left = values - means.repeat(sizes, axis=1)
                effects = left - absorber.residuals(left)
            means = np.add.reduceat(values - effects, starts, axis=1) / sizes
            left = values - effects - means.repeat(sizes, axis=1)
            grams = unknown + [
                left[:, rows] @ left[:, rows].T for _, rows in data.blocks(data.rows)
            ]
            if shared:
                pooled = _pooled(grams.sum(axis=0), max(data.rows - len(sizes), 1))
                covariances = np.broadcast_to(pooled, grams.shape)
                precisions = np.broadcast_to(np.linalg.inv(pooled), grams.shape)
                means = _with_fewest_changes(means, counts == 0, precisions[0])
            else:
                covariances = (grams + prior * pooled) / (sizes[:, None, None] - 1 + prior)
                covariances += _RIDGE * np.eye(columns)
                precisions = np.linalg.inv(covariances)
            levels, before = effects + means.repeat(sizes, axis=1), values
            values, unknown = _given_observed(data, values, missing, batches, levels, precisions)
            if (np.abs(values - before).max(axis=1) ** 2 / np.diag(pooled)).max() < _TOLERANCE**2:
                break
    return _Laws(levels, covariances), values, unknown


def _pooled(gram: Floats, freedom: int) -> Floats:
    """The covariance within environments, shrunk to its diagonal if the rows are few for it."""
    shrinkage = min((len(gram) / freedom) ** 4, 1)
    return (gram + np.diag(shrinkage * np.diag(gram))) / freedom + _RIDGE * np.eye(len(gram))


def _with_fewest_changes(means: Floats, unmeasured: Bools, precision: Floats) -> Floats:
    """Move the means that an environment never measured towards those that change least.

    A column changes if its level given all the others is not the usual one. This is one step of
    reweighted least squares on the sum of the absolute changes, which favours few of them.
    """
    given_rest = precision / np.sqrt(np.diag(precision))[:, None]
    changes = given_rest @ means
    changes -= np.median(changes, axis=1, keepdims=True)
    means = means.copy()
    for e in np.flatnonzero(unmeasured.any(axis=0)):
        free, roots = unmeasured[:, e], (np.abs(changes[:, e]) + _TOLERANCE) ** -0.5
        design = given_rest[:, free] * roots[:, None]
        means[free, e] -= np.linalg.lstsq(design, changes[:, e] * roots, rcond=None)[0]
    return means


def _given_observed(
    data: Problem,
    values: Floats,
    missing: Bools,
    batches: list[_Batch],
    levels: Floats,
    precisions: Floats,
    noise: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Each gap's expectation, or with `noise` a draw; and each environment's summed covariances.

    With precision P, a row's gaps m have the covariance inv(P[m, m]). Their mean is their level,
    less that times P[m, o] @ (x - level)[o] over the observed cells o.
    """
    left = np.where(missing, 0, values - levels)
    pull = np.hstack([precisions[e] @ left[:, rows] for e, rows in data.blocks(data.rows)])
    pull = pull if noise is None else pull + noise
    filled, unknown = values.copy(), np.zeros(precisions.size)
    for cells, patterns, which in batches:
        places = patterns[:, :1, None], patterns[:, 1:, None], patterns[:, None, 1:]
        flat = np.ravel_multi_index(places, precisions.shape)
        covariances = np.linalg.inv(precisions.take(flat))
        filled[cells] = levels[cells] - np.vecdot(covariances[which], pull[cells][:, None])
        covariances *= np.bincount(which)[:, None, None]
        unknown += np.bincount(flat.ravel(), covariances.ravel(), precisions.size)
    return filled, unknown.reshape(precisions.shape)


def _by_number_of_gaps(data: Problem, missing: Bools) -> Iterator[_Batch]:
    """The rows with gaps, in batches of a bounded size."""
    numbers = missing.sum(axis=0)
    for number in np.unique(numbers[numbers > 0]).tolist():
        alike = np.flatnonzero(numbers == number)
        parts = min(len(alike) * number**2 // _BATCH_CELLS + 1, len(alike))
        for rows in np.array_split(alike, parts):
            columns = np.nonzero(missing[:, rows].T)[1].reshape(-1, number)
            keys = np.column_stack([data.codes[rows], columns])
            distinct, which = np.unique(keys, axis=0, return_inverse=True)
            yield _Batch((columns, rows[:, None]), distinct, which.ravel())


def _noise(data: Problem, left: Floats, precisions: Floats) -> Floats:
    """Normal noise whose covariance is the precision. Rows and columns get theirs by their
    contents, and not by their places."""
    rows = np.lexsort([(left**2).sum(axis=0).round(6), data.codes]).argsort()
    columns = np.abs(left).mean(axis=1).round(6).argsort(kind="stable").argsort()
    noise = np.random.default_rng(0).normal(size=left.shape)[np.ix_(columns, rows)]
    spreads, axes = np.linalg.eigh(precisions)
    roots = axes * np.sqrt(spreads.clip(0))[:, None] @ axes.swapaxes(1, 2)
    return np.hstack([roots[e] @ noise[:, block] for e, block in data.blocks(data.rows)])


def _is_discrete(data: Problem, j: int) -> bool:
    """Whether a value between those that were observed would stand for nothing."""
    assert data.gaps is not None
    coded = j == len(data.names) and (data.outcome.levels or data.outcome.survival is not None)
    return bool(coded) or len(np.unique(data.values[data.span(j)][:, ~data.gaps[j]])) <= 2


def _conditional_means(
    data: Problem, values: Floats, levels: Floats, precisions: Floats, span: slice
) -> Floats:
    """The expectation of these columns in each row, given all the others."""
    left = values - levels
    left[span] = 0
    slopes = np.linalg.solve(precisions[:, span, span], precisions[:, span])
    adjustments = [slopes[e] @ left[:, rows] for e, rows in data.blocks(data.rows)]
    return levels[span] - np.hstack(adjustments)


def _matched_donors(data: Problem, predicted: Floats, gaps: Bools) -> Ints:
    """For each gap, the observed row that was predicted most like it (predictive mean matching).

    It is in the same environment, if that has any.
    """
    from scipy.spatial import KDTree

    codes, seen, empty = data.codes, np.flatnonzero(~gaps), np.flatnonzero(gaps)
    apart = np.vstack([predicted, codes * (1 + len(predicted) * np.ptp(predicted))]).T
    donors = KDTree(apart[seen]).query(apart[empty])[1]
    if (alone := codes[seen[donors]] != codes[empty]).any():
        donors[alone] = KDTree(predicted.T[seen]).query(predicted.T[empty[alone]])[1]
    return seen[donors]


def _information(data: Problem, missing: Bools, laws: _Laws, unknown: Floats) -> Floats:
    """By environment, how the variance of a complete table's estimates compares with this one's.

    If a share u of a column's residual on the others is unknown, its level has 1 / (1 - u) times
    the variance, and the draws add u (Rubin 1987). A column that an environment never measured
    does not count: it follows the other environments, and so adds no noise of its own. The
    share is the mean over the columns.
    """
    measured = np.logical_or.reduceat(~missing, data.edges[:-1], axis=1).T
    both = measured[:, :, None] & measured[:, None, :]
    precisions = np.linalg.inv(np.where(both, laws.covariances, np.eye(len(missing))))
    shares = ((precisions @ (unknown * both)) * precisions).sum(axis=2)
    shares /= np.diagonal(precisions, axis1=1, axis2=2) * data.sizes[:, None]
    share = shares.mean(axis=1).clip(0, 1)
    return (1 - share) / (1 + share * (1 - share))
