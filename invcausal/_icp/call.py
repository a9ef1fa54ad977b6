"""Invariant causal prediction."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

from invcausal._budget import quiet_blas, read_options
from invcausal._data.gaps import EVERY_CELL_AND_ROWS
from invcausal._data.reading import read_problem
from invcausal._data.validators import is_auto
from invcausal._icp.result import ICPResult
from invcausal._icp.tiers import ScreenOption, find_tiers, find_tiers_with_gaps
from invcausal._models.choice import TestOption, across_resolutions, choose_model


def icp(
    X: Any,
    y: Any,
    env: Any = None,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    alpha: float = 0.05,
    test: TestOption = "auto",
    family: str = "auto",
    max_size: int | None = None,
    screen: Iterable[Hashable] | Literal["auto"] | None = "auto",
    max_nodes: int | Literal["auto"] | None = "auto",
    timeout: float | None = None,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
    rng: Any = None,
) -> ICPResult:
    """Find direct causes of `y` among the columns of `X`, from data in several environments.

    A set of columns is accepted if the law of `y` given them could be the same in every
    environment. The parents are the columns that are in every accepted set. If no environment
    changes the mechanism of `y` itself and nothing hidden confounds it, they are all direct causes
    with probability at least ``1 - alpha``.

    Real data seldom keep those assumptions exactly. So the shift model of `discover` is fitted too,
    which lets environments change any mechanism at a price. It gives `likely_parents`, even if no
    set is accepted. With the default test, a variable that it contradicts is `contested`, and is
    kept out of `parents`.

    Parameters
    ----------
    X : data frame, array or list, of shape (rows, variables)
        The candidate causes. A categorical, text or boolean column is one variable. With missing
        values, the tests use the complete rows, and certify nothing if the gaps follow `y`.
    y : series, array, list or column name
        The target. Here and below, a name picks a column of `X`, which is then no candidate.
    env : series, array, list, data frame or column names
        Each row's environment: any labels, or several columns whose combinations are the
        environments. Good ones, such as sites or experiments, move the candidates but do not act
        on `y` directly. It may be left out if `time` is given.
    controls : column names, or a table, optional
        Variables that are in every set, and are never parents. A categorical one may have any
        number of levels. Numbers are taken as numbers, unless the control is also `env` or
        `cluster`. With `env` as a control, each environment has its own intercept.
    cluster : labels, column name or False, optional
        Rows with one label may be dependent, such as the visits of one patient. With neither this
        nor `time`, neighbouring rows are checked for dependence. False declares them independent.
    time : numbers, dates or column name, optional
        Rows close in time may be dependent. Without `env`, stretches of time are compared.
        With `cluster` too, only the rows of one cluster may be dependent.
    weights : numbers or column name, optional
        Survey weights: how many units each row stands for. Only their ratios matter.
    alpha : float
        The level of each test, and so the chance of reporting any false parent.
    test : {"auto", "mean", "linear", "nonlinear", "classic", "ks", "rank"}, regressor or callable
        How a set is tested. "auto" is "mean": the intercept and slopes must be the same in every
        environment, and the noise may do anything. "linear" also compares the noise's variance.
        A scikit-learn regressor is tested by its cross-fitted residuals. A callable takes the
        set's columns, the target and environment codes as arrays, and returns a p-value.
    family : {"auto", "gaussian", "binomial", "poisson", "multinomial", "ordinal", "cox"}
        The kind of target. "auto" is "binomial" for two values, "multinomial" for more labels,
        "ordinal" for an ordered categorical, and else "gaussian". For "cox", `y` is two columns:
        the time, and then the event (1, or 0 if censored).
    max_size : int, optional
        Consider only sets of at most this many variables. That assumes no more parents.
    screen : "auto", None or list of column names
        The variables that `likely_parents` is sought among. None gives no second tier.
    max_nodes : "auto", int or None
        How many sets may be tested, or groups of sets bounded. "auto" is a fixed amount of work,
        some ten seconds of one core, or no limit if there is a `timeout`. None is no limit.
    timeout : float, optional
        Seconds after which the search stops, with a valid partial answer.
    n_jobs : int, optional
        Threads for a long search. By default, what an enclosing ``joblib.parallel_config`` says,
        else all cores; one for a regressor or a callable. The answer does not depend on it.
    progress : "auto" or bool
        Show a progress bar; "auto" does so after two seconds.
    rng : int or numpy.random.Generator, optional
        Seeds a regressor and its folds; a fixed seed by default. Nothing else is random.

    Returns
    -------
    ICPResult
        Print it for a summary, which says what was found and what to try next. It has:

        parents : tuple of names
            The certified direct causes. Others may have been missed: a variable that is absent
            here has not been shown to be no cause.
        likely_parents : tuple of names
            `parents`, and those that the shift model supports. They carry no guarantee.
        probabilities, contested, shifted
            From the shift model: each variable's chance of being a parent; those that it keeps
            out of `parents`, with the reason; the environments that seem to act on `y` itself.
        model_rejected : bool
            No set is accepted, so an assumption fails and `parents` is empty. `diagnose()` looks
            for the reason. If this is false and `parents` is empty, the environments differ too
            little to single out a cause.
        pvalues : dict
            For each variable, that it is no parent.
        confidence_intervals : dict
            For each effect, in the data's units, from all accepted sets together. Their level is
            at least ``1 - 1.5 * alpha``.
        exact, undecided
            Whether the search finished within its budget, and the variables left open if not.
        accepted_sets, minimal_sets, parent_groups
            The sets that passed; the smallest of them; groups that each hold at least one parent.
        graph, to_frame(), plot(), refit()
            A networkx graph; a table with a row for each variable; a picture; a statsmodels fit
            of `y` on the parents.

    See Also
    --------
    discover : The graph among all columns, with no target.
    hidden_icp : Effects on `y` despite hidden confounders.
    invariance_test : The test of one set.

    References
    ----------
    Peters, Bühlmann and Meinshausen (2016). Causal inference by using invariant prediction:
    identification and confidence intervals.
    Pfister, Bühlmann and Peters (2019). Invariant causal prediction for sequential data.

    Examples
    --------
    >>> import numpy as np
    >>> from invcausal import icp
    >>> rng = np.random.default_rng(1)
    >>> site = np.repeat([0, 1], 500)
    >>> dose = rng.normal(2 * site, 1)
    >>> y = 1.5 * dose + rng.normal(size=1000)
    >>> marker = y + rng.normal(-3 * site, 1)
    >>> icp({"dose": dose, "marker": marker}, y, site).parents
    ('dose',)

    The same as one table, in which each patient has two rows:

    >>> table = {"dose": dose, "marker": marker, "y": y, "site": site}
    >>> table["patient"] = np.arange(1000) // 2
    >>> result = icp(table, "y", "site", cluster="patient")
    >>> result.to_frame()[["variable", "role"]]
      variable    role
    0     dose  parent
    1   marker   other
    """
    options = read_options(alpha, test, max_size, max_nodes, timeout, n_jobs, progress)
    about_rows = {"controls": controls, "cluster": cluster, "time": time, "weights": weights}
    with quiet_blas(options):
        data = read_problem(X, y, env, family=family, use=EVERY_CELL_AND_ROWS, **about_rows)
        if not data.names:
            raise ValueError("X has no columns, so there are no candidate causes.")
        choice = across_resolutions(choose_model(data, test, family, rng))
        columns: ScreenOption = None
        if is_auto(screen):
            columns = "auto"
        elif isinstance(screen, Iterable):
            columns = data.positions(screen, "screen")
        elif screen is not None:
            raise ValueError(
                f"screen must be 'auto', None or a list of X's columns; got {screen!r}."
            )
        if data.gaps is not None:
            return ICPResult(*find_tiers_with_gaps(choice, options, columns, checked=is_auto(test)))
        return ICPResult(find_tiers(choice, options, columns, checked=is_auto(test)), choice)
