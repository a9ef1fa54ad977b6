"""The set to predict from when none is invariant."""

from invcausal._budget import Options
from invcausal._data.subsets import Subset
from invcausal._icp.search.ranking import Ranker
from invcausal._models.protocol import Model
from invcausal._shifts.target import explain_target
from invcausal.estimators._solvers.left_out import Errors

# Environments are few, so the best of several sets on them is partly lucky. Dropping variables must
# cut the error in the worst one by this share.
_LEAST_GAIN = 0.25
_MOST_LOSS = 0.05


def fallback(model: Model, options: Options, quick: Errors, own: Errors) -> Subset:
    """The full set, unless another does clearly better in the worst environment left out.

    The others are the shift model's parents of y, alone and with whichever other variables help.
    `quick` gives the errors of least squares, which propose sets. `own` gives those of the model
    that will be fitted, which decide.
    """
    full = _full_set(model, options)
    shifts = explain_target(model.data, model.moments, options, options.budget())
    parents = frozenset(j for j in full if shifts.probabilities[j] > 0.5)
    candidates = [full, _pruned(full, shifts.considered - parents, quick), parents]

    def cost(subset: Subset) -> float:
        return own(subset).max() * (1 - _LEAST_GAIN if subset == full else 1)

    return min(dict.fromkeys(candidates), key=cost)


def always_loses(model: Model, options: Options, subset: Subset, errors: Errors) -> bool:
    """Whether the full set is clearly better, and better in every environment left out."""
    if subset == (full := _full_set(model, options)):
        return False
    own, others = errors(subset), errors(full)
    return bool((own > others).all() and own.mean() > (1 + _MOST_LOSS) * others.mean())


def _full_set(model: Model, options: Options) -> Subset:
    """All the variables, or as many of the most important as `max_size` allows."""
    count = len(model.data.names)
    if (largest := options.largest(count)) >= count:
        return frozenset(range(count))
    return frozenset(Ranker(model.data, model.moments).rank().order[:largest])


def _pruned(subset: Subset, doubtful: Subset, errors: Errors) -> Subset:
    """Drop doubtful variables one at a time, for as long as that lowers the error."""
    error = errors(subset).mean()
    while smaller := [subset - {j} for j in sorted(subset & doubtful)]:
        means = [errors(own).mean() for own in smaller]
        if min(means) >= error * (1 - 1e-9):
            break
        error, subset = min(means), smaller[means.index(min(means))]
    return subset
