"""From the `test=` and `family=` options to a model.

Each model is imported on use, so that a plain call loads only its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.messages import listing
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._models.families import Family, read_family
from invcausal._models.protocol import Model

TestOption = str | Callable[..., Any] | Any

TESTS = ("auto", "mean", "linear", "nonlinear", "classic", "ks", "rank")


class Choice(NamedTuple):
    """The model to search with."""

    model: Model
    source: Model  # on the variables as given, where `model` is on their splines

    def on(self, change: Callable[[Problem], Problem]) -> "Choice":
        """The same models, on a part of their data."""
        model = self.model.on(change(self.model.data))
        source = model if self.source is self.model else self.source.on(change(self.source.data))
        return Choice(model, source)

    def on_given(self, change: Callable[[Problem], Problem]) -> "Choice":
        """The same models on some of the rows, to which the controls are fitted anew."""
        model = self.model.on(change(self.model.given))
        source = model if self.source is self.model else self.source.on(change(self.source.given))
        return Choice(model, source)


def choose_model(
    data: Problem, test: TestOption, family: str, rng: Any = None, moments: Moments | None = None
) -> Choice:
    """Check the options against each other and against the outcome."""
    source = _build(data, test, read_family(data, family), rng)
    if moments is not None:
        source.moments = moments
    if test != "nonlinear":
        return Choice(source, source)
    from invcausal._data.splines import with_splines

    on_splines = source.on(with_splines(data))
    on_splines.name, on_splines.linear = "nonlinear", False
    return Choice(on_splines, source)


def _build(data: Problem, test: TestOption, family: Family, rng: Any) -> Model:
    regressor = hasattr(test, "fit") and hasattr(test, "predict")
    if callable(test) and not regressor:
        from invcausal._models.custom import CustomModel

        return CustomModel(data, family, test)
    if not (regressor or (isinstance(test, str) and test in TESTS)):
        raise ValueError(
            f"test must be one of {listing(TESTS)}, a scikit-learn regressor, or a function of "
            f"(X, y, env) that returns a p-value; got {test!r}."
        )
    if not family.additive:
        from invcausal._models.glm.invariance import choose_glm

        return choose_glm(data, family, test)
    if regressor:
        from invcausal._models.ranks.crossfit import CrossFitModel

        seed = 0 if rng is None else int(np.random.default_rng(rng).integers(2**31))
        return CrossFitModel(data, family, test, seed)
    if test == "linear":
        from invcausal._models.linear.model import LinearModel

        return LinearModel(data, family)
    if test == "classic":
        from invcausal._models.classic.model import ClassicModel

        return ClassicModel(data, family)
    if test in ("ks", "rank"):
        from invcausal._models.ranks.model import KSModel, RankModel

        return KSModel(data, family) if test == "ks" else RankModel(data, family)
    from invcausal._models.mean.model import MeanModel

    return MeanModel(data, family)
