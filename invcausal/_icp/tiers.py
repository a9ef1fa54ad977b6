"""Both tiers of an answer: what ICP certifies, and what the shift model adds or takes away."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from invcausal._budget import Budget, Options, side_by_side
from invcausal._data.absorption import without_controls
from invcausal._data.gaps import complete_rows
from invcausal._data.moments import Moments, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, members
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.partial import Partial
from invcausal._icp.search.solver import check_and_narrow, search_all
from invcausal._icp.search.width import MOST_COLUMNS, narrowed
from invcausal._icp.selection import selection_bias
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model
from invcausal._shifts.bulk import find_bulk
from invcausal._shifts.target import MOST_VARIABLES, TargetShifts, explain_target

ScreenOption = Sequence[int] | Literal["auto"] | None

_SHIFT_WORK = 2e9


class Tiers(NamedTuple):
    """The search over all sets, and the shift model's view if there is a second tier."""

    answer: Answer
    contested: dict[int, str]  # in every accepted set, but kept out of the parents; and why
    shifts: TargetShifts | None
    whole: Model | None = None  # on all the rows, if some have gaps; `shifts` is then of these
    obstacle: str = ""  # why the gaps let nothing be certified

    @property
    def parents(self) -> Subset:
        return self.answer.certified.difference(self.contested)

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
        answer, shifts = side_by_side(search, partial(explain, frozenset()), options)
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
    """Each tier, less what the other one contradicts."""
    contested = {
        j: shifts.doubts[j] for j in sorted(answer.certified) if checked and j in shifts.doubts
    }
    approximate = not model.linear_gaussian
    if approximate and shifts.claimed and answer.found and not _accepts(answer, shifts):
        # The shift model only approximates this test's model, which rejects its choice of parents.
        shifts = shifts._replace(claimed=frozenset())
    if shifts.shifted and _explained_by_test(model, answer, shifts):
        shifts = shifts._replace(shifted=[e for e in shifts.shifted if e in shifts.undisturbed])
    return Tiers(answer, contested, shifts)


def _explained_by_test(model: Model, answer: Answer, shifts: TargetShifts) -> bool:
    """Whether the changes that the shift model saw, where the parents moved, were no changes.

    The test allows for a link, or for noise that depends on the parents. The shift model does not.
    """
    if answer.found and not model.family.additive:
        return True
    disturbed = set(shifts.shifted) - set(shifts.undisturbed)
    return bool(disturbed) and _accepts(answer, shifts)


def _accepts(answer: Answer, shifts: TargetShifts) -> bool:
    """Whether the test accepts the parents that the shift model finds more likely than not."""
    return answer.accepts(members(shifts.probabilities > 0.5))


def _linear_view(model: Model, kept: list[int]) -> tuple[Problem, Moments]:
    """These variables with an outcome that the shift model can take, and their moments."""
    if len(kept) == len(model.data.names) and model.family.additive:
        return model.given, model.moments
    given = model.given.select(kept)
    data = model.family.linearised(given)
    moments = compute_moments(without_controls(data))
    return given if given.outcome.survival is not None else data, moments
