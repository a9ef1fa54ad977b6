"""Both tiers of an answer, within one budget."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from invcausal.data.dataset import Dataset
from invcausal.data.moments import gram_cells
from invcausal.invariance.base import Test
from invcausal.invariance.choice import Choice
from invcausal.search.accepted import Subset
from invcausal.search.answer import Answer, Listed
from invcausal.search.budget import Budget, Options
from invcausal.search.partial import Partial
from invcausal.search.ranking import MOST_SHORTLISTED, Ranker, shortlist
from invcausal.search.screen import Screen, Screened
from invcausal.search.solver import solve

ScreenOption = Sequence[int] | Literal["auto"] | None

MOST_COLUMNS = 500
_MOST_GRAM_CELLS = 20_000_000


class Tiers(NamedTuple):
    """The search over all variables, and what the screen adds."""

    answer: Answer
    likely: Subset
    screen: Subset | None  # None if there was none, or it held no accepted set


def too_wide(data: Dataset) -> bool:
    """Whether the columns are too many for a search over all of them."""
    columns = len(data.values) - 1
    return columns > MOST_COLUMNS or (
        columns > MOST_SHORTLISTED and gram_cells(data) > _MOST_GRAM_CELLS
    )


def narrowed(choice: Choice) -> tuple[Choice, list[int] | None]:
    """The same tests on a shortlist of the variables, and that list, if there are too many."""
    if not too_wide(choice.test.data):
        return choice, None
    kept = shortlist(choice.test.data)
    test = choice.test.on(choice.test.data.select(kept))
    source = (
        test if choice.source is choice.test else choice.source.on(choice.source.data.select(kept))
    )
    return Choice(test, source, choice.adaptive), kept


def find_tiers(
    test: Test, options: Options, screen: ScreenOption, budget: Budget, listed: list[int] | None
) -> Tiers:
    """Search all the variables, then those of the screen. `listed` is a shortlist, if known."""
    data = test.data
    everything = frozenset(range(len(data.names)))
    answer: Answer = Partial(test, options, everything)
    ranker = None
    if not too_wide(data):
        ranker = Ranker(data, test.moments)
        order, size = ranker.rank()
        with budget.portion(1 if screen is None else 0.9) as portion:
            answer = solve(test, order, frozenset(order[:size]), options, portion)
    if answer.rejected or screen is None:
        return Tiers(answer, answer.certified, None)

    kept = sorted(everything)
    if ranker is None or (
        screen == "auto" and 2 * len(data.values) > data.rows > 2 * len(data.sizes) + 8
    ):
        # A regression on all the columns is out of reach, or too loose to rank them by.
        kept = (listed or shortlist(data)) if screen == "auto" else list(screen)
        test = test.on(data.select(kept))
        if too_wide(test.data):
            raise ValueError(
                f"The screen has more than {MOST_COLUMNS} columns. Pass a smaller one."
            )
        ranker, screen = (
            Ranker(test.data, test.moments),
            screen if screen == "auto" else range(len(kept)),
        )
    inner, likely = _search_screen(test, ranker, answer, screen, budget)

    def outer(subset: Subset) -> Subset:
        return frozenset(kept[j] for j in subset)

    if isinstance(answer, Partial):
        answer.witnesses.extend(map(outer, inner.witnesses))
    return Tiers(
        answer, answer.certified | outer(likely), outer(inner.pool) if inner.found else None
    )


def _search_screen(
    test: Test,
    ranker: Ranker,
    whole: Answer,
    screen: Sequence[int] | Literal["auto"],
    budget: Budget,
) -> Screened:
    order = ranker.rank().order

    @cache
    def search(pool: Subset) -> Answer:
        if isinstance(whole, Listed) and whole.test is test:
            return whole.within(pool)
        with budget.portion(0.6 if screen == "auto" else 1) as portion:
            return solve(test, [j for j in order if j in pool], pool, whole.options, portion)

    if screen == "auto":
        return Screen(ranker, search).run()
    answer = search(frozenset(screen))
    return Screened(answer, answer.certified)
