"""Simulated data together with the truth behind it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import networkx as nx
import pandas as pd

from invcausal.simulate.interventions import Design

if TYPE_CHECKING:
    from invcausal.simulate.sem import LinearSEM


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
    sem: LinearSEM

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
