"""Does the noise's spread depend on a set's variables?"""

from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from invcausal.data.arrays import Floats
from invcausal.data.dataset import Dataset
from invcausal.data.moments import WITHIN, Moments

_LEVEL = 1e-3
_LEAST_CORRELATION = 0.03
_CLIP = 3.0


def within_residuals(data: Dataset, moments: Moments, variables: Iterable[int]) -> Floats:
    """The residuals with an intercept for each environment, on the scale of the moments."""
    columns, gram = data.columns(variables), moments.grams[WITHIN]
    spread = np.sqrt(np.diag(gram)[columns]) + 1e-100
    correlation = gram[np.ix_(columns, columns)] / spread / spread[:, None]
    slopes = np.linalg.lstsq(correlation, gram[columns, -1] / spread, rcond=1e-10)[0] / spread
    residuals = np.zeros(data.rows)
    for column, weight in zip([*columns, -1], [*-slopes, 1], strict=True):
        residuals += weight * moments.scale[column] * (data.values[column] - moments.center[column])
    return residuals - _means(data, residuals)


class Dependence(NamedTuple):
    """How a set's residuals go with its own variables."""

    spread: bool
    mean: bool


def dependence(
    data: Dataset, moments: Moments, variables: Iterable[int], residuals: Floats
) -> Dependence:
    """Whether the residuals' size, or their sign, goes with a column or its distance from its mean.

    The first is Glejser's test within environments, so that a spread which only differs between
    them does not count. Clipping keeps its level under heavy tails.
    """
    scaled = residuals / (_means(data, np.abs(residuals)) + 1e-300)
    # The second term cancels what the error of the slopes adds when the noise is skewed.
    tilt = np.mean(np.sign(scaled) * (np.abs(scaled) < _CLIP))
    size = np.minimum(np.abs(scaled), _CLIP) - tilt * scaled
    size -= _means(data, size)
    unbiased = np.repeat(data.sizes / np.maximum(data.sizes - 1, 1), data.sizes)
    variance, columns = _means(data, size**2) * unbiased, data.columns(variables)
    critical = -NormalDist().inv_cdf(_LEVEL / 4 / max(len(columns), 1))
    critical = max(critical, _LEAST_CORRELATION * data.rows**0.5) ** 2
    spread = mean = False
    for column in columns:
        x = (data.values[column] - moments.center[column]) * moments.scale[column]
        x -= _means(data, x)
        squares = x @ x + 1e-300
        clipped = np.clip(x, *(_CLIP * np.sqrt(squares / data.rows) * np.array([-1, 1])))
        for feature in (clipped, np.abs(clipped)):
            feature = feature - _means(data, feature)
            spread |= (feature @ size) ** 2 > critical * (feature**2 @ variance + 1e-20)
            terms = (feature - x * (feature @ x / squares)) * residuals
            mean |= terms.sum() ** 2 > critical * (terms @ terms + 1e-20)
    return Dependence(bool(spread), bool(mean))


def _means(data: Dataset, vector: Floats) -> Floats:
    """For each row, the mean of its environment."""
    sizes = data.sizes
    return np.repeat(np.add.reduceat(vector, data.edges[:-1]) / sizes, sizes)
