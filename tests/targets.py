"""SEMs whose target is not linear with noise of constant variance."""

from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from invcausal.simulate import Sample, Scale, Shift, random_sem

CURVES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: 2 * np.tanh(x),
    lambda x: 2 * np.sin(x),
    lambda x: np.sqrt(1 + 4 * x**2),
    lambda x: 1.5 * np.logaddexp(0, 2 * x),
    lambda x: 3 * np.exp(-(x**2) / 2),
)
FAMILY = {"poisson": "poisson", "overdispersed": "poisson"}


class Problem(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    env: np.ndarray
    parents: tuple[str, ...]
    coefficients: dict[str, float]


def sample(kind: str, seed: object, p: int = 8, environments: int = 5, rows: int = 200) -> Problem:
    """The benchmark family's graphs and interventions, with another mechanism for the target.

    `kind` is "logistic", "poisson", "overdispersed" (negative binomial, variance m + m**2 / 2),
    "heteroscedastic" (noise variance 0.5 + 0.5 x**2 in the first parent), "nonlinear" (every edge
    is one of CURVES), or a change in environment 1 alone: "level", "slope" or "spread".
    """
    rng = np.random.default_rng(seed)
    sem = random_sem(p, rng=rng)
    graph, env = sem.graph, np.repeat(np.arange(environments), rows)
    interventions = sem.random_interventions(environments, rng=rng)
    columns: dict[str, np.ndarray] = {}
    for node in nx.topological_sort(graph):
        spread = np.sqrt(graph.nodes[node]["variance"])
        noise = spread * rng.normal(size=len(env))
        for e, changes in interventions.items():
            own = changes.get(node, ())
            noise[env == e] *= np.prod([c.by for c in own if isinstance(c, Scale)])
            noise[env == e] += sum(c.by for c in own if isinstance(c, Shift))
        mean = np.zeros(len(env))
        for cause, _, weight in graph.in_edges(node, data="weight"):
            curve = CURVES[rng.integers(len(CURVES))] if kind == "nonlinear" else np.asarray
            value = columns[cause]
            mean += weight * curve(np.log1p(value) if cause == "y" and kind in _COUNTS else value)
        if node == "y":
            first = sem.parents[0]
            term = sem.coefficients[first] * columns[first]
            columns[node] = _target(kind, mean, noise, spread, columns[first], term, env == 1, rng)
        else:
            columns[node] = mean + noise
    share = _COUNTS.get(kind, 1)
    X = pd.DataFrame({name: columns[name] for name in sem.covariates})
    return Problem(
        X, columns["y"], env, sem.parents, {k: share * w for k, w in sem.coefficients.items()}
    )


# The log mean of a count is this share of the linear predictor, which keeps counts plausible.
_COUNTS = {"poisson": 0.4, "overdispersed": 0.4}


def _target(
    kind: str,
    mean: np.ndarray,
    noise: np.ndarray,
    spread: float,
    parent: np.ndarray,
    term: np.ndarray,
    odd: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    if kind == "logistic":
        return (mean + rng.logistic(size=len(mean)) > 0).astype(float)
    if kind in _COUNTS:
        rate = np.exp(0.5 + _COUNTS[kind] * mean)
        return rng.poisson(rate * (rng.gamma(2, 0.5, len(rate)) if kind == "overdispersed" else 1))
    if kind == "heteroscedastic":
        return mean + noise / spread * np.sqrt(0.5 + 0.5 * parent**2)
    change = {"nonlinear": 0, "level": spread / 2, "slope": term / 2, "spread": noise}[kind]
    return mean + noise + odd * change


def confounded(seed: object, environments: int, rows: int, noise: str = "gaussian") -> Sample:
    """Four covariates and a hidden confounder. With two environments the second shifts and
    rescales every covariate; with more, they are as in the benchmark family, so that some effects
    may not be identified."""
    rng = np.random.default_rng(seed)
    sem = random_sem(4, degree=2, hidden=1, noise=noise, rng=rng)
    everything = {v: [Shift(rng.normal()), Scale(rng.uniform(2, 3))] for v in sem.covariates}
    design = (
        [{}, everything] if environments == 2 else sem.random_interventions(environments, rng=rng)
    )
    return sem.sample(rows, design, rng=rng)
