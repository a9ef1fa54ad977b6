"""Reading `y`."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from invcausal._data.column import Column
from invcausal._data.labels import Labels
from invcausal._data.messages import listing
from invcausal._data.missing import require_finite
from invcausal._data.table import Table
from invcausal._data.variables import interpret


class Outcome(NamedTuple):
    """What is to be explained. Its columns follow those of the variables."""

    name: Hashable
    levels: tuple[Hashable, ...]  # the labels that its values 0, 1, ... stand for, if any


def target_column(response: Table) -> Column:
    """The one column of y."""
    if len(response.names) != 1:
        raise ValueError(f"y has {len(response.names)} columns; it must have one.")
    return response.columns[0]


def read_outcome(
    response: Table, predictors: Table, family: str | None = None
) -> tuple[Outcome, list[np.ndarray]]:
    """The outcome, and its columns as numbers in the input's order of rows.

    `family` is the caller's option, if it has one.
    """
    column = target_column(response)
    target = response.names[0] if response.named else "y"
    if target in predictors.names:
        raise ValueError(
            f"X has a column named {target!r}, like the target. Drop it if it is the target, or "
            "rename one of them."
        )
    where = f" in column {target!r}" if response.named else ""
    values = interpret(column, "y", where)
    if not isinstance(values, Labels):
        require_finite(values, "y")
        return Outcome(target, ()), [values]
    if len(values.levels) > 2:
        raise ValueError(
            f"y has {len(values.levels)} classes{where}: {listing(values.levels)}. The target "
            "must be numeric or have two classes; compare one class with the rest."
        )
    return Outcome(target, values.levels), [values.codes]
