"""A small task like Colored MNIST, with no images."""

import numpy as np


def tinted(seed, flips=(0.3, 0.05), rows=2000, columns=30, classes=2):
    """X, y and env. The shape gives y in 80% of rows, and the colour in all but `flips` of them.

    Both are spread over all the columns, beside noise. Every seed has the same directions.
    """
    rng, env = np.random.default_rng(seed), np.repeat(range(len(flips)), rows)
    y = rng.integers(classes, size=len(env))

    def copy(wrong):
        other = (y + rng.integers(1, classes, size=len(y))) % classes
        return np.eye(classes)[np.where(rng.random(len(y)) < wrong, other, y)]

    directions = np.random.default_rng(0).normal(size=(2 * classes, columns))
    X = np.hstack([copy(0.2), copy(np.array(flips)[env])]) @ directions
    return X + rng.normal(size=X.shape) / 2, y, env
