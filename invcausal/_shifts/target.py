"""The shift model's view of one target, from the variables near it."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from invcausal._budget import Budget, Options
from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import inverse_gram, partial_correlations
from invcausal._data.moments import WITHIN, Moments
from invcausal._data.outcome import Outcome, null_residuals
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._shifts.bulk import Bulk, find_bulk
from invcausal._shifts.fit import Shifts, fit_shifts
from invcausal._shifts.knowledge import no_knowledge

MOST_VARIABLES = 24
_MOST_ENVIRONMENTS = 1000
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples spread evenly over the unit interval
_UNLIKELY = 0.25  # above this probability, the model does not speak against a certified parent
_NEAR = 0.1  # of `Shifts.parents_moved`: a third of a standard deviation


class Doubt(NamedTuple):
    """Why a variable may be no parent."""

    clause: str
    brief: str  # for a table


_CONFOUNDED_TARGET = Doubt(
    "the target has a hidden cause, which may explain this link too",
    "the target has a hidden cause",
)
_EFFECT = Doubt("it may well be an effect of the target", "may be an effect")
_CONFOUNDED = Doubt("a hidden common cause explains its link better", "may share a hidden cause")
_NEEDLESS = Doubt(
    "it is not needed once environments may change the target's mechanism", "not needed"
)


class TargetShifts(NamedTuple):
    """What the model says of the target's mechanism."""

    considered: Subset  # the variables that could be parents
    probabilities: Floats  # by variable
    claimed: Subset  # those above 1 - alpha
    doubts: dict[int, Doubt]  # for each variable that the model speaks against
    shifted: list[int]  # the environments that seem to act on the target
    undisturbed: list[int]  # those that leave its parents about where they are
    set_aside: Ints  # the rest is as in `Bulk`
    transformed: dict[Hashable, str]
    notes: list[str]

    def without_claims(self, but: Subset = frozenset()) -> "TargetShifts":
        """What other evidence rules out is left as a lead, as in `fit_shifts`."""
        limits = np.where(mask_of(but, len(self.probabilities)), 1, 0.5)
        return self._replace(claimed=frozenset(), probabilities=self.probabilities.clip(max=limits))

    def renumbered(self, kept: list[int], variables: int) -> "TargetShifts":
        """The same for a problem of so many variables, of which these were `kept`."""
        probabilities = np.zeros(variables)
        probabilities[kept] = self.probabilities
        considered, claimed = (
            frozenset(kept[j] for j in subset) for subset in (self.considered, self.claimed)
        )
        doubts = {kept[j]: reason for j, reason in self.doubts.items()}
        return self._replace(
            considered=considered, probabilities=probabilities, claimed=claimed, doubts=doubts
        )


def explain_target(
    data: Problem,
    moments: Moments,
    options: Options,
    budget: Budget,
    *,
    keep: Collection[int] = (),
    candidates: Collection[int] | None = None,
    among: int = 0,
    nothing_hidden: bool = False,
) -> TargetShifts:
    """Fit the target with its nearest variables, and with those to `keep` in any case.

    `moments` tell which are near. Only `candidates` may be its parents. `among` and
    `nothing_hidden` are as for `fit_shifts`.
    """
    variables = len(data.names)
    kept = list(range(variables))
    if variables > MOST_VARIABLES:
        kept = sorted({*keep, *np.argsort(-_nearness(data, moments))[:MOST_VARIABLES].tolist()})
        data = data.select(kept)
    sample = _sample_environments(moments)
    notes = [
        f"The shift model saw {len(sample):,} of the environments: those that plainly stand "
        "out, and the largest of the rest."
    ] * (len(sample) < len(data.sizes))
    data = data.keep_environments(sample.tolist())
    if len(classes := data.values[data.starts[-1] :]) > 1:
        data = replace(data, values=np.vstack([data.values, 1 - classes.sum(axis=0)]))
    bulk = find_bulk(data)
    if data.outcome.survival is not None:
        bulk = with_completed_times(bulk)
    knowledge = no_knowledge(len(kept) + 1, len(data.sizes))
    if candidates is not None:
        knowledge.allowed[:-1, -1] = mask_of(frozenset(candidates), variables)[kept]
    unlimited, among = replace(options, max_size=None), max(among, variables) + 1
    fitted = fit_shifts(bulk, knowledge, unlimited, budget, among, nothing_hidden)

    claimed = members(fitted.claimed[:-1, -1])
    found = TargetShifts(
        considered=members(knowledge.allowed[:-1, -1]),
        probabilities=fitted.probabilities[:-1, -1],
        claimed=claimed,
        doubts={j: why for j in range(len(kept)) if (why := _doubt(fitted, j))},
        shifted=sample[fitted.shifted[-1]].tolist(),
        undisturbed=sample[fitted.model.parents_moved[-1] < _NEAR].tolist(),
        set_aside=bulk.set_aside,
        transformed=bulk.transformed(),
        notes=notes + fitted.notes,
    )
    if len(claimed) > options.largest(variables):
        found = found.without_claims()
    return found.renumbered(kept, variables)


def _sample_environments(moments: Moments) -> Ints:
    """All, or else the largest and those whose means lie beyond what chance gives any of them."""
    everything = np.arange(len(moments.rows))
    if len(everything) <= _MOST_ENVIRONMENTS:
        return everything
    variances = moments.grams[WITHIN].diagonal() / max(moments.freedom[WITHIN], 1) + 1e-100
    squares = moments.rows * (moments.means**2 / variances).max(axis=1)
    outlying = np.argsort(-squares)[: _MOST_ENVIRONMENTS // 4]
    outlying = outlying[squares[outlying] > 2 * np.log(100 * moments.means.size)]
    largest = np.lexsort([everything * _GOLDEN % 1, -moments.rows])[: _MOST_ENVIRONMENTS // 4]
    return np.union1d(outlying, largest)


def _doubt(fitted: Shifts, j: int) -> Doubt | None:
    """Why variable j may be no parent; None unless the model speaks against it."""
    model = fitted.model
    if model.too_dense[[j, -1]].any() or fitted.claimed[j, -1]:
        return None
    # With a hidden cause of the target, ICP has no guarantee, and so no benefit of the doubt.
    # A parent that loses to its rival shows one, unless the target's mechanism mostly misfits.
    lost = (model.posterior[:, -1] > 0.5) & (model.odds[:, -1] < 0)
    if lost.any() and model.changed[-1].mean() < 0.5:
        return _CONFOUNDED_TARGET
    if fitted.probabilities[j, -1] > _UNLIKELY:
        return None
    if model.posterior[-1, j] > 0.5:
        return _EFFECT
    if model.posterior[j, -1] + model.posterior[-1, j] > 0.5:
        return _CONFOUNDED
    return _NEEDLESS


def _nearness(data: Problem, moments: Moments) -> Floats:
    """The strongest path of up to two partial correlations from each variable to the target."""
    correlation, factor = moments.correlation(WITHIN)
    partial = partial_correlations(correlation, data.rows)
    # A link counts as far as it stands out from chance.
    links = partial**2 / (partial**2 + 25 / data.rows) - np.eye(len(factor))
    direct = links[data.starts[-1] :].max(axis=0)
    nearness = np.maximum(direct, 0.9 * (links * direct).max(axis=1))
    # A column that varies only between environments has no links, and may yet be a parent.
    nearness[(factor == 0) & moments.means.any(axis=0)] = 0.5
    return np.maximum.reduceat(nearness[: data.starts[-1]], data.starts[:-1])


# --------------------------------------------------------------------------------------------------
# A survival outcome as one column that the shift model can fit.
#
# Under proportional hazards a rising function of the time is linear in its causes, plus noise. A
# censored time is only a lower bound on it. Left as it is, it would make shorter follow-up look
# like a change of mechanism, and a marker of the true time look like a cause. So it is drawn from
# its law given the bound and the rest of its row, as in Tobit regression.
# --------------------------------------------------------------------------------------------------

_STEPS = 50


def with_completed_times(bulk: Bulk) -> Bulk:
    """The outcome becomes the normal score of the time, and the rows count by their information."""
    data = bulk.data
    times, events = data.outcome.times_and_events(bulk.untransformed.y)
    hazards = events - null_residuals(times, events, data.weights)
    bounds, censored = -ndtri(np.exp(-hazards - 0.5 / data.rows)), events == 0

    # Expectation and maximisation, with a level for each environment.
    columns = data.centred(data.values[: data.starts[-1]])
    columns /= np.abs(columns).max(axis=1, keepdims=True) + 1e-300
    projection, expected, unknown = inverse_gram(columns @ columns.T) @ columns, bounds, 0 * bounds
    for _ in range(_STEPS):
        fitted = expected - data.centred(expected) + projection @ expected @ columns
        deviation = np.sqrt(np.mean((expected - fitted) ** 2 + unknown)) + 1e-9
        cuts = (bounds - fitted) / deviation
        mills = np.exp(-(cuts**2) / 2 - log_ndtr(-cuts)) / np.sqrt(2 * np.pi)
        expected = np.where(censored, fitted + deviation * mills, bounds)
        unknown = censored * deviation**2 * (1 - mills * (mills - cuts)).clip(0, 1)

    # Evenly spread shares stand in for random ones, so that the rows' order does not matter.
    ranks = np.lexsort([cuts.round(9), censored, data.codes]).argsort()
    draws = fitted - deviation * ndtri_exp(log_ndtr(-cuts) + np.log((ranks + 0.5) * _GOLDEN % 1))
    lost = np.add.reduceat(unknown, data.edges[:-1]) / deviation**2 / data.sizes
    completed = np.where(censored, draws, bounds)
    return bulk._replace(
        data=_with_outcome(data, completed),
        untransformed=_with_outcome(bulk.untransformed, completed),
        scales=np.append(bulk.scales[:-1], 0),
        information=(1 - lost) * (1 if bulk.information is None else bulk.information),
    )


def _with_outcome(data: Problem, y: Floats) -> Problem:
    return replace(data, outcome=Outcome(data.target, ()), values=np.vstack([data.values[:-1], y]))
