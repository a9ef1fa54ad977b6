"""Corrections to the accepted set that least squares ranks first."""

from dataclasses import replace

import numpy as np

from invcausal._budget import Options
from invcausal._data.problem import Problem, offsets
from invcausal._data.subsets import Subset
from invcausal._icp.search.predictive import Predictive, most_predictive
from invcausal._icp.search.ranking import Ranker
from invcausal._models.choice import choose_model
from invcausal._models.protocol import Model

# With fewer errors than this to expect in an environment, a test of their mean sees nothing.
_LEAST_ERRORS = 10.0


def widened(model: Model, subset: Subset, options: Options, barred: Subset) -> Subset:
    """Add each variable with which the set stays accepted.

    Least squares sees no use in a variable that acts through a curve or a product, but another
    model may. It should lose only the variables that break invariance.
    """
    largest = options.largest(len(model.data.names))
    for j in Ranker(model.data, model.moments).rank(barred | subset).order:
        if len(subset) < largest and model.pvalue(sorted(subset | {j})) > options.alpha:
            subset |= {j}
    return subset


def untestable(model: Model, subset: Subset, alpha: float) -> Subset:
    """The variables to distrust, if this set separates two classes.

    Such a set passes whatever it holds. So a variable is distrusted if its law within a class
    differs between environments.
    """
    data = model.data
    errors = np.add.reduceat(model.residuals(sorted(subset))[1][: data.rows], data.edges[:-1])
    return frozenset() if errors.min() >= _LEAST_ERRORS else _unstable(data, alpha)


def without(model: Model, found: Predictive, options: Options, barred: Subset) -> Predictive:
    """The best set with none of the `barred` variables, if one of those is invariant."""
    if not barred & found.subset or len(barred) == len(model.data.names):
        return found
    other = most_predictive(model, options, barred)
    return other._replace(exact=False) if other.accepted and other.subset else found


def _unstable(data: Problem, alpha: float) -> Subset:
    def given_class(column: int) -> float:
        values = data.values[[-1, column]]
        reverse = replace(data, names=("class",), levels=((),), starts=offsets([1]), values=values)
        model = choose_model(reverse, "auto", "gaussian").model
        return model.pvalue([0]) if np.ptp(values[1]) else 1.0

    pvalues = np.array([given_class(column) for column in range(len(data.owners))])
    return frozenset(data.owners[pvalues <= alpha / len(pvalues)].tolist())
