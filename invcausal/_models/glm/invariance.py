"""The tests of a model with a link, and branch and bound for them.

The kernels of the tests are in `statistics.py`. The bound that prunes is derived in `ratio.py`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from invcausal._budget import CALL_WORK, DEFAULT_WORK
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._models.effects import effect_counts
from invcausal._models.families import Binomial, Family
from invcausal._models.glm.model import GLMModel
from invcausal._models.glm.ratio import (
    DEVIANCE_TOLERANCE,
    RatioTest,
    deviance_and_stakes,
    ratio_log_p,
)
from invcausal._models.glm.state import Design, Fit
from invcausal._models.glm.statistics import (
    TestedSets,
    new_tested_sets,
    new_working_regression,
    score_log_ps,
    welch_log_ps,
)
from invcausal._models.protocol import (
    FREE,
    IN,
    OUT,
    Bounds,
    Chunk,
    Climber,
    Finding,
    Question,
    Quotas,
    Scan,
    lacking,
)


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
        listed = new_tested_sets(
            sets, cut, lacking(chunk.fixed, len(best)), best, (foreseen + spare) / rate
        )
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

    def _test_exactly(self, sets: Ints) -> TestedSets:
        listed = new_tested_sets(sets, -np.inf, np.empty((len(sets), 0), bool), np.empty(0), np.inf)
        self._test(listed)
        return listed

    def _test(self, listed: TestedSets) -> tuple[int, float]:
        """Returns how many sets were reached, and the effort of their fits."""
        likelihood, design, dispersion = self.tested, self.design, self.family.dispersion
        fit, ratio_test = self.new_fit(likelihood, listed.sets), self.new_ratio_test(listed.sets)
        working = new_working_regression(self.partialled, design, len(fit.columns) - design.shared)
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


# --------------------------------------------------------------------------------------------------
# Ruling out a whole cell of sets from two fits, by the bound of the likelihood ratio test.
# --------------------------------------------------------------------------------------------------

_MOST_LISTED = 4  # a cell with no more free variables has each of its sets tested
_ROUNDING = 100 * DEVIANCE_TOLERANCE
_STEPS = 10
_RESTART_FLIPS = 0.15  # the share of the variables that a later walk changes at its start


class _End(NamedTuple):
    """The fit of a cell's smallest or largest set."""

    deviance: float
    stakes: Floats  # by variable: about how much adding or dropping it would change the deviance


class RatioBounds:
    """Rules out a cell if the likelihood ratio test rejects all of its sets."""

    def __init__(self, model: GLMModel) -> None:
        self._model, self._variables = model, len(model.data.names)
        self.node_work = model.work(self._variables // 2, 0)
        self.task_work = CALL_WORK + self._variables * self.node_work

    def prove(self, question: Question, cells: list[Ints], work: float, nodes: float) -> Finding:
        model, everything = self._model, Chunk.of([range(self._variables)]).fixed
        test, rate = model.new_ratio_test(everything), model.work_per_effort(self._variables // 2)
        pooled = model.new_fit(model.tested, everything)._replace(tolerance=DEVIANCE_TOLERANCE)
        # A branch changes one end of its cell, and keeps the fit of the other.
        stack: list[tuple[Ints, _End | None, _End | None]] = [(c, None, None) for c in cells]
        witness, spent, counted = None, 0.0, 0
        while stack and witness is None and spent < work and counted < nodes:
            cell, smallest, largest = stack.pop()
            cell = _within_quotas(cell, question.quotas)
            free = np.flatnonzero(cell == FREE)
            if len(free) <= _MOST_LISTED:
                sets = _allowed(question, _sets_of(cell, free))
                scan, used = self._scan(question, sets)
                witness = members(sets[scan.accepted.argmax()]) if scan.accepted.any() else None
                spent, counted = spent + used, counted + max(len(sets), 1)
                continue
            smallest = smallest or self._fit(test.design, test.fit, cell == IN)
            largest = largest or self._fit(model.design, pooled, cell != OUT)
            spent += CALL_WORK + rate * (pooled.effort[0] + test.fit.effort[0])
            pooled.effort[0], test.fit.effort[0], counted = 0.0, 0.0, counted + 1
            ratio = largest.deviance - smallest.deviance - _ROUNDING
            if self._highest_log_p(test, ratio, cell) > model.to_log_p(question.alpha):
                variable = free[(smallest.stakes + largest.stakes)[free].argmax()]
                without, holding = cell.copy(), cell.copy()
                without[variable], holding[variable] = OUT, IN
                stack += [(without, smallest, None), (holding, None, largest)]
        return Finding(witness, [cell for cell, _, _ in stack], spent, counted)

    def search_locally(
        self, question: Question, origins: Sequence[Bools], unwanted: Bools, seed: int, work: float
    ) -> Finding:
        """Climb by single flips to an accepted set, and then drop what is unwanted."""
        model, free = self._model, question.cell == FREE
        current = origins[seed % len(origins)].copy()
        if seed >= len(origins):
            current ^= np.random.default_rng(seed).random(len(current)) < _RESTART_FLIPS
        current = np.where(free, current, question.cell == IN)
        if not len(_allowed(question, current[None])):
            current = question.cell == IN
        cut, variables = model.to_log_p(question.alpha), len(free)

        def neighbours(subset: Subset, log_p: float) -> list[Subset]:
            held = mask_of(subset, variables)
            flipped = np.eye(variables, dtype=bool)[free & held & unwanted if log_p > cut else free]
            return list(map(members, _allowed(question, held ^ flipped)))

        # A climb that is given up halfway is wasted, so it may go on for a few steps.
        climber = Climber(model, work + _STEPS * self.task_work)
        log_p, subset = climber.climb(members(current), neighbours, enough=cut)
        return Finding(subset if log_p > cut else None, [], climber.spent, climber.tested)

    def intervals(self, question: Question, work: float) -> Floats:
        """Nothing bounds the standard errors of sets that were never fitted."""
        return np.tile([-np.inf, np.inf], (effect_counts(self._model.data).sum(), 1))

    def _fit(self, design: Design, fit: Fit, held: Bools) -> _End:
        data, stakes = self._model.data, np.empty(self._model.data.starts[-1])
        variables = np.flatnonzero(held)
        deviance = deviance_and_stakes(self._model.tested, design, fit, variables, stakes)
        return _End(deviance, np.add.reduceat(stakes, data.starts[:-1]))

    def _highest_log_p(self, test: RatioTest, ratio: float, cell: Ints) -> float:
        columns = int(self._model.data.widths @ (cell != OUT))
        return ratio_log_p(test, ratio, np.flatnonzero(cell == IN), columns)

    def _scan(self, question: Question, sets: Bools) -> tuple[Scan, float]:
        """Test these sets. Also returns the work."""
        chunk = Chunk.of([np.flatnonzero(flags).tolist() for flags in sets])
        records = np.full(self._variables + 1, np.inf)
        scan = self._model.scan(chunk, question.alpha, self._variables, records)
        size = round(sets.sum() / max(len(sets), 1))
        return scan, 4 * CALL_WORK + len(sets) * self._model.work(size, 0) + scan.extra_work


def _within_quotas(cell: Ints, quotas: Quotas) -> Ints:
    """The cell, without the free variables of groups that are full."""
    full = quotas.groups[:, cell == IN].sum(axis=1) >= quotas.limits
    return np.where((cell == FREE) & quotas.groups[full].any(axis=0), OUT, cell)


def _allowed(question: Question, sets: Bools) -> Bools:
    """Those of the sets, each a row of flags, that keep within the quotas."""
    groups, limits = question.quotas
    return sets[(sets.astype(np.int64) @ groups.T <= limits).all(axis=1)]


def _sets_of(cell: Ints, free: Ints) -> Bools:
    sets = np.tile(cell == IN, (1 << len(free), 1))
    sets[:, free] = np.arange(len(sets))[:, None] >> np.arange(len(free)) & 1
    return sets
