"""Ridge regressions on a grid, with each row predicted by the fit that leaves it out."""

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.basis import Linear

RIDGES = 10 ** np.arange(-5, 2.1, 0.5)  # as multiples of the columns' mean variance


class RidgeGrid:
    """Regressions of any target on these columns, given as (columns, rows).

    `rows` says which rows of the problem they describe. Targets and `weights` have all its rows.
    """

    def __init__(
        self, columns: Floats, rows: Ints | slice, weights: Floats | None, intercept: bool
    ) -> None:
        self.rows, self._intercept = rows, intercept
        shares = np.ones(columns.shape[1]) if weights is None else weights[rows]
        self._shares = shares / shares.sum()
        self._center = columns @ self._shares * intercept
        columns = columns - self._center[:, None]
        weighted = columns * np.sqrt(self._shares)
        variances, self._axes = np.linalg.eigh(weighted @ weighted.T)
        self.ridges = RIDGES * (variances.mean() or 1.0)
        self._gains = 1 / (variances + self.ridges[:, None])
        self._components = self._axes.T @ columns
        squares = np.square(self._components, out=weighted)
        self._leverages = self._shares * (self._gains @ squares + intercept)

    def fit(self, target: Floats) -> tuple[Linear, Floats]:
        """For each ridge, the predictor and the held-out predictions, without the target's mean.

        The mean of the other rows falls as a row's own target rises, which would give it away.
        """
        target, shares = target[self.rows], self._shares
        target = target - shares @ target * self._intercept
        loadings = self._gains * (self._components @ (shares * target))
        residuals = (target - loadings @ self._components) / np.maximum(1 - self._leverages, 1e-12)
        mean_of_others = -shares * target / np.maximum(1 - shares, 1e-12) * self._intercept
        coef = loadings @ self._axes.T
        return Linear(coef, -coef @ self._center), target - residuals - mean_of_others
