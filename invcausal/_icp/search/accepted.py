"""The accepted sets of an enumeration, at one bit a set."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._models.protocol import Chunk


class AcceptedSets:
    """Chunks, each with a flag for each of its sets."""

    def __init__(self, variables: int) -> None:
        self._variables, self._count = variables, 0
        self._parts: list[tuple[Chunk, np.ndarray]] = []

    def add(self, chunk: Chunk, accepted: Bools) -> None:
        """Keep those of a chunk's batches that have an accepted set."""
        kept = accepted.any(axis=1)
        if kept.any():
            self._count += int(np.count_nonzero(accepted))
            bits = np.packbits(accepted[kept], axis=1)
            self._parts.append((Chunk(chunk.fixed[kept], chunk.varying), bits))

    def chunks(self) -> Iterator[tuple[Chunk, Bools]]:
        """The chunks with their flags."""
        return ((chunk, _unpack(chunk, bits)) for chunk, bits in self._parts)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Subset]:
        for rows, subsets, flags in self._grids():
            varying = list(map(members, subsets))
            for row, chosen in zip(rows, flags, strict=True):
                fixed = members(row)
                yield from (fixed | varying[s] for s in np.flatnonzero(chosen).tolist())

    def masks(self) -> Iterator[Bools]:
        """All of them as rows of flags, a chunk at a time."""
        for rows, subsets, flags in self._grids():
            row, subset = np.nonzero(flags)
            yield rows[row] | subsets[subset]

    def __contains__(self, subset: Any) -> bool:
        wanted = mask_of(subset, self._variables)
        for rows, subsets, flags in self._grids():
            varies = subsets[-1]
            row = (rows == (wanted & ~varies)).all(axis=1)
            if flags[row][:, (subsets == (wanted & varies)).all(axis=1)].any():
                return True
        return False

    def within(self, pool: Subset) -> "AcceptedSets":
        """Those that are subsets of `pool`."""
        allowed = np.append(mask_of(pool, self._variables), True)  # the last is for the padding
        narrowed = AcceptedSets(self._variables)
        for chunk, bits in self._parts:
            rows, varying = allowed[chunk.fixed].all(axis=1), allowed[chunk.varying]
            if rows.any():
                # One axis for each bit, the highest first.
                flags = _unpack(chunk, bits[rows]).reshape(-1, *[2] * len(varying))
                flags = flags[:, *(slice(None) if kept else 0 for kept in varying[::-1])]
                narrowed.add(
                    Chunk(chunk.fixed[rows], chunk.varying[varying]), flags.reshape(len(flags), -1)
                )
        return narrowed

    def intersection(self) -> Subset:
        """The variables that are in all of them; none if there are no sets."""
        shared = [
            rows.all(axis=0) | subsets[flags.any(axis=0)].all(axis=0)
            for rows, subsets, flags in self._grids()
        ]
        return members(np.all(shared, axis=0)) if shared else frozenset()

    def union(self) -> Subset:
        """The variables that are in any of them."""
        used = [
            rows.any(axis=0) | subsets[flags.any(axis=0)].any(axis=0)
            for rows, subsets, flags in self._grids()
        ]
        return members(np.any(used, axis=0))

    def smallest(self, among: Subset | None = None) -> Subset | None:
        """One with the fewest members, or the fewest of `among`."""
        counted = slice(None) if among is None else list(among)
        best, fewest = None, self._variables + 1
        for rows, subsets, flags in self._grids():
            sizes = np.where(flags, _sizes(rows[:, counted], subsets[:, counted]), np.int16(32767))
            b, s = np.unravel_index(sizes.argmin(), sizes.shape)
            if sizes[b, s] < fewest:
                best, fewest = members(rows[b] | subsets[s]), sizes[b, s]
        return best

    def witnesses(self) -> list[Subset]:
        """A few of them that have the same intersection as all."""
        first = self.smallest()
        if first is None:
            return []
        others = (self.smallest(frozenset([j])) for j in first - self.intersection())
        return [first, *(other for other in others if other is not None)]

    def minimal(self, most: int) -> list[Subset]:
        """Up to so many of those that hold no other, smallest first."""
        grids, size, found = list(self._grids()), 0, list[Subset]()
        while grids and len(found) < most:
            masks = [
                rows[b] | subsets[s]
                for rows, subsets, flags in grids
                for b, s in np.argwhere(flags & (_sizes(rows, subsets) == size))[:most]
            ][: most - len(found)]
            found += map(members, masks)
            for rows, subsets, flags in grids:
                varies = subsets[-1]
                for mask in masks:
                    above = rows[:, mask & ~varies].all(axis=1)
                    flags[above] &= ~subsets[:, mask & varies].all(axis=1)
            grids, size = [grid for grid in grids if grid[2].any()], size + 1
        return found

    def _grids(self) -> Iterator[tuple[Bools, Bools, Bools]]:
        """Each chunk's rows and subsets as masks, and its flags."""
        return ((*chunk.holds(self._variables), flags) for chunk, flags in self.chunks())


def _unpack(chunk: Chunk, bits: np.ndarray) -> Bools:
    return np.unpackbits(bits, axis=1, count=1 << len(chunk.varying)).view(bool)


def _sizes(rows: Bools, subsets: Bools) -> np.ndarray:
    return rows.sum(axis=1, dtype=np.int16)[:, None] + subsets.sum(axis=1, dtype=np.int16)
