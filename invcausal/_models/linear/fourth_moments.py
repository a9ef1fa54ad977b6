"""A bound on the fourth moment of every direction in the span of some columns."""

import math

import numpy as np

from invcausal._data.arrays import Floats


def fourth_moment_work(columns: int, rows: int) -> float:
    """The work of `bound_fourth_moments`."""
    return 25 * columns * rows * (2 + 0.08 * columns)


def bound_fourth_moments(white: Floats) -> float:
    """A number that sum((v @ white)**4) does not exceed, for any unit vector v.

    That sum is a quadratic form in the matrix M = vv', which has norm 1 and trace 1. So it is at
    most c plus the top eigenvalue of the form less c * trace(M)**2, for any c. If the rows of
    `white` are nearly orthonormal, this c cancels the large eigenvalue of the identity.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    size, leverage = len(white), np.einsum("ji,ji->i", white, white)
    if size < 2 or not leverage.any():
        return float(leverage @ leverage)
    c = leverage @ leverage / max(leverage.sum(), 1) ** 2

    def form(flat: Floats) -> Floats:
        matrix = flat.reshape(size, size)
        image = (white * np.einsum("ji,ji->i", matrix @ white, white)) @ white.T
        return (image - c * np.trace(matrix) * np.eye(size)).ravel()

    start = np.random.default_rng(0).normal(size=size**2)
    operator = LinearOperator((size**2, size**2), form, dtype=float)
    largest = eigsh(operator, 1, which="LA", v0=start, tol=0.01, return_eigenvectors=False)[0]
    # Rounding up by 5 to 15% covers the solver's tolerance, and its differences between machines.
    return 1.1 ** math.ceil(math.log(1.05 * (c + max(largest, 1e-300)), 1.1))
