"""From the `test=` and `family=` options to a test.

Each test is imported on use, so that a plain call loads only its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.messages import listing
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._models.linear.model import LinearModel
from invcausal._models.protocol import Model

TestOption = str | Callable[..., Any] | Any

TESTS = ("auto", "linear", "mean", "nonlinear", "classic", "ks", "rank")
FAMILIES = ("auto", "gaussian", "binomial", "poisson")


class Choice(NamedTuple):
    """The test to start with."""

    model: Model
    source: Model  # on the variables as given, where `model` is on their splines
    adaptive: bool  # the mean test takes over if the noise's spread depends on the variables

    def name(self, ran: Model) -> str:
        """What to call the test that ran in the end."""
        return ran.name if self.model is self.source else "nonlinear"

    def on(self, change: Callable[[Problem], Problem]) -> "Choice":
        """The same tests, on a part of their data."""
        data = change(self.model.data)
        if data is self.model.data:
            return self
        test = self.model.on(data)
        source = test if self.source is self.model else self.source.on(change(self.source.data))
        return Choice(test, source, self.adaptive)


def choose_test(
    data: Problem, test: TestOption, family: str, rng: Any = None, moments: Moments | None = None
) -> Choice:
    """Check the options against each other and against the target."""
    source = _build(data, test, _family(data, family), rng)
    if moments is not None:
        source.moments = moments
    adaptive = isinstance(source, LinearModel) and test != "linear"
    if test != "nonlinear":
        return Choice(source, source, adaptive)
    from invcausal._data.splines import with_splines

    on_splines = source.on(with_splines(data))
    on_splines.linear = False
    return Choice(on_splines, source, adaptive)


def mean_test_like(test: Model) -> Model:
    """The mean test on the same data."""
    from invcausal._models.glm.model import MeanModel

    other = MeanModel(test.data, test.family)
    other.linear = test.linear
    if "moments" in vars(test):
        other.moments = test.moments
    return other


def _family(data: Problem, family: str) -> str:
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {listing(FAMILIES)}; got {family!r}.")
    y = data.values[-1]
    low, high = y.min(), y.max()
    third = y[(y != low) & (y != high)][:1]
    if family == "binomial" and len(third):
        raise ValueError(
            f"family='binomial' needs a target with two values, but {data.target!r} has "
            f"{low:g}, {third[0]:g} and {high:g}."
        )
    if family == "poisson" and (low < 0 or data.target_levels):
        found = repr(data.target_levels[0]) if data.target_levels else f"{low:g}"
        raise ValueError(f"family='poisson' needs counts, but {data.target!r} has {found}.")
    return family if family != "auto" else "gaussian" if len(third) else "binomial"


def _build(data: Problem, test: TestOption, family: str, rng: Any) -> Model:
    regressor = hasattr(test, "fit") and hasattr(test, "predict")
    if callable(test) and not regressor:
        from invcausal._models.custom import CustomModel

        return CustomModel(data, test, family)
    if not (regressor or (isinstance(test, str) and test in TESTS)):
        raise ValueError(
            f"test must be one of {listing(TESTS)}, a scikit-learn regressor, or a function of "
            f"(X, y, env) that returns a p-value; got {test!r}."
        )
    if family != "gaussian" or test == "mean":
        from invcausal._models.glm.model import ClassicBinomialModel, MeanModel

        if test in ("auto", "linear", "mean", "nonlinear"):
            return MeanModel(data, family)
        if test == "classic" and family == "binomial":
            return ClassicBinomialModel(data, family)
        raise ValueError(
            f"test={test!r} compares the laws of residuals, and for a {family} target those differ "
            "with X even when the model is invariant. Use test='auto' or 'nonlinear'."
        )
    if regressor:
        from invcausal._models.ranks.crossfit import CrossFitModel

        return CrossFitModel(
            data, test, 0 if rng is None else int(np.random.default_rng(rng).integers(2**31))
        )
    if test == "classic":
        from invcausal._models.classic.model import ClassicModel

        return ClassicModel(data)
    if test in ("ks", "rank"):
        from invcausal._models.ranks.model import KSModel, RankModel

        return KSModel(data) if test == "ks" else RankModel(data)
    return LinearModel(data)
