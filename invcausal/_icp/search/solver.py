"""Choosing between enumeration and branch and bound."""

from collections.abc import Sequence

from invcausal._budget import Budget, Options
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Listed
from invcausal._icp.search.enumeration import enumerate_sets, plan_enumeration
from invcausal._icp.search.partial import Partial
from invcausal._models.protocol import Model

# Up to this much work, enumeration is as quick as any search, and it gives all figures exactly.
_QUICK_WORK = 6e7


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
