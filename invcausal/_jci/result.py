"""What `jci` returns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from invcausal._budget import Options
from invcausal._data.arrays import Bools
from invcausal._data.messages import count, listing
from invcausal._data.problem import Problem
from invcausal._data.subsets import closure
from invcausal._data.validators import read_count, read_jobs
from invcausal._icp.row_order import ORDER_CAVEAT, doubt_of_claims
from invcausal._jci.contexts import System
from invcausal._jci.fci.guided import fit_system
from invcausal._jci.fci.learning import Learnt, Stability, resampled
from invcausal._jci.fci.pag import TAIL, definite_edges, possible_edges
from invcausal._jci.independence.linear import Independence
from invcausal._jci.knowledge import node_of
from invcausal._report.graphs import MEANINGS, describe_edge, pag_graph
from invcausal._report.report import Report, Reported

if TYPE_CHECKING:
    import pandas as pd

Names = tuple[Hashable, ...]

_MOST_ROWS, _MOST_CONTEXTS = 40, 12
_ASSUMED = {
    "0": "nothing of the contexts",
    "1": "that no variable causes a context",
    "123": "that no variable causes a context or is confounded with one",
}


@dataclass(frozen=True, repr=False, eq=False)
class JCIResult(Reported):
    """The graph that `jci` learnt. Print it for a summary. It holds a copy of the data.

    Attributes
    ----------
    ancestors : networkx.DiGraph
        An edge from each variable to all that it definitely causes, directly or not.
    graph : networkx.DiGraph
        Every edge among variables and contexts, with marks that say what is known of it.
    targets, possible_targets : dict
        For each context, the variables that it definitely acts on, and those that it may.
    contradictions : tuple of pairs
        The edges on which the evidence disagrees.
    exact : bool
        Whether every edge was fully tested.
    variables, contexts, baseline, assumptions
        What ran.

    See Also
    --------
    jci : Returns it.
    draw : The picture of the graph.

    References
    ----------
    Zhang (2008). On the completeness of orientation rules for causal discovery in the presence of
    latent confounders and selection bias.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal import jci, simulate
    >>> sem = simulate.LinearSEM(nx.DiGraph([("a", "y")]))
    >>> data = sem.sample(500, {"rest": {}, "drug": {"a": simulate.Shift(2)}}, rng=0)
    >>> jci(data.X.join(data.y), data.env, baseline="rest").to_frame().iloc[:, :4]
         source edge target            meaning
    0         a  -->      y         a causes y
    1  env=drug  -->      a  env=drug causes a
    """

    assumptions: str
    _test: Independence
    _options: Options
    _learnt: Learnt
    _stability: Stability | None = None

    @property
    def _system(self) -> System:
        return self._test.system

    @property
    def variables(self) -> Names:
        """The columns of `X`."""
        return self._system.data.names

    @property
    def contexts(self) -> Names:
        """The context variables."""
        return self._system.contexts.names

    @property
    def baseline(self) -> Hashable | None:
        """The label of the environment with no context; None if `env` was a frame."""
        position = self._system.contexts.baseline
        return None if position is None else self._system.data.environments[position]

    @property
    def set_aside(self) -> tuple[int, ...]:
        """The positions of the gross rows that were left out."""
        return tuple(self._system.bulk.set_aside.tolist()) if self._system.bulk else ()

    @property
    def transformed(self) -> dict[Hashable, str]:
        """The columns of which the "logarithm" or the "square root" was taken."""
        return self._system.bulk.transformed() if self._system.bulk else {}

    @property
    def exact(self) -> bool:
        """Whether every edge was fully tested. Those marked ``unsettled`` may be spurious."""
        return not self._learnt.pag.unsettled.any()

    @property
    def contradictions(self) -> tuple[tuple[Hashable, Hashable], ...]:
        """The edges on which the tests disagree with each other, or with what was assumed."""
        names = self._system.names
        pairs = sorted({tuple(sorted(end)) for end in self._learnt.disputed})
        return tuple((names[a], names[b]) for a, b in pairs)

    @property
    def graph(self) -> nx.DiGraph:
        """The partial ancestral graph, with one edge for each adjacent pair.

        An edge's ``arrowtail`` and ``arrowhead`` are its marks: "normal" at a node that does not
        cause the other, "none" at one that does, and "odot" where that is unknown. networkx's
        algorithms ignore them, so use `ancestors` for paths.
        """
        pag, disputed, shifts = self._learnt.pag, self._learnt.disputed, self._learnt.shifts

        def attributes(a: int, b: int) -> dict[str, Any]:
            evidence: dict[str, Any] = {
                "contradicted": (a, b) in disputed or (b, a) in disputed,
                "unsettled": bool(pag.unsettled[a, b]),
            }
            if shifts is not None and max(a, b) < len(self.variables):
                evidence["probability"] = float(shifts.probabilities[a, b])
            if self._stability is not None:
                evidence["stability"] = float(self._stability.adjacent[a, b])
                evidence["mark_stability"] = float(self._stability.same_marks[a, b])
            return evidence

        note = " ".join(self._doubt_of_order + self._warnings(named=False))
        caveat = ORDER_CAVEAT if self._doubt_of_order else "" if self.exact else "search incomplete"
        caveat = "plain FCI" if self._test.guided and self._learnt.proposal is None else caveat
        return pag_graph(self.variables, self.contexts, pag.marks, attributes, note, caveat)

    @property
    def ancestors(self) -> nx.DiGraph:
        """The variables, with an edge from each to all that it surely causes, even indirectly."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self.variables)
        for a, b in np.argwhere(self._ancestry).tolist():
            shares = self._stability
            stability = {} if shares is None else {"stability": float(shares.ancestors[a, b])}
            graph.add_edge(self.variables[a], self.variables[b], **stability)
        return graph

    def parents(self, name: Hashable) -> Names:
        """The variables that definitely cause this one, and not only through other columns.

        Parameters
        ----------
        name : label
            A column of `X`.

        Returns
        -------
        tuple
            Their names, in column order.
        """
        return self._named(self._definite[:, node_of(self._system, name, "parents")])

    def possible_parents(self, name: Hashable) -> Names:
        """The variables that may cause this one directly, besides its `parents`.

        Parameters
        ----------
        name : label
            A column of `X`.

        Returns
        -------
        tuple
            Their names, in column order.
        """
        return self._named(self._possible[:, node_of(self._system, name, "possible_parents")])

    @property
    def targets(self) -> dict[Hashable, Names]:
        """For each context, the variables that it definitely acts on directly."""
        return self._by_context(self._definite)

    @property
    def possible_targets(self) -> dict[Hashable, Names]:
        """For each context, the other variables that it may act on directly."""
        return self._by_context(self._possible)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each edge of `graph`, except those between two contexts.

        Returns
        -------
        pandas.DataFrame
            ``source``, ``edge`` and ``target`` read as in "a --> b", and ``meaning`` says that in
            words. ``direct`` marks a definite direct cause, and ``context`` an edge with a context
            at one end. Then come ``contradicted`` and ``unsettled``, and after `bootstrap` also
            ``stability`` and ``mark_stability``.
        """
        import pandas as pd

        flags = ["contradicted", "unsettled"]
        flags += ["stability", "mark_stability"] * (self._stability is not None)
        graph, rows = self.graph, []
        nodes, p = {name: node for node, name in enumerate(graph)}, len(self.variables)
        for u, v, edge in graph.edges(data=True):
            if min(a := nodes[u], b := nodes[v]) < p:
                symbol, meaning = MEANINGS[edge["arrowtail"], edge["arrowhead"]]
                row = [u, symbol, v, meaning.format(a=u, b=v), self._definite[a, b], max(a, b) >= p]
                rows.append(row + [edge[flag] for flag in flags])
        columns = ["source", "edge", "target", "meaning", "direct", "context", *flags]
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[4:8], bool))

    def bootstrap(
        self, resamples: int = 100, *, n_jobs: int | None = None, rng: Any = None
    ) -> "JCIResult":
        """The same result, with the share of resamples in which each finding recurs.

        Rows are drawn within each environment, and dependent rows are drawn together.

        Parameters
        ----------
        resamples : int
            How many times to learn the graph again.
        n_jobs : int, optional
            By default that of `jci`, or of an enclosing ``joblib.parallel_config``, else 1.
        rng : int or numpy.random.Generator, optional
            The source of the draws.

        Returns
        -------
        JCIResult
            An edge of its `graph` has ``stability`` for being there, and ``mark_stability`` for
            having the same marks. An edge of its `ancestors` has ``stability``.
        """
        options = replace(self._options, n_jobs=read_jobs(n_jobs) or self._options.n_jobs)
        resamples = read_count("resamples", resamples)
        return replace(
            self, _stability=resampled(self._test, self._learnt.pag, options, resamples, rng)
        )

    @cached_property
    def _ancestry(self) -> Bools:
        p = len(self.variables)
        return closure(self._learnt.pag.matrix(TAIL))[:p, :p]

    @cached_property
    def _definite(self) -> Bools:
        pag, shifts, p = self._learnt.pag, self._learnt.shifts, len(self.variables)
        definite = definite_edges(pag)
        if shifts is not None:
            definite[:p, :p] = shifts.claimed & pag.matrix(TAIL)[:p, :p]
        return definite

    @cached_property
    def _possible(self) -> Bools:
        return possible_edges(self._learnt.pag) & ~self._definite

    def _named(self, nodes: Bools) -> Names:
        return self._system.data.named(np.flatnonzero(nodes[: len(self.variables)]))

    def _by_context(self, edges: Bools) -> dict[Hashable, Names]:
        return dict(zip(self.contexts, map(self._named, edges[len(self.variables) :]), strict=True))

    @cached_property
    def _doubt_of_order(self) -> list[str]:
        system, shifts, knowledge = self._system, self._learnt.shifts, self._learnt.pag.knowledge
        if shifts is None or system.bulk is None:
            return []
        bulk, known = system.bulk, (knowledge.direct, knowledge.forbidden, self._options)

        def claim(other: Problem) -> Bools:
            return fit_system(system._replace(bulk=bulk._replace(data=other)), *known).claimed

        return doubt_of_claims(bulk.data, shifts.claimed, claim)

    def _warnings(self, named: bool = True) -> list[str]:
        sentences = []
        if not self.exact:
            edges = count(int(self._learnt.pag.unsettled.sum()) // 2, "edge")
            sentences.append(f"Search incomplete: {edges} could not be fully tested.")
        if self._test.guided and self._learnt.proposal is None:
            sentences.append(
                "The shift model fits badly, or the data are too large for it. So this is plain "
                "FCI, which errs far more often."
            )
        if pairs := [f"{a} - {b}" for a, b in self.contradictions]:
            edges = listing(pairs, 5, quote=False) if named else count(len(pairs), "edge")
            sentences.append(f"Contradictory evidence on {edges}.")
        return sentences

    def _report(self) -> Report:
        edges = [
            (u, v, edge)
            for u, v, edge in self.graph.edges(data=True)
            if u in self.variables and v in self.variables
        ]
        found = count(int(self._ancestry.sum()), "definite causal relation")
        lead = [
            *self._doubt_of_order,
            f"{found.capitalize()} among {count(len(self.variables), 'variable')}, on "
            f"{count(len(edges), 'edge')}.",
            *self._warnings(),
        ]
        targets, possible = self.targets, self.possible_targets
        lead += [
            _acts(name, targets[name], possible[name]) for name in self.contexts[:_MOST_CONTEXTS]
        ]
        if self.contexts[_MOST_CONTEXTS:]:
            lead.append("See .targets and .possible_targets for the other contexts.")

        rows = [["edge", "meaning", *["stability"] * (self._stability is not None)]]
        edges.sort(key=lambda e: (e[2]["arrowtail"] != TAIL, -e[2].get("mark_stability", 0)))
        for u, v, edge in edges[:_MOST_ROWS]:
            stability = [f"{edge['mark_stability']:.2f}"] if "mark_stability" in edge else []
            rows.append([*describe_edge(u, v, edge, u in self.parents(v)), *stability])
        notes = [f"{len(edges) - _MOST_ROWS:,} more edges are in .graph."] * (
            len(edges) > _MOST_ROWS
        )
        against = "" if self.baseline is None else f" against the baseline {self.baseline}"
        start = "" if self._learnt.proposal is None else ", from the shift model's graph"
        backing = "Its errors have no bound."
        if shifts := self._learnt.shifts:
            notes += shifts.notes
            backing = f"It claims causes from a probability of {1 - self._options.claim_alpha:g}."
        notes += self._system.data.notes
        notes.append(
            f"FCI with {count(len(self.contexts), 'context')}{against}{start}: "
            f"{count(self._learnt.tests, f'{self._test.name} test')} at alpha = "
            f"{self._options.alpha:g}. It assumes {_ASSUMED[self.assumptions]}, no feedback, and "
            f"that every causal path shows as a dependence. {backing}"
        )
        return Report(lead, rows if edges else [], notes)


def _acts(context: Hashable, definite: Names, possible: Names) -> str:
    parts = [
        f"{verb} on {listing(names, quote=False)}"
        for verb, names in [("acts", definite), ("may act", possible)]
        if names
    ]
    return f"{context} {', and '.join(parts) or 'acts on nothing that shows'}."
