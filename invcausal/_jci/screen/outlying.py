"""What experiments moved, where each has only a row or a few.

No experiment then shows its own noise. But most leave any one variable alone, so the law of that
noise is learnt across them: each variable's middle and unit, the hidden causes that many share, and
the weight of the tails. Tables here are indexed by (variable, run).
"""

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import svds
from scipy.special import stdtr

from invcausal._data.absorption import Absorber
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.controls import Controls
from invcausal._jci.screen.counts import (
    FEWEST_FOR_DEPTH,
    Counts,
    common_shifts,
    read_counts,
    without_depth,
)
from invcausal._jci.screen.reading import Screen, ScreenEffects
from invcausal._jci.screen.selection import echoes
from invcausal._jci.screen.sides import measure_sides
from invcausal._jci.screen.stratified import factors_and_covariates, ratio

_QUARTILE = 0.6745  # of the normal law
_BULK, _FAR = 3.0, 4.0  # in standard deviations: what is surely noise, and what seldom is
_MOST_FACTORS = 20
_MOST_TIED = 0.25  # with more of its values at its median, a variable has no bulk to measure
_OFFSETS = np.array([10, 3, 1, 0.3, 0.1, 0.03, 0.01])  # in logarithms, relative to a usual value


def symmetrised(values: Floats) -> Floats:
    """Amounts, which are never negative, on the logarithmic scale that best removes their skew."""
    if values.min() < 0:
        return values
    usual = np.array(
        [np.median(amounts[amounts > 0]) if amounts.any() else 1.0 for amounts in values]
    )
    quantiles = np.quantile(values, [0.1, 0.5, 0.9], axis=1) / usual
    quantiles = quantiles[:, (np.diff(quantiles, axis=0) > 0).all(axis=0)]

    def skew(quantiles: Floats) -> float:
        low, middle, high = quantiles
        return abs(np.mean((high + low - 2 * middle) / (high - low)))

    offset = 1.0
    if quantiles.size:
        skews = np.array([skew(np.log(quantiles + offset)) for offset in _OFFSETS])
        if skew(quantiles) <= skews.min():
            return values
        offset = _OFFSETS[skews.argmin()]
    return np.log(values / usual[:, None] + offset)


def find_outliers(screen: Screen) -> ScreenEffects:
    """Each experiment is one run, the mean of its units. Each unit of a control is one too."""
    rows, units = screen.rows, screen.units()
    values = np.vstack([block for _, block in screen.blocks()])
    present = ~np.isnan(values)
    if (counts := read_counts(screen)) is not None:
        values = _as_rates(values, counts)
    values = symmetrised(_filled(values, present))
    if (adjusted := without_depth(rows.controls, counts)) is not None:
        values = _less_controls(values, present, adjusted, rows.weights)
    owners = np.zeros(units.max() + 1, np.int64)
    owners[units] = rows.codes
    # The runs of the experiments come first, in their order.
    spare = screen.controls[owners] & (np.diff(owners, prepend=-1) == 0)
    runs = np.where(spare, len(rows.sizes) - 1 + np.cumsum(spare), owners)[units]
    weights = np.ones(rows.rows) if rows.weights is None else rows.weights
    means = sparse.csr_array((weights / np.bincount(runs, weights)[runs], (runs, range(rows.rows))))
    shares = present @ means.T
    observed = shares > 0
    table = np.where(observed, ratio((values * present) @ means.T, shares), values @ means.T)
    table -= np.median(table, axis=1, keepdims=True)
    sizes = np.bincount(runs, 1 / np.bincount(units)[units]).round()
    table *= np.sqrt(np.maximum(sizes * shares, 1))

    plain, tied = _scores(table)
    scores = plain.copy()
    if not tied.all():
        scores[~tied] = _standardised(_without_factors(plain[~tied]))
        scores /= _noisiness(scores[~tied])
    scores, plain = scores * observed, plain * observed
    controls = np.append(screen.controls, np.ones(spare.sum(), bool))
    log_ps = _log_ps(scores, tied, controls, *screen.single_targets())
    experiments = slice(len(rows.sizes))

    def linear() -> tuple[Floats, Floats]:
        return plain.T[experiments], (plain * (np.abs(plain) < _FAR)).astype(np.float32)

    return ScreenEffects(log_ps.T[experiments], scores.T[experiments], linear)


def _filled(values: Floats, present: Bools) -> Floats:
    """With one of the variable's other values in each gap, so that it keeps its law."""
    if present.all():
        return values
    values = np.where(present, values, np.nan)
    draws = np.random.default_rng(0).random(values.shape) * present.sum(axis=1, keepdims=True)
    others = np.take_along_axis(np.sort(values, axis=1), draws.astype(np.int64), axis=1)
    return np.where(present, values, np.nan_to_num(others))


def _as_rates(values: Floats, counts: Counts) -> Floats:
    """Counts over each row's depth, which is the factor on which most variables agree."""
    if not len(counts.panel):
        return values
    rates = ratio(values, counts.depths)
    panel = rates[counts.panel]
    panel = panel[(panel > 0).sum(axis=1) > 9 * (panel == 0).sum(axis=1)]  # zeros have no logarithm
    if len(panel) < FEWEST_FOR_DEPTH:
        return rates
    logs = np.log(np.where(panel > 0, panel, np.nan))
    logs -= np.nanmedian(logs, axis=1, keepdims=True)
    errors = np.nanmedian(np.abs(logs), axis=1) / _QUARTILE
    return rates / np.exp(common_shifts(np.nan_to_num(logs.T), ratio(~np.isnan(logs.T), errors**2)))


def _less_controls(
    values: Floats, present: Bools, controls: Controls, weights: Floats | None
) -> Floats:
    """What the controls leave. They are fitted to the bulk, so that an effect stays in its row."""
    factors, covariates = factors_and_covariates(controls, values.shape[1], knots=0)
    absorber = Absorber(controls._replace(numeric=covariates, codes=factors), weights)
    left = absorber.residuals(values)
    for _ in range(3):
        limits = _BULK / _QUARTILE * np.median(np.abs(left), axis=1, keepdims=True)
        excess = np.where(((np.abs(left) > limits) & (limits > 0)) | ~present, left, 0)
        left = absorber.residuals(values - excess) + excess
    return _filled(left, present)


def _log_ps(scores: Floats, tied: Bools, controls: Bools, runs: Ints, targets: Ints) -> Floats:
    """For each entry being noise. Each of `runs` is known to act on its entry of `targets`."""
    far = np.abs(scores) > _BULK
    far[targets, runs] = False
    busy = far.sum(axis=0)
    kinds = QUIET + np.searchsorted(np.quantile(busy[~controls], [0.5, 0.75, 0.9]), busy - far)
    kinds[:, controls] = CONTROL
    effects, among = np.nonzero(echoes(scores.T, runs, targets).T)
    kinds[effects, runs[among]], kinds[targets, runs] = ECHO, TARGET
    log_ps = np.zeros_like(scores)
    for alike in (tied, ~tied):
        if alike.any():
            sides = np.vstack([scores[alike], -scores[alike]])
            log_ps[alike] = np.add(*np.split(tail_log_ps(sides, np.tile(kinds[alike], (2, 1))), 2))
    return log_ps


def _scores(table: Floats) -> tuple[Floats, Bools]:
    """The table in standard units, and which variables have too many ties to have a bulk."""
    sides = measure_sides(table)
    scores, tied = _QUARTILE * sides.standardise(table), sides.tied[:, 0] > _MOST_TIED
    scores[~tied] = _standardised(table[~tied])
    return scores, tied


def _standardised(table: Floats) -> Floats:
    """By the mean and standard deviation of each variable's bulk."""
    scores = table - np.median(table, axis=1, keepdims=True)
    scores *= _QUARTILE / (np.median(np.abs(scores), axis=1, keepdims=True) + 1e-300)
    for _ in range(3):
        # The weights fade, so that no value gains by crossing a line.
        weights = 1 / (1 + np.square(np.square(np.square(scores.clip(-99, 99) / _BULK))))
        total = weights.sum(axis=1, keepdims=True)
        scores -= (weights * scores).sum(axis=1, keepdims=True) / total
        # Such weights leave a normal law 92% of its variance.
        scores /= np.sqrt((weights * scores**2).sum(axis=1, keepdims=True) / total / 0.92) + 1e-12
    return scores


def _without_factors(scores: Floats) -> Floats:
    """Less the hidden causes that many variables share in most runs, such as depth or batch.

    A run far out on such a factor has moved the factor itself, and keeps the excess as its effect.
    """
    bulk, most = scores * (np.abs(scores) < _FAR), min(_MOST_FACTORS, min(scores.shape) // 10)
    if not most:
        return scores
    start = np.random.default_rng(0).normal(size=min(bulk.shape))
    loadings, strengths, factors = svds(bulk, most, v0=start)
    factors = factors * strengths[:, None]
    usual = np.median(np.abs(factors), axis=1) / _QUARTILE
    # Noise alone gives no singular value above the sum of the roots of the table's sides.
    shared = usual * np.sqrt(bulk.shape[1]) > 1.15 * np.sqrt(bulk.shape).sum()
    loadings, factors, limits = loadings[:, shared], factors[shared], _FAR * usual[shared, None]
    for _ in range(3):
        left = scores - loadings @ factors
        factors = (factors + loadings.T @ (left * (np.abs(left) < _FAR))).clip(-limits, limits)
    return scores - loadings @ factors


def _noisiness(scores: Floats) -> Floats:
    """How much noisier each run is than the usual one, as far as that is common among the runs."""
    logs = np.log(np.median(np.abs(scores), axis=0) + 1e-9)
    logs -= np.median(logs)
    # Effects only widen a run, so the narrower half shows how much the noise itself differs.
    spread, chance = 2 * np.mean(np.minimum(logs, 0) ** 2), 1.36 / len(scores)
    real = max(spread - chance, 0)
    return np.exp((logs * real / (real + chance)).clip(0, _FAR * np.sqrt(real)))


# --------------------------------------------------------------------------------------------------
# How far noise alone takes each variable to one side, learnt together with the effects.
#
# A variable's noise follows one of a grid of Student's laws. How common each law is, and what share
# of each kind of entry are effects, is learnt from all variables by expectation and maximisation.
# Effects gather in some kinds and are absent from controls, while a heavy tail shows in every kind.
# --------------------------------------------------------------------------------------------------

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
        bin_ = bins[j, run]
        along = (distances[j, run] - _EDGES[bin_]) / np.diff(_EDGES)[bin_]
        log_ps[j, run] = near[j, bin_] + along * (far[j, bin_] - near[j, bin_])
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
