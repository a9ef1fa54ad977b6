"""The tasks of the IRM papers: the chain SEM, the linear unit tests and Colored MNIST."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from invcausal._data.validators import read_choice, read_count, read_number
from invcausal.simulate.interventions import Seed

_WIDTH = 5  # invariant features in each linear task, and as many spurious ones

# --------------------------------------------------------------------------------------------------
# What the tasks share: test data that break a spurious relation, and scrambled features.
# --------------------------------------------------------------------------------------------------


class Split(NamedTuple):
    """Rows for `fit(*split)`."""

    X: Any
    y: Any
    env: Any


class ShiftTask(NamedTuple):
    """Data to train and to test on, and both again with nothing spurious, for an oracle.

    Attributes
    ----------
    train, test : (X, y, env)
        A spurious relation holds in the first, and fails in the second.
    oracle_train, oracle_test : (X, y, env)
        The same without the spurious features.

    See Also
    --------
    unit_test_data, colored_mnist : Draw such tasks.

    Examples
    --------
    >>> from invcausal.simulate import unit_test_data
    >>> X, y, env = unit_test_data("1", rows=10, rng=0).train
    >>> X.shape
    (30, 10)
    """

    train: Split
    test: Split
    oracle_train: Split
    oracle_test: Split


def rotation(size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """A random orthogonal matrix."""
    return np.linalg.qr(rng.normal(size=(size, size)))[0]


def feature_names(width: int, scrambled: bool) -> list[str]:
    """x1... for the invariant features and z1... for the spurious, or s1... for their mixtures."""
    if scrambled:
        return [f"s{j + 1}" for j in range(2 * width)]
    return [f"{letter}{j + 1}" for letter in "xz" for j in range(width)]


# --------------------------------------------------------------------------------------------------
# The chain SEM of Arjovsky et al. (2019), in its eight set-ups.
# --------------------------------------------------------------------------------------------------

CHAIN_SETUPS = tuple(map("".join, product("FP", "OE", "US")))
_SCALES = (0.2, 2.0, 5.0)


@dataclass(frozen=True, eq=False, repr=False)
class ChainData:
    """Rows drawn by `chain_data`.

    Attributes
    ----------
    X, y, env : pandas.DataFrame, pandas.Series, pandas.Series
        An environment's label is its scale.
    parents : tuple
        The causes among the columns; none if they are scrambled.
    mixing : numpy.ndarray
        `X` is the causes and effects side by side, times this matrix.

    See Also
    --------
    chain_data : Draws them.

    Examples
    --------
    >>> chain_data("FOU", rows=10, rng=0).env.unique().tolist()
    [0.2, 2.0, 5.0]
    """

    X: pd.DataFrame
    y: pd.Series
    env: pd.Series
    parents: tuple[str, ...]
    mixing: NDArray[np.float64]

    def errors(self, coef: ArrayLike) -> tuple[float, float]:
        """The mean squared error of the weights on the causes, and of those on the effects."""
        causes, effects = (self.mixing @ np.asarray(coef)).reshape(2, _WIDTH)
        return float(np.mean((causes - 1) ** 2)), float(np.mean(effects**2))


def chain_data(setup: str = "FOU", *, rows: int = 1000, rng: Seed = None) -> ChainData:
    """Draw five causes, five effects and the target between them, at three scales of noise.

    Parameters
    ----------
    setup : str
        Three letters. F or P: fully observed, or partly, with hidden confounders. O or E: the
        target's noise is homoscedastic, or changes with the environment while its effects' does
        not. U or S: the columns are unscrambled, or mixed by a random rotation.
    rows : int
        In each environment.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    ChainData

    See Also
    --------
    unit_test_data, colored_mnist : The other tasks of the IRM papers.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> data = chain_data("PEU", rng=0)
    >>> data.X.shape, data.errors([1] * 5 + [0] * 5)
    ((3000, 10), (0.0, 0.0))
    """
    read_choice("setup", setup, CHAIN_SETUPS)
    rng, scale = np.random.default_rng(rng), np.repeat(_SCALES, read_count("rows", rows, 1))
    to_x, to_y, to_z = rng.normal(size=(3, _WIDTH, _WIDTH)) / 10
    if setup[0] == "F":
        to_x, to_y, to_z = np.eye(_WIDTH), 0 * to_y, 0 * to_z
    noise, e = rng.normal(size=(4, len(scale), _WIDTH)), scale[:, None]
    hidden = e * noise[0]
    causes = hidden @ to_x + e * noise[1]
    between = causes + hidden @ to_y + (1 if setup[1] == "O" else e) * noise[2]
    effects = between + hidden @ to_z + (e if setup[1] == "O" else 1) * noise[3]

    scrambled = setup[2] == "S"
    mixing = rotation(2 * _WIDTH, rng) if scrambled else np.eye(2 * _WIDTH)
    names = feature_names(_WIDTH, scrambled)
    return ChainData(
        X=pd.DataFrame(np.hstack([causes, effects]) @ mixing, columns=names),
        y=pd.Series(between.sum(axis=1), name="y"),
        env=pd.Series(scale, name="env"),
        parents=() if scrambled else tuple(names[:_WIDTH]),
        mixing=mixing,
    )


# --------------------------------------------------------------------------------------------------
# The six linear unit tests of Aubin et al. (2021).
# --------------------------------------------------------------------------------------------------

UNIT_TESTS = ("1", "1s", "2", "2s", "3", "3s")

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
        spurious = [generator.permutation(block) if shuffled else block for block in z]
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


# --------------------------------------------------------------------------------------------------
# The Colored MNIST recipe of Arjovsky et al. (2019), for any images.
# --------------------------------------------------------------------------------------------------


def colored_mnist(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    color_noise: Sequence[float] = (0.2, 0.1),
    test_color_noise: float = 0.9,
    label_noise: float = 0.25,
    stride: int = 2,
    rng: Seed = None,
) -> ShiftTask:
    """Colour images so that colour predicts the label better than shape does, until the test.

    The last sixth of the images are the test data, so shuffle any that are sorted by class. The
    others are dealt at random into the training environments.

    Parameters
    ----------
    images : array of shape (images, height, width)
        Grey levels, which are divided by the largest.
    labels : array of length images
        Two classes or more. The lower half of them become 1, and the others 0.
    color_noise : sequence of float
        For each training environment, how often the colour disagrees with the label.
    test_color_noise : float
    label_noise : float
        How often a label is flipped, before the colour is drawn.
    stride : int
        Keep every so many rows and columns of pixels.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    ShiftTask
        A row of ``X`` is the image in one of two channels, side by side, and zeros in the other.
        The oracle's is the grey image.

    See Also
    --------
    invcausal.estimators.IRMClassifier, invcausal.torch.IRMNetClassifier

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> task = colored_mnist(np.ones((60, 28, 28)), np.arange(60) % 10, rng=0)
    >>> task.train.X.shape, task.oracle_test.X.shape
    ((50, 392), (10, 196))
    """
    images, labels = np.asarray(images), np.asarray(labels)
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            "images must have the shape (images, height, width), with one label each; got "
            f"{images.shape} and {labels.shape}."
        )
    color_noise = np.ravel(color_noise).tolist()
    flips = [read_number("color_noise", p, 0, 1) for p in (*color_noise, test_color_noise)]
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2 or len(images) < 6 * len(flips) or len(flips) < 2:
        raise ValueError(
            "There must be two classes, a training environment, and six images to each."
        )
    stride, generator = read_count("stride", stride, 1), np.random.default_rng(rng)
    trained = len(images) - len(images) // 6
    order = np.concatenate([generator.permutation(trained), np.arange(trained, len(images))])
    env = np.where(
        np.arange(len(images)) < trained,
        np.arange(len(images)) % len(color_noise),
        len(color_noise),
    )

    grey = images[order, ::stride, ::stride].reshape(len(images), -1) / float(images.max() or 1)
    flipped = generator.random(len(images)) < read_number("label_noise", label_noise, 0, 1)
    y = (codes[order] < len(classes) // 2) ^ flipped
    color = (y ^ (generator.random(len(images)) < np.array(flips)[env]))[:, None]
    colored = np.hstack([grey * ~color, grey * color])
    parts = slice(trained), slice(trained, None)
    return ShiftTask(
        *(Split(X[part], y[part].astype(int), env[part]) for X in (colored, grey) for part in parts)
    )
