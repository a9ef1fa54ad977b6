"""Random linear models under random interventions, and the scenarios of a benchmark."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from invcausal._data.validators import read_count, read_number
from invcausal.simulate.interventions import Law, Seed, Shift
from invcausal.simulate.sem import LinearSEM, Sample

# --------------------------------------------------------------------------------------------------
# The benchmark family: random linear models under random interventions.
# --------------------------------------------------------------------------------------------------

MAX_DRAWS = 1000


def random_sem(
    p: int,
    *,
    degree: float = 3,
    min_weight: float = 0.5,
    noise: str | Law = "gaussian",
    hidden: int = 0,
    rng: Seed = None,
) -> LinearSEM:
    """Draw a linear model whose target has at least two parents and one child.

    Weights are ±U(`min_weight`, 1) and noise variances U(0.5, 1.5). The target is ``"y"`` and the
    covariates are ``"x1"``, ``"x2"``, ..., in an order unrelated to the causal one.

    Parameters
    ----------
    p : int
        The number of covariates, at least 3.
    degree : float
        The mean number of neighbours of a node, at most `p`. The graph has
        ``round(degree * (p + 1) / 2)`` edges between observed nodes, placed at random.
    min_weight : float
        The least absolute weight, between 0 and 1.
    noise : str or callable
        The noise law; see `LinearSEM`.
    hidden : int
        The number of hidden confounders, named ``"h1"``, ``"h2"``, ... Each points to the target
        and to `degree` covariates, rounded up.
    rng : int or numpy.random.Generator, optional
        The source of randomness, passed to `numpy.random.default_rng`.

    Returns
    -------
    LinearSEM

    See Also
    --------
    random_data : A model with interventions and data.
    LinearSEM : A model with a graph of your own.

    Examples
    --------
    >>> sem = random_sem(9, degree=3, rng=0)
    >>> sem.graph.number_of_nodes(), sem.graph.number_of_edges()
    (10, 15)
    """
    p = read_count("p", p, 3)
    degree = read_number(f"With p={p}, degree", degree, 0, p)
    min_weight = read_number("min_weight", min_weight, 0, 1)
    confounders = [f"h{k + 1}" for k in range(read_count("hidden", hidden, 0))]
    rng = np.random.default_rng(rng)

    causes, effects, target = _random_dag(p, degree, rng)
    covariates = [f"x{j + 1}" for j in range(p)]
    causal_order = [covariates[j] for j in rng.permutation(p)]
    causal_order.insert(target, "y")
    edges = [(causal_order[i], causal_order[j]) for i, j in zip(causes, effects, strict=True)]
    for confounder in confounders:
        confounded = [covariates[j] for j in rng.choice(p, ceil(degree), replace=False)]
        edges += [(confounder, node) for node in [*confounded, "y"]]

    nodes = [*covariates, "y", *confounders]
    variances = rng.uniform(0.5, 1.5, len(nodes))
    weights = rng.uniform(min_weight, 1, len(edges)) * rng.choice([-1, 1], len(edges))
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"variance": v}) for node, v in zip(nodes, variances, strict=True))
    graph.add_weighted_edges_from((*edge, w) for edge, w in zip(edges, weights, strict=True))
    return LinearSEM(graph, noise=noise, hidden=confounders)


def random_data(
    p: int = 8,
    *,
    environments: int = 5,
    rows: int | Iterable[int] = 200,
    degree: float = 3,
    min_weight: float = 0.5,
    noise: str | Law = "gaussian",
    kind: str = "shift+scale",
    hidden: int = 0,
    rng: Seed = None,
) -> Sample:
    """Draw a model, interventions and data from the benchmark family.

    Environment 0 is observational. Each other one intervenes on 20% of the covariates (rounded,
    at least one) and never on the target.

    Parameters
    ----------
    p, degree, min_weight, noise, hidden
        The model; see `random_sem`.
    environments, kind
        The interventions; see `LinearSEM.random_interventions`.
    rows : int or sequence of int
        The number of rows in every environment, or one count for each.
    rng : int or numpy.random.Generator, optional
        The source of randomness, passed to `numpy.random.default_rng`.

    Returns
    -------
    Sample

    See Also
    --------
    random_sem : The model alone.
    Scenario : The same settings, for `benchmark`.

    Examples
    --------
    >>> data = random_data(10, environments=3, rows=[100, 20, 20], rng=0)
    >>> data.X.shape
    (140, 10)
    >>> [len(changes) for changes in data.interventions.values()]
    [0, 2, 2]
    """
    rng = np.random.default_rng(rng)
    sem = random_sem(p, degree=degree, min_weight=min_weight, noise=noise, hidden=hidden, rng=rng)
    return sem.sample(rows, sem.random_interventions(environments, kind=kind, rng=rng), rng=rng)


def _random_dag(
    p: int, degree: float, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp], int]:
    """Return the causes and effects of the edges, and a target, as places in the causal order."""
    nodes = p + 1
    edges = round(degree * nodes / 2)
    # The pair i < j has the number j (j - 1) / 2 + i, so pairs are drawn without listing them.
    first_pair = np.arange(nodes) * np.arange(-1, p) // 2
    for _ in range(MAX_DRAWS):
        pairs = rng.choice(nodes * p // 2, edges, replace=False)
        effects = np.searchsorted(first_pair, pairs, side="right") - 1
        causes = pairs - first_pair[effects]
        parents = np.bincount(effects, minlength=nodes)
        children = np.bincount(causes, minlength=nodes)
        targets = np.flatnonzero((parents >= 2) & (children >= 1))
        if len(targets):
            return causes, effects, int(rng.choice(targets))
    raise ValueError(
        f"degree={degree:g} gives {edges} edges on {nodes} nodes, too few for a target with two "
        f"parents and a child to turn up in {MAX_DRAWS} random graphs. Raise degree."
    )


# --------------------------------------------------------------------------------------------------
# Families of problems for a benchmark, some of which break a method's assumptions.
# --------------------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Scenario:
    """The benchmark family at some settings. Call it with an `rng` to draw a `Sample`.

    Parameters
    ----------
    p, environments, rows, degree, min_weight, noise, kind, hidden
        As for `random_data`.
    target_shift : float
        The last environment also shifts the target by this much.
    bend : float
        Each covariate x is observed as ``x + bend * x * |x| / std(x)``. The graph stays the same,
        but the target is no longer linear in its parents.

    See Also
    --------
    benchmark : Runs methods on scenarios.
    random_data : One problem of the family.

    Examples
    --------
    >>> [scenario.name for scenario in Scenario(p=5).vary(noise=["gaussian", "t5"])]
    ['p=5', 'p=5, noise=t5']
    >>> Scenario(p=5)(0).X.shape
    (1000, 5)
    """

    p: int = 8
    environments: int = 5
    rows: int = 200
    degree: float = 3
    min_weight: float = 0.5
    noise: str | Law = "gaussian"
    kind: str = "shift+scale"
    hidden: int = 0
    target_shift: float = 0.0
    bend: float = 0.0

    @property
    def name(self) -> str:
        """The settings that differ from the defaults."""
        settings, default = vars(self), vars(Scenario())
        changed = (name for name in settings if not np.array_equal(settings[name], default[name]))
        shown = (f"{k}={getattr(settings[k], '__name__', settings[k])}" for k in changed)
        return ", ".join(shown) or "default"

    def vary(self, **choices: Iterable[Any]) -> list["Scenario"]:
        """This scenario at every combination of the given values."""
        for name, values in choices.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"{name} must be a list of values, such as [{values!r}].")
        combinations = product(*choices.values())
        return [
            replace(self, **dict(zip(choices, setting, strict=True))) for setting in combinations
        ]

    def __call__(self, rng: Seed = None) -> Sample:
        rng, bend = np.random.default_rng(rng), read_number("bend", self.bend, 0)
        sem = random_sem(
            self.p,
            degree=self.degree,
            min_weight=self.min_weight,
            noise=self.noise,
            hidden=self.hidden,
            rng=rng,
        )
        design = sem.random_interventions(self.environments, kind=self.kind, rng=rng)
        if self.target_shift:
            design[self.environments - 1][sem.target] = (Shift(self.target_shift),)
        data = sem.sample(self.rows, design, rng=rng)
        return (
            replace(data, X=data.X + bend * data.X * data.X.abs() / data.X.std()) if bend else data
        )


Draw = Callable[[np.random.Generator], Sample]

SCENARIOS: dict[str, Draw] = {
    "default": Scenario(),
    "more rows": Scenario(rows=2000),
    "more variables": Scenario(p=20),
    "dense": Scenario(degree=6),
    "t5 noise": Scenario(noise="t5"),
    "lognormal noise": Scenario(noise="lognormal"),
    "shifts only": Scenario(kind="shift"),
    "scales only": Scenario(kind="scale"),
    "do interventions": Scenario(kind="do"),
    "hidden confounder": Scenario(hidden=1),
    "shifted target": Scenario(target_shift=1),
    "nonlinear": Scenario(bend=1),
}
