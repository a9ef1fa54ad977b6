"""Linear structural equation models from a user's graph, and sampling under interventions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invcausal._data.validators import read_choice, read_count, read_number
from invcausal._report.graphs import hidden_nodes
from invcausal.simulate.interventions import (
    KINDS,
    Design,
    Do,
    Environment,
    Law,
    Scale,
    Seed,
    Shift,
    draw_noise,
    noise_law,
    read_design,
)


class Equation(NamedTuple):
    """One node's mechanism. Nodes are given by their position in the graph."""

    node: int
    parents: list[int]
    weights: NDArray[np.float64]
    sd: float


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Rows drawn by `LinearSEM.sample` or `random_data`.

    Attributes
    ----------
    X : pandas.DataFrame
        The observed covariates, as float64.
    y : pandas.Series
        The target, under its name in the graph.
    env : pandas.Series
        The label of each row's environment. Rows are grouped by environment.
    interventions : dict
        ``{label: {node: tuple of interventions}}``, a form that `LinearSEM.sample` accepts.
    sem : LinearSEM
        The model, from which more data can be drawn.

    See Also
    --------
    score : Compares a method's answer with the sample's true parents.

    Examples
    --------
    >>> from invcausal.simulate import random_data
    >>> data = random_data(4, environments=2, rows=10, rng=0)
    >>> list(data.X), data.y.name, data.env.name
    (['x1', 'x2', 'x3', 'x4'], 'y', 'env')
    """

    X: pd.DataFrame
    y: pd.Series
    env: pd.Series
    interventions: Design
    sem: "LinearSEM"

    @property
    def graph(self) -> nx.DiGraph:
        """The true graph, before any intervention."""
        return self.sem.graph

    @property
    def parents(self) -> tuple[Hashable, ...]:
        """The target's observed parents, in column order."""
        return self.sem.parents

    @property
    def coefficients(self) -> dict[Hashable, float]:
        """The weight of each observed parent in the target's equation."""
        return self.sem.coefficients

    def __repr__(self) -> str:
        rows, covariates = self.X.shape
        return (
            f"Sample(rows={rows}, covariates={covariates}, "
            f"environments={len(self.interventions)}, parents={self.parents})"
        )


class LinearSEM:
    r"""A linear structural equation model with independent noise terms.

    .. math:: X_j = \sum_{i \to j} w_{ij} X_i + \sigma_j \varepsilon_j

    Parameters
    ----------
    graph : networkx.DiGraph
        An acyclic graph, which is copied. The edge attribute ``weight`` is :math:`w_{ij}`, or else
        ``coefficient``, which `discover` sets. The node attribute ``variance`` is
        :math:`\sigma_j^2`. Both default to 1, but an edge that a method found without a
        coefficient is an error. The order of the nodes is the order of the columns.
    target : hashable
        The node that becomes ``y``.
    noise : {"gaussian", "uniform", "laplace", "t5", "t3", "lognormal"} or callable
        The law of :math:`\varepsilon_j`. The named laws have mean 0 and variance 1. A function
        ``noise(rng, size)`` returns `size` independent draws, which are used as they are.
    hidden : iterable of nodes
        Nodes to simulate but leave out of the data, besides those whose attribute ``hidden`` is
        true.

    See Also
    --------
    random_sem : A model with a random graph.
    Shift, Scale, Do : What an environment can do to a node.

    Examples
    --------
    >>> import networkx as nx
    >>> from invcausal.simulate import Do, LinearSEM, Shift
    >>> graph = nx.DiGraph([("dose", "y", {"weight": 2}), ("y", "marker")])
    >>> sem = LinearSEM(graph)
    >>> sem.coefficients
    {'dose': 2.0}
    >>> sem.sample(100, [{}, {"dose": Shift(1)}, {"marker": Do(0)}], rng=0)
    Sample(rows=300, covariates=2, environments=3, parents=('dose',))
    """

    def __init__(
        self,
        graph: nx.DiGraph,
        target: Hashable = "y",
        *,
        noise: str | Law = "gaussian",
        hidden: Iterable[Hashable] = (),
    ) -> None:
        noise_law(noise)
        dag = read_dag(graph, target, hidden)
        left_out = hidden_nodes(dag) | {target}
        self._graph = dag
        self._target = target
        self._noise = noise
        self._position = {node: position for position, node in enumerate(dag)}
        self._covariates = tuple(node for node in dag if node not in left_out)
        self._coefficients = {
            node: dag[node][target]["weight"] for node in self._covariates if target in dag[node]
        }
        self._equations = [
            Equation(
                self._position[node],
                [self._position[parent] for parent in dag.pred[node]],
                np.array([edge["weight"] for edge in dag.pred[node].values()]),
                sqrt(dag.nodes[node]["variance"]),
            )
            for node in nx.topological_sort(dag)
        ]

    @property
    def graph(self) -> nx.DiGraph:
        """The true graph, frozen. To vary the model, edit a copy and build a new `LinearSEM`."""
        return self._graph

    @property
    def target(self) -> Hashable:
        """The node that becomes ``y``."""
        return self._target

    @property
    def covariates(self) -> tuple[Hashable, ...]:
        """The columns of ``X``: every observed node but the target."""
        return self._covariates

    @property
    def parents(self) -> tuple[Hashable, ...]:
        """The target's observed parents, in column order."""
        return tuple(self._coefficients)

    @property
    def coefficients(self) -> dict[Hashable, float]:
        """The weight of each observed parent in the target's equation."""
        return dict(self._coefficients)

    def __repr__(self) -> str:
        return (
            f"LinearSEM(target={self.target!r}, covariates={len(self.covariates)}, "
            f"parents={self.parents})"
        )

    def sample(
        self,
        rows: int | Iterable[int],
        interventions: Sequence[Environment] | Mapping[Any, Environment],
        *,
        rng: Seed = None,
    ) -> Sample:
        """Draw independent rows from each environment.

        Parameters
        ----------
        rows : int or sequence of int
            The number of rows in every environment, or one count for each, in their order.
        interventions : sequence or mapping
            One mapping ``{node: intervention or list of them}`` per environment; ``{}`` is
            observational. A sequence labels the environments 0, 1, ...; a mapping labels them by
            its keys. Any node may be named, including hidden ones and the target.
        rng : int or numpy.random.Generator, optional
            The source of randomness, passed to `numpy.random.default_rng`.

        Returns
        -------
        Sample

        Examples
        --------
        >>> sem = LinearSEM(nx.DiGraph([("x", "y")]))
        >>> data = sem.sample([1, 2], {"control": {}, "treated": {"x": Do(5)}}, rng=0)
        >>> data.X.x[data.env == "treated"].tolist()
        [5.0, 5.0]
        """
        design = read_design(interventions, self._position)
        counts = _read_rows(rows, len(design))
        values = self._simulate(design, counts, np.random.default_rng(rng))
        observed = values[[self._position[node] for node in self.covariates]]
        return Sample(
            X=pd.DataFrame(observed.T, columns=_flat_index(self.covariates), copy=False),
            y=pd.Series(values[self._position[self.target]], name=self.target, copy=True),
            env=pd.Series(_flat_index(design).repeat(counts), name="env"),
            interventions=design,
            sem=self,
        )

    def random_interventions(
        self, environments: int, *, kind: str = "shift+scale", share: float = 0.2, rng: Seed = None
    ) -> Design:
        """Draw interventions for `sample` that spare the target and the hidden nodes.

        Parameters
        ----------
        environments : int
            The number of environments. Environment 0 is observational.
        kind : {"shift+scale", "shift", "scale", "do"}
            What happens to a chosen covariate: its noise is shifted by N(0, 2²), scaled by
            U(1, 2) or both, or it is held at a value drawn from N(0, 2²).
        share : float
            The share of the covariates that each other environment picks, rounded, at least one.
        rng : int or numpy.random.Generator, optional
            The source of randomness, passed to `numpy.random.default_rng`.

        Returns
        -------
        dict
            ``{label: {node: tuple of interventions}}``, with labels 0, 1, ...

        Examples
        --------
        >>> sem = LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
        >>> [len(changes) for changes in sem.random_interventions(3, rng=0).values()]
        [0, 1, 1]
        """
        environments = read_count("environments", environments, 1)
        read_choice("kind", kind, KINDS)
        p = len(self.covariates)
        if p == 0:
            raise ValueError("The model has no observed covariate to intervene on.")
        size = max(1, round(read_number("share", share, 0, 1) * p))
        rng = np.random.default_rng(rng)
        design: Design = {0: {}}
        for label in range(1, environments):
            chosen = np.sort(rng.choice(p, size, replace=False))
            design[label] = {self.covariates[column]: KINDS[kind](rng) for column in chosen}
        return design

    def _simulate(
        self, design: Design, counts: list[int], rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return every node's values, one array row a node."""
        # How each environment sets each node: shift + sd * noise + connected * (parents' sum).
        shape = len(self._position), len(design)
        shift, sd, connected = np.zeros(shape), np.empty(shape), np.ones(shape)
        for equation in self._equations:
            sd[equation.node] = equation.sd
        for environment, changes in enumerate(design.values()):
            for node, steps in changes.items():
                cell = self._position[node], environment
                for step in steps:
                    match step:
                        case Shift():
                            shift[cell] += step.by
                        case Scale():
                            sd[cell] *= step.by
                        case Do():
                            shift[cell], sd[cell], connected[cell] = step.value, step.sd, 0

        env = np.repeat(np.arange(len(design)), counts)
        values = np.empty((len(self._position), len(env)))
        for j, parents, weights, _ in self._equations:
            values[j] = shift[j][env] + sd[j][env] * draw_noise(self._noise, rng, len(env))
            if parents:
                values[j] += connected[j][env] * (weights @ values[parents])
        return values


def _read_rows(rows: int | Iterable[int], environments: int) -> list[int]:
    if isinstance(rows, Mapping):
        raise TypeError("rows must be an integer or a sequence of them, not a mapping.")
    counts = list(rows) if isinstance(rows, Iterable) else [rows] * environments
    if len(counts) != environments:
        raise ValueError(f"rows has {len(counts)} counts for {environments} environments.")
    return [read_count("rows", count, 1) for count in counts]


def _flat_index(names: Iterable[Hashable]) -> pd.Index:
    """Index the names one by one, where pandas would split tuples into levels."""
    return pd.Index(list(names), tupleize_cols=False)


# --------------------------------------------------------------------------------------------------
# A user's graph, checked and copied into the form in which the truth is reported.
# --------------------------------------------------------------------------------------------------

# What the methods write on an edge that they have found.
_EVIDENCE = {"probability", "pvalue", "qvalue", "score", "stability", "tier", "arrowhead"}


def check_digraph(name: str, graph: object) -> None:
    """Refuse anything but a directed graph without parallel edges."""
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise TypeError(f"{name} must be a networkx.DiGraph, not a {type(graph).__name__}.")


def read_dag(graph: nx.DiGraph, target: Hashable, hidden: Iterable[Hashable]) -> nx.DiGraph:
    """Return a frozen copy with every weight, variance and hidden node spelt out.

    Other attributes are left behind and numbers become floats, so that GraphML can hold the copy.
    """
    check_digraph("graph", graph)
    if target not in graph:
        raise ValueError(f"The target {target!r} is not a node of the graph. Name one in target=.")
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise TypeError(f"hidden must be a list of nodes, such as [{hidden!r}].")

    dag = nx.DiGraph(target=target)
    for node, variance in graph.nodes(data="variance", default=1):
        dag.add_node(node, variance=read_number(f"The variance of {node!r}", variance, 0))
    for cause, effect, attributes in graph.edges(data=True):
        dag.add_edge(cause, effect, weight=_weight(f"{cause!r} -> {effect!r}", attributes))
    for node in (*hidden, *hidden_nodes(graph)):
        if node not in dag:
            raise ValueError(f"hidden names {node!r}, which is not a node of the graph.")
        if node == target:
            raise ValueError(f"The target {target!r} cannot be hidden.")
        dag.nodes[node]["hidden"] = True

    if not nx.is_directed_acyclic_graph(dag):
        cycle = [repr(cause) for cause, _ in nx.find_cycle(dag)]
        raise ValueError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.")
    return nx.freeze(dag)


def _weight(edge: str, attributes: Mapping[str, Any]) -> float:
    """The weight given, or else the one estimated. Only an edge drawn by hand defaults to 1."""
    for key in ("weight", "coefficient"):
        if key in attributes:
            return read_number(f"The {key} of {edge}", attributes[key])
    if _EVIDENCE & attributes.keys():
        raise ValueError(
            f"The edge {edge} was found in data, but has no coefficient to simulate. Set its "
            "attribute 'weight', or pass networkx.DiGraph(list(graph.edges)) for weights of 1."
        )
    return 1.0
