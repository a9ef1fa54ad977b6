"""From the `test=` and `family=` options to a model.

Each model is imported on use, so that a plain call loads only its own. Where the environments are
blocks of time, the model is wrapped so as to test at several resolutions.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from invcausal._data.arrays import Bools, Floats
from invcausal._data.messages import listing
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._models.families import Family, read_family
from invcausal._models.protocol import Chunk, Model, Scan, lacking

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
        from invcausal._models.crossfit import CrossFitModel

        seed = 0 if rng is None else int(np.random.default_rng(rng).integers(2**31))
        return CrossFitModel(data, family, test, seed)
    if test == "linear":
        from invcausal._models.linear import LinearModel

        return LinearModel(data, family)
    if test == "classic":
        from invcausal._models.classic import ClassicModel

        return ClassicModel(data, family)
    if test in ("ks", "rank"):
        from invcausal._models.ranks import KSModel, RankModel

        return KSModel(data, family) if test == "ks" else RankModel(data, family)
    from invcausal._models.mean import MeanModel

    return MeanModel(data, family)


# --------------------------------------------------------------------------------------------------
# One test of a series at several resolutions, so that no choice of blocks decides.
# --------------------------------------------------------------------------------------------------

# A late or lasting change shows best in few blocks, and a passing one in many.
RESOLUTIONS = (2, 3, 6)


class ResolutionsModel(Model):
    """A model on the blocks of time and on coarser ones, combined by Bonferroni's rule."""

    def __init__(self, finest: Model) -> None:
        self.finest = finest
        for shared in ("name", "linear", "sees_spread", "caveat", "family", "given", "data"):
            setattr(self, shared, getattr(finest, shared))

    def __getattr__(self, name: str) -> Any:
        """What a model has beyond the protocol does not depend on the blocks."""
        if name == "finest":  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.finest, name)

    @cached_property
    def moments(self) -> Moments:
        return self.finest.moments

    @cached_property
    def _models(self) -> list[Model]:
        """The coarsest first, as it rejects most."""
        data, blocks = self.given, len(self.given.sizes)
        codes = [(2 * data.codes + 1) * n // (2 * blocks) for n in RESOLUTIONS if n < blocks]
        return [*(self.finest.on(data.regrouped(coarser)) for coarser in codes), self.finest]

    def on(self, data: Problem, moments: Moments | None = None) -> Self:
        return type(self)(self.finest.on(data, moments))

    @property
    def comparisons(self) -> int:
        return len(self._models)

    def work(self, size: int, varying: int) -> float:
        # Most sets fail at the first resolution.
        return 1.5 * self.finest.listed_work(size)

    def single_work(self, size: int) -> float:
        return self.comparisons * self.finest.single_work(size)

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        lacks = lacking(chunk.fixed, len(best))
        cut, log_ps = self.to_log_p(alpha), np.zeros(len(lacks))
        # A set is done with once it can be neither accepted nor a record.
        floors, work = np.minimum(np.where(lacks, best, np.inf).min(axis=1), cut), 0.0
        for model in self._models:
            if len(open_ := np.flatnonzero(log_ps > floors)):
                log_ps[open_] = np.minimum(log_ps[open_], _combined(model, chunk.fixed[open_]))
                work += len(open_) * self.finest.listed_work(chunk.fixed.shape[1] // 2)
        found = np.where(lacks, log_ps[:, None], -np.inf).max(axis=0)
        foreseen = len(lacks) * self.work(chunk.fixed.shape[1] // 2, 0)
        return Scan((log_ps > cut)[:, None], np.maximum(best, found), max(work - foreseen, 0.0))

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        return self.finest.residuals(variables)

    def intervals(
        self, chunk: Chunk, accepted: Bools, alpha: float, work: float = np.inf
    ) -> Floats:
        return self.finest.intervals(chunk, accepted, alpha, work)


def _combined(model: Model, sets: np.ndarray) -> Floats:
    """The logarithms of the model's own p-values."""
    log_ps = model.log_ps(sets)
    pvalues = model.to_pvalue(log_ps)
    tiny = log_ps + math.log(model.comparisons)
    return np.where(pvalues > 1e-300, np.log(np.maximum(pvalues, 1e-300)), tiny)


def across_resolutions(choice: Choice) -> Choice:
    """The same models; at several resolutions, if the environments are blocks of time."""
    given = choice.model.given
    if not given.blocks_of_time:
        return choice
    model = ResolutionsModel(choice.model)
    return Choice(model, model if choice.source is choice.model else choice.source)
