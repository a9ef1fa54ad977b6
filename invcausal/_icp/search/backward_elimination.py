"""Backward elimination on the precision matrix of [X, y]."""

import math

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import kernel


@kernel
def eliminate_backward(
    precision: Floats,
    starts: Ints,
    df: float,
    barred: Bools,
    block: Floats,
    order: Ints,
    evidence: Floats,
) -> None:
    """Drop the barred variables, then always the one that the regression misses least.

    `order` gets the variables, and `evidence`, by variable, the rise in RSS at its going, in
    residual variances. For several columns that is put on the scale of one by Fisher's
    square-root approximation. `precision` and `block` are used up.
    """
    target = len(precision) - 1
    for variable in range(len(order)):
        evidence[variable] = math.nan
    for position in range(len(order)):
        weakest, least = 0, math.inf
        for variable in range(len(order)):
            if not math.isnan(evidence[variable]):
                continue
            first, width = starts[variable], starts[variable + 1] - starts[variable]
            explained = 0.0
            for i in range(width):
                # Cholesky's rows of the variable's own block, with y's entry last.
                for j in range(i, width + 1):
                    entry = precision[first + i, first + j if j < width else target]
                    for k in range(i):
                        entry -= block[k, i] * block[k, j] / block[k, k]
                    block[i, j] = entry
                explained += block[i, width] ** 2 / block[i, i]
            rise = abs(max(df, 1.0) * explained / (precision[target, target] - explained))
            strength = max(math.sqrt(rise) + math.sqrt(0.5) - math.sqrt(width - 0.5), 0.0) ** 2
            strength = -1.0 if barred[variable] else strength if strength < 1e300 else 1e300
            if strength < least:
                weakest, least = variable, strength
        order[position], evidence[weakest] = weakest, least
        for pivot in range(starts[weakest], starts[weakest + 1]):
            row, df = precision[pivot], df + 1
            for i in range(len(row)):
                if i != pivot:
                    other, share = precision[i], row[i] / row[pivot]
                    for j in range(len(row)):
                        other[j] -= share * row[j]
