"""Environments for a series that has none."""

from dataclasses import replace

import numpy as np

from invcausal._data.labels import Labels
from invcausal._data.messages import count
from invcausal._data.problem import Problem

MOST_BLOCKS = 12
_FEWEST_ROWS = 8


def cut_into_blocks(data: Problem, times: Labels) -> Problem:
    """Stretches of time with about equally many rows. Rows of one time stay together."""
    blocks = next((n for n in (MOST_BLOCKS, 6, 4) if data.rows >= n * _FEWEST_ROWS), 2)
    sizes = np.bincount(times.codes)
    middles = (np.cumsum(sizes) - sizes / 2) / data.rows
    _, first, of_time = np.unique((middles * blocks).astype(int), True, True)
    last = np.append(first[1:], len(sizes)) - 1
    labels = [_label(times.levels[a], times.levels[b]) for a, b in zip(first, last, strict=True)]
    note = f"There is no env, so time is cut into up to {count(len(labels), 'block')}."
    return replace(
        data.regrouped(of_time[times.codes[data.source_rows]]),
        environments=tuple(labels),
        blocks_of_time=True,
        notes=(*data.notes, note),
    )


def _label(first: object, last: object) -> str:
    return " to ".join(dict.fromkeys(map(_text, (first, last))))


def _text(time: object) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, unit="auto"))
    return str(round(time, 9) if isinstance(time, float) else time)
