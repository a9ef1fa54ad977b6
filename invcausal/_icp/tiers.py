"""Both tiers of an answer: what ICP certifies, and what the shift model adds or takes away.

With missing values, ICP certifies only if the complete rows pass a test for selection bias.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options, side_by_side
from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats
from invcausal._data.dependence import independent_sums
from invcausal._data.gaps import complete_rows, names_of
from invcausal._data.messages import listing
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._icp.search.answer import Answer, Partial
from invcausal._icp.search.ranking import MOST_COLUMNS, narrowed
from invcausal._icp.search.solver import check_and_narrow, search_all
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model
from invcausal._shifts.bulk import find_bulk
from invcausal._shifts.target import MOST_VARIABLES, Doubt, TargetShifts, explain_target

ScreenOption = Sequence[int] | Literal["auto"] | None

_SHIFT_WORK = 2 * SECOND


class Tiers(NamedTuple):
    """The search over all sets, and the shift model's view if there is a second tier."""

    answer: Answer
    contested: dict[int, Doubt]  # in every accepted set, but kept out of the parents; and why
    shifts: TargetShifts | None
    whole: Model | None = None  # on all the rows, if some have gaps; `shifts` is then of these
    obstacle: str = ""  # why the gaps let nothing be certified

    @property
    def parents(self) -> Subset:
        return self.answer.certified.difference(self.contested)

    @property
    def chances(self) -> Floats:
        """The probabilities for a table. A parent that the tests alone certify has none."""
        if self.shifts is None:
            return np.full(len(self.answer.model.given.names), np.nan)
        chances, sure = self.shifts.probabilities, 1 - self.answer.options.alpha
        return np.where(mask_of(self.parents, len(chances)) & (chances <= sure), np.nan, chances)

    @property
    def likely(self) -> Subset:
        return self.parents | (self.shifts.claimed if self.shifts else frozenset())


def find_tiers(choice: Choice, options: Options, screen: ScreenOption, checked: bool) -> Tiers:
    """If `checked`, a variable that the shift model contradicts is no parent.

    That model is linear, so it cannot overrule a test of an outcome that is not.
    """
    checked &= choice.model.family.additive
    budget, data = options.budget(), choice.source.data
    narrow, kept = check_and_narrow(choice)
    search = partial(search_all, choice, narrow, kept, options, budget)
    explain = partial(_explain, choice.source, kept, screen, options, budget)

    if screen == "auto" and narrow is choice and len(data.names) <= MOST_VARIABLES:
        # The shift model takes in every variable, so it need not wait for the certified ones.
        shifts, answer = side_by_side(partial(explain, frozenset()), search, options)
    else:
        answer = search()
        if screen is None and not (checked and answer.certified):
            return Tiers(answer, {}, None)
        shifts = explain(answer.certified)
    tiers = _reconciled(choice.model, answer, shifts, checked)
    return tiers._replace(shifts=None) if screen is None else tiers


def find_tiers_with_gaps(
    whole: Choice, options: Options, screen: ScreenOption, checked: bool
) -> tuple[Tiers, Choice]:
    """The shift model on every observed cell, and the tests on the complete rows if those are a
    fair sample. Also returns the models that were tested with."""
    budget, given, obstacle = options.budget(), whole.source.given, ""
    kept = narrowed(whole)[1] or list(range(len(given.names)))
    everything = frozenset(range(len(given.names)))
    answer: Answer
    try:
        choice = whole.on_given(complete_rows)
        if len(np.unique(choice.source.given.y)) < len(given.outcome.levels):
            raise ValueError("A class has no complete row.")
        answer = search_all(choice, *check_and_narrow(choice), options, budget)
    except ValueError:
        check_and_narrow(whole)  # unless the fault is the table's own
        choice, answer = whole, Partial(whole.model, options, everything)
        obstacle = "too few rows are complete"
    shifts = _explain(whole.source, kept, screen, options, budget, answer.certified)
    if not obstacle:
        # A certified variable counts too, unless all the observed cells rule it out.
        possible = members(shifts.probabilities > options.alpha)
        parents = members(shifts.probabilities > 0.5) | (answer.certified & possible)
        near = sorted({*kept, *parents})
        drawn = find_bulk(whole.model.family.linearised(given.select(near))).data
        if obstacle := selection_bias(given, drawn, [near.index(j) for j in parents]):
            answer = Partial(choice.model, options, everything)
    tiers = _reconciled(choice.model, answer, shifts, checked and choice.model.family.additive)
    tiers = tiers._replace(whole=whole.source, obstacle=obstacle)
    return tiers._replace(shifts=None) if screen is None else tiers, choice


def _explain(
    model: Model,
    kept: list[int],
    screen: ScreenOption,
    options: Options,
    budget: Budget,
    certified: Subset,
) -> TargetShifts:
    """The shift model, on the variables that are `kept`, screened or certified."""
    listed = [] if screen is None or screen == "auto" else list(screen)
    if len(model.data.columns(listed)) > MOST_COLUMNS:
        raise ValueError(f"screen has more than {MOST_COLUMNS} columns. Pass a smaller one.")
    needed = sorted({*listed, *certified})
    taken = sorted({*kept, *needed})
    inner = [taken.index(j) for j in needed]
    return explain_target(
        *_linear_view(model, taken),
        options,
        Budget(_SHIFT_WORK, deadline=budget.deadline + 1),
        keep=inner,
        candidates=None if screen is None or screen == "auto" else inner,
        among=len(model.data.names),
    ).renumbered(taken, len(model.data.names))


def _reconciled(model: Model, answer: Answer, shifts: TargetShifts, checked: bool) -> Tiers:
    """Each tier, less what the other one knows better.

    The shift model allows for changes and hidden causes, and so may contest a parent. The test
    allows for a link, for curves, and for noise that depends on the parents. Where that gives it
    an invariant set, the shift model's parents stand only if they are one, and its changes only
    where the parents stayed put.
    """
    contested = {
        j: shifts.doubts[j] for j in sorted(answer.certified) if checked and j in shifts.doubts
    }
    if answer.found and (shifts.claimed or shifts.shifted):
        invariant = answer.accepts(members(shifts.probabilities > 0.5))
        if invariant or not model.linear_gaussian:
            shifts = shifts._replace(shifted=[e for e in shifts.shifted if e in shifts.undisturbed])
        if not (invariant or model.linear_gaussian):
            shifts = shifts.without_claims(but=answer.certified.difference(contested))
    return Tiers(answer, contested, shifts)


def _linear_view(model: Model, kept: list[int]) -> tuple[Problem, Moments]:
    """These variables with an outcome that the shift model can take, and their moments."""
    if len(kept) == len(model.data.names) and model.family.additive:
        return model.given, model.moments
    given = model.given.select(kept)
    data = model.family.linearised(given)
    moments = compute_moments(without_controls(data))
    return given if given.outcome.survival is not None else data, moments


# --------------------------------------------------------------------------------------------------
# Whether the complete rows can certify a parent.
#
# They keep the target's mechanism if, given its parents and the environment, it has no bearing on
# which rows are complete. Gaps that follow the target, or an effect of it, break that.
# --------------------------------------------------------------------------------------------------

_LEVEL = 0.01
_KNOTS = np.arange(1, 10) / 10


def selection_bias(whole: Problem, drawn: Problem, parents: Collection[int]) -> str:
    """Which gaps follow the target's noise, and what to do; empty if none do.

    `drawn` is a part of `whole` with its gaps imputed, and `parents` are among its variables. This
    is Shah and Peters's (2020) test of the product of two residuals, for the noise and its size.
    """
    assert whole.gaps is not None
    gappy, by_source = np.flatnonzero(whole.gaps.any(axis=1)), np.argsort(whole.source_rows)
    rows = by_source[whole.source_rows[by_source].searchsorted(drawn.source_rows)]
    gaps = whole.gaps[np.ix_(gappy, rows)]
    data = drawn.select(sorted(parents))
    values = np.vstack([data.values, gaps, gaps.any(axis=0)]).astype(float)
    values = without_controls(replace(data, values=values)).values
    values -= values[:, :1].copy()
    values /= np.abs(values).max(axis=1, keepdims=True) + 1e-300
    causes, targets, flags = np.split(data.centred(values), [data.starts[-1], len(data.values)])
    # Hinges in the fit take up a link, or a curve, through which a parent would pass for noise.
    fitted = np.linalg.lstsq(causes.T, targets.T, rcond=1e-8)[0].T @ values[: len(causes)]
    hinges = [
        np.maximum(prediction, knot)
        for prediction in fitted
        for knot in np.quantile(prediction, _KNOTS)
    ]
    basis = data.centred(np.vstack([causes, *hinges]))
    noise, flags = _residuals(targets, basis), _residuals(flags, basis)
    noise = np.vstack([noise, _residuals(data.centred(np.abs(noise)), basis)])
    pvalues = np.min([_pvalues(data, flags * residual) for residual in noise], axis=0)
    if not (follow := pvalues * len(flags) * len(noise) < _LEVEL).any():
        return ""
    guilty = gappy[follow[:-1]] if follow[:-1].any() else gappy
    found = f"the gaps in {listing(names_of(whole, guilty), 30)} follow {whole.target}"
    if guilty[-1] == len(whole.names):
        return f"{found}, so the rows that have it are no fair sample"
    return f"{found}, so the complete rows are no fair sample. Drop those columns"


def _residuals(columns: Floats, basis: Floats) -> Floats:
    return columns - np.linalg.lstsq(basis.T, columns.T, rcond=1e-8)[0].T @ basis


def _pvalues(data: Problem, products: Floats) -> Floats:
    """That each row of products has a mean of zero: overall, and in each environment."""
    from scipy.special import chdtrc

    sums, squares = (
        np.add.reduceat(terms, data.edges[:-1], 1) for terms in (products, products**2)
    )
    squares += 1e-12
    spread = independent_sums(data.dependence, data.centred(products))
    effects = np.maximum((spread**2).sum(axis=1) / squares.sum(axis=1), 1)
    overall = chdtrc(1, sums.sum(axis=1) ** 2 / squares.sum(axis=1) / effects)
    apart = chdtrc(len(data.sizes), (sums**2 / squares).sum(axis=1) / effects)
    return 2 * np.minimum(overall, apart)
