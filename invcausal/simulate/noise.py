"""Noise laws with mean 0 and variance 1."""

from collections.abc import Callable
from math import e, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

Law = Callable[[np.random.Generator, int], ArrayLike]
Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None

LAWS: dict[str, Law] = {
    "gaussian": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.uniform(-sqrt(3), sqrt(3), size),
    "laplace": lambda rng, size: rng.laplace(0, sqrt(1 / 2), size),
    "t5": lambda rng, size: rng.standard_t(5, size) / sqrt(5 / 3),
    "t3": lambda rng, size: rng.standard_t(3, size) / sqrt(3),
    "lognormal": lambda rng, size: (rng.lognormal(0, 1, size) - sqrt(e)) / sqrt(e * (e - 1)),
}


def noise_law(noise: str | Law) -> Law:
    """Return the function behind a `noise=` option."""
    if callable(noise):
        return noise
    if not isinstance(noise, str) or noise not in LAWS:
        raise ValueError(
            f"noise must be one of {list(LAWS)} or a function (rng, size), not {noise!r}."
        )
    return LAWS[noise]


def draw_noise(noise: str | Law, rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Return `size` independent draws."""
    draws = np.asarray(noise_law(noise)(rng, size), dtype=np.float64)
    if draws.shape != (size,):
        raise ValueError(f"noise(rng, {size}) must return shape ({size},), not {draws.shape}.")
    if not np.isfinite(draws).all():
        raise ValueError("noise(rng, size) returned values that are not finite.")
    return draws
