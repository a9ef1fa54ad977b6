"""Whether an answer hangs on how the order of the rows was read.

Rows that look alike were either taken as dependent, or as only sorted. The data cannot prove
either, so the sets that decide the answer are tested again in the other way.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.messages import count
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer, Listed
from invcausal._icp.search.ranking import too_wide
from invcausal._models.protocol import Model

AMBIGUOUS = "Row order is ambiguous."
ORDER_CAVEAT = "row order is ambiguous"


def explain_ambiguity(data: Problem, otherwise: str) -> str:
    """How the rows were read, and what would follow `otherwise`."""
    if data.detected:
        return (
            "Neighbouring rows are alike, and were taken as dependent. If they are only sorted, "
            f"pass cluster=False: {otherwise}."
        )
    return (
        "Neighbouring rows are alike, and were taken as only sorted. If they are dependent, pass "
        f"cluster or time: {otherwise}."
    )


def doubt_of_claims(data: Problem, claimed: Bools, claim: Callable[[Problem], Bools]) -> list[str]:
    """A sentence if `claim` gives other edges under the other reading, where that could mislead.

    Edges that stand though the rows count as dependent are safe, so those are not tried again.
    """
    other = data.other_reading()
    if other is None or (data.detected and claimed.any()):
        return []
    if np.array_equal(instead := claim(other), claimed):
        return []
    otherwise = f"that gives {count(int(instead.sum()), 'edge')}, not {int(claimed.sum())}"
    return [f"{AMBIGUOUS} {explain_ambiguity(data, otherwise)}"]


def with_other_reading(model: Model) -> Model | None:
    """The same test with the order read in the other way; None if nothing was read from it."""
    other = model.given.other_reading() if model.handles_sampling else None
    return None if other is None else model.on(other)


def differs_plainly(answer: Answer) -> bool:
    """Whether dependent rows are all that keeps the test from rejecting the empty set."""
    model = answer.model
    if model.given.dependence is None:
        return False
    plain = model.on(replace(model.given.select([]), dependence=None))
    return plain.pvalue([]) <= answer.options.alpha


def hangs_on_order(answer: Answer) -> bool:
    """Whether the other reading gives other parents, or judges the model or the empty set anew."""
    model = answer.model
    if not model.handles_sampling or model.given.other_reading() is None:
        return False
    sets = {frozenset[int](), *answer.witnesses}
    if isinstance(answer, Listed) and answer.closest is not None:
        sets.add(answer.closest)
    elif not answer.found and not too_wide(model.data) and answer.options.max_size is None:
        sets.add(answer.pool)
    sets |= {answer.certified, *(subset - {j} for subset in sets for j in answer.certified)}
    used = sorted(frozenset[int]().union(*sets))
    model = model.on(model.given.select(used))

    def verdict(test: Model | None) -> tuple[bool, Subset | None]:
        assert test is not None
        alpha = answer.options.alpha
        accepted = [
            subset for subset in sets if test.pvalue(sorted(map(used.index, subset))) > alpha
        ]
        return frozenset() in accepted, frozenset.intersection(*accepted) if accepted else None

    return verdict(model) != verdict(with_other_reading(model))
