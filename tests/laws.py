"""Targets whose mean is linear in a shifted parent, and whose noise is anything but constant."""

from collections.abc import Callable

import numpy as np

Draw = Callable[[np.random.Generator, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# Each takes a generator, a normal variable and its environment's mean, and gives the parent and y.
LAWS: dict[str, Draw] = {
    "spread grows mildly": lambda rng, a, _: (a, rng.normal(a, np.exp(0.1 * a))),
    "spread grows steeply": lambda rng, a, _: (a, rng.normal(a, np.exp(0.7 * a))),
    "spread is the parent's size": lambda rng, a, _: (a, rng.normal(a, np.abs(a))),
    "a rare noisy group": lambda rng, a, _: (a > 1.3, rng.normal(a > 1.3, 1 + 3 * (a > 1.3))),
    "a dose for each environment": lambda rng, _, dose: (dose, rng.normal(dose, 2 + dose)),
    "noise differs by environment": lambda rng, a, mean: (a, rng.normal(a, np.exp(mean))),
    "counts": lambda rng, a, _: (np.exp(a), rng.poisson(2 + np.exp(a))),
    "overdispersed counts": lambda rng, a, _: (a * a, rng.negative_binomial(2, 2 / (3 + a * a))),
    "shares of ten": lambda rng, a, _: (np.tanh(a), rng.binomial(10, 0.5 + 0.45 * np.tanh(a))),
    "mostly zero amounts": lambda rng, a, _: (a, (rng.random(len(a)) < 0.1) * rng.normal(6 + a)),
    "waiting times": lambda rng, a, _: (np.exp(a), rng.exponential(np.exp(a))),
    "lognormal factors": lambda rng, a, _: (a, (6 + a) * rng.lognormal(size=len(a))),
}


def right_mean(law: str, seed: object, sizes: list[int]) -> tuple[np.ndarray, ...]:
    """X, y and env. The first column of X is the parent, and the second is unrelated."""
    rng, env = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    mean = np.linspace(-1, 1, len(sizes))[env]
    parent, y = LAWS[law](rng, rng.normal(mean), mean)
    return np.column_stack([parent, rng.normal(size=len(env))]), y, env
