"""A user's own test."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from joblib import wrap_non_picklable_objects

from invcausal._budget import CALL_WORK, pass_work
from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._models.factors import fit_controls
from invcausal._models.families import Family
from invcausal._models.protocol import RowwiseModel, log_of


class CustomModel(RowwiseModel):
    """Calls `function(X, y, env)` for each set, on fresh arrays in the input's row order.

    Controls are partialled out of a numeric target and the columns. For any other they follow the
    set's columns.
    """

    handles_sampling = False

    def __init__(self, data: Problem, family: Family, function: Callable[..., Any]) -> None:
        super().__init__(data, family)
        # A result holds its test, and must pickle even if that is a lambda.
        self.function = wrap_non_picklable_objects(partial(function))
        self.linear = family.additive
        self.name = getattr(function, "__name__", type(function).__name__)

    def work(self, size: int, varying: int) -> float:
        return 8 * CALL_WORK + 5 * pass_work(self.data.rows)

    def log_ps(self, sets: Ints) -> Floats:
        data = self.data
        order = np.argsort(data.source_rows)
        codes, y = data.codes, self.family.as_given(data)
        result, controls = np.empty(len(sets)), fit_controls(data, None).columns
        for i, padded in enumerate(sets):
            variables = sorted(padded[padded >= 0].tolist())
            X = np.vstack([data.values[data.columns(variables)], controls]).T[order]
            outcome = self.function(X, y[order], codes[order])
            result[i] = read_pvalue(outcome, self.name, f"the set {list(data.named(variables))}")
        return log_of(result)


def read_pvalue(outcome: Any, name: str, question: str) -> float:
    """The p-value that a user's test returned, alone or as the `pvalue` of a result."""
    pvalue = getattr(outcome, "pvalue", outcome)
    if isinstance(pvalue, bool) or not (isinstance(pvalue, Real) and 0 <= float(pvalue) <= 1):
        raise ValueError(
            f"The test {name} returned {pvalue!r} for {question}. It must return a p-value "
            "between 0 and 1."
        )
    return float(pvalue)
