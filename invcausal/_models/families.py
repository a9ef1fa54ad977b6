"""The kinds of outcome. Each says what it accepts, how it is refitted, and how it is described."""

from typing import Any

from invcausal._data.arrays import Floats
from invcausal._data.problem import Problem
from invcausal._data.validators import read_choice


class Family:
    """A numeric outcome whose mean is linear, with noise added."""

    name = "gaussian"
    additive = True  # so residuals have a spread of their own, and effects are in y's units
    dispersion = 0.0  # the variance of a Pearson residual; 0 if it has to be estimated
    unit = "standard deviations of the noise"  # of a difference in level

    def check(self, data: Problem) -> None:
        """Refuse an outcome of another kind."""

    def notes(self, data: Problem) -> list[str]:
        """What a reader of a summary must know of the model."""
        return []

    def refit(self, y: Any, design: Any, robust: bool) -> Any:
        """The regression in statsmodels. If `robust`, the noise may have any variance."""
        from statsmodels.regression.linear_model import OLS

        return OLS(y, design).fit(cov_type="HC1" if robust else "nonrobust")


class Binomial(Family):
    """Two values, with linear log odds."""

    name, additive, dispersion, unit = "binomial", False, 1.0, "log odds"

    def check(self, data: Problem) -> None:
        if len(third := _third_value(data.y)):
            raise ValueError(
                f"family='binomial' needs a target with two values, but {data.target!r} has "
                f"{data.y.min():g}, {third[0]:g} and {data.y.max():g}."
            )

    def notes(self, data: Problem) -> list[str]:
        event = data.outcome.levels[1] if data.outcome.levels else f"{data.y.max():g}"
        return [f"The model is logistic, for the log odds of {data.target} = {event}."]

    def refit(self, y: Any, design: Any, robust: bool) -> Any:
        from statsmodels.genmod import families, generalized_linear_model

        events = (y == y.max()).astype(float)
        return generalized_linear_model.GLM(events, design, families.Binomial()).fit()


class Poisson(Family):
    """Counts or amounts, whose mean has a linear logarithm."""

    name, additive, unit = "poisson", False, "units of the log mean"

    def check(self, data: Problem) -> None:
        if data.y.min() < 0 or data.outcome.levels:
            found = repr(data.outcome.levels[0]) if data.outcome.levels else f"{data.y.min():g}"
            raise ValueError(f"family='poisson' needs counts, but {data.target!r} has {found}.")

    def notes(self, data: Problem) -> list[str]:
        return ["The model is for the log of the mean count, and allows overdispersion."]

    def refit(self, y: Any, design: Any, robust: bool) -> Any:
        from statsmodels.genmod import families, generalized_linear_model

        return generalized_linear_model.GLM(y, design, families.Poisson()).fit(cov_type="HC0")


FAMILIES = {family.name: family for family in (Family(), Binomial(), Poisson())}


def read_family(data: Problem, name: str) -> Family:
    """The option `family`, checked against the outcome."""
    if read_choice("family", name, ("auto", *FAMILIES)) == "auto":
        return FAMILIES["gaussian" if len(_third_value(data.y)) else "binomial"]
    FAMILIES[name].check(data)
    return FAMILIES[name]


def _third_value(y: Floats) -> Floats:
    return y[(y != y.min()) & (y != y.max())][:1]
