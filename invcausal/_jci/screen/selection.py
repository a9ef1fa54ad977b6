"""Choosing edges so that few of them are false."""

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr

from invcausal._data.arrays import Bools, Floats, Ints

_CLIP, _CORRELATED = 3.0, 2.5  # both in standard deviations
_FIRST_RATE = 0.05  # of the selection that sets the weights


def normal_log_p(scores: Floats) -> Floats:
    """The two-sided log p-value of standard normal scores."""
    return np.log(2) + log_ndtr(-np.abs(scores))


def echoes(scores: Floats, runs: Ints, targets: Ints) -> Bools:
    """For each of these runs and its target, the variables that lean the way that they go with the
    target in all other runs. `scores` is indexed by (run, variable), and is standard where nothing
    happened. Only the sign of a variable's own score counts."""
    clipped = scores.clip(-_CLIP, _CLIP).astype(np.float32)
    squares, in_run = clipped**2, clipped[runs, targets][:, None] * clipped[runs]
    products = clipped[:, targets].T @ clipped - in_run
    variances = (squares[:, targets].T @ squares - in_run**2).clip(0)
    return np.sign(in_run) * products > _CORRELATED * np.sqrt(variances) + 1e-3


def qvalues(log_ps: Floats, causes: Ints, echoed: Bools, alpha: float) -> Floats:
    """The least false discovery rate at which each edge is chosen; 1 for any above `alpha`.

    `log_ps` is indexed by (cause, effect), with a row for each of `causes`. A cause with many
    effects is likely to have one more, and so is an effect of its effects, or one that is
    `echoed`. Those get more of the errors to spend. An edge's own test has no say in its weight,
    and nor has `alpha`.
    """
    first = adjusted(log_ps, _FIRST_RATE) <= _FIRST_RATE
    edges = sparse.csr_array(first.astype(np.float32))
    siblings = first.sum(axis=1, keepdims=True) - first
    indirect = (edges[:, causes] @ edges).toarray() > 0
    merits = [
        evidence / evidence.mean() for evidence in (siblings, indirect, echoed) if evidence.any()
    ]
    return adjusted(log_ps - np.log(sum(merits, 1) / (1 + len(merits))), alpha)


def adjusted(log_ps: Floats, alpha: float) -> Floats:
    """Benjamini and Hochberg's adjustment, of the p-values that can come to at most `alpha`."""
    small = np.flatnonzero(log_ps <= np.log(alpha))
    small = small[np.argsort(log_ps.flat[small])]
    rates = np.exp(log_ps.flat[small]) * log_ps.size / np.arange(1, len(small) + 1)
    rates = np.minimum.accumulate(rates[::-1])[::-1]
    adjusted = np.ones(log_ps.shape)
    adjusted.flat[small] = np.where(rates <= alpha, rates, 1)
    return adjusted
