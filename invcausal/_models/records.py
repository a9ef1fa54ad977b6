"""What an enumeration keeps of the sets it has seen: which are accepted, and the best p-values.

A set's `log_p` is the logarithm of its smallest partial p-value, before its parts are combined.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.batch import Batch
from invcausal._linalg.jit import routine, spliced


class Records(NamedTuple):
    """The record so far, and the state of the batch in hand."""

    cut: float  # a set is accepted above this log p-value
    max_size: int
    best: Floats  # the best log p-value of a set without each variable, and last of any set
    accepted: Bools  # (batches, sets)
    absent: Bools  # the variables in no set of the batch, and a last entry that is always True
    to_beat: Floats  # (sets,): the log p-value that a set must exceed to improve on `best`
    room: Ints  # (sets,): max_size less the set's size


def new_records(cut: float, max_size: int, best: Floats, batches: int, sets: int) -> Records:
    """Records that start from a copy of `best`."""
    return Records(
        cut=cut,
        max_size=max_size,
        best=best.copy(),
        accepted=np.zeros((batches, sets), np.bool_),
        absent=np.empty(len(best), np.bool_),
        to_beat=np.empty(sets),
        room=np.empty(sets, np.int64),
    )


@routine
def mark_absent(absent: Bools, batch: Batch, fixed: Ints) -> int:
    """Mark the variables that are neither fixed nor varying. Returns how many are fixed."""
    for j in range(len(absent)):
        absent[j] = True
    for j in batch.varying:
        absent[j] = False
    size = 0
    for j in fixed:
        if j >= 0:
            absent[j] = False
            size += 1
    return size


@routine
def _set_records_to_beat(records: Records, batch: Batch) -> None:
    lowest = math.inf
    for j in range(len(records.best)):
        if records.absent[j]:
            lowest = min(lowest, records.best[j])
    to_beat = records.to_beat
    to_beat[0] = lowest
    for bit in range(len(batch.varying)):
        best, holding = records.best[batch.varying[bit]], to_beat[1 << bit :]
        for s in range(1 << bit):
            holding[s] = to_beat[s]
            to_beat[s] = min(to_beat[s], best)


@spliced
def open_batch(records: Records, batch: Batch, fixed: Ints) -> None:
    """Prepare for the sets that hold `fixed`."""
    room = records.room
    room[0] = records.max_size - mark_absent(records.absent, batch, fixed)
    for bit in range(len(batch.varying)):
        holding = room[1 << bit :]
        for s in range(1 << bit):
            holding[s] = room[s] - 1
    _set_records_to_beat(records, batch)


@spliced
def record(records: Records, batch: Batch, s: int, log_p: float) -> None:
    """Credit set `s`'s log p-value to every variable that it lacks."""
    best = records.best
    for j in range(len(best)):
        if records.absent[j]:
            best[j] = max(best[j], log_p)
    for bit in range(len(batch.varying)):
        if not s >> bit & 1:
            best[batch.varying[bit]] = max(best[batch.varying[bit]], log_p)
    _set_records_to_beat(records, batch)
