"""Collections that say so when they are not exact."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Set
from itertools import islice
from typing import Any

from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset


class Conservative(dict):
    """A dict of bounds that err on the safe side: p-values too large, intervals too wide."""

    def __repr__(self) -> str:
        return f"Conservative({super().__repr__()})"


class SetFamily(Set):
    """A read-only set of frozensets of column names.

    Attributes
    ----------
    complete : bool
        False if there may be more members than iteration and ``len`` show.
    """

    def __init__(
        self,
        data: Problem,
        sets: Collection[Subset],
        complete: bool,
        holds: Callable[[Subset], bool],
    ) -> None:
        self._data, self._sets, self._complete, self._holds = data, sets, complete, holds

    @property
    def complete(self) -> bool:
        return self._complete

    @classmethod
    def _from_iterable(cls, it: Iterable[Any]) -> frozenset[Any]:
        return frozenset(it)

    def __len__(self) -> int:
        return len(self._sets)

    def __iter__(self) -> Iterator[frozenset[Hashable]]:
        names = self._data.names
        return (frozenset(names[j] for j in subset) for subset in self._sets)

    def __contains__(self, names: object) -> bool:
        if not isinstance(names, Set | list | tuple) or not set(names) <= set(self._data.names):
            return False
        return self._holds(frozenset(self._data.positions(names, "The set")))

    def __repr__(self) -> str:
        shown = [
            "{" + ", ".join(map(repr, self._data.named(s))) + "}" for s in islice(self._sets, 5)
        ]
        listed = ", ".join(shown + ["..."] * (len(self) > 5))
        return f"<{'' if self.complete else 'at least '}{len(self):,} sets: {listed}>"
