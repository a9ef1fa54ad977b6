"""The tasks of the bounded search, for a model of nested fits.

They are to look for an accepted set, to prove that there is none, and to bound the confidence
intervals of all the sets that were not ruled out.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from invcausal._budget import CALL_WORK, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._data.subsets import members
from invcausal._linalg.least_squares import ALIASED, new_factor
from invcausal._linalg.sweep import Sweep, move_to, new_sweep
from invcausal._linalg.tails import new_memo
from invcausal._models.bounds.branch import (
    Path,
    branch_mean,
    branch_with_constant_variance,
    new_path,
)
from invcausal._models.bounds.statistics import (
    BACKWARD_TOLERANCE,
    FORWARD_TOLERANCE,
    Node,
    new_weighted_scratch,
)
from invcausal._models.bounds.tabu import new_neighbourhood, tabu_search
from invcausal._models.bounds.variance import describe_leverage, new_reference_cache, new_references
from invcausal._models.effects import list_effects
from invcausal._models.fourth_moments import Spaces
from invcausal._models.nested_fits import NestedModel
from invcausal._models.protocol import FREE, IN, OUT, Chunk, Finding, Question, Quotas

_WALK_TOLERANCE = 1e-7
_WALK_MOVES = 40
_MOST_LEGS = 3

# A model's kernel, given its own state: (node, path, memo, quotas, cell, log_p, max_nodes).
Branch = Callable[[Node, Path, Floats, Quotas, Ints, float, int], int]


class FullRegression(NamedTuple):
    """The regression on a large set, from which the backward factor takes columns out."""

    inverse: Floats
    rank: Ints
    regular: Bools
    borderline_rank: float  # as in `Node`, like the two before and the next
    borderline_share: float
    pinned: Bools  # (fits, columns): taking one out would let another in, or lose precision
    stuck: Bools  # by variable: pinned in a fit whose bounds must follow exactly


class Explorer(ABC):
    """The `Bounds` of a model of nested fits. Its tasks share no state that changes an outcome."""

    def __init__(self, model: NestedModel) -> None:
        self.model, self.starts = model, model.data.starts
        self.grams, self.freedom = model.moments.grams, model.moments.freedom
        fits, columns, _ = self.grams.shape
        self.variables, widths = len(self.starts) - 1, model.data.widths
        self.node_work = step_work(columns, columns / 10, fits)
        self._weighing_work = columns / 2 * step_work(columns / 2, columns / 4)
        # A variable is swept a column at a time, and weighed by a Cholesky factor of its block.
        self._flip_work = widths.mean() * step_work(columns, columns, fits)
        blocks = ((widths > 1) * widths * step_work(widths, widths / 2, fits)).sum()
        self._move_work = self._flip_work + 3 * step_work(columns, 0, fits) + blocks
        self.task_work = _WALK_MOVES * self._move_work + model.single_work(self.variables)

    @abstractmethod
    def new_branch(self) -> Branch:
        """The model's kernel for branch and bound, with fresh scratch for one task."""

    def prove(self, question: Question, cells: list[Ints], work: float, nodes: float) -> Finding:
        """Branch and bound on these cells, last first, until a witness turns up or work ends."""
        cells, spent, visited = list(cells), 3 * CALL_WORK, 0
        log_p = self.model.to_log_p(question.alpha)
        branch, path, memo = self.new_branch(), new_path(self.starts), new_memo(10)
        node_work = self.node_work + _quota_work(question.quotas)
        removed, node = np.zeros(0, bool), None
        while cells and (spent < work or not visited) and visited < nodes:
            cell = cells.pop()
            if not (cell == FREE).any():
                subset = members(cell == IN)
                spent, visited = spent + self.model.single_work(len(subset)), visited + 1
                if self.model.pvalue(sorted(subset)) > question.alpha:
                    return Finding(subset, cells, spent, visited)
                continue
            leaving = (cell == OUT) & self._base.stuck
            if node is None or not np.array_equal(leaving, removed):
                node, removed = self.node_without(leaving), leaving
                spent += self.variables * self._flip_work if leaving.any() else 0
            allowance = max(int(min((work - spent) / node_work, nodes - visited)), 1)
            left = branch(node, path, memo, question.quotas, cell, log_p, allowance)
            used = int(node.spent[0])
            cells.extend(path.open_cells[:left][::-1].copy())
            spent += CALL_WORK + (used + np.count_nonzero(cell) / 3) * node_work
            visited += used
        return Finding(None, cells, spent, visited)

    def node_without(self, leaving: Bools) -> Node:
        """Allocate the factors and scratch for bounding cells that lack these variables."""
        base = self._regress_on(~leaving) if leaving.any() else self._base
        fits, columns, _ = self.grams.shape
        backward = new_factor(base.inverse, np.full(fits, columns), columns, 0.0)
        backward.tolerance[base.pinned] = np.inf
        return Node(
            forward=new_factor(self.grams, self.freedom, columns, FORWARD_TOLERANCE),
            backward=backward,
            base_rank=base.rank,
            regular=base.regular,
            borderline_rank=base.borderline_rank,
            borderline_share=base.borderline_share,
            free=np.zeros(columns),
            bound=np.empty((2, 3)),
            rss=np.empty(2),
            most_df=np.empty(2),
            product=np.empty(2),
            by_column=np.empty(columns),
            weighted=new_weighted_scratch(columns),
            least_rss=self.model.least_rss,
            weighing_cost=round(self._weighing_work / self.node_work),
            spent=np.zeros(1, np.int64),
        )

    def search_locally(
        self, question: Question, origins: Sequence[Bools], unwanted: Bools, seed: int, work: float
    ) -> Finding:
        """Tabu search from each origin in turn, and from random points near them after that.

        The seed only spreads the attempts, and is the same in every run.
        """
        rng, spent, moves, attempt = np.random.default_rng(seed), 0.0, 0, 0
        model, memo, no_floor = self.model, new_memo(10), np.array([-np.inf])
        neighbourhood = new_neighbourhood(model)
        log_p = model.to_log_p(question.alpha)
        movable, move_work = question.cell == FREE, self._move_work + _quota_work(question.quotas)
        while spent < work:
            origin = origins[(seed + attempt) % len(origins)]
            if seed + attempt >= len(origins):
                origin = origin ^ (rng.random(self.variables) < rng.uniform(0, 0.5) ** 2)
            start, discounts = _feasible(origin, question, rng), np.ones(len(model.log_shares))
            attempt += 1
            # The discounts need the rows, so they are taken only where a leg of the walk ends.
            for _ in range(_MOST_LEGS):
                sweep, flips = self._sweep_at(start)
                tenures = rng.integers(2, 4 + min(self.variables // 4, 8), _WALK_MOVES)
                made = tabu_search(
                    neighbourhood,
                    sweep,
                    discounts,
                    memo,
                    question.quotas,
                    movable,
                    unwanted,
                    tenures,
                    log_p,
                )
                start, used, subset = neighbourhood.best, discounts, members(neighbourhood.best)
                (reached,), discounts, _ = model.examine(Chunk.of([sorted(subset)]).fixed, no_floor)
                moves += made
                spent += 3 * CALL_WORK + flips * self._flip_work + made * move_work
                spent += self.model.single_work(len(subset))
                if reached > log_p:
                    return Finding(subset, [], spent, moves)
                if np.allclose(discounts, used, rtol=0.05):
                    break
        return Finding(None, [], spent, moves)

    def intervals(self, question: Question, work: float) -> Floats:
        """Cover the accepted sets with cells, as fine as the work allows, and bound each cell."""
        cell_work = 5 * CALL_WORK + self._flip_work / len(self.grams) * 2 * self.variables
        cell_work += 8 * self.model.pass_work(self.variables)
        cells, single = deque([question.cell]), list[Ints]()
        while cells and work > cell_work * (len(cells) + len(single)):
            cell = cells.popleft()
            if (cell == FREE).any():
                finding = self.prove(question, [cell], work, 1)
                cells += finding.open_cells
                work -= finding.work
            else:
                single.append(cell)
        return bound_intervals(self.model, [*cells, *single], question.alpha)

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
    def _base(self) -> FullRegression:
        return self._regress_on(np.ones(self.variables, bool))

    def _regress_on(self, member: Bools) -> FullRegression:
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
        collinear = (pinned | redundant)[:SEPARATE, :-1].any(axis=0)
        stuck = np.bincount(owners, collinear, self.variables) > 0
        regular = ~(pinned | (present & ~swept)).any(axis=1)
        rank, share = 0.0, 0.0
        if (variance * squares * FORWARD_TOLERANCE > 1).any():
            # Twice what the borderline columns explain here, and ample allowance for chance.
            clear, df = self._sweep(member, FORWARD_TOLERANCE), self.freedom - sweep.rank
            rss = max(matrices[WITHIN, -1, -1], self.model.least_rss)
            rank = float(max((sweep.rank - clear.rank).max(), 1))
            share = 2 * abs(clear.matrices[WITHIN, -1, -1] / rss - 1)
            share += 20 * rank / max(df[WITHIN], 1)
        return FullRegression(inverse, sweep.rank, regular, rank, float(share), pinned, stuck)


class MeanExplorer(Explorer):
    """It measures the sandwich for a few small sets, which then speak for all that hold them."""

    def __init__(self, model: NestedModel, spaces: Spaces) -> None:
        super().__init__(model)
        columns, environments = len(model.data.values), len(model.data.sizes)
        measuring = model.pass_work(self.variables) / 2.5
        measuring += columns * step_work(columns, columns / 2, environments)
        following = 2 * step_work(columns, columns)
        self._spaces, self._leverage = spaces, describe_leverage(spaces)
        self._costs = round(measuring / self.node_work), round(following / self.node_work)

    def new_branch(self) -> Branch:
        references = new_references(self._spaces, *self._leverage)
        return partial(
            branch_mean, self._spaces, new_reference_cache(self._spaces, references, *self._costs)
        )


class ConstantVarianceExplorer(Explorer):
    """For plain F-tests with known least discounts. No cell is pruned for its spread."""

    def __init__(self, model: NestedModel, discounts: Floats) -> None:
        super().__init__(model)
        self._discounts = discounts

    def new_branch(self) -> Branch:
        return partial(branch_with_constant_variance, self._discounts)


def _quota_work(quotas: Quotas) -> float:
    """Of checking the quotas, as every node and every move does."""
    return step_work(quotas.groups.shape[1], 0, len(quotas.groups)) / 5


def _feasible(origin: Bools, question: Question, rng: np.random.Generator) -> Bools:
    """The origin, moved into the question's cell and cut down to its quotas."""
    member = np.where(question.cell == FREE, origin, question.cell == IN)
    groups, limits = question.quotas
    exceeded = (groups & member).sum(axis=1) > limits
    for group, limit in zip(groups[exceeded], limits[exceeded], strict=True):
        if (excess := (member & group).sum() - limit) > 0:
            member[
                rng.permutation(np.flatnonzero(member & group & (question.cell == FREE)))[:excess]
            ] = False
    return member


# --------------------------------------------------------------------------------------------------
# Intervals that allow for every set in some cells, without listing the sets.
# --------------------------------------------------------------------------------------------------


def bound_intervals(model: NestedModel, cells: list[Ints], alpha: float) -> Floats:
    """The lowest and highest end of each effect's intervals, as (effects, 2).

    Between a cell's ends A and B, Leamer's extreme bounds keep an estimate within
    sqrt(gain * (variance at B - variance at A)) / 2 of the midpoint of its two values. Here the
    gain is the RSS at A less that at B, and a variance is for noise of variance 1.

    To see why, write the estimate at B as a'y, and let P(S) project on the columns of a set S. The
    estimate at S is then a'P(S) y, with the variance |P(S) a|**2. Let Q = P(B) - P(A). The vector
    x = (P(S) - P(A)) y is a projection of Q y, so it lies on the sphere with centre Q y / 2 and
    radius |Q y| / 2. By Cauchy and Schwarz's inequality,

        |a'x - a'Q y / 2| <= |Q a| * |Q y| / 2.

    The left side is the distance from the midpoint. On the right, |Q y|**2 is the gain, and
    |Q a|**2 the rise in variance.

    A set's interval reaches quantile * sqrt(variance * RSS / df) further. The variance and the
    quantile are largest at B, the df fewest at B, and the RSS largest at A. For a sandwich,
    `most_noise` takes the place of the RSS if it is larger. An effect that is not identified at B
    gets an infinite interval.
    """
    effects = list_effects(model.data, model.moments)
    contrasts, freedom = effects.contrasts, model.moments.freedom[:1]
    quantiles = model.quantiles(alpha, freedom - np.arange(contrasts.shape[1], dtype=float))

    def fit(member: Bools, tolerance: float) -> tuple[Floats, Floats, float, int]:
        sweep = new_sweep(model.moments.grams[:1], freedom, model.data.starts, tolerance)
        move_to(sweep, member)
        matrix, swept = sweep.matrices[POOLED], sweep.swept[POOLED]
        kept = contrasts * swept
        image = kept @ matrix
        redundant = np.append(member[model.data.owners], False) & ~swept
        aliased = (np.abs(contrasts - image)[:, redundant] > ALIASED).any(axis=1)
        variance = np.where(aliased, np.inf, -(image * kept).sum(axis=1))
        return image[:, -1], variance, max(matrix[-1, -1], 0.0), int(sweep.rank[POOLED])

    low, high = np.full(len(contrasts), np.inf), np.full(len(contrasts), -np.inf)
    for cell in cells:
        at_a, variance_a, rss_a, _ = fit(cell == IN, FORWARD_TOLERANCE)
        at_b, variance_b, rss_b, rank = fit(cell != OUT, BACKWARD_TOLERANCE)
        df = freedom[POOLED] - rank
        widening = np.maximum(variance_b - np.where(np.isinf(variance_a), 0, variance_a), 0)
        reach = np.sqrt(widening * max(rss_a - rss_b, 1e-300)) / 2
        noise = max(rss_a, model.most_noise(cell == IN, cell != OUT), 1e-300)
        reach += quantiles[rank] * np.sqrt(variance_b * noise / df) if df > 0 else np.inf
        low = np.minimum(low, (at_a + at_b) / 2 - reach)
        high = np.maximum(high, (at_a + at_b) / 2 + reach)
    return np.column_stack([low, high]) * effects.units[:, None]
