"""Running the shift model's work in shares, within a budget."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from invcausal._budget import Budget, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._shifts.score import Evidence

Outcome = TypeVar("Outcome")

_TASK_WORK = 1e8
_TASKS_A_ROUND = 24


class Workers(NamedTuple):
    """Where the work runs, and what is left of its allowance."""

    runner: Runner
    budget: Budget

    def share(
        self, task: Callable[[Ints], Outcome], variables: Ints, works: Floats, sets: Ints
    ) -> list[Outcome]:
        """Run a task on shares of these variables, given each one's work and number of sets."""
        cuts = np.unique(np.searchsorted(np.cumsum(works), np.arange(0, works.sum(), _TASK_WORK)))
        shares, outcomes = np.split(np.arange(len(variables)), cuts[1:]), []
        for start in range(0, len(shares), _TASKS_A_ROUND):
            own = np.concatenate(round_ := shares[start : start + _TASKS_A_ROUND])
            work, scored = float(works[own].sum()), int(sets[own].sum())
            outcomes += self.runner.run([partial(task, variables[share]) for share in round_], work)
            self.runner.advance(scored)
            self.budget.spend(work, scored)
        return outcomes


def set_work(evidence: Evidence, sizes: Floats | Ints) -> Floats:
    """For each variable, the work of scoring one set of about this size."""
    widths = np.diff(evidence.starts)[: len(sizes)]
    k = sizes * widths.mean() + widths
    return widths * (300 + 30 * k**2 + len(evidence.sizes) * (150 + 10 * k**2))


def room_for(evidence: Evidence, parents: int) -> int:
    """The most columns that so many parents and their child can have."""
    return int(np.sort(np.diff(evidence.starts))[::-1][: parents + 1].sum())


def highest(merit: np.ndarray, most: int) -> Bools:
    """In each column, up to so many of the highest positive entries."""
    ranks = np.argsort(np.argsort(-merit, axis=0, kind="stable"), axis=0)
    return (ranks < most) & (merit > 0)
