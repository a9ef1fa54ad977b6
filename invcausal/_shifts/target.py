"""The shift model's view of one target, from the variables near it."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget, Options
from invcausal._data.arrays import Floats
from invcausal._data.moments import WITHIN, Moments, compute_moments, select_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._shifts.fit import Shifts, fit_shifts
from invcausal._shifts.knowledge import no_knowledge
from invcausal._shifts.rivals import HIDDEN_ODDS
from invcausal._shifts.score import SPARED

MOST_VARIABLES = 24
_LIKELY = 2 / 3  # between this and its complement the model has no opinion
_NEAR = 0.1  # of `Shifts.parents_moved`: a third of a standard deviation


class TargetShifts(NamedTuple):
    """What the model says of the target's mechanism."""

    considered: Subset  # the variables that could be parents
    probabilities: Floats  # by variable
    supported: Subset  # as in Shifts
    doubts: dict[int, str]  # for each variable that may well be no parent, the reason
    shifted: list[int]  # the environments that seem to act on the target
    undisturbed: list[int]  # those that leave its parents about where they are

    def renumbered(self, kept: list[int], variables: int) -> "TargetShifts":
        """The same for a problem of so many variables, of which these were `kept`."""
        probabilities = np.zeros(variables)
        probabilities[kept] = self.probabilities
        considered, supported = (
            frozenset(kept[j] for j in own) for own in (self.considered, self.supported)
        )
        doubts = {kept[j]: reason for j, reason in self.doubts.items()}
        return self._replace(
            considered=considered, probabilities=probabilities, supported=supported, doubts=doubts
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
) -> TargetShifts:
    """Fit the target with its nearest variables, and with those to `keep` in any case.

    Only `candidates` may be its parents. `among` is as for `fit_shifts`.
    """
    variables, environments = len(data.names), len(data.sizes)
    kept = list(range(variables))
    if variables > MOST_VARIABLES:
        kept = sorted({*keep, *np.argsort(-_nearness(data, moments))[:MOST_VARIABLES].tolist()})
        columns = [*data.columns(kept), *range(data.starts[-1], len(data.values))]
        moments = select_moments(moments, columns, range(environments))
        data = data.select(kept)
    full = data.with_all_levels()
    if len(classes := data.values[data.starts[-1] :]) > 1:
        full = replace(full, values=np.vstack([full.values, 1 - classes.sum(axis=0)]))
    if full is not data:
        moments = compute_moments(full)
    knowledge = no_knowledge(len(kept) + 1, environments)
    knowledge.roles[-1] = SPARED
    if candidates is not None:
        knowledge.allowed[:-1, -1] = mask_of(frozenset(candidates), variables)[kept]
    fitted = fit_shifts(
        full, moments, knowledge, replace(options, max_size=None), budget, max(among, variables) + 1
    )
    if fitted.confounded[-1]:
        # Once one hidden cause of the target has shown, another parent may share it as well as not.
        sure = fitted.direct
        fitted = fitted._replace(direct=sure * HIDDEN_ODDS / (sure * HIDDEN_ODDS + 1 - sure))
    supported = members(fitted.supported(options.alpha)[:-1, -1])
    found = TargetShifts(
        considered=members(knowledge.allowed[:-1, -1]),
        probabilities=fitted.probabilities[:-1, -1],
        supported=supported if len(supported) <= options.largest(variables) else frozenset(),
        doubts={j: why for j in range(len(kept)) if (why := _doubt(fitted, j))},
        shifted=np.flatnonzero(fitted.changed[-1] > 1 - options.alpha).tolist(),
        undisturbed=np.flatnonzero(fitted.parents_moved[-1] < _NEAR).tolist(),
    )
    return found.renumbered(kept, variables)


def _doubt(fitted: Shifts, j: int) -> str:
    """Why variable j may be no parent; empty unless the model speaks against it."""
    if fitted.tangled[[j, -1]].any():
        return ""  # the model has no opinion
    if fitted.with_all[j, -1] >= 1 - _LIKELY:
        tied = fitted.direct[j, -1] <= _LIKELY and fitted.confounded[-1]
        return "the target has a hidden cause, which may explain this link too" if tied else ""
    if fitted.with_all[-1, j] > 1 - _LIKELY:
        return "it may well be an effect of the target"
    if fitted.dependent[j, -1] > _LIKELY:
        return "a hidden common cause explains its link better"
    return "it is not needed once environments may change the target's mechanism"


def _nearness(data: Problem, moments: Moments) -> Floats:
    """The strongest path of up to two partial correlations from each variable to the target."""
    correlation, factor = moments.correlation(WITHIN)
    precision = np.linalg.inv(
        correlation + (1e-6 + (len(factor) / data.rows) ** 2) * np.eye(len(factor))
    )
    spread = np.sqrt(np.diag(precision))
    partial = np.abs(precision) / spread / spread[:, None]
    # A link counts as far as it stands out from chance.
    links = partial**2 / (partial**2 + 25 / data.rows) - np.eye(len(factor))
    own = links[data.starts[-1] :].max(axis=0)
    nearness = np.maximum(own, 0.9 * (links * own).max(axis=1))
    # A column that varies only between environments has no links, and may yet be a parent.
    nearness[(factor == 0) & moments.means.any(axis=0)] = 0.5
    return np.maximum.reduceat(nearness[: data.starts[-1]], data.starts[:-1])
