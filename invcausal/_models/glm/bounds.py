"""Branch and bound for a model with a link, by the bound of the likelihood ratio test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import members
from invcausal._models.cells import FREE, IN, OUT, Finding, Question, Quotas
from invcausal._models.effects import effect_counts
from invcausal._models.glm.model import GLMModel
from invcausal._models.glm.ratio import (
    DEVIANCE_TOLERANCE,
    RatioTest,
    deviance_and_stakes,
    ratio_log_p,
)
from invcausal._models.glm.state import Design, Fit
from invcausal._models.protocol import LOWEST_LOG_P, Chunk, Scan

_MOST_LISTED = 4  # a cell with no more free variables has each of its sets tested
_CALL_WORK = 5e4
_ROUNDING = 100 * DEVIANCE_TOLERANCE
_STEPS = 10
_RESTART_FLIPS = 0.15  # the share of the variables that a later walk changes at its start


class _End(NamedTuple):
    """The fit of a cell's smallest or largest set."""

    deviance: float
    stakes: Floats  # by variable


class RatioBounds:
    """Rules out a cell if the likelihood ratio test rejects all of its sets."""

    tightening_work = np.inf

    def __init__(self, model: GLMModel) -> None:
        self._model, self._variables = model, len(model.data.names)
        self.node_work = model.work(self._variables // 2, 0)
        self.step_work = _CALL_WORK + self._variables * self.node_work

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
                scan, used = self._scan(question, sets, np.inf)
                witness = members(sets[scan.accepted.argmax()]) if scan.accepted.any() else None
                spent, counted = spent + used, counted + max(len(sets), 1)
                continue
            smallest = smallest or self._fit(test.design, test.fit, cell == IN)
            largest = largest or self._fit(model.design, pooled, cell != OUT)
            spent += _CALL_WORK + rate * (pooled.effort[0] + test.fit.effort[0])
            pooled.effort[0], test.fit.effort[0], counted = 0.0, 0.0, counted + 1
            ratio = largest.deviance - smallest.deviance - _ROUNDING
            if self._highest_log_p(test, ratio, cell) > model.to_log_p(question.alpha):
                variable = free[(smallest.stakes + largest.stakes)[free].argmax()]
                without, holding = cell.copy(), cell.copy()
                without[variable], holding[variable] = OUT, IN
                stack += [(without, smallest, None), (holding, None, largest)]
        return Finding(witness, [cell for cell, _, _ in stack], spent, counted)

    def wander(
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
        flips, cut = np.eye(len(free), dtype=bool), model.to_log_p(question.alpha)
        tried, reached, spent, counted = current[None], LOWEST_LOG_P, 0.0, 0
        # A climb that is given up halfway is wasted, so it may go on for a few steps.
        while len(tried := _allowed(question, tried)) and spent < work + _STEPS * self.step_work:
            scan, used = self._scan(question, tried, min(reached, cut))
            spent, counted = spent + used, counted + len(tried)
            if scan.best[-1] <= min(reached, cut):
                break
            # The best set holds just the variables that no set can lack and do as well.
            current, reached = scan.best[:-1] < scan.best[-1], scan.best[-1]
            tried = current ^ flips[free & current & unwanted if reached > cut else free]
        return Finding(members(current) if reached > cut else None, [], spent, counted)

    def tighten(self) -> None:
        """These bounds are as tight as they get."""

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

    def _scan(self, question: Question, sets: Bools, to_beat: float) -> tuple[Scan, float]:
        """Test these sets, with records that start at `to_beat`. Also returns the work."""
        chunk = Chunk.of([np.flatnonzero(flags).tolist() for flags in sets])
        records = np.full(self._variables + 1, to_beat)
        scan = self._model.scan(chunk, question.alpha, self._variables, records)
        size = round(sets.sum() / max(len(sets), 1))
        return scan, 4 * _CALL_WORK + len(sets) * self._model.work(size, 0) + scan.extra_work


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
