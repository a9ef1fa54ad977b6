"""How often a graph's findings recur in resampled data."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from invcausal._budget import Options, Runner, default_jobs
from invcausal._data.arrays import Floats
from invcausal._jci.fci.ancestry import closure
from invcausal._jci.fci.learning import learn
from invcausal._jci.fci.pag import ARROW, CIRCLE, TAIL, Pag
from invcausal._jci.independence.linear import Independence

_A_ROUND = 8


class Stability(NamedTuple):
    """Shares of the resamples, for each pair of nodes."""

    adjacent: Floats
    same_marks: Floats
    ancestors: Floats


def resampled(test: Independence, pag: Pag, options: Options, times: int, rng: Any) -> Stability:
    """Learn the graph so many times more."""
    inner, totals = replace(options, n_jobs=1, progress=False), np.zeros((3, *pag.unsettled.shape))
    tasks = [
        partial(_once, test, pag, inner, own) for own in np.random.default_rng(rng).spawn(times)
    ]
    # Most of the time is Python's, so threads gain nothing unless the user has a backend in mind.
    outer = replace(options, n_jobs=options.n_jobs or default_jobs(alone=1))
    with Runner(outer, "resamples", times) as runner:
        for start in range(0, times, _A_ROUND):
            outcomes = runner.run(tasks[start : start + _A_ROUND], np.inf)
            totals += np.sum(outcomes, axis=0)
            runner.advance(len(outcomes))
    return Stability(*totals / times)


def _once(test: Independence, pag: Pag, options: Options, rng: np.random.Generator) -> Floats:
    system = test.system.resampled(rng)
    other = learn(test.on(system), pag.knowledge, options).pag
    ends = [(other.matrix(mark), pag.matrix(mark)) for mark in (CIRCLE, ARROW, TAIL)]
    same = np.any([theirs & ours for theirs, ours in ends], axis=0)
    adjacent = np.any([theirs for theirs, _ in ends], axis=0)
    return np.array([adjacent, same & same.T, closure(other.matrix(TAIL))], float)
