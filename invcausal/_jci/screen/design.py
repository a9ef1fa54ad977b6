"""Which rows of a screen are compared with which: their experiments, strata and covariates.

Rows that are alike in all three form a group, and the tests need only each group's sums.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.controls import Controls
from invcausal._linalg.basis import whitening

_ROWS_FOR_A_KNOT = 50


class Partition(NamedTuple):
    """Items in classes."""

    codes: Ints  # each item's class
    sums: sparse.csr_array  # (classes, items): a product with it adds up each class

    @classmethod
    def of(cls, codes: Ints, classes: int | None = None) -> "Partition":
        shape = classes or int(codes.max()) + 1, len(codes)
        return cls(
            codes, sparse.csr_array((np.ones(len(codes)), (codes, range(len(codes)))), shape)
        )


class Design(NamedTuple):
    """A screen's layout. An arm is one experiment's part of one stratum."""

    groups: Partition  # of the rows
    carried: sparse.csr_array  # (groups, experiments): 1 where the rows are in the experiment
    strata: Partition  # of the groups
    covariates: Floats  # (groups, covariates), uncorrelated and of unit variance
    arms: sparse.csr_array  # (arms, groups)
    arm_strata: Ints
    experiments: Partition  # of the arms
    controls: Bools  # by experiment

    @property
    def overlapping(self) -> bool:
        """Whether some rows are in several experiments."""
        return self.carried.nnz > self.carried.shape[0]

    def isolated(self) -> Bools:
        """The experiments that meet neither controls nor two other experiments in any stratum.

        Of two that differ, either may be the one that acted.
        """
        owners = self.experiments.codes
        witnesses = np.bincount(self.arm_strata, 1 + self.controls[owners])
        return ~self.controls & (self.experiments.sums @ (witnesses[self.arm_strata] > 2) == 0)


def lay_out(
    carried: sparse.csr_array, controls: Bools, adjusted: Controls | None, *more: Ints
) -> Design:
    """`carried` is indexed by (row, experiment). The strata cross all factors, and any `more`."""
    rows = carried.shape[0]
    factors, covariates = factors_and_covariates(adjusted, rows, min(3, rows // _ROWS_FOR_A_KNOT))
    strata = _crossed(np.vstack([factors, *more]))
    if carried.nnz > rows or len(covariates):
        first = groups = np.arange(rows)
    else:
        groups = _crossed(np.array([carried.indices, strata]))
        first = np.unique(groups, return_index=True)[1]
    carried, strata = carried[first], strata[first]
    members, experiments = carried.nonzero()
    pairs, arms = np.unique([experiments, strata[members]], axis=1, return_inverse=True)
    return Design(
        Partition.of(groups),
        carried,
        Partition.of(strata),
        covariates.T[first],
        sparse.csr_array((carried.data, (arms.ravel(), members)), (pairs.shape[1], len(first))),
        pairs[1],
        Partition.of(pairs[0], len(controls)),
        controls,
    )


def factors_and_covariates(controls: Controls | None, rows: int, knots: int) -> tuple[Ints, Floats]:
    """The controls as codes and as whitened columns, each with the rows last.

    Whole numbers are a factor if they are few, or if none occurs only once. Any other number acts
    through a curve: a broken line, plus its logarithm if it is an amount, as depth is.
    """
    factors, columns = [np.zeros(rows, np.int64)], []
    if controls is not None:
        factors += list(controls.codes)
        for values in controls.numeric:
            distinct, codes = np.unique(values, return_inverse=True)
            repeated = len(distinct) ** 2 <= rows or np.bincount(codes).min() > 1
            if repeated and not (distinct % 1).any():
                factors.append(codes)
                continue
            curve = np.log(values) if distinct[0] > 0 else values
            bends = np.quantile(curve, np.arange(1, knots + 1) / (knots + 1))
            columns += [values, curve, *np.maximum(curve - bends[:, None], 0)]
    table = np.reshape(columns, (-1, rows))
    table = table - table.mean(axis=1, keepdims=True)
    table /= np.abs(table).max(axis=1, keepdims=True) + 1e-300
    return np.array(factors), whitening(table @ table.T / rows).T @ table if columns else table


def _crossed(factors: Ints) -> Ints:
    return np.unique(factors, axis=1, return_inverse=True)[1].ravel()
