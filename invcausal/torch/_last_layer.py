"""The linear rule on the features that networks have learnt."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Ints
from invcausal._data.problem import Problem
from invcausal._irm.crossfit import cross_fit
from invcausal._irm.fit import as_log_odds, least_squares_fit, warn_if_uncalibrated
from invcausal._irm.ridge import RidgeGrid
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import stacked


class LastLayer(NamedTuple):
    """One layer on the features of all the networks, side by side."""

    predictor: Linear
    penalties: list[float]  # for each target; 0 where the environments agree


def deal_folds(data: Problem, count: int, rng: np.random.Generator) -> list[Ints]:
    """Random folds, each with its share of every environment and of every range of y."""
    if data.rows < 2 * count:
        raise ValueError(f"folds={count} needs {2 * count} samples, but there are {data.rows}.")
    order = np.lexsort([rng.permutation(data.rows), data.y, data.codes])
    return [np.sort(order[k::count]) for k in range(count)]


def fit_last_layer(
    targets: Iterable[Problem], folds: Sequence[Ints], features: Sequence[Any], logistic: bool
) -> LastLayer:
    """Each fold's features, as (rows, features), come from the network that never saw it."""
    grids: list[RidgeGrid] = []
    fits = []
    for data in targets:
        grids = grids or [
            RidgeGrid(own.T, fold, data.weights, True)
            for own, fold in zip(features, folds, strict=True)
        ]
        mixture = cross_fit(data, grids, True)
        fits.append(as_log_odds(data, mixture, True) if logistic else least_squares_fit(mixture))
    warn_if_uncalibrated([fit.point for fit in fits])
    return LastLayer(stacked([fit.predictor for fit in fits]), [fit.point.penalty for fit in fits])
