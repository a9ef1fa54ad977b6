"""Backward elimination on the precision matrix of [X, y].

Sweeping that matrix on a variable leaves the precision matrix of the others.
"""

import math

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import kernel, plain
from invcausal._linalg.sweep import Sweep, flip, flip_effect


@kernel
def eliminate_backward(
    sweep: Sweep, df: float, barred: Bools, order: Ints, evidence: Floats
) -> None:
    """Drop the barred variables, then always the one that the regression misses least.

    `order` gets the variables, and `evidence`, by variable, the rise in RSS at its going, in
    residual variances. For several columns that is put on the scale of one by Fisher's
    square-root approximation. The sweep's members are the variables dropped so far.
    """
    starts, precision = sweep.starts, sweep.matrices[0]
    for position in range(len(order)):
        weakest, least = 0, math.inf
        for variable in range(len(order)):
            if sweep.member[variable]:
                continue
            width = starts[variable + 1] - starts[variable]
            explained = -flip_effect(sweep, plain(0), variable)[0]
            rise = abs(max(df, 1.0) * explained / (precision[-1, -1] - explained))
            strength = max(math.sqrt(rise) + math.sqrt(0.5) - math.sqrt(width - 0.5), 0.0) ** 2
            strength = -1.0 if barred[variable] else strength if strength < 1e300 else 1e300
            if strength < least:
                weakest, least = variable, strength
        order[position], evidence[weakest] = weakest, least
        df += starts[weakest + 1] - starts[weakest]
        flip(sweep, plain(weakest))
