"""Dependence that was not declared, but shows between neighbouring rows of the input."""

from dataclasses import replace

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import Dependence
from invcausal._data.messages import count
from invcausal._data.noise import find_noise
from invcausal._data.problem import Problem
from invcausal._data.reach import caution, choose_lags, evidence_of_dependence, tamed, threshold
from invcausal._data.sorting import find_sorting

DETECTED = "Neighbouring rows are dependent."

_PLAIN = 4.0  # a normal deviate
_FEWEST_ROWS = 30
_SAMPLE_ROWS, _SAMPLE_RUN = 16384, 256  # a long table is read in full only if a sample shows signs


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
        suspect &= sorting.evidence(residuals) > threshold(_PLAIN, len(residuals))
    series = series[suspect]
    if not (lags := choose_lags(series)):
        return data
    # The tests compare the fit with and without an intercept for each environment.
    contrasts = (find_noise(data.pooled()).residuals - residuals)[suspect]
    lags = choose_lags(series, _likeness(contrasts, data.source_rows // (lags + 1)))
    dependence = Dependence(data.source_rows, data.rows, lags)
    note = (
        f"{DETECTED} The tests allow for that, up to {count(lags, 'row')} apart. Pass cluster or "
        "time to say how they hang together, or cluster=False if they are independent. "
        f"{caution(dependence)}"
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
    both[:, data.source_rows] = tamed(data, np.vstack([residuals, targets]))
    suspect = evidence_of_dependence(both) > threshold(deviate, len(residuals))
    return residuals, both[: len(residuals)], np.logical_or(*suspect.reshape(2, -1))


def _likeness(columns: Floats, stretches: Ints) -> float:
    """The highest correlation, in any column, between two rows of a stretch; 1 if none varies."""
    squares, sizes = (columns**2).sum(axis=1), np.bincount(stretches)
    if not (varies := squares > 1e-18).any():
        return 1.0
    grouped = np.array([np.sum(np.bincount(stretches, own) ** 2) for own in columns[varies]])
    pairs = float(sizes @ (sizes - 1)) / len(stretches)
    return max(float((grouped / squares[varies]).max() - 1) / pairs, 0.0)
