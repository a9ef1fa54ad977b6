"""From a family to its law, and from a law to its routines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._linalg.jit import by_class
from invcausal._models.families import Binomial, Cox, Family, Multinomial, Poisson
from invcausal._models.glm.laws import canonical, conditional, cox, multinomial, ordinal
from invcausal._models.glm.laws.canonical import binomial_likelihood, poisson_likelihood
from invcausal._models.glm.laws.conditional import conditional_likelihood
from invcausal._models.glm.laws.cox import cox_likelihood
from invcausal._models.glm.laws.multinomial import multinomial_likelihood
from invcausal._models.glm.laws.ordinal import ordinal_likelihood
from invcausal._models.glm.state import Canonical, Classes, Comparisons, Cuts, Events, Likelihood

# --------------------------------------------------------------------------------------------------
# From a problem and its family to what the kernels take.
# --------------------------------------------------------------------------------------------------


def likelihood_of(
    data: Problem, family: Family, weights: Floats, groups: Ints | None
) -> Likelihood:
    """The family's likelihood, with an intercept or a baseline hazard for each of the `groups`."""
    if isinstance(family, Cox):
        times, events = data.outcome.times_and_events(data.y)
        return cox_likelihood(times, events, weights, groups)
    if isinstance(family, Poisson):
        return poisson_likelihood(data.y, weights, groups)
    # Some of the environments may lack a class.
    codes = np.unique(data.y, return_inverse=True)[1]
    classes = int(codes.max()) + 1
    unordered = isinstance(family, Multinomial) and classes > 2
    if groups is not None and classes > 1:
        return conditional_likelihood(codes, not unordered, weights, groups)
    if isinstance(family, Binomial) or classes <= 2:
        return binomial_likelihood(codes.astype(float), weights)
    if unordered:
        return multinomial_likelihood(codes, classes, weights)
    return ordinal_likelihood(codes, weights)


def effective_weights(data: Problem) -> Floats:
    """The weights, scaled so that each environment's sum to the rows that it is worth (Kish).

    If the model is invariant, any factor for an environment leaves it right. With this one, the
    model's variance of an environment's score is about the true one, and can serve as its floor.
    """
    if data.weights is None:
        return np.ones(data.rows)
    return data.weights / data.environment_means(data.weights)


# --------------------------------------------------------------------------------------------------
# Each of the routines, for whichever law a likelihood has.
#
# The law's class picks the routine when a kernel is compiled, so a call compiles only its own law.
# --------------------------------------------------------------------------------------------------

_LAWS = {
    Canonical: canonical,
    Classes: multinomial,
    Cuts: ordinal,
    Events: cox,
    Comparisons: conditional,
}


def _of_its_law(name: str) -> Callable[..., Any]:
    return by_class({law: getattr(module, name) for law, module in _LAWS.items()})


take_scores = _of_its_law("scores")
apply_information = _of_its_law("information")
add_influence = _of_its_law("add_influence")
take_deviance = _of_its_law("deviance")
