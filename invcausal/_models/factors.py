"""How a model with a link takes its controls: one factor is absorbed, and the rest are columns."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import is_nested
from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem

FEW_LEVELS = 20
_MOST_INDICATORS = 300


class FittedControls(NamedTuple):
    """The controls of a problem, as a fit has them."""

    groups: Ints | None  # each row's level of the absorbed factor, from 0 with no gaps
    columns: Floats  # (any, rows): the numeric controls, and indicators for the other factors
    labels: list[Hashable]  # of those


def absorbed_factor(data: Problem, stratifies: bool) -> int | None:
    """The categorical control with the most levels, if it is better absorbed than expanded.

    It is if a column for each level would be slow, or if the levels' estimates would bias a test:
    by about their number over the square root of the rows. A model that `stratifies` always does.
    """
    controls = data.controls
    if controls is None or not len(controls.codes):
        return None
    counts = [np.count_nonzero(np.bincount(codes)) for codes in controls.codes]
    names = controls.names[len(controls.numeric) :]
    finest = max(range(len(counts)), key=lambda f: (counts[f], str(names[f])))
    return finest if stratifies or counts[finest] > min(FEW_LEVELS, data.rows**0.5) else None


def fit_controls(data: Problem, absorbed: int | None) -> FittedControls:
    """Absorb one factor or none, and with it any that is constant within its levels."""
    controls = data.controls
    if controls is None:
        return FittedControls(None, np.empty((0, data.rows)), [])
    groups = None
    if absorbed is not None:
        groups = np.unique(controls.codes[absorbed], return_inverse=True)[1]
    blocks, labels = [controls.numeric], list(controls.names[: len(controls.numeric)])
    names = controls.names[len(controls.numeric) :]
    for name, codes, levels in zip(names, controls.codes, controls.levels, strict=True):
        if groups is not None and is_nested(groups, codes):
            continue
        later = np.flatnonzero(np.bincount(codes))[1:]
        if len(later) >= _MOST_INDICATORS:
            raise ValueError(
                f"The control {name!r} has {len(later) + 1:,} levels. This kind of outcome allows "
                f"only one control of more than {_MOST_INDICATORS} levels, and none with your own "
                "test. Merge levels, or combine such controls into one."
            )
        blocks.append(codes == later[:, None])
        labels += [f"{name}[{levels[code]}]" for code in later]
    return FittedControls(groups, np.vstack(blocks), labels)
