"""Random graphs with contexts and hidden confounders, and what is true of them."""

from collections.abc import Hashable, Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from invcausal import JCIResult, jci
from invcausal._budget import Options
from invcausal._jci.fci.guided import Proposal
from invcausal._jci.fci.learning import learn

Marks = dict[tuple[Hashable, Hashable], str]  # (a, b): the mark at b


class World(NamedTuple):
    """A graph in which the assumptions hold, and its observed nodes."""

    graph: nx.DiGraph
    variables: list[str]
    contexts: list[str]
    assumptions: int

    @property
    def observed(self) -> list[str]:
        return self.variables + self.contexts

    def placeholders(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """X and env, which only hold the names."""
        rows = list(product([0, 1], repeat=len(self.contexts))) * 2
        return pd.DataFrame(0.0, range(len(rows)), self.variables), pd.DataFrame(
            rows, columns=self.contexts
        )

    def learn(self, **options: Any) -> JCIResult:
        """`jci` with the graph as its oracle."""
        options = {"assumptions": self.assumptions, "max_tests": None, "progress": False} | options
        return jci(*self.placeholders(), test=self.graph, **options)

    def learn_from_proposal(self) -> JCIResult:
        """The route that data take, from what a perfect shift model would propose.

        That is the smallest graph with no hidden node, the contexts first and then the true order,
        whose separations all hold.
        """
        plain, names, p = self.learn(max_size=0), self.observed, len(self.variables)
        order = self.contexts + [v for v in nx.topological_sort(self.graph) if v in self.variables]
        edges = np.zeros((len(names), len(names)), bool)
        for place, b in list(enumerate(order))[len(self.contexts) :]:
            for a in order[:place]:
                separated = nx.is_d_separator(self.graph, a, b, set(order[:place]) - {a})
                edges[names.index(a), names.index(b)] = not separated
        ranks = np.array([order.index(name) for name in names[:p]] + [-1] * len(self.contexts))
        proposal, options = (
            Proposal(
                edges, ranks, np.zeros_like(edges), np.zeros(len(names), bool), self.assumptions > 0
            ),
            Options(0.01, max_nodes=None),
        )
        learnt = learn(plain._test, plain._learnt.pag.knowledge, options, proposal)
        return JCIResult(plain.assumptions, plain._test, options, learnt)


def random_world(seed: Any, assumptions: int, most_nodes: int = 9) -> World:
    """One to three contexts, and one to five hidden confounders of pairs."""
    rng = np.random.default_rng(seed)
    nodes = int(rng.integers(4, most_nodes + 1))
    contexts = [f"c{k}" for k in range(rng.integers(1, min(3, nodes - 3) + 1))]
    variables = [f"x{j}" for j in range(nodes - len(contexts))]
    order = contexts + rng.permutation(variables).tolist()
    if assumptions == 0:
        order = rng.permutation(order).tolist()
    graph, density = nx.empty_graph(order, nx.DiGraph), rng.uniform(1, 3) / (nodes - 1)
    for a, b in combinations(order, 2):
        if rng.random() < density and not (assumptions == 123 and b in contexts):
            graph.add_edge(a, b)
    confounded = variables if assumptions == 123 else order
    for k in range(rng.integers(1, 6)):
        graph.add_edges_from((f"h{k}", str(v)) for v in rng.choice(confounded, 2, replace=False))
    if assumptions == 123:
        graph.add_edges_from(("design", context) for context in contexts)
    return World(graph, variables, contexts, assumptions)


def marks_of(pag: nx.DiGraph) -> Marks:
    """Both ends of every edge."""
    heads = {(a, b): mark for a, b, mark in pag.edges(data="arrowhead")}
    return heads | {(b, a): mark for a, b, mark in pag.edges(data="arrowtail")}


def false_marks(pag: nx.DiGraph, truth: nx.DiGraph) -> list[tuple[Hashable, Hashable]]:
    """The ends whose mark contradicts the true ancestry."""
    return [
        (a, b)
        for (a, b), mark in marks_of(pag).items()
        if mark != "odot" and nx.has_path(truth, b, a) != (mark == "none")
    ]


def true_skeleton(world: World) -> set[frozenset[Hashable]]:
    """The pairs that their observed ancestors do not separate, as then nothing does."""
    graph, observed = world.graph, set(world.observed)
    return {
        frozenset((a, b))
        for a, b in combinations(observed, 2)
        if not nx.is_d_separator(
            graph, a, b, (nx.ancestors(graph, a) | nx.ancestors(graph, b)) & observed - {a, b}
        )
    }


def class_marks(world: World) -> Marks:
    """The marks that all ancestral graphs with the same separations share, by trying every one."""
    edges, observed = sorted(map(sorted, true_skeleton(world))), world.observed
    questions = [
        (a, b, set(given))
        for a, b in combinations(observed, 2)
        if sorted((a, b)) not in edges
        for size in range(len(observed) - 1)
        for given in combinations([v for v in observed if v not in (a, b)], size)
    ]
    answers = [nx.is_d_separator(world.graph, *question) for question in questions]
    seen: dict[tuple[Hashable, Hashable], set[str]] = {}
    for graph in _ancestral_graphs(observed, edges):
        pairs = zip(questions, answers, strict=True)
        if all(nx.is_d_separator(graph, *question) == answer for question, answer in pairs):
            for a, b in (end for edge in edges for end in (edge, edge[::-1])):
                seen.setdefault((a, b), set()).add("none" if graph.has_edge(b, a) else "normal")
    return {end: own.pop() if len(own) == 1 else "odot" for end, own in seen.items()}


def _ancestral_graphs(nodes: list[str], edges: list[list[Any]]) -> Iterator[nx.DiGraph]:
    """Each as a directed graph, with a hidden node for each bidirected edge."""
    for kinds in product(range(3), repeat=len(edges)):
        graph, both = nx.empty_graph(nodes, nx.DiGraph), []
        for (a, b), kind in zip(edges, kinds, strict=True):
            graph.add_edges_from([[(a, b)], [(b, a)], [((a, b), a), ((a, b), b)]][kind])
            both += [(a, b), (b, a)] * (kind == 2)
        if nx.is_directed_acyclic_graph(graph) and not any(nx.has_path(graph, *e) for e in both):
            yield graph
