"""Reading `y`. Whatever its kind, it becomes one column of numbers."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.columns import Column, Labels, encode, interpret, numbers_in, require_finite
from invcausal._data.messages import count, listing
from invcausal._data.tables import Table

MOST_UNORDERED_CLASSES = 30
MOST_ORDERED_CLASSES = 200


class Outcome(NamedTuple):
    """What is to be explained. Its column follows those of the variables.

    Labels are numbered 0, 1, and so on. So are the distinct pairs of time and event, from the
    shortest-lived up, which makes that column a fair guide to the variables that matter.
    """

    name: Hashable
    levels: tuple[Hashable, ...]  # the labels that its values stand for, if any
    ordered: bool = False
    survival: Floats | None = None  # (2, values): the time and the event that each stands for

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The labels, if each has effects of its own."""
        return self.levels if len(self.levels) > 2 and not self.ordered else ()

    def times_and_events(self, y: Floats) -> Floats:
        """What the column of a survival outcome stands for, as (2, rows)."""
        assert self.survival is not None
        return self.survival.take(y.astype(np.int64), axis=1)


def target_column(response: Table) -> Column:
    """The one column of y."""
    if len(response.names) != 1:
        raise ValueError(f"y has {len(response.names)} columns; it must have one.")
    return response.columns[0]


def read_outcome(
    response: Table, predictors: Table, family: str | None = None
) -> tuple[Outcome, list[np.ndarray]]:
    """The outcome, and its column in the input's order of rows.

    `family` is that option. It is None for a method that takes only numbers or two classes.
    """
    if family == "cox":
        return _read_survival(response, predictors)
    if family is not None and len(response.names) == 2:
        raise ValueError(
            "y has 2 columns; it must have one. If they are a time and an event, pass family='cox'."
        )
    column = target_column(response)
    target = response.names[0] if response.named else "y"
    _require_apart([target], predictors)
    where = f" in column {target!r}" if response.named else ""
    values = interpret(column, "y", where)
    if not isinstance(values, Labels):
        require_finite(values, "y")
        if family not in ("multinomial", "ordinal"):
            return Outcome(target, ()), [values]
        values = encode(column, "y", where)
    ordered = family == "ordinal" or (column.ranked and family != "multinomial")
    if len(values.levels) > 2:
        _check_classes(values.levels, column, where, family, ordered)
    return Outcome(target, values.levels, ordered), [values.codes]


def _require_apart(names: list[Hashable], predictors: Table) -> None:
    for name in names:
        if name in predictors.names:
            raise ValueError(
                f"X has a column named {name!r}, like the target. Drop it if it is the target, or "
                "rename one of them."
            )


def _check_classes(
    levels: tuple[Hashable, ...], column: Column, where: str, family: str | None, ordered: bool
) -> None:
    found = f"y has {len(levels):,} classes{where}: {listing(levels)}."
    if family is None:
        raise ValueError(
            f"{found} This method needs a target that is numeric or has two classes. Compare one "
            "class with the rest, or use icp, which takes any number."
        )
    if ordered and not column.ranked and any(isinstance(level, str) for level in levels):
        raise ValueError(
            f"{found} family='ordinal' needs their order: pass an ordered categorical, or numbers."
        )
    if len(levels) > (most := MOST_ORDERED_CLASSES if ordered else MOST_UNORDERED_CLASSES):
        raise ValueError(
            f"{found} At most {most} {'ordered' if ordered else 'unordered'} ones are allowed. "
            "Merge rare classes, or if y is a quantity, pass it as numbers with the default family."
        )


def _read_survival(response: Table, predictors: Table) -> tuple[Outcome, list[np.ndarray]]:
    if len(response.names) != 2:
        raise ValueError(
            "family='cox' needs y as two columns, the time and then the event (1, or 0 if "
            f"censored), but y has {count(len(response.names), 'column')}."
        )
    time, event = response.columns
    if time.entries.dtype == bool:  # as scikit-survival has them; no time is True or False
        time, event = event, time
    target = time.name if response.named else "y"
    _require_apart(response.names if response.named else [target], predictors)
    times, events = _read_times(time), _read_events(event)
    ranks = np.unique(times, return_inverse=True)[1]
    _, firsts, codes = np.unique(2 * ranks + events, return_index=True, return_inverse=True)
    order = np.argsort(-null_residuals(times, events)[firsts], kind="stable")
    survival = np.array([times, events], float)[:, firsts[order]]
    return Outcome(target, (), survival=survival), [np.argsort(order)[codes]]


def _read_times(column: Column) -> np.ndarray:
    where = f" in column {column.name!r}"
    if column.entries.dtype.kind == "m":
        column = column._replace(entries=column.entries / np.timedelta64(1, "D"))
    times = numbers_in(column, "y", where)
    if times is None:
        raise ValueError(
            f"family='cox' needs the time to the event first, as numbers or durations, but y has "
            f"{listing(encode(column, 'y', where).levels, 3)}{where}."
        )
    require_finite(times, "y")
    if negative := int((times < 0).sum()):
        raise ValueError(
            f"y has {count(negative, 'negative time')}{where}, down to {times.min():g}. A time "
            "runs from the start of follow-up, so it must be zero or more."
        )
    return times


def _read_events(column: Column) -> np.ndarray:
    where = f" in column {column.name!r}"
    levels, codes = encode(column, "y", where)
    if not set(levels) <= {0, 1}:
        raise ValueError(
            "family='cox' needs the time first and then the event: 1 or True, and 0 or False if "
            f"censored. But y has {listing(levels)}{where}. Recode it, as in status == 2."
        )
    if not any(levels):
        raise ValueError(
            f"y has no events{where}: every row is censored, so nothing can be fitted."
        )
    return np.array(levels, np.int64)[codes]


def null_residuals(times: Floats, events: Floats, weights: Floats | None = None) -> Floats:
    """Each row's event, less Nelson and Aalen's cumulative hazard at its time."""
    ranks = np.unique(times, return_inverse=True)[1]
    at_risk = np.cumsum(np.bincount(ranks, weights)[::-1])[::-1]
    happened = np.bincount(ranks, events if weights is None else events * weights)
    return events - np.cumsum(happened / at_risk)[ranks]
