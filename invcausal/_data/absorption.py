"""Partialling the controls out of every column (Frisch, Waugh and Lovell)."""

from dataclasses import replace

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.controls import Controls
from invcausal._data.gram import RANK_TOLERANCE, unit_diagonal
from invcausal._data.messages import listing
from invcausal._data.problem import Problem

_TOLERANCE = 1e-10
_MOST_STEPS = 10_000
_MOST_SHARE = 0.75


class Absorber:
    """Weighted least squares on the controls and a constant, with no column for any level."""

    def __init__(self, controls: Controls, weights: Floats | None) -> None:
        rows = controls.codes.shape[1]
        self._weights = np.ones(rows) if weights is None else weights
        self._factors = _finest(controls.codes) or [np.zeros(rows, np.int64)]
        self._totals = [np.bincount(codes, self._weights) for codes in self._factors]
        numeric = self._without_factors(controls.numeric)
        numeric /= np.abs(numeric).max(axis=1, keepdims=True) + 1e-300
        correlation, factor = unit_diagonal(numeric * self._weights @ numeric.T)
        spreads, axes = np.linalg.eigh(correlation)
        kept = spreads > RANK_TOLERANCE
        self._basis = (axes[:, kept] / np.sqrt(spreads[kept])).T * factor @ numeric

    def residuals(self, columns: Floats) -> Floats:
        """What the controls leave of each column. It is exactly zero if they determine it."""
        left = self._without_factors(columns)
        for residual, whole in zip(left, columns, strict=True):
            residual -= self._basis @ (self._weights * residual) @ self._basis
            _zero_if_rounding(residual, whole)
        return left

    def leverage(self) -> Floats:
        """Each row's leverage, less the constant's. It is exact for one factor.

        For several it is the sum of their own, which is right if they are balanced.
        """
        constant = self._weights / self._weights.sum()
        total = self._weights * (self._basis**2).sum(axis=0)
        for codes, totals in zip(self._factors, self._totals, strict=True):
            total += self._weights / totals[codes] - constant
        return np.clip(total, 0, 1)

    def share_of(self, groups: Ints) -> float:
        """The share of independent effects of these groups that the controls take up.

        A factor within the groups does not count: it removes their effects from every score.
        """
        weights, sizes = self._weights, np.bincount(groups, self._weights)
        taken = sum(
            (np.bincount(groups, weights * direction) ** 2).sum() for direction in self._basis
        )
        for codes, totals in zip(self._factors, self._totals, strict=True):
            if not is_nested(codes, groups):
                cells, of_row = np.unique(codes * len(sizes) + groups, return_inverse=True)
                taken += (np.bincount(of_row, weights) ** 2 / totals[cells // len(sizes)]).sum()
                taken -= sizes @ sizes / sizes.sum()
        return float(np.clip(taken / sizes.sum(), 0, _MOST_SHARE))

    def _without_factors(self, columns: Floats) -> Floats:
        left = np.empty_like(columns)
        for residual, whole in zip(left, columns, strict=True):
            unit = np.ptp(whole) or 1.0
            residual[:] = self._solve((whole - whole[0]) / unit) * unit
            _zero_if_rounding(residual, whole)
        return left

    def _demean(self, column: Floats, which: int) -> Floats:
        codes = self._factors[which]
        return column - (np.bincount(codes, self._weights * column) / self._totals[which])[codes]

    def _sweep(self, column: Floats) -> Floats:
        """What a pass through the factors and back removes. As an operator, this is symmetric."""
        left, last = column, len(self._factors) - 1
        for which in [*range(last), *range(last, -1, -1)]:
            left = self._demean(left, which)
        return column - left

    def _solve(self, column: Floats) -> Floats:
        """Alternating projections, sped up by conjugate gradients."""
        left = self._demean(column, 0)
        if len(self._factors) == 1:
            return left
        weights, gradient = self._weights, self._sweep(left)
        direction, size = gradient, weights @ gradient**2
        enough = _TOLERANCE**2 * (weights @ column**2)
        for _ in range(_MOST_STEPS):
            if size <= enough:
                return left
            image = self._sweep(direction)
            step = size / (weights @ (direction * image))
            left, gradient = left - step * direction, gradient - step * image
            size, before = weights @ gradient**2, size
            direction = gradient + size / before * direction
        raise ValueError(
            "The categorical controls overlap too thinly for their effects to be told apart. "
            "Drop one, or merge its levels."
        )


def without_controls(data: Problem) -> Problem:
    """The problem with the controls partialled out of every column. Each keeps its mean."""
    if data.controls is None:
        return data
    absorber = Absorber(data.controls, data.weights)
    leverage = absorber.leverage()
    if leverage.sum() > data.rows - 2.5:
        raise ValueError(
            f"The controls {listing(data.controls.names)} have as many levels and columns as there "
            "are rows, so they leave nothing to explain. Drop those that identify single rows."
        )
    values = absorber.residuals(data.values)
    values += np.average(data.values, axis=1, weights=data.weights)[:, None]
    if dependence := data.dependence:
        dependence = dependence._replace(absorbed=absorber.share_of(dependence.stretches))
    return replace(data, values=values, controls=None, absorbed=leverage, dependence=dependence)


def _finest(factors: Ints) -> list[Ints]:
    """The factors, most levels first, without any that is constant within the levels of another."""
    compact = [(np.cumsum(np.bincount(codes) > 0) - 1)[codes] for codes in factors]
    kept: list[Ints] = []
    for codes in sorted(compact, key=np.max, reverse=True):
        if not any(is_nested(finer, codes) for finer in kept):
            kept.append(codes)
    return kept


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether rows with the same code in `inner` always have the same one in `outer`."""
    of_level = np.zeros(inner.max() + 1, np.int64)
    of_level[inner] = outer
    return bool((of_level[inner] == outer).all())


def _zero_if_rounding(left: Floats, whole: Floats) -> None:
    if np.abs(left).max() <= 100 * _TOLERANCE * np.ptp(whole):
        left[:] = 0.0
