"""Stratified tests of a screen's experiments: the layout of the rows, and the score test on it.

Each experiment is compared with the reference rows of its own strata. Which experiments belong in
that reference is settled by testing and refitting in turn.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.controls import Controls
from invcausal._data.gram import whitening

# --------------------------------------------------------------------------------------------------
# Which rows of a screen are compared with which: their experiments, strata and covariates.
#
# Rows that are alike in all three form a group, and the tests need only each group's sums.
# --------------------------------------------------------------------------------------------------

_ROWS_FOR_A_KNOT = 50


class Partition(NamedTuple):
    """Items in classes."""

    codes: Ints  # each item's class
    sums: sparse.csr_array  # (classes, items): a product with it adds up each class

    @classmethod
    def of(cls, codes: Ints, classes: int | None = None) -> "Partition":
        shape = classes or int(codes.max()) + 1, len(codes)
        return cls(
            codes, sparse.csr_array((np.ones(len(codes)), (codes, range(len(codes)))), shape)
        )


class ScreenDesign(NamedTuple):
    """A screen's layout. An arm is one experiment's part of one stratum."""

    groups: Partition  # of the rows
    carried: sparse.csr_array  # (groups, experiments): 1 where the rows are in the experiment
    strata: Partition  # of the groups
    covariates: Floats  # (groups, covariates), uncorrelated and of unit variance
    arms: sparse.csr_array  # (arms, groups)
    arm_strata: Ints
    experiments: Partition  # of the arms
    controls: Bools  # by experiment

    @property
    def overlapping(self) -> bool:
        """Whether some rows are in several experiments."""
        return self.carried.nnz > self.carried.shape[0]

    def isolated(self) -> Bools:
        """The experiments that meet neither controls nor two other experiments in any stratum.

        Of two that differ, either may be the one that acted.
        """
        owners = self.experiments.codes
        witnesses = np.bincount(self.arm_strata, 1 + self.controls[owners])
        return ~self.controls & (self.experiments.sums @ (witnesses[self.arm_strata] > 2) == 0)


def lay_out(
    carried: sparse.csr_array, controls: Bools, adjusted: Controls | None, *more: Ints
) -> ScreenDesign:
    """`carried` is indexed by (row, experiment). The strata cross all factors, and any `more`."""
    rows = carried.shape[0]
    factors, covariates = factors_and_covariates(adjusted, rows, min(3, rows // _ROWS_FOR_A_KNOT))
    strata = _crossed(np.vstack([factors, *more]))
    if carried.nnz > rows or len(covariates):
        first = groups = np.arange(rows)
    else:
        groups = _crossed(np.array([carried.indices, strata]))
        first = np.unique(groups, return_index=True)[1]
    carried, strata = carried[first], strata[first]
    members, experiments = carried.nonzero()
    pairs, arms = np.unique([experiments, strata[members]], axis=1, return_inverse=True)
    return ScreenDesign(
        Partition.of(groups),
        carried,
        Partition.of(strata),
        covariates.T[first],
        sparse.csr_array((carried.data, (arms.ravel(), members)), (pairs.shape[1], len(first))),
        pairs[1],
        Partition.of(pairs[0], len(controls)),
        controls,
    )


def factors_and_covariates(controls: Controls | None, rows: int, knots: int) -> tuple[Ints, Floats]:
    """The controls as codes and as whitened columns, each with the rows last.

    Whole numbers are a factor if they are few, or if none occurs only once. Any other number acts
    through a curve: a broken line, plus its logarithm if it is an amount, as depth is.
    """
    factors, columns = [np.zeros(rows, np.int64)], []
    if controls is not None:
        factors += list(controls.codes)
        for values in controls.numeric:
            distinct, codes = np.unique(values, return_inverse=True)
            repeated = len(distinct) ** 2 <= rows or np.bincount(codes).min() > 1
            if repeated and not (distinct % 1).any():
                factors.append(codes)
                continue
            curve = np.log(values) if distinct[0] > 0 else values
            bends = np.quantile(curve, np.arange(1, knots + 1) / (knots + 1))
            columns += [values, curve, *np.maximum(curve - bends[:, None], 0)]
    table = np.reshape(columns, (-1, rows))
    table = table - table.mean(axis=1, keepdims=True)
    table /= np.abs(table).max(axis=1, keepdims=True) + 1e-300
    return np.array(factors), whitening(table @ table.T / rows).T @ table if columns else table


def _crossed(factors: Ints) -> Ints:
    return np.unique(factors, axis=1, return_inverse=True)[1].ravel()


# --------------------------------------------------------------------------------------------------
# Mantel and Haenszel's test, with covariates.
#
# A count has the mean `depth * rate[stratum] * exp(covariates @ slopes)`, and any other value
# `rate[stratum] + covariates @ slopes`. The reference for a variable is the rows that are in no
# experiment that moved it. It alone sets the rates and slopes, so that one experiment's effect is
# not taken for that of a batch, or of another guide in the same cells.
#
# Tables here have a column for each variable.
# --------------------------------------------------------------------------------------------------

_ALIKE = 3.0  # in standard errors: a nearer experiment joins the reference
_MANY = 15  # so many experiments show how much they differ by chance
_ROUNDS, _NEWTON_STEPS = 20, 8
_RIDGE = 0.1  # keeps a slope finite where the reference says nothing of it


class Sums(NamedTuple):
    """Weighted sums over each group's rows."""

    totals: Floats  # of the values
    exposures: Floats  # of the depths, which are 1 unless the values are counts
    counts: bool

    def take(self, variables: Bools) -> "Sums":
        return Sums(self.totals[:, variables], self.exposures[:, variables], self.counts)

    def adjusted(self, design: ScreenDesign, slopes: Floats) -> "Sums":
        """With the covariates' effects taken out, so that only the strata's rates are left."""
        if not slopes.size:
            return self
        effects = design.covariates @ slopes
        if self.counts:
            return self._replace(exposures=self.exposures * np.exp(effects.clip(-30, 30)))
        return self._replace(totals=self.totals - self.exposures * effects)


class Noise(NamedTuple):
    """How the totals vary where nothing happened."""

    # By group. For counts a total's variance is `plain * rate + clumped * rate**2`, as in the
    # negative binomial law. For other values it is `plain`.
    plain: Floats
    clumped: Floats | None
    inflation: Floats  # by experiment: for noisy strata, and for dependence between rows
    skews: Floats  # of the sum over all rows
    freedom: Floats

    def take(self, variables: Bools) -> "Noise":
        plain, clumped, *rest = (None if field is None else field[..., variables] for field in self)
        return Noise(plain, clumped, *rest)  # type: ignore[arg-type]


class ReferenceFit(NamedTuple):
    """The law of the reference."""

    slopes: Floats  # (covariates, variables)
    information: Floats  # about the slopes, as (variables, covariates, covariates)
    means: Floats  # by group, for a unit of depth


class Contrasts(NamedTuple):
    """Each experiment against the reference, as (experiments, variables)."""

    scores: Floats  # standard normal where nothing happened
    ratios: Floats  # the same before the corrections for skew and few rows, so linear in the data
    shifts: Floats  # for counts, the logarithm of the rates' ratio, if that is near 1


def ratio(above: Floats, below: Floats) -> Floats:
    """The quotient, or 0 where there is nothing to divide by."""
    shape = np.broadcast_shapes(np.shape(above), np.shape(below))
    return np.divide(above, below, out=np.zeros(shape), where=below > 1e-200)


def fit_reference(design: ScreenDesign, sums: Sums, reference: Bools) -> ReferenceFit:
    """Poisson regression or least squares, by Newton's method with the strata profiled out."""
    strata, covariates = design.strata, design.covariates
    sums = Sums(sums.totals * reference, sums.exposures * reference, sums.counts)
    size, variables = covariates.shape[1], reference.shape[1]
    slopes, information = np.zeros((size, variables)), np.empty((variables, size, size))
    for steps_left in reversed(range(_NEWTON_STEPS)):
        totals, exposures, _ = sums.adjusted(design, slopes)
        rates = ratio(strata.sums @ totals, strata.sums @ exposures)[strata.codes]
        if not size:
            return ReferenceFit(slopes, information, rates)
        fitted = exposures * rates
        weights = fitted if sums.counts else exposures
        between = np.array(
            [strata.sums.multiply(covariate) @ weights for covariate in covariates.T]
        )
        between *= np.sqrt(ratio(np.ones(1), strata.sums @ weights))
        information[:] = _RIDGE * np.eye(size) - between.transpose(2, 0, 1) @ between.T
        for k, covariate in enumerate(covariates.T):
            information[:, k] += weights.T @ (covariates * covariate[:, None])
        gradient = (totals - fitted).T @ covariates - _RIDGE * slopes.T
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        if not steps_left or np.vecdot(step, gradient).max() < 1e-4:
            break
        # A long step in the logarithm of a rate overshoots.
        slopes += step.T / (np.maximum(np.linalg.norm(step, axis=1), 1) if sums.counts else 1)
    effects = covariates @ slopes
    means = rates * np.exp(effects.clip(-30, 30)) if sums.counts else rates + effects
    return ReferenceFit(slopes, information, means)


def contrast(design: ScreenDesign, sums: Sums, noise: Noise, moved: Bools) -> Contrasts:
    """Test each experiment on those of its rows that are in no other one that `moved`."""
    treatments = design.carried @ moved.astype(float)
    reference, sides = treatments == 0, partial(_arm_and_rest, design, moved, treatments)
    fit = fit_reference(design, sums, reference)

    totals, exposures, _ = sums.adjusted(design, fit.slopes)
    (arm, rest), (arm_size, rest_size) = sides(totals), sides(exposures)
    size = arm_size + rest_size
    share = ratio(arm_size, size)
    compared = (share > 0) & (share < 1 - 1e-9)
    rate = ratio(arm + rest, size)
    # Given the sum of both sides, a Poisson count is binomial with this variance.
    information = (arm + rest if sums.counts else size) * share * (1 - share) * compared

    def variance_from(values: Floats) -> Floats:
        arm, rest = sides(values)
        return ((1 - share) ** 2 * arm + share**2 * rest) * compared

    if noise.clumped is None:
        variances = variance_from(noise.plain)
    else:
        factors = ratio(exposures, sums.exposures)
        variances = rate * variance_from(noise.plain * factors)
        variances += rate**2 * variance_from(noise.clumped * factors**2)

    add = design.experiments.sums
    excess, weight = add @ ((arm - share * (arm + rest)) * compared), add @ information
    variance = add @ variances * noise.inflation
    if fit.slopes.size:
        # Outside the reference, rows of which the fit expects little may hold many counts.
        mass = fit.means * sums.exposures + totals * ~reference if sums.counts else exposures
        leverage = _variance_from_slopes(design, fit, sides, mass, information)
        # The slopes' errors add to an outsider's variance, and a fit absorbs some of a member's.
        variance *= np.where(moved, 1, -1) * ratio(leverage, weight) + 1
        if sums.counts:
            # Those errors multiply a rate, so far from the reference they count in its logarithm.
            seen, foreseen = (
                add @ (n * compared) for n in (arm, arm_size * ratio(rest, rest_size))
            )
            logs = np.log((seen + 0.5) / (foreseen.clip(0) + 0.5))
            variance = np.maximum(
                variance, moved * leverage * ratio(excess**2, (weight * logs) ** 2)
            )
    ratios = ratio(excess, np.sqrt(variance.clip(0)))
    whole = (sums.totals if sums.counts else sums.exposures).sum(axis=0)
    skews = ratio(add @ (information * (1 - 2 * share)) * np.sqrt(whole), weight**1.5)
    scores = _unskewed(_from_student(ratios, noise.freedom), noise.skews * skews)
    return Contrasts(scores, ratios, ratio(excess, weight))


def _arm_and_rest(
    design: ScreenDesign, moved: Bools, treatments: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """For each arm, the sum over its own rows, and over the rest of its stratum's reference.

    `treatments` counts, for each group, the experiments that it is in and that `moved`.
    """
    usual, apart = values * (treatments == 0), moved[design.experiments.codes]
    in_arm = design.arms @ (values * (treatments == 1) if design.overlapping else values)
    inside = design.arms @ usual if design.overlapping else in_arm * ~apart
    in_stratum = (design.strata.sums @ usual)[design.arm_strata]
    return np.where(apart, in_arm, inside), in_stratum - inside


def _variance_from_slopes(
    design: ScreenDesign,
    fit: ReferenceFit,
    sides: Callable[[Floats], tuple[Floats, Floats]],
    mass: Floats,
    information: Floats,
) -> Floats:
    """The variance that the slopes' errors give each experiment's score, by the delta method.

    The score's gradient is the covariates' imbalance: their means in each arm less those in the
    rest, weighted by `mass`, and summed with the arms' `information`.
    """
    add, (arm_mass, rest_mass), gaps = design.experiments.sums, sides(mass), []
    for covariate in design.covariates.T:
        here, there = sides(mass * covariate[:, None])
        gaps.append(add @ (information * (ratio(here, arm_mass) - ratio(there, rest_mass))))
    imbalance = np.array(gaps).transpose(2, 0, 1)
    return (imbalance * np.linalg.solve(fit.information, imbalance)).sum(axis=1).T


def settle(
    compare: Callable[[Bools, Bools], Contrasts], start: Bools, fixed: Bools
) -> tuple[Contrasts, Bools]:
    """Alternate between the tests and their reference. Also returns which experiments moved.

    `compare` takes some variables and what moved them. The `fixed` entries stay as they `start`.
    One large effect in the reference makes all its members look moved, so the furthest leave first.
    """
    active = np.ones(start.shape[1], bool)
    moved, found = start.copy(), compare(active, start)
    cut, earlier = np.full(len(active), 0.5), found.scores.copy()
    for turn in range(_ROUNDS):
        distances = np.abs(found.scores) / np.maximum(spreads(found.scores), 1)
        furthest = (distances * ~(moved | fixed)).max(axis=0)
        now = np.where(fixed, start, (distances > _ALIKE) & (moved | (distances >= cut * furthest)))
        if not (active := (now != moved).any(axis=0)).any():
            break
        if turn:  # one that returns had left too soon
            cut = np.where((moved & ~now).any(axis=0), np.minimum((1 + cut) / 2, 0.9), cut)
        moved, earlier = now, found.scores.copy()
        for table, part in zip(found, compare(active, moved[:, active]), strict=True):
            table[:, active] = part
    # Experiments that cannot be told apart leave and return together for ever. None is believed.
    weaker = active & (np.abs(earlier) < np.abs(found.scores))
    return found._replace(scores=np.where(weaker, earlier, found.scores)), moved


def spreads(scores: Floats, shared: bool = False) -> Floats:
    """How much more the bulk of many experiments differ than their rows explain, as wells do.

    A variable's own figure is lowered by its error. If `shared`, that of the usual one is a floor.
    """
    if len(scores) < _MANY:
        return np.ones(scores.shape[1])
    by_variable = np.median(np.abs(scores), axis=0) / 0.6745
    return np.maximum(
        by_variable / (1 + 2.3 / np.sqrt(len(scores))), np.median(by_variable) if shared else 0
    )


def _from_student(ratios: Floats, freedom: Floats) -> Floats:
    return np.sign(ratios) * np.sqrt((freedom - 0.5) * np.log1p(ratios**2 / freedom))


def _unskewed(scores: Floats, skews: Floats) -> Floats:
    """On the long side, by the saddlepoint tail of a gamma law with this skew (Barndorff-Nielsen's
    r*). The short side is left, to be safe."""
    long = (scores * skews > 0) & (np.abs(scores) > 1)
    distances, size = np.abs(scores[long]), np.maximum(np.abs(skews[long]), 1e-3)
    excess = distances * size / 2
    root = np.sqrt(8 * (excess - np.log1p(excess))) / size
    corrected = scores.copy()
    corrected[long] *= np.minimum((root + np.log(distances / root) / root) / distances, 1)
    return corrected
