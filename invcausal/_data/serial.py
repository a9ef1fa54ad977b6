"""Dependence between rows that are close in time, or in the input: is there any, and how far?"""

import math
from dataclasses import replace

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.design_effect import Cells
from invcausal._data.messages import count
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._data.noise import can_regress, centre, find_noise, noise_in, scaled_columns
from invcausal._data.problem import Problem
from invcausal._data.sorting import find_sorting
from invcausal._data.steps import remove_steps

DETECTED = "Neighbouring rows are dependent."

# Normal deviates: of dependence that is plain, and of a sign of it where it is expected anyway.
_PLAIN, _SIGN = 4.0, 1.9
_WINDOWS = (2, 8, 32)
_LEAST_RATIO = 1.1  # dependence that adds less to a variance does no harm
_FEWEST_ROWS = 30
_SAMPLE_ROWS, _SAMPLE_RUN = 16384, 256  # a long table is read in full only if a sample shows signs
_MOST_REACH = 20  # lags, for each unit of the design effect: a faint drift does not get them all
_AMPLE_PARTS = 100  # with so many independent parts, a longer reach costs next to nothing


def in_clusters(data: Problem, clusters: Ints) -> Problem:
    """Allow for any dependence between the rows of one cluster."""
    dependence = Dependence(clusters, int(clusters.max()) + 1, 0)
    return _declared(data, dependence, f"within each of {count(dependence.size, 'cluster')}")


def in_time_order(data: Problem, times: Ints) -> Problem:
    """Allow for dependence between rows of one time, and of times as close as the data suggest."""
    size = int(times.max()) + 1
    whole = data.pooled() if data.blocks_of_time else data
    columns, levels = scaled_columns(whole), 1
    if data.blocks_of_time:
        levels = remove_steps(columns[0 if can_regress(whole) else data.starts[-1] :], times)
    noise = _tamed(whole, np.vstack(noise_in(whole, columns)))
    lags = _choose_lags(np.array([np.bincount(times, own, size) for own in noise], float))
    if not lags and size == data.rows:
        note = "The residuals show no dependence over time, so the rows count as independent."
        return replace(data, notes=(*data.notes, note))
    reach = f"up to {count(lags, 'step')} apart in time" if lags else "within each time"
    dependence = Dependence(times, size, lags)
    if data.blocks_of_time and size == data.rows and data.weights is None and can_regress(whole):
        data = replace(data, persistence=_most_persistence(columns, dependence, levels))
    return _declared(data, dependence, reach)


def _declared(data: Problem, dependence: Dependence, reach: str) -> Problem:
    caution = _caution(dependence)
    if 1 < len(data.sizes) == len(Cells.of(data, dependence.groups).sizes):
        caution = (
            "No environment has more than one, so a change cannot be told from chance. Drop "
            "cluster or time if it only repeats env."
        )
    note = f"Rows may be dependent {reach}. {caution}".strip()
    return replace(data, dependence=dependence, notes=(*data.notes, note))


def with_detected_dependence(data: Problem, tables: Tables) -> Problem:
    """Take the input's order as time if neighbouring rows are plainly dependent.

    Independent rows look alike too once they are sorted, so that is ruled out first.
    """
    if data.rows < _FEWEST_ROWS or not len(data.values):
        return data
    if data.rows > 2 * _SAMPLE_ROWS and data.controls is None:
        sample = _sample_of(data)
        if not _look_at_neighbours(sample, _PLAIN - 1)[-1].any():
            return data
    residuals, series, suspect = _look_at_neighbours(data, _PLAIN)
    if not suspect.any():
        return data
    if (sorting := find_sorting(data, tables)) is not None:
        suspect &= sorting.evidence(residuals) > _threshold(_PLAIN, len(residuals))
    series = series[suspect]
    if not (lags := _choose_lags(series)):
        return data
    # The tests compare the fit with and without an intercept for each environment.
    contrasts = (find_noise(data.pooled()).residuals - residuals)[suspect]
    lags = _choose_lags(series, _likeness(contrasts, data.source_rows // (lags + 1)))
    dependence = Dependence(data.source_rows, data.rows, lags)
    note = (
        f"{DETECTED} The tests allow for that, up to {count(lags, 'row')} apart. Pass cluster or "
        "time to say how they hang together, or cluster=False if they are independent. "
        f"{_caution(dependence)}"
    )
    return replace(data, dependence=dependence, detected=True, notes=(*data.notes, note.strip()))


def _sample_of(data: Problem) -> Problem:
    """Runs of neighbouring rows, spread evenly over the input."""
    every = data.rows // _SAMPLE_ROWS
    sample = data.take(np.flatnonzero(data.source_rows // _SAMPLE_RUN % every == 0))
    sample = replace(sample, source_rows=sample.source_rows.argsort().argsort())
    return sample.regrouped(sample.codes)  # without the environments that were missed


def _look_at_neighbours(data: Problem, deviate: float) -> tuple[Floats, Floats, Bools]:
    """The residuals; the same tamed and in the input's order; and which of them look dependent."""
    residuals, targets = find_noise(data)
    both = np.empty((2 * len(residuals), data.rows))
    both[:, data.source_rows] = _tamed(data, np.vstack([residuals, targets]))
    suspect = _evidence(both) > _threshold(deviate, len(residuals))
    return residuals, both[: len(residuals)], np.logical_or(*suspect.reshape(2, -1))


def _threshold(deviate: float, series: int) -> float:
    """The normal deviate that is as unlikely in any of so many series as this one is in one."""
    return math.sqrt(deviate**2 + 2 * math.log(max(series, 1)))


def _caution(dependence: Dependence) -> str:
    """A warning if the independent parts of the data are very few."""
    parts = round(dependence.size / (dependence.lags + 1))
    if parts >= 10:
        return ""
    return f"That leaves about {parts} independent parts, so the tests have little power."


def _most_persistence(columns: Floats, dependence: Dependence, levels: int) -> float:
    """An upper 95% bound on the design effect of a mean, for any combination of the columns.

    So it holds for the residuals of every set. `levels` were fitted to each column.
    """
    from scipy.special import chdtri

    kept = 1 - levels * (dependence.lags + 1) / dependence.size
    spreads, axes = np.linalg.eigh(columns @ columns.T)
    varies = spreads > RANK_TOLERANCE * spreads[-1]
    if kept < 0.5 or not varies.any():
        return np.inf
    sums = independent_sums(dependence, (axes[:, varies] / np.sqrt(spreads[varies])).T @ columns)
    freedom = dependence.freedom * kept
    largest = float(np.linalg.eigvalsh(sums @ sums.T)[-1])
    return max(largest / kept, 1) * freedom / float(chdtri(freedom, 0.95))


def _likeness(columns: Floats, stretches: Ints) -> float:
    """The highest correlation, in any column, between two rows of a stretch; 1 if none varies."""
    squares, sizes = (columns**2).sum(axis=1), np.bincount(stretches)
    if not (varies := squares > 1e-18).any():
        return 1.0
    grouped = np.array([np.sum(np.bincount(stretches, own) ** 2) for own in columns[varies]])
    pairs = float(sizes @ (sizes - 1)) / len(stretches)
    return max(float((grouped / squares[varies]).max() - 1) / pairs, 0.0)


def _tamed(data: Problem, columns: Floats) -> Floats:
    """On one scale in every environment, and without outliers, so that no few rows decide."""
    sizes = np.add.reduceat(np.abs(columns), data.edges[:-1], axis=1)
    sizes[sizes < 1e-9 * sizes.max(axis=1, keepdims=True) + 1e-12] = np.inf
    tamed = np.clip(columns * np.repeat(data.sizes / sizes, data.sizes, axis=1), -2.5, 2.5)
    return centre(data, tamed)


def _evidence(series: Floats) -> Floats:
    """For each series, by how many standard errors its moving sums vary too much."""
    length = series.shape[1]
    squares, evidence = np.einsum("si,si->s", series, series) + 1e-300, np.zeros(len(series))
    # Where few entries are far from zero, a few neighbours can make up the whole sum.
    powers = series * series
    sparse = length * np.einsum("si,si->s", powers, powers) / (squares**2 + 1e-300) / 3
    running = np.cumsum(series, axis=1)
    for window in (w for w in _WINDOWS if 4 * w <= length):
        sums = running[:, window:] - running[:, :-window]
        ratio = np.einsum("si,si->s", sums, sums) / (window * squares) * length / sums.shape[1]
        variance = 2 * (2 * window - 1) * (window - 1) / (3 * window * length)
        variance *= np.maximum(sparse, 1)
        # The cube root makes a scaled chi-squared nearly normal (Wilson and Hilferty).
        deviate = (np.cbrt(ratio) - 1 + variance / 9) * 3 / np.sqrt(variance)
        evidence = np.maximum(evidence, deviate * (ratio > _LEAST_RATIO))
    return evidence


def _choose_lags(series: Floats, likeness: float = 1.0) -> int:
    """How many lags Bartlett's weights should reach over, for the most persistent series.

    They miss a share of the variance of about the mean lag of the correlations, over that reach.
    The cube root balances this against the estimate's noise, as in Andrews (1991).

    A long reach costs power. So it is given only as far as the dependence can sway a test, which
    takes a `likeness` of neighbours in the test's contrast too. A slow drift does little harm if
    the environments' rows are mixed.
    """
    length, lags = series.shape[1], 0.0
    for own in series[_evidence(series) > _threshold(_SIGN, len(series))]:
        spectrum = np.abs(np.fft.rfft(own, 2 << length.bit_length())) ** 2
        covariances = np.fft.irfft(spectrum)[: length // 2]
        correlations = _leading(covariances[1:] / covariances[0])
        mean_lag = np.average(np.arange(1, len(correlations) + 1), weights=correlations)
        reach = mean_lag * max(1.5 * (length / mean_lag) ** (1 / 3), 6)
        needed = _MOST_REACH * (1 + 2 * correlations.sum() * likeness)
        lags = max(lags, min(reach, max(needed, length / _AMPLE_PARTS)))
    return min(round(lags), length // 4)


def _leading(correlations: Floats) -> Floats:
    """The correlations from lag 1 until their sum stops growing, with none below zero."""
    totals = np.cumsum(correlations)
    lags = np.arange(1, len(totals) + 1)
    # The sum has stopped if going half as far again, and two lags more, does not add to it.
    ahead = totals[np.minimum(lags * 3 // 2 + 1, len(totals) - 1)]
    stopped = np.append(ahead[:-1] <= totals[:-1], True)
    return np.maximum(correlations[: np.argmax(stopped) + 1], 1e-300)
