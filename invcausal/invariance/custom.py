"""A user's own test."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.dataset import Dataset
from invcausal.invariance.rowwise import RowwiseTest


class CustomTest(RowwiseTest):
    """Calls `function(X, y, env)` for each set, on fresh arrays in the input's row order."""

    def __init__(self, data: Dataset, function: Callable[..., Any]) -> None:
        super().__init__(data)
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def __getstate__(self) -> dict[str, Any]:
        from joblib import wrap_non_picklable_objects

        # A result holds its test, and must pickle even if that is a lambda.
        wrapped = wrap_non_picklable_objects(self.function, keep_wrapper=False)
        return self.__dict__ | {"function": wrapped}

    def on(self, data: Dataset) -> Self:
        return type(self)(data, self.function)

    def work(self, size: int, varying: int) -> float:
        return 500_000 + 20 * self.data.rows

    def pvalues(self, sets: Ints) -> Floats:
        data = self.data
        order = np.argsort(data.source_rows)
        codes = data.codes
        result = np.empty(len(sets))
        for i, padded in enumerate(sets):
            variables = sorted(padded[padded >= 0].tolist())
            X = data.values[data.columns(variables)].T[order]
            outcome = self.function(X, data.values[-1, order], codes[order])
            pvalue = getattr(outcome, "pvalue", outcome)
            if isinstance(pvalue, bool) or not (
                isinstance(pvalue, Real) and 0 <= float(pvalue) <= 1
            ):
                raise ValueError(
                    f"The test {self.name} returned {pvalue!r} for the set "
                    f"{list(data.named(variables))}. It must return a p-value between 0 and 1."
                )
            result[i] = pvalue
        return result
