"""The chain SEM of Arjovsky et al. (2019), in its eight set-ups."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from invcausal._data.validators import read_choice, read_count
from invcausal.simulate.noise import Seed

CHAIN_SETUPS = tuple(map("".join, product("FP", "OE", "US")))
_SCALES, _WIDTH = (0.2, 2.0, 5.0), 5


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


def rotation(size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """A random orthogonal matrix."""
    return np.linalg.qr(rng.normal(size=(size, size)))[0]


def feature_names(width: int, scrambled: bool) -> list[str]:
    """x1... for the invariant features and z1... for the spurious, or s1... for their mixtures."""
    if scrambled:
        return [f"s{j + 1}" for j in range(2 * width)]
    return [f"{letter}{j + 1}" for letter in "xz" for j in range(width)]
