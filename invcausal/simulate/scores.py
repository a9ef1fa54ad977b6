"""How well a method's answer matches the truth."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol

import networkx as nx

from invcausal._report.graphs import hidden_nodes
from invcausal.simulate.sem import LinearSEM, Sample, check_digraph


class HasParents(Protocol):
    """The result of a method that looks for the parents of one target."""

    @property
    def parents(self) -> Iterable[Hashable]: ...


@dataclass(frozen=True)
class Score:
    """The outcome of `score`. Items are names, or (cause, effect) pairs if graphs were compared.

    Attributes
    ----------
    found : tuple
        Reported and true.
    missed : tuple
        True but not reported.
    false : tuple
        Reported but not true.

    See Also
    --------
    score : Makes one.

    Examples
    --------
    >>> score(["a"], ["a", "b"]).recall
    0.5
    """

    found: tuple[Hashable, ...]
    missed: tuple[Hashable, ...]
    false: tuple[Hashable, ...]

    @property
    def precision(self) -> float:
        """The share of the reported items that are true; 1 if nothing was reported."""
        return _share(len(self.found), len(self.false))

    @property
    def recall(self) -> float:
        """The share of the true items that were reported; 1 if there was nothing to find."""
        return _share(len(self.found), len(self.missed))

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall; 0 if both are 0."""
        return _share(2 * len(self.found), len(self.missed) + len(self.false))

    @property
    def any_false(self) -> bool:
        """Whether anything false was reported. Its mean over runs is the family-wise error rate."""
        return bool(self.false)


def score(
    found: Iterable[Hashable] | HasParents | nx.DiGraph,
    truth: Iterable[Hashable] | Sample | LinearSEM | nx.DiGraph,
) -> Score:
    """Compare reported parents or edges with the true ones.

    Edges are compared when `found` is a graph and `truth` is or has one. Otherwise the names of
    the target's parents are, and a graph stands for the parents of its ``graph["target"]``.

    Parameters
    ----------
    found : iterable of names, result with ``parents``, or networkx.DiGraph
        If a graph has ``graph["target"]``, only edges into that node count, on both sides.
    truth : iterable of names, Sample, LinearSEM or networkx.DiGraph
        Hidden nodes and their edges count on neither side.

    Returns
    -------
    Score
        Precision is 1 if nothing was reported, and recall is 1 if there was nothing to find.

    Raises
    ------
    ValueError
        If `found` has a name that the true graph lacks.

    See Also
    --------
    benchmark : Scores methods on many problems.
    invcausal.draw : Shows the same comparison as a picture.

    Examples
    --------
    >>> result = score(["a", "c"], ["a", "b"])
    >>> result
    Score(found=('a',), missed=('b',), false=('c',))
    >>> result.precision, result.recall, result.any_false
    (0.5, 0.5, True)
    >>> score(nx.DiGraph([("b", "a")]), nx.DiGraph([("a", "b")]))
    Score(found=(), missed=(('a', 'b'),), false=(('b', 'a'),))
    """
    if isinstance(truth, Sample | LinearSEM):
        truth = truth.graph
    if not isinstance(truth, nx.Graph):
        return _compare(_parents("found", found), _parents("truth", truth))

    check_digraph("truth", truth)
    if not isinstance(found, nx.Graph):
        names, hidden = _parents("found", found), hidden_nodes(truth)
        _check_known(names, truth)
        return _compare([name for name in names if name not in hidden], _parents("truth", truth))

    _check_known(found, truth)
    hidden, target = hidden_nodes(truth), found.graph.get("target")
    return _compare(_edges("found", found, target, hidden), _edges("truth", truth, target, hidden))


def _parents(side: str, answer: Iterable[Hashable] | HasParents | nx.DiGraph) -> list[Hashable]:
    if isinstance(answer, nx.Graph):
        if "target" not in answer.graph:
            raise ValueError(
                f"{side} is a graph without graph['target'], so it cannot be compared with names. "
                "Set the target, or compare two graphs."
            )
        edges = _edges(side, answer, answer.graph["target"], hidden_nodes(answer))
        return [cause for cause, _ in edges]
    names = getattr(answer, "parents", answer)
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(
            f"{side} must be a list of names, a DiGraph or a result that lists its parents, "
            f"not a {type(answer).__name__}."
        )
    return list(names)


def _edges(
    side: str, graph: nx.DiGraph, target: Hashable | None, hidden: set[Hashable]
) -> list[tuple[Hashable, Hashable]]:
    """Return the edges that count: all of them, or those into `target` if there is one."""
    check_digraph(side, graph)
    if any(direction == "both" for _, _, direction in graph.edges(data="dir")):
        raise ValueError(
            f"{side} is a partial ancestral graph, whose edges need not run from cause to effect. "
            "Score the parents of one variable, or a graph of directed edges."
        )
    return [
        (cause, effect)
        for cause, effect in graph.edges
        if (target is None or effect == target) and hidden.isdisjoint((cause, effect))
    ]


def _check_known(names: Iterable[Hashable], truth: nx.DiGraph) -> None:
    for name in names:
        if name not in truth:
            raise ValueError(
                f"found names {name!r}, which is not in the true graph, whose first node is "
                f"{next(iter(truth), None)!r}. A method given an array reports positions; give it "
                "the data frame to get names."
            )


def _compare(reported: Iterable[Hashable], true: Iterable[Hashable]) -> Score:
    # Dictionaries drop repeats as sets would, but keep the order.
    reported, true = dict.fromkeys(reported), dict.fromkeys(true)
    return Score(
        found=tuple(item for item in true if item in reported),
        missed=tuple(item for item in true if item not in reported),
        false=tuple(item for item in reported if item not in true),
    )


def _share(right: int, wrong: int) -> float:
    return right / (right + wrong) if wrong else 1.0
