"""The degrees of freedom with which a sandwich over few groups still covers.

Such a variance is too small, since the fit takes up part of each group's effect. And it is noisy,
the more so if a few groups decide the slope. Both follow from the design and a working model of the
noise (Bell and McCaffrey 2002; Imbens and Kolesár 2016): here, each group has an effect as large as
a row's own noise.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtridf, stdtrit

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._data.moments import RANK_TOLERANCE


def sandwich_freedom(
    design: Floats, weights: Floats | None, dependence: Dependence, slopes: Iterable[int]
) -> float:
    """For Student's t, so that the 95% interval of each of these columns' slopes is wide enough.

    `design` is (rows, columns), with the intercept first. The sandwich is taken to have the usual
    factor G / (G - 1) for G clusters, and none for a series.
    """
    roots = np.ones(len(design)) if weights is None else np.sqrt(weights)
    design = np.column_stack([design[:, 0], design[:, 1:] - design[:, 1:].mean(axis=0)])
    design = design * roots[:, None] / np.maximum(np.abs(design).max(axis=0), 1e-300)
    basis, spreads, axes = np.linalg.svd(design, full_matrices=False)
    kept = spreads**2 > RANK_TOLERANCE * spreads[0] ** 2
    basis, contrasts = basis[:, kept], axes[kept] / spreads[kept, None]

    groups = dependence.stretches
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    totals = members @ (basis * roots[:, None])
    applied = 1.0 if dependence.lags else dependence.size / (dependence.size - 1)
    reach = stdtrit(dependence.freedom, 0.975)
    for column in slopes:
        share, freedom = _law_of_sandwich(members, basis, totals, contrasts[:, column])
        if share > RANK_TOLERANCE:
            reach = max(reach, stdtrit(freedom, 0.975) / np.sqrt(share * applied))
    return float(stdtridf(0.975, reach))


def _law_of_sandwich(
    members: csr_array, basis: Floats, totals: Floats, contrast: Floats
) -> tuple[float, float]:
    """Its mean, as a share of the true variance; and Satterthwaite's degrees of freedom.

    The groups' sums of the slope's weights times the residuals have the covariance D + L C L',
    where the diagonal D is what they would have with the true noise. The sandwich is their sum of
    squares, whose mean is that matrix's trace, and whose variance is twice its squared norm.
    """
    weights, sums = basis @ contrast, totals @ contrast
    diagonal = members @ weights**2 + sums**2
    left = np.hstack([members @ (basis * weights[:, None]), sums[:, None] * totals])
    one = np.eye(len(contrast))
    core = np.block([[totals.T @ totals - one, -one], [-one, 0 * one]])
    weighted = left @ core
    fitted, product = np.sum(weighted * left, axis=1), weighted.T @ left
    trace = diagonal.sum() + fitted.sum()
    norm = diagonal @ (diagonal + 2 * fitted) + np.sum(product * product.T)
    return trace / max(diagonal.sum(), 1e-300), max(trace**2 / max(norm, 1e-300), 1.0)
