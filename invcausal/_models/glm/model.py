"""Tests of the mean alone: for binary and count targets, and for noise of any variance."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import SEPARATE
from invcausal._data.problem import Problem
from invcausal._models.effects import list_effects, most_columns
from invcausal._models.glm import fitting as glm
from invcausal._models.glm.statistics import mean_levels, new_scores, welch_log_ps
from invcausal._models.protocol import Chunk
from invcausal._models.rowwise import RowwiseModel

_FAMILIES = {"gaussian": glm.GAUSSIAN, "binomial": glm.BINOMIAL, "poisson": glm.POISSON}


class GLMModel(RowwiseModel):
    """A test that fits a generalised linear model to each set."""

    def __init__(self, data: Problem, family: str) -> None:
        super().__init__(data)
        self.family = family

    @cached_property
    def observations(self) -> glm.Observations:
        data, values = self.data, self.standardised
        y, products, intercept = data.values[-1], np.empty((0, 0, 0)), 0.0
        if self.family == "binomial":
            y = (y == y.max()).astype(float)
            intercept = math.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5))
        elif self.family == "poisson":
            y = y / (y.mean() or 1)  # frees the fit of y's unit, and changes only the intercept
        else:
            y = values[-2, : data.rows]
            means = np.column_stack([self.moments.means, np.ones(len(data.sizes))])
            products = data.sizes[:, None, None] * means[:, :, None] * means[:, None, :]
            products[:, :-1, :-1] += self.moments.grams[SEPARATE:]
            products = np.concatenate([products, products.sum(axis=0, keepdims=True)])
        return glm.Observations(
            _FAMILIES[self.family], values, y, data.edges, data.starts, products, intercept
        )

    def new_fit(self, sets: Ints) -> glm.Fit:
        """Room to fit these sets."""
        return glm.new_fit(
            self.observations, 1 + most_columns(self.data, sets, np.empty(0, np.int64))
        )

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        sets = Chunk.of([variables]).fixed
        fit = self.new_fit(sets)
        glm.fit_one(self.observations, fit, sets[0])
        return fit.residual, fit.variance

    def work(self, size: int, varying: int) -> float:
        width = 1 + size * self.data.widths.mean() if size else 1
        passes = 1.5 if self.family == "gaussian" else 5
        by_row = passes * (0.5 + 0.1 * width + 0.015 * width**2)
        return 1000 + self.data.rows * by_row + len(self.data.sizes) * (300 + 4 * width**3)

    def intervals(self, chunk: Chunk, accepted: Bools, alpha: float) -> Floats:
        effects, sets = list_effects(self.data, self.moments), chunk.fixed[accepted[:, 0]]
        ends = np.tile([np.inf, -np.inf], (len(effects.owners), 1))
        quantile = -NormalDist().inv_cdf(alpha / 4)
        glm.wald_intervals(
            self.observations, self.new_fit(sets), sets, effects.contrasts, quantile, ends
        )
        # On the scale of a link, an effect has no unit of y's.
        units = effects.units * (1 if self.family == "gaussian" else self.moments.scale[-1])
        return ends * units[:, None]


class MeanModel(GLMModel):
    """Score tests of equal intercepts and of equal slopes, combined by Bonferroni's rule."""

    name = "mean"

    @property
    def comparisons(self) -> int:
        return 2

    def log_ps(self, sets: Ints) -> Floats:
        fit, log_ps = self.new_fit(sets), np.empty(len(sets))
        mean_levels(
            self.observations, fit, new_scores(len(fit.columns), self.data.rows), sets, log_ps
        )
        return log_ps


class ClassicBinomialModel(GLMModel):
    """R's test for a binary target: Welch's, on y less its fitted probability."""

    name = "classic"

    @property
    def comparisons(self) -> int:
        return len(self.data.sizes) - 1

    def log_ps(self, sets: Ints) -> Floats:
        log_ps = np.empty(len(sets))
        welch_log_ps(self.observations, self.new_fit(sets), sets, log_ps)
        return log_ps
