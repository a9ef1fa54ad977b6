"""The six linear unit tests of Aubin et al. (2021)."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invcausal._data.validators import read_choice, read_count
from invcausal.simulate.chain import feature_names, rotation
from invcausal.simulate.noise import Seed
from invcausal.simulate.shifts import ShiftTask, Split

UNIT_TESTS = ("1", "1s", "2", "2s", "3", "3s")
_WIDTH = 5

# Given an environment and a number of rows: the invariant features, the spurious ones, and y.
Draw = Callable[[int, int], tuple[NDArray, NDArray, NDArray]]


def unit_test_data(
    example: str | int, *, environments: int = 3, rows: int = 10_000, rng: Seed = None
) -> ShiftTask:
    """Draw five invariant and five spurious features. In the test data, the spurious are shuffled.

    Parameters
    ----------
    example : {"1", "1s", "2", "2s", "3", "3s"}
        1 is a regression on causes and effects. 2 has two classes, and a background that mostly
        agrees with them. In 3 the spurious features separate the classes better, each environment
        in its own direction. With "s", a random rotation mixes all ten.
    environments : int
    rows : int
        In each environment of each split.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    ShiftTask
        With ``train``, ``test``, ``oracle_train`` and ``oracle_test``, each ``(X, y, env)``.

    See Also
    --------
    chain_data, colored_mnist : The other tasks of the IRM papers.

    References
    ----------
    Aubin et al. (2021). Linear unit-tests for invariance discovery.

    Examples
    --------
    >>> task = unit_test_data("2s", rows=100, rng=0)
    >>> task.train.X.shape, sorted(set(task.test.y))
    ((300, 10), [0, 1])
    """
    read_choice("example", str(example), UNIT_TESTS)
    m, rows = read_count("environments", environments, 1), read_count("rows", rows, 1)
    generator, scrambled = np.random.default_rng(rng), str(example).endswith("s")
    draw = {"1": _regression, "2": _backgrounds, "3": _margins}[str(example)[0]](m, generator)
    mixing = rotation(2 * _WIDTH, generator) if scrambled else np.eye(2 * _WIDTH)

    def split(shuffled: bool) -> Split:
        x, z, y = zip(*(draw(e, rows) for e in range(m)), strict=True)
        spurious = [generator.permutation(own) if shuffled else own for own in z]
        X = np.hstack([np.vstack(x), np.vstack(spurious)]) @ mixing
        return Split(
            pd.DataFrame(X, columns=feature_names(_WIDTH, scrambled)),
            pd.Series(np.concatenate(y), name="y"),
            pd.Series(np.repeat(np.arange(m), rows), name="env"),
        )

    train, test = split(False), split(True)
    return ShiftTask(train, test, split(True), test)


def _regression(m: int, rng: np.random.Generator) -> Draw:
    scales = [0.1, 1.5, 2.0, *10 ** rng.uniform(-2, 1, m)]
    to_y, to_z = rng.normal(size=(2, _WIDTH, _WIDTH)) / _WIDTH

    def draw(e: int, rows: int) -> tuple[NDArray, NDArray, NDArray]:
        noise = rng.normal(size=(3, rows, _WIDTH))
        between = scales[e] * (noise[0] @ to_y + noise[1])
        return scales[e] * noise[0], between @ to_z + noise[2], between.sum(axis=1)

    return draw


def _backgrounds(m: int, rng: np.random.Generator) -> Draw:
    agreement = [0.95, 0.97, 0.99, *rng.uniform(0.9, 1, m)]
    positive = [0.3, 0.5, 0.7, *rng.uniform(0.3, 0.7, m)]

    def draw(e: int, rows: int) -> tuple[NDArray, NDArray, NDArray]:
        animal = np.where(rng.random((rows, 1)) < positive[e], 1, -1)
        background = np.where(rng.random((rows, 1)) < agreement[e], animal, -animal)
        noise = rng.normal(size=(2, rows, _WIDTH)) / np.sqrt(10)
        x = 0.01 * (animal + noise[0])
        return x, background + noise[1], (x.sum(axis=1) > 0).astype(int)

    return draw


def _margins(m: int, rng: np.random.Generator) -> Draw:
    directions = rng.normal(size=(m, _WIDTH))

    def draw(e: int, rows: int) -> tuple[NDArray, NDArray, NDArray]:
        y, noise = np.arange(rows) % 2, 0.1 * rng.normal(size=(2, rows, _WIDTH))
        side = 1 - 2 * y[:, None]
        return 0.1 * side + noise[0], side * directions[e] + noise[1], y

    return draw
