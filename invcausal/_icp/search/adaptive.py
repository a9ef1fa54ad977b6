"""The default: the linear test, unless the noise's spread depends on the variables."""

from dataclasses import replace

from invcausal._budget import Budget, Options
from invcausal._data.degeneracy import check_columns
from invcausal._data.moments import WITHIN
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.enumeration import affordable, best_set, enumerate_sets, plan_enumeration
from invcausal._icp.search.ranking import Ranker
from invcausal._icp.search.tiers import ScreenOption, Tiers, find_tiers, narrowed, too_wide
from invcausal._models.choice import Choice, mean_test_like
from invcausal._models.linear.heteroscedasticity import Dependence, dependence
from invcausal._models.linear.model import LinearModel
from invcausal._models.linear.statistics import INTERCEPTS, SLOPES
from invcausal._models.protocol import Chunk

_LOOK_WORK = 1e7
_MOST_SETS = 10
_ENOUGH_ROWS = 50_000
# If the sets that come closest in the mean fall below this, no spread explains the rejection.
_HOPELESS = 1e-12


def search(choice: Choice, options: Options, screen: ScreenOption) -> Tiers:
    """Search with the chosen test, and again with the mean test if the first cannot be trusted."""
    budget = options.budget()
    deadline, (narrow, listed) = budget.deadline, narrowed(choice)
    if not too_wide(choice.source.data):
        check_columns(choice.source.data, choice.source.moments)
    if listed is not None:
        # Among so many columns, only the shortlist can show that a few determine the target.
        check_columns(narrow.source.data, narrow.source.moments)
    tiers = find_tiers(choice.model, options, screen, budget, listed)
    if choice.adaptive and _needs_mean_test(narrow, tiers.answer):
        budget = replace(options.budget(), deadline=deadline)
        tiers = find_tiers(mean_test_like(choice.model), options, screen, budget, listed)
    return tiers


def thinned(choice: Choice) -> Choice:
    """Enough rows to see any dependence that counts."""
    return choice.on(lambda data: data.thinned(_ENOUGH_ROWS))


def residual_dependence(choice: Choice, subset: Subset) -> Dependence:
    """How this set's residuals go with its variables."""
    model, source, variables = choice.model, choice.source, sorted(subset)
    residuals = model.moments.residuals(model.data, variables, WITHIN)
    return dependence(source.data, source.moments, variables, residuals)


def _needs_mean_test(choice: Choice, answer: Answer) -> bool:
    """Whether the linear test may have rejected the true set for its heteroscedastic noise.

    That the Markov blanket is heteroscedastic is no proof: so is a set with a child, under any
    noise that is not Gaussian. Minimal invariant sets seldom hold children, so they decide.
    """
    model, options = choice.model, replace(answer.options, progress=False)
    choice = thinned(choice)
    assert isinstance(choice.model, LinearModel)
    order, size = Ranker(model.data, model.moments).rank()
    pool = affordable(model, order[: size + 2], options, _LOOK_WORK)
    closest = best_set(choice.model.only(INTERCEPTS, SLOPES), pool, options)[0]
    if not any(residual_dependence(choice, s).spread for s in {closest, frozenset(order[:size])}):
        return False
    mean = mean_test_like(model)
    if not answer.found:
        nearby = Chunk.of([sorted(closest), *(sorted(closest ^ {j}) for j in pool)])
        best = mean.scan(nearby, options.alpha, len(pool), mean.no_records()).best
        return len(pool) < size or bool(mean.to_pvalue(best)[-1] > _HOPELESS)
    plan = plan_enumeration(mean, affordable(mean, order[:size], options, _LOOK_WORK), options)
    minimal = enumerate_sets(mean, plan, options, Budget()).accepted.minimal(_MOST_SETS)
    wronged = [s for s in minimal if model.pvalue(sorted(s)) <= options.alpha]
    return any(
        residual_dependence(choice, s) == Dependence(spread=True, mean=False) for s in wronged
    )
