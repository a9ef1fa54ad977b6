"""The terms in which a search and a model's bounds talk about many sets at once.

A cell is an interval of sets, written as a state for each variable: in, out or free.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import Subset
from invcausal._linalg.jit import routine

OUT, FREE, IN = -1, 0, 1


class Quotas(NamedTuple):
    """A set may hold at most `limits[g]` of the variables in `groups[g]`."""

    groups: Bools
    limits: Ints


class Question(NamedTuple):
    """Is there a set in this cell, within the quotas, whose p-value is above alpha?"""

    cell: Ints
    quotas: Quotas
    alpha: float


class Finding(NamedTuple):
    """What a task brings back."""

    witness: Subset | None
    open_cells: list[Ints]
    work: float
    nodes: int


class Bounds(Protocol):
    """What a model offers in order to be searched without testing every set."""

    step_work: float  # a task may take this long, however little it is given
    node_work: float
    tightening_work: float

    def prove(self, question: Question, cells: list[Ints], work: float, nodes: float) -> Finding:
        """Rule these cells out, last first, until a witness turns up or the work or nodes end."""

    def wander(
        self, question: Question, origins: Sequence[Bools], unwanted: Bools, seed: int, work: float
    ) -> Finding:
        """Look for a witness near these sets, with as few `unwanted` variables as may be."""

    def tighten(self) -> None:
        """Spend `tightening_work`, once, on making all later bounds tighter."""

    def intervals(self, question: Question, work: float) -> Floats:
        """For each effect, the ends of an interval that allows for every set in question."""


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
