"""One test of a series at several resolutions, so that no choice of blocks decides."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._models.choice import Choice
from invcausal._models.protocol import Chunk, Model, Scan

# A late or lasting change shows best in few blocks, and a passing one in many.
RESOLUTIONS = (2, 3, 6)


class ResolutionsModel(Model):
    """A model on the blocks of time and on coarser ones, combined by Bonferroni's rule."""

    def __init__(self, finest: Model) -> None:
        self.finest = finest
        for shared in ("name", "linear", "sees_spread", "caveat", "family", "given", "data"):
            setattr(self, shared, getattr(finest, shared))

    def __getattr__(self, name: str) -> Any:
        """What a model has beyond the protocol does not depend on the blocks."""
        if name == "finest":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.finest, name)

    @cached_property
    def moments(self) -> Moments:
        return self.finest.moments

    @cached_property
    def _models(self) -> list[Model]:
        """The coarsest first, as it rejects most."""
        data, blocks = self.given, len(self.given.sizes)
        codes = [(2 * data.codes + 1) * n // (2 * blocks) for n in RESOLUTIONS if n < blocks]
        return [*(self.finest.on(data.regrouped(own)) for own in codes), self.finest]

    def on(self, data: Problem, moments: Moments | None = None) -> Self:
        return type(self)(self.finest.on(data, moments))

    @property
    def comparisons(self) -> int:
        return len(self._models)

    def work(self, size: int, varying: int) -> float:
        # Most sets fail at the first resolution.
        return 1.5 * self.finest.listed_work(size)

    def single_work(self, size: int) -> float:
        return self.comparisons * self.finest.single_work(size)

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        lacks = np.ones((len(chunk.fixed), len(best)), bool)
        lacks[:, :-1] = ~chunk.holds(len(best) - 1)[0]
        cut, log_ps = self.to_log_p(alpha), np.zeros(len(lacks))
        # A set is done with once it can be neither accepted nor a record.
        floors, work = np.minimum(np.where(lacks, best, np.inf).min(axis=1), cut), 0.0
        for model in self._models:
            if len(open_ := np.flatnonzero(log_ps > floors)):
                log_ps[open_] = np.minimum(log_ps[open_], _combined(model, chunk.fixed[open_]))
                work += len(open_) * self.finest.listed_work(chunk.fixed.shape[1] // 2)
        found = np.where(lacks, log_ps[:, None], -np.inf).max(axis=0)
        foreseen = len(lacks) * self.work(chunk.fixed.shape[1] // 2, 0)
        return Scan((log_ps > cut)[:, None], np.maximum(best, found), max(work - foreseen, 0.0))

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        return self.finest.residuals(variables)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        return self.finest.intervals(chunk, accepted, alpha, work)


def _combined(model: Model, sets: np.ndarray) -> Floats:
    """The logarithms of the model's own p-values."""
    log_ps = model.log_ps(sets)
    pvalues = model.to_pvalue(log_ps)
    tiny = log_ps + math.log(model.comparisons)
    return np.where(pvalues > 1e-300, np.log(np.maximum(pvalues, 1e-300)), tiny)


def across_resolutions(choice: Choice) -> Choice:
    """The same models; at several resolutions, if the environments are blocks of time."""
    given = choice.model.given
    if not given.blocks_of_time:
        return choice
    model = ResolutionsModel(choice.model)
    return Choice(model, model if choice.source is choice.model else choice.source)
