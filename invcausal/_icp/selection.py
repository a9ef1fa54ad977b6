"""Whether the complete rows can certify a parent.

They keep the target's mechanism if, given its parents and the environment, it has no bearing on
which rows are complete. Gaps that follow the target, or an effect of it, break that.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.dependence import independent_sums
from invcausal._data.gaps import names_of
from invcausal._data.messages import listing
from invcausal._data.problem import Problem
from invcausal._shifts.bulk import centred

_LEVEL = 0.01
_KNOTS = np.arange(1, 10) / 10


def selection_bias(whole: Problem, drawn: Problem, parents: Collection[int]) -> str:
    """Which gaps follow the target's noise, and what to do; empty if none do.

    `drawn` is a part of `whole` with its gaps imputed, and `parents` are among its variables. This
    is Shah and Peters's (2020) test of the product of two residuals, for the noise and its size.
    """
    assert whole.gaps is not None
    gappy, by_source = np.flatnonzero(whole.gaps.any(axis=1)), np.argsort(whole.source_rows)
    rows = by_source[whole.source_rows[by_source].searchsorted(drawn.source_rows)]
    gaps = whole.gaps[np.ix_(gappy, rows)]
    data = drawn.select(sorted(parents))
    values = np.vstack([data.values, gaps, gaps.any(axis=0)]).astype(float)
    values = without_controls(replace(data, values=values)).values
    values -= values[:, :1].copy()
    values /= np.abs(values).max(axis=1, keepdims=True) + 1e-300
    causes, targets, flags = np.split(centred(data, values), [data.starts[-1], len(data.values)])
    # Hinges in the fit take up a link, or a curve, through which a parent would pass for noise.
    fitted = np.linalg.lstsq(causes.T, targets.T, rcond=1e-8)[0].T @ values[: len(causes)]
    hinges = [np.maximum(own, knot) for own in fitted for knot in np.quantile(own, _KNOTS)]
    basis = centred(data, np.vstack([causes, *hinges]))
    noise, flags = _residuals(targets, basis), _residuals(flags, basis)
    noise = np.vstack([noise, _residuals(centred(data, np.abs(noise)), basis)])
    pvalues = np.min([_pvalues(data, flags * own) for own in noise], axis=0)
    if not (follow := pvalues * len(flags) * len(noise) < _LEVEL).any():
        return ""
    guilty = gappy[follow[:-1]] if follow[:-1].any() else gappy
    found = f"the gaps in {listing(names_of(whole, guilty), 30)} follow {whole.target}"
    if guilty[-1] == len(whole.names):
        return f"{found}, so the rows that have it are no fair sample"
    return f"{found}, so the complete rows are no fair sample. Drop those columns"


def _residuals(columns: Floats, basis: Floats) -> Floats:
    return columns - np.linalg.lstsq(basis.T, columns.T, rcond=1e-8)[0].T @ basis


def _pvalues(data: Problem, products: Floats) -> Floats:
    """That each row of products has a mean of zero: overall, and in each environment."""
    from scipy.special import chdtrc

    sums, squares = (np.add.reduceat(own, data.edges[:-1], 1) for own in (products, products**2))
    squares += 1e-12
    spread = independent_sums(data.dependence, centred(data, products))
    effects = np.maximum((spread**2).sum(axis=1) / squares.sum(axis=1), 1)
    overall = chdtrc(1, sums.sum(axis=1) ** 2 / squares.sum(axis=1) / effects)
    apart = chdtrc(len(data.sizes), (sums**2 / squares).sum(axis=1) / effects)
    return 2 * np.minimum(overall, apart)
