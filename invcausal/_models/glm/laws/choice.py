"""Each of the three routines, for whichever law a likelihood has.

A kernel that took its law as an argument could not be cached.
"""

from invcausal._data.arrays import Floats
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import fill
from invcausal._models.glm.laws import canonical, conditional, cox, multinomial, ordinal
from invcausal._models.glm.state import (
    BINOMIAL,
    CONDITIONAL,
    COX,
    MULTINOMIAL,
    ORDINAL,
    POISSON,
    Likelihood,
    Scores,
)


@routine
def take_scores(likelihood: Likelihood, scores: Scores) -> None:
    """The residuals and their variances, at the predictors in `scores`."""
    if likelihood.law == BINOMIAL:
        canonical.binomial_scores(likelihood, scores)
    elif likelihood.law == POISSON:
        canonical.poisson_scores(likelihood, scores)
    elif likelihood.law == MULTINOMIAL:
        multinomial.scores(likelihood, scores)
    elif likelihood.law == ORDINAL:
        ordinal.scores(likelihood, scores)
    elif likelihood.law == COX:
        cox.scores(likelihood, scores)
    else:
        conditional.scores(likelihood, scores)


@routine
def apply_information(
    likelihood: Likelihood, scores: Scores, moved: int, direction: Floats, out: Floats
) -> None:
    """How fast the residuals of each predictor from `moved` on fall, as that one moves."""
    if likelihood.law == MULTINOMIAL:
        multinomial.information(likelihood, scores, moved, direction, out)
    elif likelihood.law == ORDINAL:
        ordinal.information(likelihood, scores, direction, out[0])
    elif likelihood.law == COX:
        cox.information(likelihood, scores, direction, out[0])
    elif likelihood.law == CONDITIONAL:
        conditional.information(likelihood, scores, moved, direction, out)
    else:
        fill(out[0], 0.0)
        canonical.add_centred(likelihood, scores, direction, scores.variance[0], out[0])


@routine
def add_influence(
    likelihood: Likelihood, scores: Scores, moved: int, direction: Floats, out: Floats
) -> None:
    """Add each row's share of the score for a move of one predictor."""
    if likelihood.law == ORDINAL:
        ordinal.add_influence(likelihood, scores, direction, out)
    elif likelihood.law == COX:
        cox.add_influence(likelihood, scores, direction, out)
    elif likelihood.law == POISSON:
        canonical.add_centred(likelihood, scores, direction, scores.residual[0], out)
    else:
        residual = scores.residual[moved]
        for i in range(len(out)):
            out[i] += direction[i] * residual[i]
