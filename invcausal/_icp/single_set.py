"""The test of one set."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from invcausal._data.degeneracy import check_columns
from invcausal._data.reading import read_problem
from invcausal._icp.row_order import AMBIGUOUS, explain_ambiguity, with_other_reading
from invcausal._models.choice import TestOption, across_resolutions, choose_model
from invcausal._report.report import format_pvalue

if TYPE_CHECKING:
    import pandas as pd

_USUAL_LEVELS = (0.001, 0.01, 0.05)


@dataclass(frozen=True)
class InvarianceResult:
    """The outcome of `invariance_test`.

    Attributes
    ----------
    pvalue : float
        Small if the law of the target given the variables differs between environments.
    test, family : str
        The test that ran, and the kind of target.
    variables : tuple
        The set that was tested.
    notes : tuple of str
        How the rows were treated, if not as independent and of equal weight. If their order is
        ambiguous and matters, the first says so, with the p-value under the other reading.

    See Also
    --------
    invariance_test : Returns this, and has an example.
    """

    pvalue: float
    test: str
    family: str
    variables: tuple[Hashable, ...]
    notes: tuple[str, ...] = ()

    def to_frame(self) -> "pd.DataFrame":
        """One row for each variable of the set; for the empty set, one row with no variable.

        Returns
        -------
        pandas.DataFrame
            The columns are ``variable``, and the set's ``pvalue``, ``test`` and ``family``.
        """
        import pandas as pd

        columns = {"pvalue": self.pvalue, "test": self.test, "family": self.family}
        return pd.DataFrame({"variable": list(self.variables) or [None], **columns})


def invariance_test(
    X: Any,
    y: Any,
    env: Any = None,
    *,
    controls: Any = None,
    cluster: Any = None,
    time: Any = None,
    weights: Any = None,
    test: TestOption = "auto",
    family: str = "auto",
    rng: Any = None,
) -> InvarianceResult:
    """Test whether the law of `y` given all the columns of `X` is the same in every environment.

    Parameters
    ----------
    X : data frame, array or list, of shape (rows, variables)
        The set to test. It may have no columns.
    y, env, controls, cluster, time, weights, test, family, rng
        As for `icp`.

    Returns
    -------
    InvarianceResult
        A small `pvalue` means that the set is not invariant: it lacks a cause of `y`, or holds an
        effect of it, or an environment acts on `y` itself.

    See Also
    --------
    icp : Runs this test on every subset of the columns.

    References
    ----------
    Peters, Bühlmann and Meinshausen (2016). Causal inference by using invariant prediction:
    identification and confidence intervals.

    Examples
    --------
    >>> from invcausal import invariance_test, simulate
    >>> data = simulate.random_data(rng=0)
    >>> invariance_test(data.X[list(data.parents)], data.y, data.env).pvalue > 0.05
    True
    >>> invariance_test(data.X[[]], data.y, data.env).pvalue > 0.05
    False
    """
    data = read_problem(
        X, y, env, controls=controls, cluster=cluster, time=time, weights=weights, family=family
    )
    choice = across_resolutions(choose_model(data, test, family, rng))
    check_columns(choice.source.data, choice.source.moments)
    model = choice.model
    pvalue, notes = model.pvalue(range(len(data.names))), model.data.notes
    if (other := with_other_reading(model)) is not None:
        low, high = sorted([pvalue, otherwise := other.pvalue(range(len(data.names)))])
        if any(low <= level < high for level in _USUAL_LEVELS):
            outcome = f"the p-value is then about {format_pvalue(otherwise)}"
            notes = (f"{AMBIGUOUS} {explain_ambiguity(data, outcome)}", *notes)
    return InvarianceResult(pvalue, model.name, model.family.name, data.names, notes)
