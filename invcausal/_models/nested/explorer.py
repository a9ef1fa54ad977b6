"""The two tasks of the bounded search: looking for an accepted set, and proving there is none."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import SEPARATE, WITHIN
from invcausal._data.subsets import Subset, members
from invcausal._linalg.factor import new_factor
from invcausal._linalg.sweep import Sweep, move_to, new_sweep
from invcausal._linalg.tails import new_memo
from invcausal._models.cells import Quotas
from invcausal._models.linear.heavy_tails import tighten
from invcausal._models.linear.kurtosis import new_references
from invcausal._models.linear.model import LinearModel
from invcausal._models.linear.statistics import PARTS
from invcausal._models.nested.bounds import BACKWARD_TOLERANCE, FORWARD_TOLERANCE, Node
from invcausal._models.nested.branch import FREE, IN, OUT, StepCosts, branch, new_path
from invcausal._models.nested.tabu import new_walk, tabu_search

_CALL_WORK = 60_000
_WALK_TOLERANCE = 1e-7
_WALK_MOVES = 40


class Question(NamedTuple):
    """Is there a set in this cell, within the quotas, whose p-value is above alpha?"""

    cell: Ints
    quotas: Quotas
    alpha: float


class Finding(NamedTuple):
    """What a task brings back."""

    witness: Subset | None
    open_cells: list[Ints]
    work: float
    nodes: int


class Base(NamedTuple):
    """The regression on a large set, from which the backward factor takes columns out."""

    inverse: Floats
    rank: Ints
    regular: Bools
    doubt: Floats
    pinned: Bools  # (fits, columns): taking one out would let another in, or lose precision
    stuck: Bools  # by variable: pinned in a fit whose bounds must follow exactly


class Explorer:
    """Tasks on one test. They share no state that could change their outcome."""

    def __init__(self, model: LinearModel) -> None:
        self.model, self.allowances, self.starts = model, model.allowances, model.data.starts
        self.grams, self.freedom = model.moments.grams, model.moments.freedom
        fits, columns, _ = self.grams.shape
        self.variables = len(self.starts) - 1
        self.node_work = 500 + fits * (60 + 2.2 * columns) + 0.1 * columns**2
        self.weighing_work = 500 + 0.7 * columns**2 + 0.012 * columns**3
        self.flip_work = fits * (30 + 0.15 * columns**2 + 4 * columns)
        self.move_work = self.flip_work + 1000 + (8 * fits + 40) * columns
        self.pass_work = model.pass_work
        self.tightening_work = 1e8 + 25 * model.data.values.size * (2 + 0.08 * columns)
        self.start_work = 2 * columns * self.flip_work

    def tighten(self) -> None:
        """Spend `tightening_work` on a lower bound for the kurtosis, which helps wide cells."""
        rows = tighten(self.allowances.rows, self.model.data, self.model.moments)
        self.allowances = self.allowances._replace(rows=rows)

    def prove(self, question: Question, cells: list[Ints], work: float, nodes: float) -> Finding:
        """Branch and bound on these cells, last first, until a witness turns up or work ends."""
        cells, spent, visited = list(cells), 0.0, 0
        log_p = self.model.to_log_p(question.alpha)
        costs = StepCosts(
            round(self.pass_work / self.node_work), round(self.weighing_work / self.node_work)
        )
        workspace = new_path(self.starts), new_references(self.allowances.rows), new_memo(10)
        removed, node = np.zeros(0, bool), None
        while cells and spent < work and visited < nodes:
            cell = cells.pop()
            if not (cell == FREE).any():
                witness, spent = self._confirm(cell == IN, question.alpha, spent)
                visited += 1
                if witness is not None:
                    return Finding(witness, cells, spent, visited)
                continue
            leaving = (cell == OUT) & self._base.stuck
            if node is None or not np.array_equal(leaving, removed):
                node, removed = self.node_without(leaving), leaving
                spent += self.start_work / 2 if leaving.any() else 0
            allowance = max(int(min((work - spent) / self.node_work, nodes - visited)), 1)
            left, used = branch(
                self.allowances, node, *workspace, question.quotas, cell, log_p, allowance, costs
            )
            cells.extend(workspace[0].open_cells[:left][::-1].copy())
            spent += _CALL_WORK + (used + np.count_nonzero(cell) / 3) * self.node_work
            visited += used
        return Finding(None, cells, spent, visited)

    def node_without(self, leaving: Bools) -> Node:
        """Room to bound cells that lack these variables."""
        base = self._regress_on(~leaving) if leaving.any() else self._base
        fits, columns, _ = self.grams.shape
        backward = new_factor(base.inverse, np.full(fits, columns), columns, 0.0)
        backward.tolerance[base.pinned] = np.inf
        return Node(
            forward=new_factor(self.grams, self.freedom, columns, FORWARD_TOLERANCE),
            backward=backward,
            base_rank=base.rank,
            regular=base.regular,
            doubt=base.doubt,
            free=np.zeros(columns),
            bound=np.empty((PARTS, 3)),
            boxes=np.empty((3, fits - SEPARATE)),
            vectors=np.empty((2, columns)),
            room=np.empty((columns + 7, columns + 3)),
            columns=np.empty(columns, np.int64),
            weighings=np.zeros(1, np.int64),
        )

    def wander(
        self, question: Question, origins: Sequence[Bools], unwanted: Bools, seed: int, work: float
    ) -> Finding:
        """Tabu search from each origin in turn, and from random points near them after that.

        The seed only spreads the attempts, and is the same in every run.
        """
        rng, spent, moves, attempt = np.random.default_rng(seed), 0.0, 0, 0
        walk, memo = new_walk(self.variables, self.grams.shape[1]), new_memo(10)
        references, log_p = (
            new_references(self.allowances.rows),
            self.model.to_log_p(question.alpha),
        )
        movable = question.cell == FREE
        while spent < work:
            origin = origins[(seed + attempt) % len(origins)]
            if seed + attempt >= len(origins):
                origin = origin ^ (rng.random(self.variables) < rng.uniform(0, 0.5) ** 2)
            sweep, flips = self._sweep_at(_feasible(origin, question, rng))
            passes = int(references.measured[0])
            tenures = rng.integers(2, 4 + min(self.variables // 4, 8), _WALK_MOVES)
            arrived, made = tabu_search(
                self.allowances, walk, sweep, references, memo, question.quotas, movable, unwanted,
                tenures, log_p,
            )  # fmt: skip
            spent += 3 * _CALL_WORK + flips * self.flip_work + made * self.move_work
            spent += (references.measured[0] - passes) * self.pass_work
            moves, attempt = moves + made, attempt + 1
            if arrived:
                witness, spent = self._confirm(sweep.member, question.alpha, spent)
                if witness is not None:
                    return Finding(witness, [], spent, moves)
        return Finding(None, [], spent, moves)

    def _confirm(self, member: Bools, alpha: float, spent: float) -> tuple[Subset | None, float]:
        subset = members(member)
        spent += 3 * _CALL_WORK + len(subset) * self.node_work / 3 + self.pass_work
        return (subset if self.model.pvalue(sorted(subset)) > alpha else None), spent

    def _sweep(self, member: Bools, tolerance: float) -> Sweep:
        sweep = new_sweep(self.grams, self.freedom, self.starts, tolerance)
        move_to(sweep, member)
        return sweep

    @cached_property
    def _full_sweep(self) -> Sweep:
        return self._sweep(np.ones(self.variables, bool), _WALK_TOLERANCE)

    def _sweep_at(self, member: Bools) -> tuple[Sweep, int]:
        size = int(member.sum())
        if 2 * size < self.variables:
            return self._sweep(member, _WALK_TOLERANCE), size
        sweep = Sweep._make(part.copy() for part in self._full_sweep)
        move_to(sweep, member)
        return sweep, self.variables - size

    @cached_property
    def _base(self) -> Base:
        return self._regress_on(np.ones(self.variables, bool))

    def _regress_on(self, member: Bools) -> Base:
        sweep = self._sweep(member, BACKWARD_TOLERANCE)
        owners, swept, matrices = self.model.data.owners, sweep.swept, sweep.matrices
        present = np.append(member[owners], False)
        squares = np.einsum("fii->fi", self.grams)
        variance = np.where(swept, -np.einsum("fii->fi", matrices), 0.0)
        pinned = variance * squares > 1e6
        redundant = present & ~swept & (squares > 0)
        for fit in np.flatnonzero(redundant.any(axis=1)):
            # Without column j, a redundant column would have coefficient**2 / variance[j] left.
            needs = matrices[fit, redundant[fit]] ** 2 / squares[fit, redundant[fit], None]
            pinned[fit] |= swept[fit] & (needs.max(axis=0) > BACKWARD_TOLERANCE * variance[fit])
        inverse = -matrices * (swept[:, :, None] & swept[:, None, :])
        inverse[:, -1] = inverse[:, :, -1] = matrices[:, -1] * swept
        inverse[:, -1, -1] = -matrices[:, -1, -1]
        # A redundant column goes with its partners, so that one new base frees them all.
        tangled = (pinned | redundant)[:SEPARATE, :-1].any(axis=0)
        stuck = np.bincount(owners, tangled, self.variables) > 0
        regular = ~(pinned | (present & ~swept)).any(axis=1)
        doubt = np.zeros(2)
        if (variance * squares * FORWARD_TOLERANCE > 1).any():
            # Twice what the doubtful columns explain here, and ample room for what chance adds.
            clear, df = self._sweep(member, FORWARD_TOLERANCE), self.freedom - sweep.rank
            rss = max(matrices[WITHIN, -1, -1], self.allowances.least_rss)
            doubt[0] = max((sweep.rank - clear.rank).max(), 1)
            doubt[1] = 2 * abs(clear.matrices[WITHIN, -1, -1] / rss - 1)
            doubt[1] += 20 * doubt[0] / max(df[WITHIN], 1)
        return Base(inverse, sweep.rank, regular, doubt, pinned, stuck)


def _feasible(origin: Bools, question: Question, rng: np.random.Generator) -> Bools:
    """The origin, moved into the question's cell and cut down to its quotas."""
    member = np.where(question.cell == FREE, origin, question.cell == IN)
    for group, limit in zip(*question.quotas, strict=True):
        if (excess := (member & group).sum() - limit) > 0:
            member[
                rng.permutation(np.flatnonzero(member & group & (question.cell == FREE)))[:excess]
            ] = False
    return member
