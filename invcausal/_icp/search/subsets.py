"""Subsets in lexicographic order, so that neighbours share their first members."""

from invcausal._data.arrays import Ints
from invcausal._linalg.jit import kernel


@kernel
def next_subsets(pool: Ints, current: Ints, out: Ints) -> None:
    """Fill the rows of `out` with subsets of `pool`, padded with -1, starting from `current`.

    `current` holds positions in `pool`, padded likewise, and is advanced past the last row.
    """
    size = 0
    while size < len(current) and current[size] >= 0:
        size += 1
    for row in range(len(out)):
        for i in range(len(current)):
            out[row, i] = pool[current[i]] if i < size else -1
        following = current[size - 1] + 1 if size else 0
        if size < len(current) and following < len(pool):
            current[size] = following
            size += 1
            continue
        if size and following == len(pool):
            size -= 1
            current[size] = -1
        if size:
            current[size - 1] += 1
