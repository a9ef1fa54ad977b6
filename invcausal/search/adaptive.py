"""The default: the linear test, unless the noise's spread depends on the variables."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from invcausal.data.degeneracy import check_columns
from invcausal.invariance.base import Chunk
from invcausal.invariance.choice import Choice, mean_test_like
from invcausal.invariance.heteroscedasticity import spread_depends_on, within_residuals
from invcausal.invariance.linear import LinearTest
from invcausal.search.accepted import Subset
from invcausal.search.answer import Answer
from invcausal.search.budget import Budget, Options
from invcausal.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal.search.ranking import Ranker, shortlist
from invcausal.search.tiers import ScreenOption, Tiers, find_tiers, too_wide

_LOOK_WORK = 1e6
_MOST_SETS = 40
# If the sets that come closest in the mean fall below this, no spread explains the rejection.
_HOPELESS = 1e-12


def search(choice: Choice, options: Options, screen: ScreenOption) -> Tiers:
    """Search with the chosen test, and again with the mean test if the first cannot be trusted."""
    budget = options.budget()
    deadline, source = budget.deadline, choice.source
    if too_wide(source.data):
        source = source.on(source.data.select(shortlist(source.data)))
    check_columns(source.data, source.moments)
    tiers = find_tiers(choice.test, options, screen, budget)
    if choice.adaptive and _needs_mean_test(choice, tiers.answer):
        budget = replace(options.budget(), deadline=deadline)
        tiers = find_tiers(mean_test_like(choice.test), options, screen, budget)
    return tiers


def heteroscedastic(choice: Choice, subset: Subset) -> bool:
    """Whether the spread of this set's residuals depends on its variables."""
    test, source, variables = choice.test, choice.source, sorted(subset)
    if too_wide(test.data):
        test, source = (t.on(t.data.select(variables)) for t in (test, source))
        variables = list(range(len(variables)))
    residuals = within_residuals(test.data, test.moments, variables)
    return spread_depends_on(source.data, source.moments, variables, residuals)


def _needs_mean_test(choice: Choice, answer: Answer) -> bool:
    """A set with a child can look heteroscedastic under any noise that is not Gaussian, so one
    accepted set that does not is enough to keep the linear test."""
    if answer.found:
        return all(heteroscedastic(choice, s) for s in islice(_accepted(answer), _MOST_SETS))
    if too_wide(choice.test.data):
        kept = shortlist(choice.test.data)
        choice = Choice(*(t.on(t.data.select(kept)) for t in choice[:2]), adaptive=True)
    test, options = choice.test, answer.options
    assert isinstance(test, LinearTest)
    order, size = Ranker(test.data, test.moments).rank()
    pool = affordable(test, order, options, 10 * _LOOK_WORK)
    closest = best_set(test.without_spread(), pool, options)[0]
    if not any(heteroscedastic(choice, s) for s in (frozenset(order[:size]), closest)):
        return False
    mean = mean_test_like(test)
    nearby = Chunk.of([sorted(closest), *(sorted(closest ^ {j}) for j in pool)])
    best = mean.scan(nearby, options.alpha, len(pool), mean.no_levels()).best[-1]
    return len(pool) < size or bool(mean.to_pvalue(np.array(best)) > _HOPELESS)


def _accepted(answer: Answer) -> Iterator[Subset]:
    """Accepted sets, the least likely to hold a child first."""
    test, options = answer.test, answer.options
    first, *others = sorted(answer.witnesses, key=len)
    yield first
    if not too_wide(test.data):
        pool = affordable(test, Ranker(test.data, test.moments).rank().order, options, _LOOK_WORK)
        plan = plan_enumeration(test, pool, options)
        quiet = replace(options, progress=False)
        others += enumerate_sets(test, plan, quiet, Budget()).accepted.minimal(_MOST_SETS)
    yield from dict.fromkeys(other for other in others if other != first)
