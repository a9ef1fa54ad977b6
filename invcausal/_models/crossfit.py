"""The rank test on a regressor's cross-fitted residuals."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from invcausal._budget import DEFAULT_WORK
from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._models.families import Family
from invcausal._models.protocol import Chunk
from invcausal._models.ranks import RankModel

_FOLDS = 5


class CrossFitModel(RankModel):
    """Each row's residual comes from a pooled fit to the other folds."""

    linear = False

    def __init__(self, data: Problem, family: Family, regressor: Any, seed: int) -> None:
        super().__init__(data, family)
        self.name, self._seed = type(regressor).__name__, seed
        self._regressor = clone(regressor)
        settings = self._regressor.get_params().items()
        unseeded = [
            key for key, value in settings if key.endswith("random_state") and value is None
        ]
        self._regressor.set_params(**dict.fromkeys(unseeded, seed))

    @cached_property
    def _order(self) -> Ints:
        """The rows in a random order within environments, whatever order they came in."""
        by_value = np.lexsort(self.data.values)
        shuffled = by_value[np.random.default_rng(self._seed).permutation(self.data.rows)]
        return shuffled[np.argsort(self.data.codes[shuffled], kind="stable")]

    def work(self, size: int, varying: int) -> float:
        # A regressor may take any time, so the default budget is simply some 250 sets.
        return DEFAULT_WORK / 280

    def residuals(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        return next(self._residuals(Chunk.of([variables]).fixed))[0], np.ones(self.data.rows)

    def _residuals(self, sets: Ints) -> Iterator[Floats]:
        values, folds = self.data.values[:, self._order], np.arange(self.data.rows) % _FOLDS
        for padded in sets:
            X = values[self.data.columns(sorted(padded[padded >= 0]))].T
            model = self._regressor if X.size else DummyRegressor()
            fitted = cross_val_predict(model, X, values[-1], cv=PredefinedSplit(folds))
            if not np.isfinite(fitted).all():
                raise ValueError(f"{self.name} predicted values that are not finite.")
            yield (values[-1] - fitted)[None, np.argsort(self._order)] * self.moments.scale[-1]
