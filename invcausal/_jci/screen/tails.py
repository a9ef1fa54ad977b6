"""How far noise alone takes each variable to one side, learnt together with the effects.

A variable's noise follows one of a grid of Student's laws. How common each law is, and what share
of each kind of entry are effects, is learnt from all variables by expectation and maximisation.
Effects gather in some kinds and are absent from controls, while a heavy tail shows in every kind.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import stdtr

from invcausal._data.arrays import Floats, Ints

# The kinds of entry: in a control; the run's target; one that echoes that target; and the others,
# from a run that otherwise moved little to one that moved much.
CONTROL, TARGET, ECHO, QUIET = range(4)
KINDS = QUIET + 4

_EDGES = np.concatenate([np.arange(0, 6, 0.25), 6 * 1.25 ** np.arange(30), [np.inf]])
_FREEDOM = np.array([1.5, 2, 3, 4, 6, 10, 20, 1000])
_STEP = 0.06
_UNITS = np.exp(np.arange(-0.9, 0.91, _STEP))
_TAILS = 2 * stdtr(_FREEDOM[:, None, None], -_EDGES / _UNITS[:, None]).reshape(-1, len(_EDGES))
_NOISE = -np.diff(_TAILS) + 1e-100  # (laws, bins)
_SIZES = np.array([2, 4, 8, 16, 64])  # of effects, relative to the noise
_EFFECTS = -np.diff(2 * stdtr(4, -_EDGES / _SIZES[:, None]))  # (sizes, bins)
_BINS = len(_EDGES) - 1
_ROUNDS = 30


def tail_log_ps(distances: Floats, kinds: Ints) -> Floats:
    """The log p-value of each positive entry of (variables, runs), given the variable's others."""
    variables, runs = distances.shape
    bins, width = np.searchsorted(_EDGES, distances) - 1, KINDS * _BINS
    cells = np.arange(variables)[:, None] * width + kinds * np.int64(_BINS) + bins
    counts = np.bincount(cells[bins >= 0], minlength=variables * width).reshape(variables, -1)
    laws, chances = _fit(counts.astype(float), runs)

    log_ps = np.zeros_like(distances)
    for kind in range(TARGET, KINDS):
        # Dividing by a value's own chance leaves it out of the evidence for the laws.
        left_out = 1 / chances[:, kind]
        near, far = (
            np.log(laws @ (tails * left_out) / (laws @ left_out) + 1e-300)
            for tails in (_TAILS[:, :-1], _TAILS[:, 1:])
        )
        j, run = np.nonzero((bins >= 0) & (kinds == kind))
        own = bins[j, run]
        along = (distances[j, run] - _EDGES[own]) / np.diff(_EDGES)[own]
        log_ps[j, run] = near[j, own] + along * (far[j, own] - near[j, own])
    return log_ps


def _fit(counts: Floats, runs: int) -> tuple[Floats, Floats]:
    """Each variable's chance of each law, and each law's chances by (kind, bin), with effects."""

    def posterior(prior: Floats, chances: Floats) -> Floats:
        logs = counts @ np.log(chances.reshape(len(prior), -1)).T + np.log(prior)
        laws = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100))
        return laws / laws.sum(axis=1, keepdims=True)

    prior, shares = np.ones(len(_NOISE)), np.full((KINDS, len(_SIZES)), 0.1 / len(_SIZES))
    shares[CONTROL] = 0
    shares[QUIET] *= 0.1
    for _ in range(_ROUNDS):
        chances = (1 - shares.sum(axis=1, keepdims=True)) * _NOISE[:, None] + shares @ _EFFECTS
        laws = posterior(prior, chances)
        seen = (laws.T @ counts).reshape(chances.shape)
        shares *= (seen / chances).sum(axis=0) @ _EFFECTS.T / (seen.sum(axis=(0, 2))[:, None] + 1)
        prior = laws.sum(axis=0) + 1 / len(prior)
    # The distances are in units that came from them, so the true units differ more than it seems.
    prior = gaussian_filter1d(prior.reshape(len(_FREEDOM), -1), 1.2 / np.sqrt(runs) / _STEP)
    return posterior(prior.ravel(), chances), chances
