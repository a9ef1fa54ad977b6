"""How far a model is from being accepted: the one measure by which all remedies are compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._budget import Options
from invcausal._data.subsets import Subset
from invcausal._icp.search.enumeration import best_set, plan_enumeration
from invcausal._linalg.tails import LOG_ZERO
from invcausal._models.protocol import LOWEST_LOG_P, Model


class Fit(NamedTuple):
    """The set with the highest p-value that was found."""

    subset: Subset
    pvalue: float
    misfit: float  # log(alpha / pvalue), even where the p-value underflows; 0 if it is accepted


def best_fit(
    model: Model, pool: Sequence[int], options: Options, work: float, starts: Sequence[Subset] = ()
) -> Fit:
    """Try every subset of `pool`, or if that takes more than `work`, begin from `starts`.

    A climb follows, in case not every set was tried.
    """
    if not starts or plan_enumeration(model, pool, options).work <= work:
        starts = [best_set(model, pool, options, work)]
    climbs = (_climb(model, pool, start, options, work / len(starts)) for start in starts)
    return fit_of(model, max(climbs, key=lambda climb: climb[0])[1], options.alpha)


def fit_of(model: Model, subset: Subset, alpha: float) -> Fit:
    """The fit of one set."""
    log_p = model.log_p(sorted(subset))
    log_p = log_p if log_p > LOWEST_LOG_P else LOG_ZERO
    pvalue = float(model.to_pvalue(np.array(log_p)))
    return Fit(subset, pvalue, max(model.to_log_p(alpha) - log_p, 0.0))


def _climb(
    model: Model, pool: Sequence[int], start: Subset, options: Options, work: float
) -> tuple[float, Subset]:
    """Add or drop one variable at a time, for as long as that raises the log p-value."""
    largest = options.largest(len(pool))
    subset = frozenset([j for j in pool if j in start][:largest])
    log_p, failures, step = model.log_p(sorted(subset)), 0, 0
    while failures < len(pool) and work > 0:
        other = subset ^ {pool[step % len(pool)]}
        step, failures = step + 1, failures + 1
        if len(other) <= largest:
            work -= model.single_work(len(other))
            if (reached := model.log_p(sorted(other))) > log_p:
                subset, log_p, failures = other, reached, 1
    return log_p, subset
