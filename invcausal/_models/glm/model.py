"""A model with a link: its fits, residuals and intervals."""

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import INDEPENDENT, Dependence
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._linalg.vectors import aligned
from invcausal._models.effects import list_effects, most_columns
from invcausal._models.factors import FEW_LEVELS, FittedControls, absorbed_factor, fit_controls
from invcausal._models.glm import state
from invcausal._models.glm.fitting import effort_of, fit_one
from invcausal._models.glm.likelihoods import effective_weights, likelihood_of
from invcausal._models.glm.ratio import RatioTest, most_ratio_columns, new_ratio_test
from invcausal._models.glm.state import Design, Fit, Likelihood
from invcausal._models.glm.wald import Variance, describe_contrasts, wald_intervals
from invcausal._models.protocol import Chunk
from invcausal._models.rowwise import RowwiseModel

# The work for a row, in a set of no columns and for each column, beyond that of a logistic fit.
_LAW_WORK = {state.Cuts: (25, 5), state.Events: (25, 6), state.Comparisons: (160, 80)}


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
        for own, control in zip(values[columns:], controls, strict=True):
            own[:] = (control - control.mean()) / np.ptp(control) if np.ptp(control) else 0.0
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
        """Room to fit these sets."""
        columns = most_columns(self.data, sets, np.empty(0, np.int64))
        return state.new_fit(likelihood, self.design, columns)

    def new_ratio_test(self, sets: Ints) -> RatioTest:
        """Room for the likelihood ratio tests of these sets."""
        columns = most_columns(self.data, sets, np.empty(0, np.int64))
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
        by_row = 25 + 3 * fitted + 0.15 * fitted**2
        work = 1000 + rows * by_row + len(self.data.sizes) * (300 + 20 * width**2)
        if predictors > 1:
            work = (predictors + 1) * work + 0.05 * rows * (predictors * fitted) ** 2
        at_least, by_column = _LAW_WORK.get(type(likelihood.law), (5, 2))
        return work + len(likelihood.strata.members) * (at_least + by_column * fitted)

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
