"""Changes that a user could make to a rejected model, each tried out and ranked by its effect."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND, Options
from invcausal._data.arrays import Floats
from invcausal._data.problem import Problem, offsets
from invcausal._data.splines import with_splines
from invcausal._icp.diagnosis.checks import Check
from invcausal._icp.diagnosis.closest_sets import ClosestFit, ClosestSets, best_fit, fit_of, thinned
from invcausal._models.choice import choose_model
from invcausal._models.protocol import Model

_WORK = 0.3 * SECOND  # for the search under each remedy
# A remedy is not tried, or tried on fewer variables, if its columns or moments would be larger.
_MOST_CELLS = 10_000_000
_MOST_SPLINE_COLUMNS = 16


class Remedy(NamedTuple):
    """What one change does to the misfit."""

    name: str
    removed: float  # the share of the misfit; 1 if the model is then accepted
    pvalue: float  # of the best set found after the change
    changes: int  # how many environments, variables or options it touches


class _Trial(NamedTuple):
    """A changed model. Its variables are those of the pool, and then any that the change adds."""

    name: str
    model: Model
    changes: int = 1
    searched: bool = True  # if not, it is judged by the Markov blanket with what it adds


def rank_remedies(
    model: Model, source: Model, closest: ClosestSets, checks: dict[str, Check], options: Options
) -> list[Remedy]:
    """The remedies that apply, by the share of the misfit that each removes.

    Of those that get the model accepted, the one that changes least comes first.
    """
    pool, before = closest.pool, closest.best.misfit
    if not (closest.rejected and before):
        return []

    def remedy(name: str, after: ClosestFit, changes: int) -> Remedy:
        return Remedy(name, 1 - after.misfit / before, after.pvalue, changes)

    remedies = []
    if closest.suspect is not None:
        remedies.append(remedy("leave out", closest.without[closest.suspect], 1))
    starts = [frozenset(map(pool.index, s)) for s in (closest.best.subset, closest.blanket)]
    for trial in _trials(model, source, pool, checks):
        added = range(len(pool), len(trial.model.data.names))
        order, trial_starts = [*added, *range(len(pool))], [s.union(added) for s in starts]
        if trial.searched:
            after = best_fit(trial.model, order, options, _WORK, trial_starts)
        else:
            after = fit_of(trial.model, trial_starts[-1], options.alpha)
        remedies.append(remedy(trial.name, after, trial.changes))
    return sorted(remedies, key=lambda r: (-r.removed, r.changes, -r.pvalue))


def thinning_step(autocorrelation: Check) -> int:
    """How many neighbouring rows are worth one independent row, in an autoregression of order 1."""
    if not autocorrelation.flagged:
        return 1
    return max(int((1 + autocorrelation.effect) / (1 - autocorrelation.effect)), 1)


def _trials(
    model: Model, source: Model, pool: list[int], checks: dict[str, Check]
) -> Iterator[_Trial]:
    """One at a time, since each holds a copy of the data."""
    data, environments = model.given.select(pool), len(model.data.sizes)

    def has_room(added: int) -> bool:
        moments = environments * (len(data.values) + added) ** 2
        return max(moments, added * data.rows) <= _MOST_CELLS

    if environments > 2:
        yield _Trial("trend", model.on(_with_variable(data, _positions(data)[None, data.codes])))
    if has_room(environments - 1):
        indicators = data.codes == np.arange(1, environments)[:, None]
        # A search would end at the levels alone, which leave nothing to differ.
        levels = model.on(_with_variable(data, indicators))
        yield _Trial("free levels", levels, environments - 1, searched=False)
    if checks["nonlinearity"].significant:
        curved = list(
            dict.fromkeys([*map(pool.index, checks["nonlinearity"].variables), *range(len(pool))])
        )
        while len(curved) > 1 and not has_room(_MOST_SPLINE_COLUMNS * len(curved)):
            curved.pop()
        yield _Trial("curves", model.on(_with_curves(data, curved)))
    if checks["interaction"].significant:
        pairs = list(combinations(checks["interaction"].variables, 2))
        if has_room(sum(source.data.widths[list(pair)].prod() for pair in pairs)):
            products = np.vstack([_products(source, *pair) for pair in pairs])
            yield _Trial("products", model.on(_with_variable(data, products)), len(pairs))
    if model.family.additive and data.y.min() > 0:
        values = np.vstack([data.values[:-1], np.log(data.y)])
        yield _Trial("logarithm", model.on(replace(data, values=values)))
    step = thinning_step(checks["autocorrelation"])
    if step > 1 and data.rows >= 2 * step * environments:
        yield _Trial("thinning", model.on(thinned(data, step)))
    if model.sees_spread and model.family.additive:
        yield _Trial("default test", choose_model(data, "auto", model.family.name).model)


def _positions(data: Problem) -> Floats:
    """Where each environment lies on a line: at its label if that is a number, else in order."""
    labels = data.environments
    if all(isinstance(label, Real) and abs(float(label)) < np.inf for label in labels):
        return np.array(labels, float)
    return np.arange(len(labels), dtype=float)


def _products(source: Model, first: int, second: int) -> Floats:
    """Each column of one variable times each of another, scaled so that none overflows."""
    data, scale = source.given, source.moments.scale[:, None]
    left, right = (
        data.values[block] * scale[block] for block in map(data.columns, ([first], [second]))
    )
    return (left[:, None] * right).reshape(-1, data.rows)


def _with_variable(data: Problem, columns: np.ndarray) -> Problem:
    return replace(
        data,
        names=(*data.names, None),
        levels=(*data.levels, ()),
        starts=offsets([*data.widths, len(columns)]),
        values=np.vstack([data.values[:-1], columns, data.y]),
    )


def _with_curves(data: Problem, variables: list[int]) -> Problem:
    """With splines in place of these variables."""
    blocks, splines = np.split(data.values, data.starts[1:]), with_splines(data.select(variables))
    for j, block in zip(variables, np.split(splines.values, splines.starts[1:]), strict=False):
        blocks[j] = block
    widths = [len(block) for block in blocks[:-1]]
    return replace(data, starts=offsets(widths), values=np.vstack(blocks))
