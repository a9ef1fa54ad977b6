"""Features that separate y from a domain where it is missing (Magliacane et al. 2018).

FCI learns a graph with the tests that the missing y allows. The sets of features are then tried
from the most predictive on, until one leaves no open walk from that domain's context to y.
"""

import math
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from invcausal._budget import Options
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.baseline import default_baseline, mechanisms
from invcausal._data.degeneracy import check_system
from invcausal._data.messages import listing
from invcausal._data.moments import WITHIN, Moments, compute_moments, merge_moments
from invcausal._data.problem import Problem, offsets
from invcausal._icp.search.predictive import MOST_ENUMERATED, costs
from invcausal._icp.search.ranking import Ranker
from invcausal._jci.contexts import System, indicator_contexts
from invcausal._jci.fci.learning import learn
from invcausal._jci.fci.pag import Knowledge, Pag, visible
from invcausal._jci.independence.linear import LinearIndependence
from invcausal._jci.knowledge import read_knowledge
from invcausal._jci.result import JCIResult


class Adaptation(NamedTuple):
    """The features and the source environments to fit on; or no features, and the reason."""

    features: list[int] | None
    environments: list[int]
    reason: str
    graph: nx.DiGraph


def adapt(data: Problem, unlabelled: int, baseline: int | None, options: Options) -> Adaptation:
    """Learn what can be of the graph, and take the best set that it shows to be separating.

    No test can involve both y and the target's context. So their edge stays in the graph, and is
    ignored: that the target leaves y's own mechanism alone is the assumption.
    """
    data = data.with_all_levels()
    y, sources = len(data.names), [e for e in range(len(data.sizes)) if e != unlabelled]
    joint = _with_y_as_variable(data)
    moments = compute_moments(joint)
    source = data.keep_environments(sources)
    source_moments = merge_moments(moments, [[e] for e in sources])
    if baseline is None:
        found = mechanisms(source_moments, joint.owners)
        baseline = sources[default_baseline(source.sizes, found)]
    system = System(joint, moments, indicator_contexts("env", data.environments, baseline), joint)
    check_system(joint, moments)
    contexts = system.contexts._replace(codes=system.contexts.codes[sources])
    labelled = _with_y_as_variable(source)
    test = UnlabelledIndependence(system, System(labelled, source_moments, contexts, labelled))
    floor = math.log(options.alpha)
    nodes = system.variables + system.contexts.codes.argmax(axis=1)
    target = int(nodes[unlabelled])

    changes = test.log_ps(np.column_stack([np.arange(y), np.full(y, target)]), floor)
    learnt = learn(test, _knowledge_from_changes(system, changes, floor), options)
    graph = JCIResult("123", test, options, learnt).graph
    graph.remove_edge(system.names[target], data.target)
    learnt.pag.unsettled[target] = learnt.pag.unsettled[:, target] = True

    def doubted(given: list[int]) -> list[int]:
        """The changed members with no edge to y that depend on it even so: an edge was missed."""
        moved = [j for j in given if changes[j] <= floor and not learnt.pag.causes(j, y)]
        apart = [j for j in moved if j not in learnt.pag.marks[y]]
        rest = [j for j in given if j not in moved]
        questions = np.array([[j, y, *rest] for j in apart], np.int64).reshape(-1, 2 + len(rest))
        return np.compress(test.log_ps(questions, floor) <= floor, apart).tolist()

    masks = _candidate_sets(source, source_moments, learnt.pag)
    features = _first_separating(learnt.pag, target, masks, doubted)
    if features is None:
        changed = data.named(j for j in learnt.pag.marks[target] if j < y)
        reason = (
            f"The target domain may act on {listing(changed)}, and the data do not show any set of "
            f"features that keeps this from {data.target!r}. Source environments that intervene on "
            "those variables, or on their causes, would help."
        )
        return Adaptation(None, [], reason, graph)
    others = [e for e in sources if e != baseline]
    questions = np.array([[y, nodes[e], *features] for e in others], np.int64)
    alike = test.log_ps(questions.reshape(-1, 2 + len(features)), floor) > floor
    return Adaptation(features, sorted([baseline, *np.compress(alike, others).tolist()]), "", graph)


def _knowledge_from_changes(system: System, changes: Floats, floor: float) -> Knowledge:
    """JCI's assumptions, and that what the target changes is no cause of what it leaves alone.

    `changes` has the log p-value of each feature's change in the target.
    """
    knowledge, p = read_knowledge(system, "123"), len(changes)
    knowledge.forbidden[:p, :p] = np.outer(changes <= floor - math.log(p), changes > floor)
    return knowledge


def _candidate_sets(source: Problem, moments: Moments, pag: Pag) -> Bools:
    """Every subset of the leading features, y's neighbours first, from the most predictive on."""
    y, ranked = len(source.names), Ranker(source, moments).rank().order
    pool = sorted(ranked, key=lambda j: j not in pag.marks[y])[:MOST_ENUMERATED]
    masks = np.zeros((1 << len(pool), y), bool)
    masks[:, pool] = np.arange(len(masks))[:, None] >> np.arange(len(pool))[::-1] & 1
    return masks[np.argsort(costs(source, moments, masks, WITHIN))]


def _with_y_as_variable(data: Problem) -> Problem:
    names, levels = (*data.names, data.target), (*data.levels, ())
    return replace(data, names=names, levels=levels, starts=offsets([*data.widths, 1]))


def _first_separating(
    pag: Pag, context: int, masks: Bools, doubted: Callable[[list[int]], list[int]]
) -> list[int] | None:
    """The first of these sets with no open walk to y, and no member that is `doubted`."""
    while len(masks):
        given = np.flatnonzero(masks[0]).tolist()
        walk = open_walk(pag, context, masks.shape[1], given)
        if walk is not None:  # the same walk is open for many of the sets to come
            closed = ~masks[:, list(walk.colliders)].all(axis=1)
            masks = masks[closed | masks[:, list(walk.others)].any(axis=1)]
        elif members := doubted(given):
            masks = masks[~masks[:, members].any(axis=1)]
        else:
            return given
    return None


# --------------------------------------------------------------------------------------------------
# Independence where one environment lacks the last variable.
# --------------------------------------------------------------------------------------------------


class UnlabelledIndependence(LinearIndependence):
    """A question that names the last variable goes to the other environments. There the context of
    the one that lacks it never varies, so a question that names both has no answer."""

    def __init__(self, system: System, source: System) -> None:
        super().__init__(system, True)
        self.source = LinearIndependence(source, True)

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        labelled = (questions == self.system.variables - 1).any(axis=1)
        log_ps = np.empty(len(questions))
        log_ps[labelled] = self.source.log_ps(questions[labelled], floor)
        log_ps[~labelled] = super().log_ps(questions[~labelled], floor)
        return log_ps


# --------------------------------------------------------------------------------------------------
# Whether a set separates a context from a variable, in every graph that the marks allow.
# --------------------------------------------------------------------------------------------------

Step = tuple[int, int, bool]  # from a node, to a node, and whether with an arrowhead there


class Walk(NamedTuple):
    """A walk is open when all its colliders are given, and none of its other inner nodes."""

    colliders: set[int]
    others: set[int]


def open_walk(pag: Pag, context: int, end: int, given: Container[int]) -> Walk | None:
    """A shortest walk that may be open, not counting an edge between the two themselves.

    The other contexts are given. Each step reads its edge in any way that the marks allow, so a
    walk may be found that no single graph has, but none is missed.
    """
    queue = deque((context, node, True) for node in pag.marks[context] if _inner(pag, node, end))
    source: dict[Step, Step | None] = dict.fromkeys(queue)
    while queue:
        step = queue.popleft()
        for following in _onward(pag, step, end, step[1] in given):
            if following[1] == end:
                walk, last = Walk(set(), set()), step
                while True:
                    (walk.colliders if last[1] in given else walk.others).add(last[1])
                    if (earlier := source[last]) is None:
                        return walk
                    last = earlier
            if following not in source:
                source[following] = step
                queue.append(following)
    return None


def _inner(pag: Pag, node: int, end: int) -> bool:
    return node != end and node not in pag.knowledge.exogenous


def _onward(pag: Pag, step: Step, end: int, given: bool) -> Iterator[Step]:
    before, node, into = step
    for after in pag.marks[node].keys() - set(pag.knowledge.exogenous):
        # Without its edge from the context, the end may be confounded with a parent unnoticed.
        hidden = after == end and pag.causes(node, end) and not visible(pag, node, end)
        both = hidden or not (pag.causes(node, after) or pag.causes(after, node))
        if not given and pag.may_cause(node, after):
            yield node, after, True
        if given == into and not (given and pag.passes(before, node, after)):
            if both:
                yield node, after, True
            if pag.may_cause(after, node):
                yield node, after, False
