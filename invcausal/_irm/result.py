"""What `irm` returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.encoding import Encoding
from invcausal._data.messages import count, listing
from invcausal._data.moments import POOLED
from invcausal._irm.fit import IRMFit
from invcausal._irm.losses import SquaredLoss
from invcausal._irm.path import CHECK_LEVEL, Point, path
from invcausal._report.report import Report, Reported, format_number, format_pvalue

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.figure import Figure

Names = tuple[Hashable, ...]

_MOST_ROWS = 30


class PenaltyPath(NamedTuple):
    """The fit at each penalty, from 0 upward."""

    penalties: Floats
    coef: Floats  # (penalties, columns)
    pvalues: Floats  # of IRM's own check


@dataclass(frozen=True, repr=False, eq=False)
class IRMResult(Reported):
    """The predictor that `irm` fitted, and what it suggests of causes. Print it for a summary.

    Attributes
    ----------
    selected : tuple
        The variables whose coefficients are significant, and more than a remnant.
    pvalue : float
        For equal coefficients on `selected` in all environments.
    parents : tuple
        If that set is `invariant`, those of its variables that the shift model supports.

    See Also
    --------
    irm : The call that returns this, and its references.

    Examples
    --------
    >>> from invcausal import irm, simulate
    >>> data = simulate.chain_data("FOU", rng=0)
    >>> irm(data.X, data.y, data.env).selected
    ('x1', 'x2', 'x3', 'x4', 'x5')
    """

    target: Hashable
    alpha: float
    selected: Names
    pvalue: float
    parents: Names
    _encoding: Encoding
    _loss: SquaredLoss  # of the columns themselves
    _fit: IRMFit
    _fixed: float | None
    _notes: tuple[str, ...] = ()

    @property
    def variables(self) -> Names:
        """All the candidates."""
        return self._encoding.names

    @property
    def columns(self) -> Names:
        """What `coef` is for: the variables, and (variable, level) for one with many levels."""
        return tuple(self._encoding.columns)

    @property
    def coef(self) -> Floats:
        """The coefficients, in column order."""
        return self._fit.predictor.coef

    @property
    def intercept(self) -> float:
        """The predictor's constant."""
        return float(self._fit.predictor.intercept)

    @property
    def penalty(self) -> float:
        """The penalty that was given or chosen."""
        return self._fit.point.penalty

    @property
    def ridge(self) -> float:
        """The ridge that was given, or the one chosen for columns brought to a common scale."""
        return self._fit.ridge

    @property
    def converged(self) -> bool:
        """Whether the solver reached a local minimum."""
        return self._fit.point.converged

    @property
    def invariant(self) -> bool:
        """Whether `pvalue` is above alpha."""
        return self.pvalue > self.alpha

    @property
    def path(self) -> PenaltyPath:
        """The fits at all the penalties that "auto" considers, or on the way to a given one."""
        penalties, points, _, pvalues, _ = map(np.array, zip(*self._points, strict=True))
        return PenaltyPath(penalties, self._fit.at(points).coef, pvalues)

    @cached_property
    def _points(self) -> list[Point]:
        return list(path(self._fit.loss, self._fixed))

    @property
    def graph(self) -> "nx.DiGraph":
        """Every variable and the target, with an edge from each of `parents`."""
        from invcausal._report.graphs import parent_graph

        note = "IRM: these parents lack ICP's guarantee" if self.parents else self._headline()
        caveat = "no guarantee" if self.parents else "" if self.invariant else "not invariant"
        return parent_graph(
            self.variables,
            self.target,
            parents=self.parents,
            note=note,
            caveat=caveat,
            tier="selected",
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each of `columns`.

        The columns are ``variable``, its ``level`` if it has more than two, ``role`` ("parent",
        "selected" or "other"), ``coef``, and the coefficient with no penalty, ``unpenalised``.
        """
        import pandas as pd

        owners, roles = self._encoding.owners, self._roles
        pairs = zip(self.columns, owners, strict=True)
        return pd.DataFrame(
            {
                "variable": owners,
                "level": [None if column == name else column[1] for column, name in pairs],  # type: ignore[index]
                "role": [roles.get(name, "other") for name in owners],
                "coef": self.coef,
                "unpenalised": self._unpenalised,
            }
        )

    @property
    def _roles(self) -> dict[Hashable, str]:
        return dict.fromkeys(self.selected, "selected") | dict.fromkeys(self.parents, "parent")

    @property
    def _unpenalised(self) -> Floats:
        return self._loss.linear(self._loss.risks.c.mean(axis=0)).coef

    def plot(self, *, ax: Any = None) -> "Figure":
        """Each coefficient along the path, in standard deviations of y for one of its column."""
        from invcausal._plotting.charts import plot_path

        moments, (penalties, coef, _) = self._loss.basis.moments, self.path
        spread = np.sqrt(np.diag(moments.grams[POOLED])) / moments.scale
        marked = [name in self.selected for name in self._encoding.owners]
        title = (
            f"IRM selects {listing(self.selected, 4, quote=False) or 'nothing'} for {self.target}"
        )
        return plot_path(
            penalties,
            coef * spread[:-1] / spread[-1],
            self._labels,
            marked,
            self.penalty,
            title,
            ax,
        )

    @property
    def _labels(self) -> list[str]:
        """Each column's name, with its level if it has one."""
        return [
            str(owner) if column == owner else f"{owner} = {column[1]}"  # type: ignore[index]
            for column, owner in zip(self.columns, self._encoding.owners, strict=True)
        ]

    def _headline(self) -> str:
        if not self.selected:
            return "Nothing identifiable: no coefficient stands out"
        if not self.invariant:
            return "Not invariant: the selected variables' coefficients differ between environments"
        if not self.parents:
            return "Nothing identifiable: the shift model supports none of the selected variables"
        return f"Parents of {self.target}: {listing(self.parents, 30, quote=False)}"

    def _report(self) -> Report:
        lead = [self._headline() + "."]
        if self.parents:
            lead.append(
                "These are the selected variables that the shift model supports. They lack ICP's "
                "guarantee."
            )
        if self._fixed is None and self._fit.point.pvalue <= CHECK_LEVEL:
            lead.append("No penalty passed IRM's own check. An environment may act on the target.")
        if self._fit.scores is not None:
            lead.append("The columns are many, so a ridge and the penalty were cross-fitted.")
        if not self.converged:
            lead.append("The solver did not converge.")
        plain, roles = self._unpenalised, self._roles
        rows = [
            [column, roles.get(owner, ""), format_number(coef), format_number(first)]
            for column, owner, coef, first in zip(
                self._labels, self._encoding.owners, self.coef, plain, strict=True
            )
        ]
        rows.sort(key=lambda row: not row[1])
        note = (
            f"IRMv1 on {count(len(self.variables), 'variable')}, at the "
            f"{'chosen' if self._fixed is None else 'given'} penalty {self.penalty:.3g}. Equal "
            f"coefficients on the selected set: p = {format_pvalue(self.pvalue)}."
        )
        return Report(
            lead,
            [["variable", "role", "IRM", "no penalty"], *rows[:_MOST_ROWS]],
            [note, *self._notes],
        )
