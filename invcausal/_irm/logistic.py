"""The logistic loss of given predictions, summed in each environment."""

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.jit import kernel
from invcausal._linalg.vectors import exp, log


@kernel
def logistic_sums(
    f: Floats, y: Floats, weights: Floats, edges: Ints, chance: Floats, sums: Floats
) -> None:
    """Each row's chance of a 1. Then for each environment, in the rows of `sums`: the loss, its
    derivative in the scale of f, and that derivative's variance as observed and as modelled."""
    for e in range(len(edges) - 1):
        own, labels, out = f[edges[e] : edges[e + 1]], y[edges[e] :], chance[edges[e] :]
        weight = weights[edges[e] :]
        loss, slope, observed, modelled = 0.0, 0.0, 0.0, 0.0
        for i in range(len(own)):
            odds = exp(-abs(own[i]))
            out[i] = (1.0 if own[i] > 0 else odds) / (1 + odds)
            loss += weight[i] * (
                log(1 + odds) + (own[i] if own[i] > 0 else 0.0) - labels[i] * own[i]
            )
            share = (out[i] - labels[i]) * own[i]
            slope, observed = slope + weight[i] * share, observed + weight[i] * share * share
            modelled += weight[i] * out[i] * (1 - out[i]) * own[i] * own[i]
        sums[0, e], sums[1, e], sums[2, e], sums[3, e] = loss, slope, observed, modelled
