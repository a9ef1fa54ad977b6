"""The answer when only some sets could be tested, and no bound speaks for the others."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from invcausal._budget import Budget, Options
from invcausal._data.arrays import Floats
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Verdict
from invcausal._models.effects import effect_counts
from invcausal._models.protocol import Model


class Partial(Answer):
    """Accepted sets rule variables out; nothing can be ruled in."""

    listed, rejected, certified = False, False, frozenset()

    def __init__(self, model: Model, options: Options, pool: Subset) -> None:
        super().__init__(model, options, pool)
        self._witnesses: list[Subset] = []

    @property
    def witnesses(self) -> list[Subset]:
        """A list to add to."""
        return self._witnesses

    @cached_property
    def pvalues(self) -> Floats:
        """Upper bounds, but for the last: a lower bound unless the model is rejected."""
        best = max(map(self._pvalue, self.witnesses), default=0.0)
        return np.append(np.ones(len(self.model.data.names)), best)

    @cached_property
    def intervals(self) -> Floats:
        return np.tile([-np.inf, np.inf], (effect_counts(self.model.data).sum(), 1))

    def known(self) -> Collection[Subset]:
        return list(dict.fromkeys(self.witnesses))

    def accepts(self, subset: Subset) -> bool:
        allowed = len(subset) <= self.options.largest(len(subset))
        return allowed and self._pvalue(subset) > self.options.alpha

    @property
    def minimal(self) -> tuple[list[Subset], bool]:
        return [], False

    def fewest_among(self, group: Subset) -> int:
        return 0

    def avoiding(self, group: Subset, budget: Budget) -> Verdict:
        return Verdict(None, False)

    def _pvalue(self, subset: Subset) -> float:
        # On its own columns, since the moments of all may be out of reach.
        return self.model.on(self.model.data.select(sorted(subset))).pvalue(range(len(subset)))
