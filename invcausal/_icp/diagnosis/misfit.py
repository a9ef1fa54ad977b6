"""How far a model is from being accepted: the one measure by which all remedies are compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._budget import Options
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal._icp.search.enumeration import best_set, plan_enumeration
from invcausal._linalg.tails import LOG_ZERO
from invcausal._models.protocol import LOWEST_LOG_P, Chunk, Model


class Fit(NamedTuple):
    """The set with the highest p-value that was found."""

    subset: Subset
    pvalue: float
    misfit: float  # log(alpha / pvalue), even where the p-value underflows; 0 if it is accepted


def best_fit(
    model: Model, pool: Sequence[int], options: Options, work: float, starts: Sequence[Subset]
) -> Fit:
    """Try every subset of `pool`, or if that takes more than `work`, begin from `starts`.

    A climb follows, in case not every set was tried.
    """
    if not starts or plan_enumeration(model, pool, options).work <= work:
        starts = [best_set(model, pool, options, work)]
    starts = list(dict.fromkeys(starts))
    climbs = (_climb(model, pool, start, options, work / len(starts)) for start in starts)
    return _described(model, *max(climbs, key=lambda climb: climb[0]), options.alpha)


def fit_of(model: Model, subset: Subset, alpha: float) -> Fit:
    """The fit of one set."""
    return _described(model, model.log_p(sorted(subset)), subset, alpha)


def thinned(data: Problem, step: int) -> Problem:
    """One row in `step` of each environment."""
    kept = np.flatnonzero((np.arange(data.rows) - data.edges[data.codes]) % step == 0)
    return data.take(kept)


def _described(model: Model, log_p: float, subset: Subset, alpha: float) -> Fit:
    log_p = log_p if log_p > LOWEST_LOG_P else LOG_ZERO
    pvalue = float(model.to_pvalue(np.array(log_p)))
    return Fit(subset, pvalue, max(model.to_log_p(alpha) - log_p, 0.0))


def _climb(
    model: Model, pool: Sequence[int], start: Subset, options: Options, work: float
) -> tuple[float, Subset]:
    """Add or drop one variable at a time, for as long as that raises the log p-value."""
    largest = options.largest(len(pool))
    subset = frozenset([j for j in pool if j in start][:largest])
    log_p, spent = _try(model, subset, LOWEST_LOG_P)
    failures, step = 0, 0
    while failures < len(pool) and spent < work:
        other = subset ^ {pool[step % len(pool)]}
        step, failures = step + 1, failures + 1
        if len(other) <= largest:
            reached, used = _try(model, other, log_p)
            spent += used
            if reached > log_p:
                subset, log_p, failures = other, reached, 1
    return log_p, subset


def _try(model: Model, subset: Subset, to_beat: float) -> tuple[float, float]:
    """The higher of `to_beat` and a set's log p-value, and the work that it took."""
    records = np.append(np.full(len(model.data.names), np.inf), to_beat)
    scan = model.scan(Chunk.of([sorted(subset)]), 0.5, len(subset), records)
    return float(scan.best[-1]), model.single_work(len(subset)) + scan.extra_work
