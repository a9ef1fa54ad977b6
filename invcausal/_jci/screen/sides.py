"""Each variable's middle, and how far it usually strays to either side."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats


class Sides(NamedTuple):
    """Each is a column with an entry for each variable."""

    middle: Floats
    below: Floats  # the median distance of the values below the middle
    above: Floats
    tied: Floats  # the share of the values that equal the middle

    def standardise(self, values: Floats) -> Floats:
        """Each value's distance from the middle, in its own side's unit."""
        gaps = values - self.middle
        gaps /= np.where(gaps > 0, self.above, self.below)
        return gaps


def measure_sides(values: Floats) -> Sides:
    """Of each row. Ties with the middle are left out, so that mostly zero counts have a unit.

    So are gaps, which sort last.
    """
    ordered, size = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True).clip(1)

    def median(start: np.ndarray, stop: np.ndarray) -> Floats:
        places = np.hstack([start + stop - 1, start + stop]).clip(0, 2 * size - 1) // 2
        return np.take_along_axis(ordered, places, axis=1).mean(axis=1, keepdims=True)

    first = np.zeros((len(values), 1), np.int64)
    middle = median(first, first + size)
    lower, upper = (
        np.array([[np.searchsorted(*pair, side)[0]] for pair in zip(ordered, middle, strict=True)])
        for side in ("left", "right")
    )
    below, above = middle - median(first, lower), median(upper, first + size) - middle
    return Sides(
        middle, np.where(below > 0, below, 1), np.where(above > 0, above, 1), (upper - lower) / size
    )
