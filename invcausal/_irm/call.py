"""Invariant risk minimisation: `irm`, and how it reads parents off the coefficients."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import fdtrc

from invcausal._budget import Options
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats, Ints
from invcausal._data.columns import MissingValuesError
from invcausal._data.degeneracy import check_columns
from invcausal._data.encoding import Encoding
from invcausal._data.gaps import DRAWN, complete_rows, impute
from invcausal._data.gram import whitening
from invcausal._data.moments import POOLED, Moments, compute_moments, select_moments
from invcausal._data.problem import Problem
from invcausal._data.reading import read_problem
from invcausal._data.validators import read_alpha, read_flag
from invcausal._icp.search.predictive import costs
from invcausal._irm.fit import fit_irm, read_tuning
from invcausal._irm.losses import SquaredLoss
from invcausal._irm.result import IRMResult
from invcausal._models.choice import choose_model
from invcausal._shifts.target import TargetShifts, explain_target


def irm(
    X: Any,
    y: Any,
    env: Any,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    penalty: float | str = "auto",
    ridge: float | str = "auto",
    intercept: bool = True,
    alpha: float = 0.05,
) -> IRMResult:
    r"""Fit linear IRMv1 (Arjovsky et al. 2019), and read parents off its coefficients.

    With :math:`R_e(f)` the mean squared error in environment e, it minimises

    .. math:: \text{mean}_e [R_e(f) + \lambda D_e^2], \quad D_e = \partial_w R_e(w f) |_{w=1}.

    IRMv1 can make every :math:`D_e` vanish and still use effects of `y`. So the variables that it
    selects are tested for equal coefficients in all environments, and are parents only if they
    pass. Even then they lack the guarantee of `icp`.

    Parameters
    ----------
    X, y, env, controls, cluster, time, weights
        As for `icp`.
    penalty : "auto" or float
        A number is :math:`\lambda`, for `y` scaled to unit variance. "auto" divides each
        :math:`D_e^2` by its variance, and raises :math:`\lambda` until all are zero within chance.
    ridge : "auto" or float
        A number times the squared length of the coefficients is added to the mean squared error.
        "auto" is no ridge for fewer than 20 columns, or if `penalty` is a number. With more
        columns IRMv1 could meet its constraints by fitting noise, so "auto" chooses the ridge and
        the penalty together, from predictions of rows that were held out.
    intercept : bool
        Whether to fit one. Without it, `y` is scaled to unit mean square.
    alpha : float
        The level for selecting variables, and for testing their set.

    Returns
    -------
    IRMResult
        Print it for a summary. `coef` is the predictor, `selected` the variables that stand out in
        it, and `parents` those of them that pass the further checks.

    See Also
    --------
    icp : Parents with a guarantee.
    invcausal.estimators.IRMRegressor : The same fit, for prediction.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> from invcausal import irm, simulate
    >>> data = simulate.chain_data("FEU", rng=0)
    >>> result = irm(data.X, data.y, data.env)
    >>> result.selected, result.invariant
    (('x1', 'x2', 'x3', 'x4', 'x5'), True)
    """
    tuning, intercept = read_tuning(penalty, ridge), read_flag("intercept", intercept)
    alpha = read_alpha(alpha)
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    given = impute(read_problem(X, y, env, use=DRAWN, **about_rows)).data
    data = without_controls(given)
    if data.absorbed is not None and not intercept:
        raise ValueError("controls come with a constant, so intercept must be True.")
    if not data.names:
        raise ValueError("X has no columns, so there are no candidate causes.")
    moments = compute_moments(data)
    check_columns(data, moments)
    fit = fit_irm(data, moments, tuning, intercept)
    if not fit.point.converged:
        message = f"IRM did not converge at the penalty {fit.point.penalty:g}. Try a lower one."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    loss, v = fit.loss, fit.point.v
    if fit.scores is not None:
        loss = SquaredLoss(data, moments, intercept, 0.0)
        v = loss.point_of(fit.predictor)
    assert isinstance(loss, SquaredLoss)
    chosen = select(data, loss, v, alpha)
    pvalue, encoding = equal_coefficients(data, moments, chosen), Encoding(data.names, data.levels)
    if given.gaps is not None:
        # Draws would pass for evidence, so this test has only the rows that need none.
        with suppress(MissingValuesError):
            seen = without_controls(complete_rows(given.select(chosen)))
            pvalue = equal_coefficients(seen, compute_moments(seen), list(range(len(chosen))))
    parents, notes = list[int](), data.notes
    if chosen and pvalue > alpha:
        shifts = _fit_shift_model(given, data, chosen, alpha)
        parents, notes = [chosen[j] for j in shifts.claimed], (*notes, *shifts.notes)
    return IRMResult(
        data.target,
        alpha,
        data.named(chosen),
        pvalue,
        data.named(parents),
        encoding,
        loss,
        fit,
        tuning.penalty,
        notes,
    )


# --------------------------------------------------------------------------------------------------
# From IRM's coefficients to a set of variables, and the test of that set.
# --------------------------------------------------------------------------------------------------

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
    of_chosen = select_moments(moments, [*data.columns(chosen), -1], range(len(data.sizes)))
    model = choose_model(data.select(chosen), "auto", "gaussian", moments=of_chosen).model
    return model.pvalue(range(len(chosen)))


def _fit_shift_model(
    given: Problem, data: Problem, chosen: list[int], alpha: float
) -> TargetShifts:
    """The shift model on the selected variables. `data` is `given` without its controls."""
    options = Options(alpha, n_jobs=1, progress=False)
    # Like the test of equal coefficients, this takes IRM's word that nothing is hidden.
    return explain_target(
        given.select(chosen),
        compute_moments(data.select(chosen)),
        options,
        options.budget(),
        keep=range(len(chosen)),
        among=len(data.names),
        nothing_hidden=True,
    )
