"""Limits on how many members of certain groups a set may hold."""

from typing import NamedTuple

from invcausal._data.arrays import Bools, Ints
from invcausal._linalg.jit import routine


class Quotas(NamedTuple):
    """A set may hold at most `limits[g]` of the variables in `groups[g]`."""

    groups: Bools
    limits: Ints


@routine
def mark_blocked(quotas: Quotas, member: Bools, blocked: Bools) -> None:
    """Mark the variables of the groups that have no room left."""
    for j in range(len(blocked)):
        blocked[j] = False
    for g in range(len(quotas.limits)):
        group, held = quotas.groups[g], 0
        for j in range(len(member)):
            held += group[j] & member[j]
        if held >= quotas.limits[g]:
            for j in range(len(blocked)):
                blocked[j] |= group[j]
