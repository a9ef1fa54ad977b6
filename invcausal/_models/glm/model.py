"""Models of binary and count targets."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import Problem
from invcausal._models.effects import list_effects, most_columns
from invcausal._models.families import Binomial, Family
from invcausal._models.glm import fitting
from invcausal._models.glm.statistics import new_working, score_log_ps, welch_log_ps
from invcausal._models.protocol import Chunk
from invcausal._models.rowwise import RowwiseModel


class GLMModel(RowwiseModel):
    """Fits a generalised linear model to each set."""

    sees_spread = False

    @cached_property
    def observations(self) -> fitting.Observations:
        data, y = self.data, self.data.y
        if isinstance(self.family, Binomial):
            link, y = fitting.BINOMIAL, (y == y.max()).astype(float)
            intercept = math.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5))
        else:
            # This frees the fit of y's unit, and changes only the intercept.
            link, y, intercept = fitting.POISSON, y / (y.mean() or 1), 0.0
        return fitting.Observations(link, self.standardised, y, data.edges, data.starts, intercept)

    def new_fit(self, sets: Ints) -> fitting.Fit:
        """Room to fit these sets."""
        return fitting.new_fit(
            self.observations, 1 + most_columns(self.data, sets, np.empty(0, np.int64))
        )

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        sets = Chunk.of([variables]).fixed
        fit = self.new_fit(sets)
        fitting.fit_one(self.observations, fit, sets[0])
        return fit.residual, fit.variance

    def work(self, size: int, varying: int) -> float:
        width = 1 + size * self.data.widths.mean() if size else 1
        by_row = 5 * (0.5 + 0.1 * width + 0.015 * width**2)
        return 1000 + self.data.rows * by_row + len(self.data.sizes) * (300 + 20 * width**2)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        effects, sets = list_effects(self.data, self.moments), chunk.fixed[accepted[:, 0]]
        ends = np.tile([np.inf, -np.inf], (len(effects.owners), 1))
        quantile = -NormalDist().inv_cdf(alpha / 4)
        fitting.wald_intervals(
            self.observations, self.new_fit(sets), sets, effects.contrasts, quantile, ends
        )
        # On the scale of a link, an effect has no unit of y's.
        return ends * effects.units[:, None] * self.moments.scale[-1]


class ScoreModel(GLMModel):
    """The mean test: score tests of equal intercepts and of equal slopes."""

    name = "mean"

    def log_ps(self, sets: Ints) -> Floats:
        fit, log_ps = self.new_fit(sets), np.empty(len(sets))
        working = new_working(self.observations, len(fit.columns))
        score_log_ps(self.observations, fit, working, self.family.dispersion, sets, log_ps)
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


def choose_glm(data: Problem, family: Family, test: Any) -> GLMModel:
    """The model that the option `test` means for this family."""
    if test in ("auto", "linear", "mean", "nonlinear"):
        return ScoreModel(data, family)
    if test == "classic" and isinstance(family, Binomial):
        return ClassicBinomialModel(data, family)
    raise ValueError(
        f"test={test!r} compares the laws of residuals, and for a {family.name} target those "
        "differ with X even when the model is invariant. Use test='auto' or 'nonlinear'."
    )
