"""Choosing between enumeration and branch and bound."""

from collections.abc import Sequence

from invcausal.invariance.base import Test
from invcausal.invariance.linear import LinearTest
from invcausal.search.accepted import Subset
from invcausal.search.answer import Answer, Listed
from invcausal.search.budget import Budget, Options
from invcausal.search.enumeration import enumerate_sets, plan_enumeration
from invcausal.search.partial import Partial

# Up to this much work, enumeration is as quick as any search, and it gives all figures exactly.
_QUICK_WORK = 2e7


def solve(
    test: Test, order: Sequence[int], blanket: Subset, options: Options, budget: Budget
) -> Answer:
    """Search the subsets of the variables in `order`, which lists the most important first."""
    plan, pool = plan_enumeration(test, order, options), frozenset(order)
    in_reach, answer = plan.fits(budget), Partial(test, options, pool)
    if isinstance(test, LinearTest) and not (
        in_reach and plan.work <= _QUICK_WORK + 5 * test.pass_work
    ):
        from invcausal.search.bounded import Bounded

        # Bounds nearly always win. Where enumeration is in reach, it remains as the way out.
        with budget.portion(0.3, plan.work) if in_reach else budget.portion(1) as portion:
            answer = Bounded(test, options, plan, blanket, portion)
    if answer.exact or not in_reach:
        return answer
    enumeration = enumerate_sets(test, plan, options, budget)
    if enumeration.complete:
        return Listed(test, options, pool, enumeration)
    answer.witnesses.extend(enumeration.accepted.witnesses())
    return answer
