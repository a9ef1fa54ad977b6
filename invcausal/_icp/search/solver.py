"""Choosing between enumeration and branch and bound."""

from collections.abc import Sequence

from invcausal._budget import SECOND, Budget, Options
from invcausal._data.degeneracy import check_columns
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Listed, Partial
from invcausal._icp.search.enumeration import affordable, enumerate_sets, plan_enumeration
from invcausal._icp.search.ranking import Ranker, narrowed, too_wide
from invcausal._models.choice import Choice
from invcausal._models.protocol import Model

# Up to this much work, enumeration is as quick as any search, and it gives all figures exactly.
_QUICK_WORK = 0.06 * SECOND
_WITNESS_WORK = SECOND


def check_and_narrow(choice: Choice) -> tuple[Choice, list[int]]:
    """Check the columns, and return the models on a shortlist of the variables, with that list.

    Unless there are very many, it holds them all.
    """
    narrow, listed = narrowed(choice)
    if not too_wide(choice.source.data):
        check_columns(choice.source.data, choice.source.moments)
    if listed is None:
        return narrow, list(range(len(choice.model.data.names)))
    # Among so many columns, only the shortlist can show that a few determine the target.
    check_columns(narrow.source.data, narrow.source.moments)
    return narrow, listed


def search_all(
    choice: Choice, narrow: Choice, kept: list[int], options: Options, budget: Budget
) -> Answer:
    """Search all the variables. `narrow` and `kept` come from `check_and_narrow`."""
    model, data = choice.model, choice.model.data
    answer: Answer = Partial(model, options, frozenset(range(len(data.names))))
    if not too_wide(data):
        order, size = Ranker(data, model.moments).rank()
        answer = solve(model, order, frozenset(order[:size]), options, budget)
    if isinstance(answer, Partial) and not (answer.found or answer.rejected or budget.spent):
        # An accepted set among the most important variables rules all the others out.
        order = Ranker(narrow.model.data, narrow.model.moments).rank().order
        pool = affordable(narrow.model, order, options, min(_WITNESS_WORK, budget.work))
        inner = solve(narrow.model, pool, frozenset(pool), options, budget)
        answer.witnesses.extend(frozenset(kept[j] for j in witness) for witness in inner.witnesses)
    return answer


def solve(
    model: Model, order: Sequence[int], blanket: Subset, options: Options, budget: Budget
) -> Answer:
    """Search the subsets of the variables in `order`, which lists the most important first."""
    plan, pool = plan_enumeration(model, order, options), frozenset(order)
    in_reach, answer = plan.fits(budget), Partial(model, options, pool)
    if not (in_reach and plan.work <= _QUICK_WORK) and model.bounds() is not None:
        from invcausal._icp.search.bounded import Bounded

        # Bounds nearly always win. Where enumeration is in reach, it remains as the way out.
        with budget.portion(0.3, plan.work) if in_reach else budget.portion(1) as portion:
            answer = Bounded(model, options, plan, blanket, portion)
    if answer.exact or not in_reach:
        return answer
    enumeration = enumerate_sets(model, plan, options, budget)
    if enumeration.complete:
        return Listed(model, options, pool, enumeration)
    answer.witnesses.extend(enumeration.accepted.witnesses())
    return answer
