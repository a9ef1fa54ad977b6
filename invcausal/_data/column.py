"""One column of the input, whatever held it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np


class Column(NamedTuple):
    """One column as the user holds it. Missing entries are NaN, NaT or None."""

    name: Hashable
    entries: np.ndarray
    categorical: bool = False  # declared so by its dtype
    codes: np.ndarray | None = None  # if given, `entries` are distinct, and these pick each row's
    ordered: bool = False  # the distinct `entries` stand in an order that the dtype declares
    ranked: bool = False  # the dtype also says that this order runs from low to high

    @property
    def values(self) -> np.ndarray:
        """Each row's entry."""
        return self.entries if self.codes is None else self.entries[self.codes]

    def take(self, kept: np.ndarray) -> "Column":
        """The rows that a mask marks."""
        if self.codes is None:
            return self._replace(entries=self.entries[kept])
        return self._replace(codes=self.codes[kept]).without_unused()

    def without_unused(self) -> "Column":
        """Without the distinct entries that no row has."""
        if self.codes is None:
            return self
        used = np.bincount(self.codes, minlength=len(self.entries)) > 0
        if used.all():
            return self
        return self._replace(entries=self.entries[used], codes=(np.cumsum(used) - 1)[self.codes])


def plain(label: Any) -> Any:
    """A name or label with Python's scalars in place of numpy's, as file writers need.

    Times stay as they are, because numpy would turn the finest into integers.
    """
    if type(label) is tuple:
        return tuple(map(plain, label))
    scalar = isinstance(label, np.generic) and label.dtype.kind not in "mM"
    return label.item() if scalar else label
