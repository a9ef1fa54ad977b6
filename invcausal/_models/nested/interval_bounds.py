"""Intervals that contain those of every accepted set, without listing the sets."""

from collections import deque

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED
from invcausal._linalg.batch import ALIASED
from invcausal._linalg.sweep import move_to, new_sweep
from invcausal._models.effects import list_effects
from invcausal._models.nested.bounds import BACKWARD_TOLERANCE, FORWARD_TOLERANCE
from invcausal._models.nested.branch import FREE, IN, OUT
from invcausal._models.nested.explorer import Explorer, Question


def bound_intervals(explorer: Explorer, question: Question, work: float) -> Floats:
    """Cover the accepted sets with cells, as fine as the work allows, and bound each cell.

    Between a cell's ends A and B, Leamer's extreme bounds keep an estimate within
    sqrt(gain * (variance at B - variance at A)) / 2 of the midpoint of its two values.
    """
    model = explorer.model
    cell_work = 300_000 + explorer.flip_work / len(explorer.grams) * 2 * explorer.variables
    cells, single = deque([question.cell]), list[Ints]()
    while cells and work > cell_work * (len(cells) + len(single)):
        cell = cells.popleft()
        if (cell == FREE).any():
            finding = explorer.prove(question, [cell], work, 1)
            cells += finding.open_cells
            work -= finding.work + 200_000
        else:
            single.append(cell)

    effects = list_effects(model.data, model.moments)
    contrasts, freedom = effects.contrasts, explorer.freedom[:1]
    quantiles = model.quantiles(
        question.alpha, freedom - np.arange(contrasts.shape[1], dtype=float)
    )

    def fit(member: Bools, tolerance: float) -> tuple[Floats, Floats, float, int]:
        sweep = new_sweep(explorer.grams[:1], freedom, explorer.starts, tolerance)
        move_to(sweep, member)
        matrix, swept = sweep.matrices[POOLED], sweep.swept[POOLED]
        kept = contrasts * swept
        image = kept @ matrix
        redundant = np.append(member[model.data.owners], False) & ~swept
        aliased = (np.abs(contrasts - image)[:, redundant] > ALIASED).any(axis=1)
        variance = np.where(aliased, np.inf, -(image * kept).sum(axis=1))
        return image[:, -1], variance, max(matrix[-1, -1], 0.0), int(sweep.rank[POOLED])

    low, high = np.full(len(contrasts), np.inf), np.full(len(contrasts), -np.inf)
    for cell in [*cells, *single]:
        at_a, variance_a, rss_a, _ = fit(cell == IN, FORWARD_TOLERANCE)
        at_b, variance_b, rss_b, rank = fit(cell != OUT, BACKWARD_TOLERANCE)
        df = freedom[POOLED] - rank
        widening = np.maximum(variance_b - np.where(np.isinf(variance_a), 0, variance_a), 0)
        reach = np.sqrt(widening * max(rss_a - rss_b, 1e-300)) / 2
        reach += (
            quantiles[rank] * np.sqrt(variance_b * max(rss_a, 1e-300) / df) if df > 0 else np.inf
        )
        low, high = (
            np.minimum(low, (at_a + at_b) / 2 - reach),
            np.maximum(high, (at_a + at_b) / 2 + reach),
        )
    return np.column_stack([low, high]) * effects.units[:, None]
