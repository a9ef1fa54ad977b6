"""What the kernels of a likelihood read, and the arrays that they write to."""

from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.vectors import aligned
from invcausal._models.sandwich import new_block

# The conditional likelihood is exact for a stratum with at most so many cases, or non-cases.
MOST_EXACT_CASES = 24


class Strata(NamedTuple):
    """Groups of rows that share a parameter of the law. Each law says what they are."""

    members: Ints = np.zeros(0, np.int64)  # rows
    edges: Ints = np.zeros(1, np.int64)  # stratum s owns members[edges[s]:edges[s + 1]]


class Canonical(NamedTuple):
    """The logistic or the log-linear law."""

    counts: bool


class Classes(NamedTuple):
    """The multinomial law."""

    number: int


class Cuts(NamedTuple):
    """The proportional odds law, which has a cut between each two neighbouring classes."""

    number: int


class Events(NamedTuple):
    """For Cox's model, each event, with those that are tied next to each other.

    The members of a stratum go back in time, so those at risk are the first so many.
    """

    rows: Ints
    ties: Ints  # tie t has the events ties[t]:ties[t + 1]
    grouped: Ints  # the ties that have a hazard of their own
    last: Ints  # among the members, the place of its tie's last event
    before: Ints  # the place before the first of those
    last_share: Floats  # of the running total at `last`, in the event's risk set
    before_share: Floats
    weights: Floats  # the mean of the tied events'


class Comparisons(NamedTuple):
    """For the conditional likelihood, the cases that each stratum sets against its other rows."""

    cases: Ints  # how many; they are the stratum's first members
    predictors: Ints  # a case's log odds are one less the other
    weights: Floats


class Likelihood(NamedTuple):
    """An outcome and its law."""

    law: Any  # one of the five classes above, which decides what a kernel is compiled with
    y: Floats
    weights: Floats
    predictors: int = 1  # how many linear predictors a row has
    null_intercept: float = 0.0
    strata: Strata = Strata()

    @property
    def counts(self) -> bool:
        return isinstance(self.law, Canonical) and self.law.counts


class RowScores(NamedTuple):
    """The law at the current coefficients. After the predictors comes one that is always zero."""

    predictor: Floats  # (predictors + 1, rows)
    residual: Floats
    variance: Floats
    kept: Floats  # vectors that a law's `scores` leaves for its other routines, and their scratch
    table: Floats  # scratch for the conditional likelihood


class Design(NamedTuple):
    """The columns. A set's design is a row of ones, the controls, and then its own columns."""

    values: Floats  # (columns, rows or more), ending in the controls and a row of ones
    starts: Ints
    shared: int  # how many columns are in every design


class Fit(NamedTuple):
    """The current set's fit. Coefficients stay in place, to start the next set's fit from.

    The parameters are in the order of the design's columns, for one predictor after another.
    """

    columns: Ints  # the design's rows of `values`
    coefficients: Floats  # (predictors, rows of `values`)
    parameters: Floats
    scores: RowScores
    hessian: Floats
    step: Floats
    gradient: Floats
    change: Floats  # scratch, like `RowScores.residual`
    block: Floats
    tolerance: float  # it ends when the next step would be shorter, in squared standard errors
    effort: Floats  # one entry: that of all its fits so far, as in `fitting.effort_of`


def new_fit(likelihood: Likelihood, design: Design, columns: int, tolerance: float = 1e-12) -> Fit:
    """Allocate a fit for sets of up to so many columns, starting at the null intercept."""
    predictors, rows, width = likelihood.predictors, len(likelihood.y), design.shared + columns
    coefficients = np.zeros((predictors, len(design.values)))
    coefficients[:, -1] = likelihood.null_intercept
    predictor, residual, variance, change = aligned(4, predictors + 1, rows)
    predictor[-1] = 0.0
    law, longest = likelihood.law, 0
    vectors = {Canonical: 0, Classes: predictors + 2}.get(type(law), 9)
    if isinstance(law, Comparisons):
        longest = np.diff(likelihood.strata.edges)[law.cases <= MOST_EXACT_CASES].max(initial=0)
    table = np.empty((longest + 2, 2, MOST_EXACT_CASES + 1))
    return Fit(
        columns=np.zeros(width, np.int64),
        coefficients=coefficients,
        parameters=np.empty(predictors * width),
        scores=RowScores(predictor, residual, variance, np.zeros((vectors, rows)), table),
        hessian=np.empty((predictors * width, predictors * width)),
        step=np.empty(predictors * width),
        gradient=np.empty(predictors * width),
        change=change,
        block=new_block(width),
        tolerance=tolerance,
        effort=np.zeros(1),
    )
