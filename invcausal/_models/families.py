"""The kinds of outcome. Each says what it accepts, how it is described, and its linear stand-in."""

from dataclasses import replace

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.messages import count, listing
from invcausal._data.outcome import Outcome, null_residuals
from invcausal._data.problem import Problem
from invcausal._data.validators import read_choice


class Family:
    """A numeric outcome whose mean is linear, with noise added."""

    name = "gaussian"
    additive = True  # so residuals have a spread of their own, and effects are in y's units
    dispersion = 0.0  # the variance of a Pearson residual; 0 if it has to be estimated
    unit = "standard deviations of the noise"  # of a difference in level
    effect = "Coefficient"  # what an interval is for
    stratifies = False  # whether a categorical control frees more than an intercept
    observed_variance = False  # whether a residual's variance is itself taken from the outcome

    def check(self, data: Problem) -> None:
        """Refuse an outcome of another kind."""
        if len(levels := data.outcome.levels) > 2:
            raise ValueError(
                f"family={self.name!r} does not suit {data.target!r}, which has {len(levels)} "
                f"classes: {listing(levels)}. Leave family out, or convert them to numbers."
            )

    def notes(self, data: Problem) -> list[str]:
        """What a reader of a summary must know of the model."""
        return []

    def subject(self, data: Problem, residuals: Floats) -> str:
        """What a model's residuals are of."""
        return str(data.target)

    def comparable(self, residuals: Floats, variance: Floats) -> Floats:
        """A model's residuals on one scale, to plot or to correlate."""
        return residuals if self.observed_variance else residuals / np.sqrt(variance)

    def as_given(self, data: Problem) -> Floats:
        """The outcome as numbers, with a row for each row, for a user's own test."""
        return data.y

    def linearised(self, data: Problem) -> Problem:
        """The problem with an outcome that a linear model can take in place of this one.

        It is one numeric column, or the indicators of each class but the first.
        """
        return data


class Binomial(Family):
    """Two values, with linear log odds."""

    name, additive, dispersion = "binomial", False, 1.0
    unit, effect = "log odds", "Log odds ratio"

    def check(self, data: Problem) -> None:
        super().check(data)
        if len(third := _third_value(data.y)):
            raise ValueError(
                f"family='binomial' needs a target with two values, but {data.target!r} has "
                f"{data.y.min():g}, {third[0]:g} and {data.y.max():g}."
            )

    def notes(self, data: Problem) -> list[str]:
        event = data.outcome.levels[1] if data.outcome.levels else f"{data.y.max():g}"
        return [f"The model is logistic, for the log odds of {data.target} = {event}."]


class Poisson(Family):
    """Counts or amounts, whose mean has a linear logarithm."""

    name, additive = "poisson", False
    unit, effect = "units of the log mean", "Log ratio of means"

    def check(self, data: Problem) -> None:
        if data.y.min() < 0 or data.outcome.levels:
            found = repr(data.outcome.levels[0]) if data.outcome.levels else f"{data.y.min():g}"
            raise ValueError(f"family='poisson' needs counts, but {data.target!r} has {found}.")

    def notes(self, data: Problem) -> list[str]:
        return ["The model is for the log of the mean count, and allows overdispersion."]


class Multinomial(Family):
    """Classes in no order, with linear log odds between any two."""

    name, additive, dispersion = "multinomial", False, 1.0
    unit, effect = "log odds", "Log odds against the average class"

    def check(self, data: Problem) -> None:
        """Reading the outcome has done so."""

    def notes(self, data: Problem) -> list[str]:
        return [
            f"The model is multinomial logistic, in {len(data.outcome.levels)} classes. An effect "
            "is on the log odds of one class against the average class."
        ]

    def subject(self, data: Problem, residuals: Floats) -> str:
        """One class, whose own rows have the positive residuals."""
        return f"{data.target} = {data.outcome.levels[int(data.y[residuals.argmax()])]}"

    def linearised(self, data: Problem) -> Problem:
        indicators = data.y == np.arange(1, len(data.outcome.levels))[:, None]
        return replace(data, values=np.vstack([data.values[:-1], indicators]))


class Ordinal(Family):
    """Ordered classes, with the same linear log odds of lying above each."""

    name, additive, dispersion = "ordinal", False, 1.0
    unit, effect = "log odds", "Log odds ratio of a higher class"
    observed_variance = True

    def check(self, data: Problem) -> None:
        """Reading the outcome has done so."""

    def notes(self, data: Problem) -> list[str]:
        levels = data.outcome.levels
        return [
            f"The model is proportional odds, for the log odds of a higher {data.target}, in "
            f"{len(levels)} classes from {levels[0]} up to {levels[-1]}."
        ]

    def linearised(self, data: Problem) -> Problem:
        """The share of the rows below, less that above: the residual of the empty set."""
        codes = data.y.astype(np.int64)
        shares = np.bincount(codes, data.weights) / data.rows
        return _with_numbers(data, (2 * np.cumsum(shares) - shares - 1)[codes])


class Cox(Family):
    """The time to an event, which may be censored, with a linear log hazard."""

    name, additive, dispersion, stratifies = "cox", False, 1.0, True
    unit, effect = "units of the log hazard", "Log hazard ratio"
    observed_variance = True

    def notes(self, data: Problem) -> list[str]:
        events = count(int(self.as_given(data)[:, 1].sum()), "event")
        return [f"The model is Cox's, for the log hazard, with {events}."]

    def as_given(self, data: Problem) -> Floats:
        return data.outcome.times_and_events(data.y).T

    def linearised(self, data: Problem) -> Problem:
        """The martingale residual of the empty set: the event less the cumulative hazard."""
        times, events = data.outcome.times_and_events(data.y)
        return _with_numbers(data, null_residuals(times, events, data.weights))


FAMILIES = {
    family.name: family
    for family in (Family(), Binomial(), Poisson(), Multinomial(), Ordinal(), Cox())
}


def read_family(data: Problem, name: str) -> Family:
    """The option `family`, checked against the outcome. Any two classes are binomial."""
    outcome = data.outcome
    if read_choice("family", name, ("auto", *FAMILIES)) in ("auto", "multinomial", "ordinal"):
        if len(outcome.levels) > 2:
            return FAMILIES["ordinal" if outcome.ordered else "multinomial"]
        return FAMILIES["gaussian" if len(_third_value(data.y)) else "binomial"]
    FAMILIES[name].check(data)
    return FAMILIES[name]


def _third_value(y: Floats) -> Floats:
    return y[(y != y.min()) & (y != y.max())][:1]


def _with_numbers(data: Problem, y: Floats) -> Problem:
    return replace(data, outcome=Outcome(data.target, ()), values=np.vstack([data.values[:-1], y]))
