"""What the order of the input says of the rows' dependence, if nothing was declared.

Neighbours are alike in a series, and in a panel that is sorted by its units. But so they are in
independent rows that were expanded from counts, or sorted. Each of those leaves its own mark:

- Counts give each distinct row one long run. A series keeps coming back to its values.
- Sorting gives a trend, about which the rows still scatter independently. In a series or a panel,
  neighbours stay alike however closely one looks.
- Sorting gives all environments the same trend. Large clusters give each a pattern of its own.

Columns are centred in each environment first, so a difference between those is never dependence.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.autocorrelation import (
    FEW_PARTS,
    SIGN,
    caution,
    choose_lags,
    evidence_of_dependence,
    tamed,
    threshold,
)
from invcausal._data.columns import Column, encode, numbers_in
from invcausal._data.dependence import Dependence
from invcausal._data.design_effect import find_noise
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem

DETECTED = "Neighbouring rows are dependent."

_CRITICAL_DEVIATE = 4.0  # a normal deviate: beyond it, dependence is plain
_STRETCH = 32  # rows: fewer show nothing, and over so many a trend is as good as a line
_SAMPLE_ROWS = 16384  # a long table is read in full only if a sample shows signs
_ADVICE = "Pass cluster or time to say how they hang together"


def with_detected_dependence(data: Problem, tables: Tables) -> Problem:
    """Take the input's order as time, if neighbours are alike and nothing else explains that."""
    if data.rows < _STRETCH or not len(data.values):
        return data
    if data.rows > 2 * _SAMPLE_ROWS and data.controls is None:
        sample = _sample_of(data)
        if not _alike(sample, np.array(find_noise(sample)), _CRITICAL_DEVIATE - 1).any():
            return data
    noise = np.array(find_noise(data))  # (residuals or targets, series, rows)
    if not (suspect := _alike(data, noise, _CRITICAL_DEVIATE)).any():
        return data

    order = _read_order(data, tables)
    dependent, doubtful = _judge(data, noise, order)
    if dependent.any():
        return _allow_for(data, noise, dependent, order)
    if not doubtful or not (lags := choose_lags(_in_input_order(data, noise[0, suspect]))):
        return data
    note = (
        "Neighbouring rows are alike, but only as in a table that was sorted or expanded from "
        f"counts, so they count as independent. {_ADVICE} if they are not."
    )
    return replace(data, doubted_lags=lags, notes=(*data.notes, note))


def _sample_of(data: Problem) -> Problem:
    """Runs of neighbouring rows, spread evenly over the input."""
    every = data.rows // _SAMPLE_ROWS
    sample = data.take(np.flatnonzero(data.source_rows // (8 * _STRETCH) % every == 0))
    return sample.regrouped(sample.codes)  # without the environments that were missed


def _in_input_order(data: Problem, columns: Floats) -> Floats:
    return tamed(data, columns)[:, _input_order(data)]


def _input_order(data: Problem) -> Ints:
    return np.argsort(data.source_rows, kind="stable")


def _alike(data: Problem, noise: Floats, deviate: float) -> Bools:
    """For each series, whether neighbours are alike in its residuals or in its targets."""
    return _evidence(data, noise).max(axis=0) > threshold(deviate, noise.shape[1])


def _evidence(data: Problem, noise: Floats) -> Floats:
    series = _in_input_order(data, noise.reshape(-1, data.rows))
    return evidence_of_dependence(series).reshape(2, -1)


def _is_stacked(data: Problem) -> bool:
    """Whether each environment is one block of the input."""
    return bool((np.diff(data.source_rows)[np.diff(data.codes) == 0] == 1).all())


class Order(NamedTuple):
    """What the table's own columns show of its order. Rows are as in the problem."""

    pieces: Ints  # by row: a number that changes with the environment, and with a sorted category
    sorted: Bools  # by environment: its rows are in the order of some column
    # The next two are (series, environments).
    telling: Bools  # the order is neither that of counts, nor that of this series itself
    guessed: Bools  # it is so only if the table was also sorted by columns that are not here


def _read_order(data: Problem, tables: Tables) -> Order:
    roles = [role for role in ("X", "y", "controls", "weights") if role in tables]
    ranks = np.array([_ranks(column) for role in roles for column in tables[role].columns])
    ranks, codes = ranks[:, data.source_rows], data.codes
    keys, pieces = _find_keys(data, ranks)
    counted, split = _find_counts(ranks, codes, most_runs=data.rows)
    owners = [len(tables["X"].columns)] if "y" in tables else list(range(len(data.names)))
    inner = np.array([_is_inner_key(data, column) for column in ranks[owners]])
    certain = keys[owners] | (counted & ~split)
    guessed = (inner | counted) & ~certain
    series = slice(None) if "y" in tables else data.owners
    return Order(pieces, keys.max(axis=0), ~(certain | guessed)[series], guessed[series])


def _is_inner_key(data: Problem, ranks: Floats) -> Bools:
    """By environment, whether this column is in order but for a few fresh starts."""
    steps = np.diff(ranks, prepend=0) * (np.diff(data.codes, prepend=-1) == 0)
    fewer, more = np.sort(np.add.reduceat([steps > 0, steps < 0], data.edges[:-1], 1, int), axis=0)
    rare = (2 * fewer < FEW_PARTS) & (_STRETCH * fewer < data.sizes)
    inner = rare & (more > FEW_PARTS * np.maximum(fewer, 1))
    # A category shows it by its runs. So would people's traits, if the environments were mixed.
    if _is_stacked(data):
        inner |= _find_counts(ranks[None], data.codes, most_runs=FEW_PARTS)[0]
    return inner


def _ranks(column: Column) -> Floats:
    """Numbers that sort as the column does."""
    numbers = numbers_in(column, "X", "")
    return (encode(column, "X").codes if numbers is None else numbers).astype(float)


def _find_keys(data: Problem, ranks: Floats) -> tuple[Bools, Ints]:
    """The columns that each environment is sorted by, first or among ties; and the `pieces`."""
    codes, firsts = data.codes, data.edges[:-1]

    def total(flags: Bools) -> Ints:
        return np.add.reduceat(flags, firsts, axis=-1, dtype=np.int64)

    before = np.roll(ranks, 1, axis=1)
    rises, falls = ranks > before, ranks < before
    tied = np.diff(codes, prepend=-1) == 0  # with the row before, in all the keys so far
    same_piece, keys = tied, np.zeros((len(ranks), len(firsts)), bool)
    while True:
        ups, downs, ties = total(rises & tied), total(falls & tied), total(tied)
        # A few rows can be in order by chance, so a small environment needs the others' support.
        everywhere = (ups.any(axis=1) != downs.any(axis=1)) & (ties.sum() >= _STRETCH)
        in_order = ((ups > 0) != (downs > 0)) & ((ties >= _STRETCH) | everywhere[:, None])
        if not in_order.any():
            return keys, np.cumsum(~same_piece)
        keys |= in_order
        # Of those in order, the one with the most ties came first.
        changes = np.where(in_order, ups + downs, data.rows)
        key, rows = changes.argmin(axis=0)[codes], np.arange(data.rows)
        breaks = tied & in_order.any(axis=0)[codes] & (rises | falls)[key, rows]
        # A key with short runs is a number, whose effect the line in a stretch takes up.
        same_piece = same_piece & ~(breaks & (FEW_PARTS * changes.min(axis=0) < ties)[codes])
        tied = tied & ~breaks


def _find_counts(ranks: Floats, environments: Ints, most_runs: int) -> tuple[Bools, Bools]:
    """By environment, whether it was expanded from counts, and whether any has several runs."""
    table, sizes = np.vstack([ranks, environments]), np.bincount(environments)
    firsts = np.flatnonzero(np.append(True, (table[:, 1:] != table[:, :-1]).any(axis=0)))
    lengths, none = np.diff(firsts, append=len(environments)), np.zeros(len(sizes), bool)
    if lengths.max() == 1:
        return none, none
    # The visits of one person can be identical too. Then most runs are multiples of the number of
    # visits, or a measurement has a new value in most of them.
    visits = np.bincount(lengths).argmax()
    regular = np.sum(lengths % visits == 0) if visits > 1 else 0
    values = max(len(np.unique(column)) for column in ranks[:, firsts])
    if max(regular, values) > max(0.75 * len(firsts), FEW_PARTS):
        return none, none

    def total(by_run: Floats | Bools) -> Floats:
        return np.bincount(environments[firsts], by_run).astype(float)

    order, kinds = np.lexsort(table[:, firsts]), np.empty(len(firsts), np.int64)
    kinds[order] = np.cumsum(np.append(False, np.diff(table[:, firsts[order]]).any(axis=0)))
    runs, rows = np.bincount(kinds)[kinds], np.bincount(kinds, lengths)[kinds]
    # A row is a count if its runs are longer than they are many. A series keeps coming back to it.
    counts = (rows > runs**2) & ((runs < FEW_PARTS) | (rows > 2 * runs**2)) & (runs < most_runs)
    recurs = ~counts & (runs >= FEW_PARTS) & (rows > 3 * runs)
    counted = (2 * total(lengths * counts) > sizes) & (total(recurs) == 0)
    return counted, counted & (total(runs > 1) > 0)


def _judge(data: Problem, noise: Floats, order: Order) -> tuple[Bools, bool]:
    """Which series are dependent; and, for the case that none is, whether that is in doubt."""
    codes, stacked = data.codes, _is_stacked(data)
    guessed = (order.guessed & ~order.sorted)[:, codes]
    doubtful = _alike(data, noise * guessed, _CRITICAL_DEVIATE).any()
    noise = noise * order.telling[:, codes]
    noise[1] *= ~order.sorted[codes]  # only the residuals are free of the keys' effects
    if stacked or order.sorted.any():
        close = _durbin_watson_evidence(noise, order.pieces)
    else:
        close = _durbin_watson_evidence(noise[..., _input_order(data)], np.zeros_like(codes))
    plain = threshold(_CRITICAL_DEVIATE, noise.shape[1])
    if (dependent := close.max(axis=0) > plain).any():
        return dependent, False

    noise *= ~order.sorted[codes]
    evidence = _evidence(data, noise)
    suspect = evidence.max(axis=0) > plain
    for j in np.flatnonzero(suspect):
        series = tamed(data, noise[evidence[:, j].argmax(), j][None])[0]
        dependent[j] = not _has_one_trend(data, series, stacked)
    return dependent, bool(doubtful or suspect.any())


def _durbin_watson_evidence(series: Floats, pieces: Ints) -> Floats:
    """By how many standard errors neighbours are too alike within short stretches of the pieces.

    This is Durbin and Watson's statistic, for a line in each stretch.
    """
    firsts = np.flatnonzero(np.diff(pieces, prepend=-1))
    places = np.arange(len(pieces)) - np.repeat(firsts, np.diff(firsts, append=len(pieces)))
    places %= _STRETCH
    starts = np.flatnonzero(places == 0)
    sizes = np.diff(starts, append=len(pieces))

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, starts, axis=-1)

    def spread(values: Floats) -> Floats:
        return np.repeat(values, sizes, axis=-1)

    def steps(values: Floats) -> Floats:
        return total(np.diff(values, prepend=0) ** 2 * (places > 0))

    line = places - spread((sizes - 1) / 2)
    line /= spread(np.sqrt(total(line**2))) + 1e-300
    left = series - spread(total(series) / sizes) - line * spread(total(series * line))
    squares, df = total(left**2), sizes - 2
    counted = (squares > 1e-16 * total(series**2)) & (df > 2)
    expected = (2 * (sizes - 1) - steps(line)) / np.maximum(df, 1)
    shortfall = (expected - steps(left) / (squares + 1e-300)) * df * counted
    return shortfall.sum(axis=-1) / np.sqrt(4 * (df * counted).sum(axis=-1) + 1e-300)


def _has_one_trend(data: Problem, series: Floats, stacked: bool) -> bool:
    """Whether the pattern along the environments' rows is that of a sort by a missing column.

    It is if it only rises or only falls, or if each block of the input repeats it. Each
    environment is cut into as many slices, and the means of those are compared with such a trend.
    """
    from scipy.optimize import isotonic_regression

    codes, slices = data.codes, int(np.clip(np.median(data.sizes) // 4, 2, _STRETCH // 2))
    cells = (
        codes * slices + (np.arange(data.rows) - data.edges[codes]) * slices // data.sizes[codes]
    )
    sums, sizes = (
        np.bincount(cells, summand, slices * len(data.sizes)).astype(float).reshape(-1, slices)
        for summand in (series, np.ones(data.rows))
    )
    varies = (np.abs(sums) > 1e-9).any(axis=1)
    sums, sizes = sums[varies], sizes[varies] + 1e-9
    means, df = sums / sizes, int((sizes > 0.5).sum()) - len(sizes)
    # A trend hardly adds to the differences between neighbours (von Neumann).
    variance = np.sum(np.diff(series)[np.diff(codes) == 0] ** 2) / (2 * sizes.sum() + 1e-300)

    def misfit(trend: Floats | float, df: int) -> float:
        return float(np.sum(sizes * (means - trend) ** 2)) / df

    def by_chance(df: int) -> float:
        """The most that the misfit of the right trend is likely to be (Wilson and Hilferty)."""
        return float(variance * (1 - 2 / (9 * df) + SIGN * np.sqrt(2 / (9 * df))) ** 3)

    if not df or (whole := misfit(0.0, df)) <= by_chance(df):
        return False
    pairs = list(zip(means, sizes, strict=True))
    trends = [
        (np.array([isotonic_regression(m, weights=n, increasing=up).x for m, n in pairs]), df)
        for up in (True, False)
    ]
    if stacked and df >= slices:
        trends.append((sums.sum(axis=0) / sizes.sum(axis=0), df - slices + 1))
    return any(misfit(*fit) <= max(by_chance(fit[1]), whole / FEW_PARTS) for fit in trends)


def _allow_for(data: Problem, noise: Floats, dependent: Bools, order: Order) -> Problem:
    """Bartlett's weights along the input; or blocks of rows, if only some environments need any."""
    residuals = (noise[0] * order.telling[:, data.codes])[dependent]
    affected = _affected(data, tamed(data, residuals))[data.codes]
    series = _in_input_order(data, residuals)[:, affected[_input_order(data)]]
    if not (lags := choose_lags(series)):
        return data
    if affected.all():
        # The tests compare the fit with and without an intercept for each environment.
        contrasts = (find_noise(data.pooled()).residuals - noise[0])[dependent]
        likeness = _intraclass_correlation(contrasts, data.source_rows // (lags + 1))
        lags = choose_lags(series, likeness)
        dependence, where = Dependence(data.source_rows, data.rows, lags), ""
    else:
        lags = min(lags, int(data.sizes[data.codes[affected]].min()) // 4)
        starts = ~affected | ((np.arange(data.rows) - data.edges[data.codes]) % (lags + 1) == 0)
        dependence = Dependence(np.cumsum(starts) - 1, int(starts.sum()), 0)
        labels = [data.environments[e] for e in np.unique(data.codes[affected])]
        where = f" in {listing(labels, quote=False)}"
    note = (
        f"{DETECTED} The tests allow for that{where}, up to {count(lags, 'row')} apart. "
        f"{_ADVICE}, or cluster=False if they are independent. {caution(dependence)}"
    )
    return replace(data, dependence=dependence, detected=True, notes=(*data.notes, note.strip()))


def _affected(data: Problem, series: Floats) -> Bools:
    """The environments whose rows are plainly dependent, if the others have no sign of it; or all.

    Too few rows have no sign of anything, so the others must also rule out dependence like that.
    """
    everyone = np.ones(len(data.sizes), bool)
    if not _is_stacked(data):
        return everyone
    plain = np.zeros(len(data.sizes), bool)
    for e, rows in data.blocks(data.rows, np.flatnonzero(data.sizes >= _STRETCH).tolist()):
        evidence = evidence_of_dependence(series[:, rows]).max()
        plain[e] = evidence > threshold(_CRITICAL_DEVIATE, len(series))
    rest = series[:, ~plain[data.codes]]
    if not plain.any() or rest.shape[1] < data.sizes[plain].min() / 2:
        return everyone
    return everyone if evidence_of_dependence(rest).max() > threshold(SIGN, len(rest)) else plain


def _intraclass_correlation(columns: Floats, stretches: Ints) -> float:
    """The highest correlation, in any column, between two rows of a stretch; 1 if none varies."""
    squares, sizes = (columns**2).sum(axis=1), np.bincount(stretches)
    if not (varies := squares > 1e-18).any():
        return 1.0
    grouped = np.array([np.sum(np.bincount(stretches, column) ** 2) for column in columns[varies]])
    pairs = float(sizes @ (sizes - 1)) / len(stretches)
    return max(float((grouped / squares[varies]).max() - 1) / pairs, 0.0)
