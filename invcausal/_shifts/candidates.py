"""The few variables among which each one's parents are sought. All is by (cause, effect)."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import ancestry
from invcausal._shifts.tasks import highest

MOST_CANDIDATES = 10
_MOST_PLACES = 12
_SPARE_PLACES = 3  # beyond a variable's parents so far
_NEIGHBOUR = 3.0  # the z of a partial correlation that makes a first candidate
_WEAK = 0.1  # two links whose relative strengths multiply to less make no candidate
_CROWDED_SHARE = 0.05


class Candidates(NamedTuple):
    """What a round searches among."""

    free: Bools  # every subset of these is scored
    given: Bools  # in every subset: the required parents, and those for which there is no place


def first_candidates(affinity: Floats, knowledge: Knowledge, places: int) -> Candidates:
    """From the partial correlations."""
    merit = np.where(affinity > _NEIGHBOUR, affinity, 0.0)
    return _choose(merit, knowledge.allowed, knowledge.required, places)


def next_candidates(edges: Floats, new: Bools, knowledge: Knowledge, places: int) -> Candidates:
    """From the probabilities of a round, and the `new` parents that look promising.

    Parents come first. A child could turn out to be a parent, but hardly if dependence alone shows
    the direction. A variable with more parents than places is given those of surest direction.
    """
    parents = (edges > 0.5) & knowledge.allowed & ~knowledge.required
    sureness, counts = strangers(edges > 0.5), parents.sum(axis=0)
    given = highest(parents * (sureness + edges.round(2)), counts + _SPARE_PLACES - _MOST_PLACES)
    if given.any():
        given &= ~ancestry(given | knowledge.required).T  # no cycles
    merit = np.where(edges + edges.T > 0.01, 2 * edges + edges.T / (1 + sureness.T / 2), 0)
    return _choose(
        merit + 0.6 * (new | new.T) + 0.6 * new,
        knowledge.allowed,
        given | knowledge.required,
        (counts + _SPARE_PLACES).clip(places, _MOST_PLACES),
    )


def strangers(edges: Bools) -> Floats:
    """For an edge, how many other parents of its effect are no neighbours of its cause.

    With one or more, dependence alone shows its direction.
    """
    apart = ~(edges | edges.T | np.eye(len(edges), dtype=bool))
    return (apart.astype(np.float32) @ edges.astype(np.float32)).astype(float)


def crowded(edges: Bools) -> bool:
    """Whether one variable's parents, or many variables' neighbours, nearly fill their places."""
    parents, neighbours = edges.sum(axis=0), (edges | edges.T).sum(axis=0)
    full = MOST_CANDIDATES - 1
    return bool(parents.max() >= full or np.mean(neighbours >= full) >= _CROWDED_SHARE)


def too_dense(edges: Bools) -> bool:
    """Whether most pairs are neighbours, and too many for each to be the other's candidate.

    Effects then cancel so often that a wrong order can look sparser than the right one.
    """
    others = len(edges) - 1
    return bool(others > _MOST_PLACES and 2 * edges.sum() / len(edges) > others / 2)


def _choose(merit: Floats, allowed: Bools, given: Bools, places: int | Ints) -> Candidates:
    """The variables of highest merit. Places that are left go to the neighbours of those: an edge
    can hide behind a common child whose effect cancels it."""
    strength = (merit / (merit.max(axis=0) + 1e-300)).astype(np.float32)
    further = (strength @ strength).round(4)
    merit = np.where(merit > 0, 1e3 + merit.round(6), further * (further > _WEAK))
    return Candidates(highest(merit * (allowed & ~given & ~given.T), places), given)
