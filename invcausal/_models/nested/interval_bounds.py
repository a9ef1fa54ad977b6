"""Intervals that allow for every set in some cells, without listing the sets."""

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED
from invcausal._linalg.cholesky import ALIASED
from invcausal._linalg.sweep import move_to, new_sweep
from invcausal._models.cells import IN, OUT
from invcausal._models.effects import list_effects
from invcausal._models.nested.bounds import BACKWARD_TOLERANCE, FORWARD_TOLERANCE
from invcausal._models.nested.model import NestedModel


def bound_intervals(model: NestedModel, cells: list[Ints], alpha: float) -> Floats:
    """The lowest and highest end of each effect's intervals, as (effects, 2).

    Between a cell's ends A and B, Leamer's extreme bounds keep an estimate within
    sqrt(gain * (variance at B - variance at A)) / 2 of the midpoint of its two values.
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
        noise = max(rss_a, 1e-300) * model.most_inflation(cell == IN, cell != OUT)
        reach += quantiles[rank] * np.sqrt(variance_b * noise / df) if df > 0 else np.inf
        low, high = (
            np.minimum(low, (at_a + at_b) / 2 - reach),
            np.maximum(high, (at_a + at_b) / 2 + reach),
        )
    return np.column_stack([low, high]) * effects.units[:, None]
