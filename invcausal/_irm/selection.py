"""From IRM's coefficients to a set of variables, and the test of that set."""

import numpy as np
from scipy.special import fdtrc

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, Moments, select_moments
from invcausal._data.problem import Problem
from invcausal._icp.search.predictive import costs
from invcausal._irm.losses import SquaredLoss
from invcausal._linalg.basis import whitening
from invcausal._models.choice import choose_model

# The penalty stops growing while effects of y still have some weight. Such a remnant is small
# beside the largest contribution, or beside what the variable had in least squares.
_LEAST_SHARE, _LEAST_KEPT = 1 / 3, 1 / 2


def select(data: Problem, loss: SquaredLoss, v: Floats, alpha: float) -> list[int]:
    """The variables whose weight is significant, and more than a remnant."""
    moments = loss.basis.moments
    gram = moments.grams[POOLED, :-1, :-1] * (data.owners[:, None] == data.owners)

    def sizes(point: Floats) -> Floats:
        """The spread of each variable's contribution."""
        weights = loss.basis.whitener[:-1] @ point
        return np.sqrt(np.abs(np.bincount(data.owners, gram @ weights * weights)))

    size, plain = sizes(v), sizes(loss.risks.c.mean(axis=0))
    kept = (size >= _LEAST_SHARE * size.max()) & (size >= _LEAST_KEPT * plain)
    kept[kept] = _pvalues(data, loss, v, np.flatnonzero(kept)) <= alpha / len(kept)
    # IRMv1 also uses mere noise to meet its constraints. A refit on the set does better without it.
    cost = costs(data, moments, np.vstack([kept, kept & ~np.eye(len(kept), dtype=bool)[kept]]))
    return np.flatnonzero(kept)[cost[1:] > cost[0]].tolist()


def _pvalues(data: Problem, loss: SquaredLoss, v: Floats, variables: Ints) -> Floats:
    """Wald's tests, by the standard errors of least squares with each environment's own noise."""
    risks, rows = loss.risks, loss.rows
    if (df := rows.sum() - len(rows) - len(v)) < 2:
        return np.ones(len(variables))
    noise = risks.at(v) * (rows.sum() - 1) / df / rows / len(risks.s) ** 2
    covariance, widths = np.tensordot(noise, risks.G, 1), data.widths[variables]
    blocks = (loss.basis.whitener[data.columns([j])] for j in variables)
    squares = [np.sum((b @ v @ whitening(b @ covariance @ b.T)) ** 2) for b in blocks]
    return fdtrc(widths, df, squares / widths)


def equal_coefficients(data: Problem, moments: Moments, chosen: list[int]) -> float:
    """The default test's p-value for these variables."""
    own = select_moments(moments, [*data.columns(chosen), -1], range(len(data.sizes)))
    model = choose_model(data.select(chosen), "auto", "gaussian", moments=own).model
    return model.pvalue(range(len(chosen)))
