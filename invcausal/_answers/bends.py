"""What a setting does through mechanisms that are not straight.

An effect is an average slope, but a prediction is for one value. So the baseline's rows are sent
through the median graph, with the settings in place of their columns and with their own noise. A
mechanism on the way is fitted again on splines and products of its parents. If Schwarz's
criterion prefers those to its line, what they add to its mean counts as one more shift.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._answers.system import System, noise_draws
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.gram import inverse_gram, regress
from invcausal._data.problem import Problem
from invcausal._data.subsets import ancestry

_MOST_ROWS = 40_000  # of more, an even sample is fitted
_MOST_TERMS, _ROWS_A_TERM = 100, 10


class Bend(NamedTuple):
    """How a mechanism follows a move of its parents."""

    moves: Floats  # of each of the baseline's rows
    error: float  # the standard error of their mean


def shifts_from_bends(system: System, settings: Mapping[int, float]) -> Floats:
    """As (draws, columns). The settings are by column, and both are on the scale of the moments."""
    data, moments = system.completed, system.moments
    step = data.rows // _MOST_ROWS + 1
    data = data.take(np.flatnonzero((np.arange(data.rows) - data.edges[data.codes]) % step == 0))
    data = replace(data, values=moments.standardise(data, range(len(data.values))))
    inside = slice(*data.edges[system.baseline : system.baseline + 2])
    weights = None if data.weights is None else data.weights[inside]

    moves, slopes = np.zeros_like(data.values[:, inside]), system.central_slopes
    for column, value in settings.items():
        moves[column] = value - data.values[column, inside]
    added, errors = np.zeros((2, len(moves)))
    for column in ancestry(slopes.T != 0).sum(axis=0).argsort().tolist():
        parents = np.flatnonzero(slopes[column])
        if column in settings or not moves[parents].any():
            continue
        moves[column] = slopes[column, parents] @ moves[parents]
        if bend := _fit_bend(system, data, column, parents, moves[parents]):
            extra = bend.moves - moves[column]
            # What does not stand out from its own error is shrunk, as by empirical Bayes.
            mean = np.average(extra, weights=weights)
            trust = mean**2 / (mean**2 + bend.error**2 + 1e-300)
            moves[column] += extra - (1 - trust) * mean
            added[column], errors[column] = trust * mean, bend.error

    # A draw whose graph does not lead from the settings to a mechanism gets nothing from it.
    shifts = added + errors * noise_draws(np.random.default_rng(3), len(errors))
    pushed = np.broadcast_to(1.0 * np.isin(range(len(moves)), list(settings)), shifts.shape)
    return shifts * (system.propagate(pushed, held=list(settings)) != 0)


def _fit_bend(
    system: System, data: Problem, column: int, parents: Ints, moves: Floats
) -> Bend | None:
    """None if a line will do. `moves` are those of the parents.

    The fit is within environments: under a hidden cause, their means would pass for a curve.
    """
    lines, inside = data.values[parents], data.codes == system.baseline
    kept = system.shifts.model.same_slopes[data.owners[column]]
    rows = max(kept @ data.sizes, 1)
    terms = _terms(np.hstack([lines, lines[:, inside] + moves]), lines, data.owners[parents], rows)
    terms, moved = np.hsplit(terms, [data.rows])
    moved -= terms[:, inside]

    table = without_controls(replace(data, values=np.vstack([terms, data.values[column]]))).values
    weights = np.ones(data.rows) if data.weights is None else data.weights
    table = (table - data.environment_means(table)) * np.sqrt(weights * kept[data.codes])
    gram = table @ table.T
    (line, few), (curve, many) = (regress(gram, range(size)) for size in (len(lines), len(terms)))
    misfit, noise = (np.sum((fit @ table) ** 2) + 1e-12 * rows for fit in (line, curve))
    if many == few or rows * np.log(misfit / noise) <= (many - few) * np.log(rows):
        return None
    leverages = np.average(moved, axis=1, weights=weights[inside]) @ inverse_gram(gram[:-1, :-1])
    scores = (leverages @ table[:-1]) * (curve @ table)
    error = np.linalg.norm(independent_sums(data.dependence, scores[None]))
    return Bend(-curve[:-1] @ moved, float(error))


def _terms(points: Floats, seen: Floats, owners: Ints, rows: float) -> Floats:
    """At these points: the parents, their linear splines, and their products, as far as there is
    room. Beyond the values that were `seen`, a spline goes on straight and a product stays level.
    """
    count = round(rows**0.2)
    knots = [np.quantile(np.unique(values), (np.arange(count) + 0.5) / count) for values in seen]
    bounded = points.clip(seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True))
    one, other = np.nonzero(owners[:, None] < owners)
    terms, room = [points], min(_MOST_TERMS, rows / _ROWS_A_TERM) - len(points)
    if (room := room - count * len(points)) >= 0:
        terms += list(np.maximum(points, np.transpose(knots)[..., None]))
    if len(one) <= room:
        terms.append(bounded[one] * bounded[other])
    return np.vstack(terms)
