"""Both tiers of an answer, within one budget."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from invcausal._budget import Budget, Options
from invcausal._data.degeneracy import check_columns
from invcausal._data.moments import gram_cells
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Listed
from invcausal._icp.search.partial import Partial
from invcausal._icp.search.ranking import MOST_SHORTLISTED, Ranker, shortlist
from invcausal._icp.search.screen import Screen, Screened
from invcausal._icp.search.solver import solve
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model

ScreenOption = Sequence[int] | Literal["auto"] | None

MOST_COLUMNS = 500
_MOST_GRAM_CELLS = 20_000_000


class Tiers(NamedTuple):
    """The search over all variables, and what the screen adds."""

    answer: Answer
    likely: Subset
    screen: Subset | None = None  # None if there was none, or no accepted set was found in it
    screen_rejected: bool = False


def too_wide(data: Problem) -> bool:
    """Whether the columns are too many for a search over all of them."""
    columns = len(data.values) - 1
    return columns > MOST_COLUMNS or (
        columns > MOST_SHORTLISTED and gram_cells(data) > _MOST_GRAM_CELLS
    )


def narrowed(choice: Choice) -> tuple[Choice, list[int] | None]:
    """The same models on a shortlist of the variables, and that list, if a regression on them all
    is out of reach or too loose to rank them by."""
    data = choice.model.data
    loose = 2 * len(data.values) > data.rows > 2 * len(data.sizes) + 8
    if not (loose or too_wide(data)):
        return choice, None
    kept = shortlist(data)
    return choice.on(lambda data: data.select(kept)), kept


def search(choice: Choice, options: Options, screen: ScreenOption) -> Tiers:
    """Check the columns, and search for both tiers."""
    budget = options.budget()
    narrow, listed = narrowed(choice)
    if not too_wide(choice.source.data):
        check_columns(choice.source.data, choice.source.moments)
    if listed is not None:
        # Among so many columns, only the shortlist can show that a few determine the target.
        check_columns(narrow.source.data, narrow.source.moments)
    return _find_tiers(choice.model, options, screen, budget, listed)


def _find_tiers(
    model: Model, options: Options, screen: ScreenOption, budget: Budget, listed: list[int] | None
) -> Tiers:
    """Search all the variables, then those of the screen. `listed` is the shortlist, if any."""
    data = model.data
    kept = list(range(len(data.names)))
    answer: Answer = Partial(model, options, frozenset(kept))
    if not too_wide(data):
        order, size = Ranker(data, model.moments).rank()
        with budget.portion(1 if screen is None else 0.9) as portion:
            answer = solve(model, order, frozenset(order[:size]), options, portion)
    if answer.rejected or screen is None:
        return Tiers(answer, answer.certified)

    if listed is not None:
        kept, screen = (listed, screen) if screen == "auto" else (list(screen), range(len(screen)))
        model = model.on(data.select(kept))
        if too_wide(model.data) and screen != "auto":
            raise ValueError(f"screen has more than {MOST_COLUMNS} columns. Pass a smaller one.")
    inner, likely = _search_screen(model, answer, screen, budget)

    def outer(subset: Subset) -> Subset:
        return frozenset(kept[j] for j in subset)

    if isinstance(answer, Partial):
        answer.witnesses.extend(map(outer, inner.witnesses))
    passed = outer(inner.pool) if inner.found else None
    return Tiers(answer, answer.certified | outer(likely), passed, inner.rejected)


def _search_screen(
    model: Model,
    whole: Answer,
    screen: Sequence[int] | Literal["auto"],
    budget: Budget,
) -> Screened:
    # Least squares is a blunt guide to a binary or count target.
    ranker = Ranker(model.data, model.moments, lenient=not model.family.additive)
    order = ranker.rank().order

    @cache
    def within(pool: Subset) -> Answer:
        if isinstance(whole, Listed) and whole.model is model:
            return whole.within(pool)
        with budget.portion(0.6 if screen == "auto" else 1) as portion:
            return solve(model, [j for j in order if j in pool], pool, whole.options, portion)

    if screen == "auto":
        return Screen(ranker, within).run()
    answer = within(frozenset(screen))
    return Screened(answer, answer.certified)
