"""Does the noise's spread depend on a set's variables?"""

from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem

_LEVEL = 1e-3
_LEAST_CORRELATION = 0.03
_CLIP = 3.0


class Dependence(NamedTuple):
    """How a set's residuals go with its own variables."""

    spread: bool
    mean: bool


def dependence(
    data: Problem, moments: Moments, variables: Iterable[int], residuals: Floats
) -> Dependence:
    """Whether the residuals' size, or their sign, goes with a column or its distance from its mean.

    The first is Glejser's test within environments, so that a spread which only differs between
    them does not count. Clipping keeps its log p-value under heavy tails.
    """
    scaled = residuals / (data.environment_means(np.abs(residuals)) + 1e-300)
    # The second term cancels what the error of the slopes adds when the noise is skewed.
    tilt = np.mean(np.sign(scaled) * (np.abs(scaled) < _CLIP))
    size = np.minimum(np.abs(scaled), _CLIP) - tilt * scaled
    size -= data.environment_means(size)
    unbiased = np.repeat(data.sizes / np.maximum(data.sizes - 1, 1), data.sizes)
    variance, columns = data.environment_means(size**2) * unbiased, data.columns(variables)
    critical = -NormalDist().inv_cdf(_LEVEL / 4 / max(len(columns), 1))
    critical = max(critical, _LEAST_CORRELATION * data.rows**0.5) ** 2
    spread = mean = False
    for column in columns:
        x = moments.standardise(data, [column])[0]
        x -= data.environment_means(x)
        squares = x @ x + 1e-300
        clipped = np.clip(x, *(_CLIP * np.sqrt(squares / data.rows) * np.array([-1, 1])))
        for feature in (clipped, np.abs(clipped)):
            feature = feature - data.environment_means(feature)
            spread |= (feature @ size) ** 2 > critical * (feature**2 @ variance + 1e-20)
            terms = (feature - x * (feature @ x / squares)) * residuals
            mean |= terms.sum() ** 2 > critical * (terms @ terms + 1e-20)
    return Dependence(bool(spread), bool(mean))
