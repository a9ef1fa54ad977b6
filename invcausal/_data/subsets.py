"""Sets of variables and graphs, as positions and as masks; and the greedy search among sets."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from invcausal._data.arrays import Bools, Ints

Subset = frozenset[int]
Merit = TypeVar("Merit", bound=Any)  # a number, or a tuple of them


def members(mask: Bools) -> Subset:
    """The positions that a mask marks."""
    return frozenset(np.flatnonzero(mask).tolist())


def mask_of(subset: Subset, variables: int) -> Bools:
    """The mask that marks these positions."""
    mask = np.zeros(variables, bool)
    mask[list(subset)] = True
    return mask


def padded_sets(masks: Bools) -> Ints:
    """The positions that each row of masks marks, as a row that is padded with -1."""
    sizes = np.count_nonzero(masks, axis=1)
    sets = np.full((len(masks), sizes.max(initial=0)), -1)
    sets[np.arange(sets.shape[1]) < sizes[:, None]] = np.nonzero(masks)[1]
    return sets


def closure(edges: Bools) -> Bools:
    """Entry [a, b] is whether a path of these edges leads from a to b."""
    reach = edges.copy()
    for via in np.flatnonzero(edges.any(axis=0) & edges.any(axis=1)):
        reach[reach[:, via]] |= reach[via]
    return reach


def ancestry(edges: Bools) -> Bools:
    """Entry [a, b] is whether a is b, or an ancestor of it."""
    return closure(edges) | np.eye(len(edges), dtype=bool)


def flips(subset: Subset, variables: Iterable[int], largest: float = math.inf) -> list[Subset]:
    """The sets that differ from this one in one of these variables, up to a size."""
    return [other for j in variables if len(other := subset ^ {j}) <= largest]


def climb(
    start: Subset,
    neighbours: Callable[[Subset], list[Subset]],
    best_of: Callable[[list[Subset]], tuple[Merit, Subset]],
) -> tuple[Merit, Subset]:
    """Move to the best of the neighbours for as long as its merit is higher.

    A caller that has run out of work gives no more neighbours.
    """
    merit, subset = best_of([start])
    while (near := neighbours(subset)) and (found := best_of(near))[0] > merit:
        merit, subset = found
    return merit, subset


def best_by(merit: Callable[[Subset], float]) -> Callable[[list[Subset]], tuple[float, Subset]]:
    """A `best_of` that takes the sets one at a time. Of equals, the first wins."""
    return lambda sets: max(zip(map(merit, sets), sets, strict=True), key=lambda pair: pair[0])


def distinct_rows(flags: Bools) -> tuple[Bools, Ints]:
    """The different rows in the order of their first appearance, and which of them each row is."""
    places: dict[bytes, int] = {}
    which = np.array([places.setdefault(row.tobytes(), len(places)) for row in flags])
    return flags[np.unique(which, return_index=True)[1]], which
