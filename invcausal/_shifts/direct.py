"""From the likely parents to those that are more than a hidden common cause."""

import math
from functools import partial

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import Mechanisms, by_variable, describe_mechanisms, list_parents
from invcausal._shifts.rivals import HIDDEN_ODDS, Pools, Scratch, weigh_rivals, with_noises
from invcausal._shifts.score import Evidence, new_work
from invcausal._shifts.search import Searched
from invcausal._shifts.tasks import Workers, highest, room_for, set_work

_MOST_PASSES = 10
_MOST_STAND_INS = 5
_SURE = 0.95


def choose_direct_causes(
    searched: Searched, knowledge: Knowledge, marginal: Floats, wanted: Bools, workers: Workers
) -> tuple[Floats, Bools, Mechanisms]:
    """The log odds of each edge into a `wanted` variable against its rival.

    Also returns which variables have a hidden cause, and the mechanisms.

    A parent that goes changes its child's noise, so this is done again until none does. `marginal`
    has the chance that each variable's own law differs in each environment.
    """
    evidence, found, likely = searched.evidence, searched.mechanisms, searched.probabilities > 0.5
    direct, allowed, required = likely, knowledge.allowed.copy(), knowledge.required
    for _ in range(_MOST_PASSES):
        # A parent's noise depends on its own parents, so their rivals are weighed too.
        variables = np.flatnonzero(wanted | (likely | direct)[:, wanted].any(axis=1))
        variables = variables[~searched.tangled[variables]]
        paths = direct.astype(np.float32) @ likely.astype(np.float32)
        stand_ins = highest(paths * (allowed & ~likely), _MOST_STAND_INS)
        pools = Pools._make(
            own.T.copy() for own in (required, likely & allowed & ~required, likely, stand_ins)
        )
        sizes = 2 * likely.sum(axis=0) + 2 * stand_ins.sum(axis=0)
        sets = (sizes**2 + 1)[variables]
        task = partial(
            _weigh, with_noises(evidence, found), pools, int(sizes[variables].max(initial=0))
        )
        odds, hidden = np.where(direct, np.inf, -np.inf), np.zeros_like(likely)
        outcomes = workers.share(
            task, variables, sets * set_work(evidence, 0.6 * sizes)[variables], sets
        )
        odds[:, variables], hidden[:, variables] = (
            np.vstack(own).T for own in zip(*outcomes, strict=True)
        )

        # Where the cause moved and the effect stayed put, the edge needs a change to undo it. That
        # is past belief if the two share noise, or if it is exact though larger than the effect's
        # standard deviation.
        undone = (marginal < 0.5) & (by_variable(evidence, found.changed) > _SURE)
        large = by_variable(evidence, found.misses**2 - evidence.within[:, None]) > 0
        moved = marginal > _SURE
        refuted = direct & (hidden & (moved @ undone.T) | moved @ (undone & large).T)
        allowed &= ~refuted
        odds[direct & searched.tangled] = -math.log(HIDDEN_ODDS)  # as before the data
        odds[refuted], odds[required] = -np.inf, np.inf
        if np.array_equal(odds > 0, direct) or workers.budget.spent:
            break
        direct = odds > 0
        found = describe_mechanisms(evidence, list_parents(direct))
    return odds, np.asarray(hidden.any(axis=0)), found


def _weigh(evidence: Evidence, pools: Pools, most: int, variables: Ints) -> tuple[Floats, Bools]:
    size = len(pools.parents)
    odds, hidden = np.empty((len(variables), size)), np.empty((len(variables), size), bool)
    room = Scratch(np.empty(most, np.int64), np.empty((2, most)), np.empty((2, 2 * size), bool))
    weigh_rivals(
        evidence,
        new_work(evidence, room_for(evidence, most)),
        pools,
        variables,
        room,
        odds,
        hidden,
    )
    return odds, hidden
