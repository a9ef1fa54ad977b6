"""The tests of a model with a link."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from invcausal._budget import DEFAULT_WORK
from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._models.cells import Bounds
from invcausal._models.families import Binomial, Family
from invcausal._models.glm.bounds import RatioBounds
from invcausal._models.glm.model import GLMModel
from invcausal._models.glm.statistics import (
    Listed,
    new_listed,
    new_working,
    score_log_ps,
    welch_log_ps,
)
from invcausal._models.protocol import Chunk, Scan
from invcausal._models.rowwise import lacking


class ScoreModel(GLMModel):
    """The mean test: score tests of equal intercepts and of equal slopes.

    With unordered classes, each class's scores are tested in turn.
    """

    name = "mean"

    @property
    def comparisons(self) -> int:
        return max(len(self.data.outcome.classes), 1)

    def log_ps(self, sets: Ints) -> Floats:
        return self._test_exactly(sets).log_ps

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        sets, cut = chunk.fixed, self.to_log_p(alpha)
        size = round(np.count_nonzero(sets >= 0) / max(len(sets), 1))
        foreseen, rate = len(sets) * self.work(size, 0), self.work_per_effort(size)
        listed = new_listed(sets, cut, lacking(chunk, len(best)), best, (foreseen + spare) / rate)
        reached, effort = self._test(listed)
        extra_work = max(rate * effort - foreseen, 0.0)
        return Scan((listed.log_ps > cut)[:, None], listed.best, extra_work, reached == len(sets))

    def bounds(self) -> Bounds | None:
        """None also if every set can be tested, since only that gives intervals."""
        p = len(self.data.names)
        if self.ratio_columns < 0 or self.work(p // 2, 0) <= DEFAULT_WORK * 0.5**p:
            return None
        return RatioBounds(self)

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        """With unordered classes, those of the class that is furthest from invariance."""
        worst = 0
        if self.tested.predictors > 1:
            worst = int(self._test_exactly(Chunk.of([variables]).fixed).worst[0])
        return self._residuals_of(variables, worst)

    def _test_exactly(self, sets: Ints) -> Listed:
        listed = new_listed(sets, -np.inf, np.empty((len(sets), 0), bool), np.empty(0), np.inf)
        self._test(listed)
        return listed

    def _test(self, listed: Listed) -> tuple[int, float]:
        """Returns how many sets were reached, and the effort of their fits."""
        likelihood, design, dispersion = self.tested, self.design, self.family.dispersion
        fit, ratio_test = self.new_fit(likelihood, listed.sets), self.new_ratio_test(listed.sets)
        working = new_working(self.partialled, design, len(fit.columns) - design.shared)
        reached = score_log_ps(likelihood, design, fit, working, ratio_test, dispersion, listed)
        return reached, float(fit.effort[0] + ratio_test.fit.effort[0])


class ClassicBinomialModel(GLMModel):
    """R's test for a binary target: Welch's, on y less its fitted probability."""

    name, handles_sampling = "classic", False

    @property
    def comparisons(self) -> int:
        return len(self.data.sizes) - 1

    def log_ps(self, sets: Ints) -> Floats:
        fit, log_ps = self.new_fit(self.tested, sets), np.empty(len(sets))
        welch_log_ps(self.tested, self.design, fit, self.data.edges, sets, log_ps)
        return log_ps


def choose_glm(data: Problem, family: Family, test: Any) -> GLMModel:
    """The model that the option `test` means for this family."""
    if test in ("auto", "linear", "mean", "nonlinear"):
        return ScoreModel(data, family)
    if test == "classic" and isinstance(family, Binomial):
        return ClassicBinomialModel(data, family)
    raise ValueError(
        f"test={test!r} compares the laws of residuals, and for a {family.name} target those "
        "differ with X even when the model is invariant. Use test='auto' or 'nonlinear'."
    )
