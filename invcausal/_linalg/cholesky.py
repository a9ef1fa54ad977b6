"""The Cholesky step, and the factorisation and solves that are made of it.

A factor is stored as rows: row i holds the i-th orthonormal direction's product with each column.
A redundant column's row is zero.
"""

import math

from invcausal._data.arrays import Floats
from invcausal._linalg.jit import inlined, routine
from invcausal._linalg.vectors import dot

# A contrast that puts more than this on a redundant column is not identified.
ALIASED = 1e-4


@inlined
def subtract_rows(
    out: Floats, rows: Floats, first: int, shares: Floats, pivot: int, count: int
) -> None:
    """Take from `out` each of `count` rows, from column `first`, times its `shares[:, pivot]`."""
    for i in range(count % 4):
        row, share = rows[i, first:], shares[i, pivot]
        for j in range(len(out)):
            out[j] -= share * row[j]
    for i in range(count % 4, count, 4):  # four at a time, to load and store less
        a, b, c, d = rows[i, first:], rows[i + 1, first:], rows[i + 2, first:], rows[i + 3, first:]
        of_a, of_b = shares[i, pivot], shares[i + 1, pivot]
        of_c, of_d = shares[i + 2, pivot], shares[i + 3, pivot]
        for j in range(len(out)):
            out[j] -= of_a * a[j] + of_b * b[j] + of_c * c[j] + of_d * d[j]


@routine
def cholesky(matrix: Floats, pivots: int, width: int, tolerance: float) -> int:
    """Factor the first `pivots` rows of an upper triangle in place, and return their rank.

    Further columns, up to `width`, are solved for on the way. A column is redundant if no more
    than `tolerance` of its diagonal entry is left.
    """
    rank = 0
    for i in range(pivots):
        row, whole = matrix[i, i:width], matrix[i, i]
        subtract_rows(row, matrix, i, matrix, i, i)
        kept = row[0] > tolerance * abs(whole) + 1e-280
        unit = 1 / math.sqrt(row[0]) if kept else 0.0
        for j in range(len(row)):
            row[j] *= unit
        rank += kept
    return rank


@routine
def solve_forward(rows: Floats, vector: Floats) -> bool:
    """Turn products with the columns into products with the orthonormal directions, in place.

    Returns False if a redundant column's product does not follow from the others'.
    """
    solvable = True
    for i in range(len(vector)):
        solvable &= rows[i, i] != 0 or abs(vector[i]) <= ALIASED
        vector[i] = share = vector[i] / rows[i, i] if rows[i, i] != 0 else 0.0
        later, row = vector[i + 1 :], rows[i, i + 1 :]
        for j in range(len(later)):
            later[j] -= share * row[j]
    return solvable


@routine
def solve(rows: Floats, right: Floats, width: int, out: Floats) -> float:
    """Solve with a factored matrix. Returns right'out, or infinity if there is no solution."""
    for i in range(width):
        out[i] = right[i]
    solvable = solve_forward(rows, out[:width])
    for i in range(width - 1, -1, -1):
        if rows[i, i] != 0:
            out[i] = (out[i] - dot(rows[i, i + 1 : width], out[i + 1 :])) / rows[i, i]
    return dot(right[:width], out) if solvable else math.inf
