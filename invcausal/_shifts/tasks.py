"""Running the shift model's work in shares, within a budget."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from invcausal._budget import SECOND, Budget, Runner, step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._shifts.score import Evidence

Outcome = TypeVar("Outcome")

_ROUND_WORK = 2.4 * SECOND


class Workers(NamedTuple):
    """Where the work runs, and what is left of its allowance."""

    runner: Runner
    budget: Budget

    def share(
        self, task: partial[Outcome], numbers: Ints, works: Floats, sets: Ints
    ) -> list[Outcome]:
        """Run a task on shares of these variables or seeds, given the work and the sets of each.

        A share is the task's last argument.
        """
        width = 2 * self.runner.width()  # the more workers, the smaller the shares
        starts = np.arange(0, works.sum(), min(_ROUND_WORK / width, works.sum() / 2 + 1))
        cuts = np.unique(np.searchsorted(np.cumsum(works), starts))
        shares, outcomes = np.split(np.arange(len(numbers)), cuts[1:]), list[Outcome]()
        while round_ := shares[len(outcomes) : len(outcomes) + width]:
            places = np.concatenate(round_)
            work, scored = float(works[places].sum()), int(sets[places].sum())
            tasks = [partial(_call, task.func, numbers[share]) for share in round_]
            outcomes += self.runner.run(tasks, work, *task.args)
            self.runner.advance(scored)
            self.budget.spend(work, scored)
        return outcomes


def _call(function: Callable[..., Outcome], share: Ints, *shared: Any) -> Outcome:
    return function(*shared, share)


def set_work(evidence: Evidence, sizes: Floats | Ints) -> Floats:
    """For each variable, the work of scoring one set of about this size."""
    widths = np.diff(evidence.starts)[: len(sizes)]
    k = sizes * widths.mean() + widths
    return widths * (k + 1) * step_work(k, k, len(evidence.sizes) + 2)


def highest(merit: np.ndarray, most: int | Ints) -> Bools:
    """In each column, up to so many of the highest positive entries."""
    ranks = np.argsort(np.argsort(-merit, axis=0, kind="stable"), axis=0)
    return (ranks < most) & (merit > 0)
