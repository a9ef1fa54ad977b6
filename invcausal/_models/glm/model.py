"""A model with a link: its fits, residuals and intervals."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from invcausal._budget import pass_work, step_work
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import INDEPENDENT, Dependence
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import most_columns, solve
from invcausal._linalg.vectors import aligned, fill, variance_of_sum
from invcausal._models.effects import list_effects
from invcausal._models.factors import FEW_LEVELS, FittedControls, absorbed_factor, fit_controls
from invcausal._models.glm import state
from invcausal._models.glm.fitting import (
    combine_columns,
    effort_of,
    factor_information,
    fit_one,
    fit_set,
)
from invcausal._models.glm.laws.choice import add_influence, effective_weights, likelihood_of
from invcausal._models.glm.ratio import RatioTest, most_ratio_columns, new_ratio_test
from invcausal._models.glm.state import Design, Fit, Likelihood
from invcausal._models.protocol import Chunk, RowwiseModel

# The passes through the rows that a law adds to those of a logistic fit.
_LAW_PASSES = {state.Cuts: 7, state.Events: 8, state.Comparisons: 80}


class Variance(NamedTuple):
    """Which variances to take. If both, the larger counts."""

    of_model: bool
    sandwich: bool
    dependence: Dependence
    freedom: float  # the rows, less the intercepts that were absorbed
    sums: Floats  # scratch, by group


class GLMModel(RowwiseModel):
    """Fits the family's likelihood to each set, with the controls."""

    sees_spread = False

    @cached_property
    def partialled(self) -> Problem:
        """A test compares the environments in what the controls leave of the set's columns."""
        return without_controls(self.data)

    @cached_property
    def moments(self) -> Moments:
        return compute_moments(self.partialled)

    @cached_property
    def controls(self) -> FittedControls:
        return fit_controls(self.data, absorbed_factor(self.data, self.family.stratifies))

    @cached_property
    def design(self) -> Design:
        """The environments' indicators lie before the controls, for the likelihood ratio test."""
        columns, controls = self.data.starts[-1], list(self.controls.columns)
        shared = 1 + len(controls)
        if self.ratio_columns >= 0:
            controls[:0] = 1.0 * (self.data.codes == np.arange(1, len(self.data.sizes))[:, None])
        # Padding to whole cache lines keeps every row's vector loads aligned.
        padded = aligned(columns + len(controls) + 1, -(-self.data.rows // 8) * 8)
        padded[:, self.data.rows :], padded[-1] = 0.0, 1.0
        values = padded[:-1, : self.data.rows]
        np.subtract(self.partialled.values[:-1], self.moments.center[:-1, None], values[:columns])
        values[:columns] *= self.moments.scale[:-1, None]
        for scaled, control in zip(values[columns:], controls, strict=True):
            scaled[:] = (control - control.mean()) / np.ptp(control) if np.ptp(control) else 0.0
        return Design(padded, self.data.starts, shared)

    @cached_property
    def ratio_columns(self) -> int:
        """The widest set that the likelihood ratio test applies to; negative if none."""
        shared = 1 + len(self.controls.columns)
        return most_ratio_columns(self.data, self.tested, shared, self.moments)

    @cached_property
    def tested(self) -> Likelihood:
        """The likelihood that the test fits."""
        weights = effective_weights(self.data)
        return likelihood_of(self.data, self.family, weights, self.controls.groups)

    @cached_property
    def estimated(self) -> Likelihood:
        """The one for effects, whose weights are as given."""
        if self.data.weights is None:
            return self.tested
        return likelihood_of(self.data, self.family, self.data.weights, self.controls.groups)

    @cached_property
    def dependence(self) -> Dependence | None:
        """For a sandwich of the effects. An absorbed level is a cluster: its residuals sum to 0."""
        groups = self.controls.groups
        if self.data.dependence is None and groups is not None and groups.max() >= FEW_LEVELS:
            return Dependence(groups, int(groups.max()) + 1, 0)
        return self.data.dependence

    def _variance(self) -> Variance:
        """Standard errors are the model's own if it is a full likelihood of independent rows."""
        data, groups = self.data, self.controls.groups
        of_model = data.weights is None and self.family.dispersion > 0
        composite = groups is not None and len(data.outcome.levels) > 2
        sandwich = composite or data.dependence is not None or not of_model
        dependence = (sandwich and self.dependence) or INDEPENDENT
        freedom = float(data.rows - (0 if groups is None else groups.max()))
        return Variance(of_model, sandwich, dependence, freedom, np.empty(dependence.size))

    def new_fit(self, likelihood: Likelihood, sets: Ints) -> Fit:
        """Allocate a fit that can hold the widest of these sets."""
        columns = most_columns(self.data.starts, sets)
        return state.new_fit(likelihood, self.design, columns)

    def new_ratio_test(self, sets: Ints) -> RatioTest:
        """Set up the likelihood ratio test, with a fit that can hold the widest of these sets."""
        columns = most_columns(self.data.starts, sets)
        arguments = self.data, self.tested, self.design, self.moments
        return new_ratio_test(*arguments, columns, self.ratio_columns)

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        return self._residuals_of(variables, 0)

    def _residuals_of(self, variables: Sequence[int], predictor: int) -> tuple[Floats, Floats]:
        sets, weights = Chunk.of([variables]).fixed, self.tested.weights
        fit = self.new_fit(self.tested, sets)
        fit_one(self.tested, self.design, fit, sets[0])
        # A row that was never at risk, or that its stratum determines, has no variance at all.
        variance = np.maximum(fit.scores.variance[predictor] / weights, 1e-100)
        return fit.scores.residual[predictor] / weights, variance

    def work(self, size: int, varying: int) -> float:
        likelihood, rows = self.tested, self.data.rows
        width = 1 + size * self.data.widths.mean() if size else 1
        fitted, predictors = width + len(self.controls.columns), likelihood.predictors
        work = 6 * pass_work(rows, fitted) + 2 * width * step_work(
            width, width, len(self.data.sizes)
        )
        if predictors > 1:
            work = (predictors + 1) * work + pass_work(rows, predictors * fitted)
        passes = _LAW_PASSES.get(type(likelihood.law), 2)
        return work + passes * pass_work(len(likelihood.strata.members), fitted)

    def work_per_effort(self, size: int) -> float:
        """`work` allows for a fit of ten gradients and three Hessians."""
        width = self.design.shared + size * self.data.widths.mean() if size else self.design.shared
        return self.work(size, 0) / effort_of(round(self.tested.predictors * width), 10, 3)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        effects, sets = list_effects(self.data, self.moments), chunk.fixed[accepted[:, 0]]
        classes = np.ones((1, 1))
        if self.data.outcome.classes:
            shares = np.bincount(self.data.y.astype(np.int64), self.data.weights) / self.data.rows
            classes = (np.eye(len(shares)) - shares)[:, :-1]
        classes = np.tile(classes, (len(effects.owners) // len(classes), 1))
        contrasts = classes[:, :, None] * self._on_design(effects.contrasts)[:, None]
        ends = np.tile([np.inf, -np.inf], (len(effects.owners), 1))
        fit, kind = self.new_fit(self.estimated, sets), self._variance()
        quantile = -NormalDist().inv_cdf(alpha / 4)
        if kind.dependence.size:
            quantile = float(self.quantiles(alpha, np.array(kind.dependence.freedom)))
        wald_intervals(self.estimated, self.design, fit, sets, contrasts, kind, quantile, ends)
        # On the scale of a link, an effect has no unit of y's.
        return ends * effects.units[:, None] * self.moments.scale[-1]

    def slopes(self) -> tuple[Floats, Floats]:
        """In the fit on all variables, each column's slope and each row's influence on it.

        With unordered classes they come for one class after another, against the first.
        """
        columns, predictors = self.data.starts[-1], self.estimated.predictors
        classes = np.eye(predictors + 1)[:, :-1]
        classes = classes[1:] - classes[0] if predictors > 1 else classes[:1]
        units = np.tile(self.moments.scale[:-1], predictors)
        contrasts = np.kron(classes, self._on_design(np.eye(columns, columns + 1)))
        contrasts = contrasts.reshape(len(units), predictors, len(self.design.values))
        sets = Chunk.of([range(len(self.data.names))]).fixed
        fit = self.new_fit(self.estimated, sets)
        slopes, influences = np.empty(len(units)), np.empty((len(units), self.data.rows))
        describe_contrasts(self.estimated, self.design, fit, sets[0], contrasts, slopes, influences)
        return slopes * units, influences * units[:, None]

    def _on_design(self, contrasts: Floats) -> Floats:
        """Contrasts of the problem's columns, as contrasts of the design's."""
        return np.pad(
            contrasts[:, :-1], ((0, 0), (0, len(self.design.values) - self.data.starts[-1]))
        )


# --------------------------------------------------------------------------------------------------
# Wald's intervals and covariances for a fitted set.
# --------------------------------------------------------------------------------------------------

# A standard error this large, for a column whose range is 1, belongs to an infinite estimate.
_SEPARATED = 1e3

_DIRECTION, _INFLUENCE = 0, 1  # the rows of `Fit.change` that are scratch here


@routine
def _solve_contrast(
    likelihood: Likelihood, fit: Fit, width: int, contrast: Floats
) -> tuple[float, float]:
    """A contrast's estimate, and the model's variance of it. Its direction goes to `fit.step`."""
    estimate = 0.0
    for k in range(likelihood.predictors):
        for i in range(width):
            fit.gradient[k * width + i] = weight = contrast[k, fit.columns[i]]
            estimate += weight * fit.parameters[k * width + i]
    variance = solve(fit.hessian, fit.gradient, likelihood.predictors * width, fit.step)
    return estimate, variance if variance < _SEPARATED**2 else math.inf


@routine
def _take_influence(
    likelihood: Likelihood, design: Design, fit: Fit, width: int, out: Floats
) -> None:
    """How much each row adds to the estimate of the contrast that was solved last."""
    direction = fit.change[_DIRECTION]
    fill(out, 0.0)
    for k in range(likelihood.predictors):
        combine_columns(design, fit.columns[:width], fit.step[k * width :], direction)
        add_influence(likelihood, fit.scores, k, direction, out)


@kernel
def wald_intervals(
    likelihood: Likelihood,
    design: Design,
    fit: Fit,
    sets: Ints,
    contrasts: Floats,
    kind: Variance,
    quantile: float,
    ends: Floats,
) -> None:
    """Widen the `ends` of each contrast, (predictors, columns), by its interval in each set."""
    influence, groups = fit.change[_INFLUENCE], kind.dependence.size
    for index in range(len(sets)):
        width = fit_set(likelihood, design, fit, sets[index])
        factor_information(likelihood, design, fit, width)
        correction = len(influence) / max(kind.freedom - width, 1.0)
        if groups:
            correction = groups / max(groups - 1, 1)
        for c in range(len(contrasts)):
            estimate, variance = _solve_contrast(likelihood, fit, width, contrasts[c])
            if kind.sandwich and 0 < variance < math.inf:
                _take_influence(likelihood, design, fit, width, influence)
                sandwich = correction * variance_of_sum(kind.dependence, influence, kind.sums)
                variance = max(sandwich, variance if kind.of_model else 0.0)
            reach = quantile * math.sqrt(variance)
            ends[c, 0] = min(ends[c, 0], estimate - reach)
            ends[c, 1] = max(ends[c, 1], estimate + reach)


@kernel
def describe_contrasts(
    likelihood: Likelihood,
    design: Design,
    fit: Fit,
    variables: Ints,
    contrasts: Floats,
    estimates: Floats,
    influences: Floats,
) -> None:
    """For one set, each contrast's estimate and each row's influence on it.

    Both are NaN for a contrast that the data do not identify.
    """
    width = fit_set(likelihood, design, fit, variables)
    factor_information(likelihood, design, fit, width)
    for c in range(len(contrasts)):
        estimates[c], variance = _solve_contrast(likelihood, fit, width, contrasts[c])
        _take_influence(likelihood, design, fit, width, influences[c])
        if variance == math.inf:
            estimates[c] = math.nan
            fill(influences[c], math.nan)
