"""Dependence between rows that are close in time."""

from dataclasses import replace

from invcausal._data.arrays import Ints
from invcausal._data.dependence import Dependence
from invcausal._data.problem import Problem


def in_time_order(data: Problem, times: Ints) -> Problem:
    """Allow for dependence between rows whose ranks in time are close."""
    size = int(times.max()) + 1
    lags = min(round(1.3 * size**0.5), size // 3)  # Lazarus, Lewis, Stock and Watson (2018)
    note = f"Rows may be dependent up to {lags:,} steps apart in time."
    return replace(data, dependence=Dependence(times, size, lags), notes=(*data.notes, note))
