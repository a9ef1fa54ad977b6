"""From the features of an edge or a change to the chance that it is real.

The model's own posterior assumes that the model is right, and on real data it seldom is. So the
chance is measured: it is how often cases with such features were real, in simulated studies with
many kinds of trouble. `python -m benchmarks.refit` draws those, and writes rule.json.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats

RULES = Path(__file__).with_name("rule.json")
EDGES, NOTHING_HIDDEN, CHANGES = "edges", "edges, if nothing is hidden", "changes"

Features = dict[str, Floats]  # by name, with a value for each case


class Rule(NamedTuple):
    """A logistic regression on soft thresholds of weighted sums: a network of one hidden layer."""

    weights: dict[str, list[float]]  # for each feature, its weight in each sum
    ranges: dict[str, list[float]]  # the values that the simulations covered
    offsets: list[float]  # of each sum
    log_odds: list[float]  # that each threshold adds, and last the constant

    def chances(self, features: Features) -> Floats:
        """A feature beyond its range counts as at the end of it."""
        low, high = np.transpose([self.ranges[name] for name in self.weights])
        values = np.column_stack([features[name] for name in self.weights]).clip(low, high)
        thresholds = np.tanh(values @ np.array([*self.weights.values()]) + self.offsets)
        return (1 + np.tanh((thresholds @ self.log_odds[:-1] + self.log_odds[-1]) / 2)) / 2


@cache
def fitted_rule(name: str) -> Rule:
    """One of the three in the package."""
    return Rule(**json.loads(RULES.read_text())[name])
