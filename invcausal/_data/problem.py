"""The checked copy of the user's data that every method works on."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.controls import Controls
from invcausal._data.dependence import Dependence, resample_groups
from invcausal._data.messages import listing
from invcausal._data.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Problem:
    """Variables and outcome in their own units, with the rows grouped by environment.

    A numeric variable is one column. A categorical one is a block of indicator columns, one for
    each level but the first, unless `with_all_levels` has added that.
    """

    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...], ...]  # of each variable; () for a numeric one
    starts: Ints  # variable j owns columns starts[j]:starts[j + 1]
    outcome: Outcome
    values: Floats  # (columns, rows): the variables' columns, then the outcome's if there is one
    environments: tuple[Hashable, ...]
    edges: Ints  # environment e owns rows edges[e]:edges[e + 1]
    source_rows: Ints  # where each row stood in the input
    weights: Floats | None = None  # positive, with a mean of 1
    mean_weight: float = 1.0  # as they were given
    dependence: Dependence | None = None
    detected: bool = False  # the dependence was seen in the rows, and not declared
    doubted_lags: int = 0  # the rows seem only sorted, but might be dependent this far apart
    controls: Controls | None = None  # None once they are partialled out of `values`
    absorbed: Floats | None = None  # after that, each row's leverage in the fit on them
    blocks_of_time: bool = False  # the environments only cut one series into stretches
    persistence: float = np.inf  # then, the most that dependence multiplies any set's variance by
    index: Any = None  # the labels of the input's rows, if pandas gave it any
    bases: Mapping[Hashable, Callable[[Floats], Floats]] = field(default_factory=dict)  # of splines
    gaps: Bools | None = None  # (variables and the outcome, rows): `values` only stand in there
    notes: tuple[str, ...] = ()  # what a summary must say of how the rows were treated

    def __post_init__(self) -> None:
        # Kernels are compiled for one memory order, and read along the rows.
        object.__setattr__(self, "values", np.ascontiguousarray(self.values))
        if self.gaps is not None and not self.gaps.any():
            object.__setattr__(self, "gaps", None)

    @property
    def target(self) -> Hashable:
        """The outcome's name."""
        return self.outcome.name

    @property
    def y(self) -> Floats:
        """The outcome's first column."""
        return self.values[self.starts[-1]]

    @property
    def rows(self) -> int:
        return self.values.shape[1]

    @property
    def population(self) -> float:
        """The sum of the weights as given, but at least the number of rows."""
        return self.rows * max(self.mean_weight, 1.0)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.edges)

    @cached_property
    def totals(self) -> Floats:
        """Each environment's sum of weights."""
        if self.weights is None:
            return self.sizes.astype(float)
        return np.add.reduceat(self.weights, self.edges[:-1])

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def codes(self) -> Ints:
        """Each row's environment."""
        return np.repeat(np.arange(len(self.environments)), self.sizes)

    @cached_property
    def owners(self) -> Ints:
        """Each column's variable."""
        return np.repeat(np.arange(len(self.names)), self.widths)

    def blocks(
        self, length: int, among: Iterable[int] | None = None
    ) -> Iterator[tuple[int, slice]]:
        """The rows of each environment, or of those `among`, in runs of at most this length."""
        edges = self.edges.tolist()
        for e in range(len(edges) - 1) if among is None else among:
            for start in range(edges[e], edges[e + 1], length):
                yield e, slice(start, min(start + length, edges[e + 1]))

    def environment_means(self, values: Floats) -> Floats:
        """For each row, along the last axis, the weighted mean of its environment."""
        weighted = values if self.weights is None else values * self.weights
        means = np.add.reduceat(weighted, self.edges[:-1], axis=-1) / self.totals
        return np.repeat(means, self.sizes, axis=-1)

    def centred(self, values: Floats) -> Floats:
        """Values for each row, along the last axis, less their environment's plain mean."""
        means = np.add.reduceat(values, self.edges[:-1], axis=-1) / self.sizes
        spread = np.repeat(means, self.sizes, axis=-1)
        return np.subtract(values, spread, out=spread)

    def columns(self, variables: Iterable[int]) -> list[int]:
        """The columns that these variables own."""
        return [c for j in variables for c in range(self.starts[j], self.starts[j + 1])]

    def span(self, variable: int) -> slice:
        """The columns of one variable. After the last comes the outcome."""
        ends = [*self.starts[variable : variable + 2], len(self.values)]
        return slice(ends[0], ends[1])

    def gaps_by_column(self) -> Bools:
        """Which of `values` were not observed."""
        if self.gaps is None:
            return np.zeros(self.values.shape, bool)
        return self.gaps.repeat(np.diff([*self.starts, len(self.values)]), axis=0)

    def named(self, variables: Iterable[int]) -> tuple[Hashable, ...]:
        """Names for positions, in column order."""
        return tuple(self.names[j] for j in sorted(variables))

    def positions(self, names: Iterable[Hashable], role: str) -> list[int]:
        """Positions for names, in column order. A lone string is one name."""
        return column_positions(self.names, names, role)

    def select(self, variables: Sequence[int]) -> "Problem":
        """The same data with only these variables."""
        return replace(
            self,
            names=tuple(self.names[j] for j in variables),
            levels=tuple(self.levels[j] for j in variables),
            starts=offsets(self.widths[list(variables)]),
            values=self.values[
                [*self.columns(variables), *range(self.starts[-1], len(self.values))]
            ],
            gaps=None if self.gaps is None else self.gaps[[*variables, -1]],
        )

    def keep_environments(self, kept: Sequence[int]) -> "Problem":
        """The same data in only these environments, given in order."""
        if len(kept) == len(self.environments):
            return self
        data = self.take(np.flatnonzero(np.isin(self.codes, kept)))
        labels = tuple(self.environments[e] for e in kept)
        return replace(data, environments=labels, edges=offsets(self.sizes[list(kept)]))

    def regrouped(self, codes: Ints) -> "Problem":
        """The same rows in other environments, which these numbers label."""
        order = np.argsort(codes, kind="stable")
        labels, sizes = np.unique(codes, return_counts=True)
        return replace(self.take(order), environments=tuple(labels.tolist()), edges=offsets(sizes))

    def with_all_levels(self) -> "Problem":
        """With an indicator for the first level too, where a variable has more than two."""
        wide = np.flatnonzero(self.widths > 1).tolist()
        if not wide:
            return self
        firsts = [1 - self.values[self.columns([j])].sum(axis=0) for j in wide]
        values = np.insert(self.values, self.starts[wide], firsts, axis=0)
        return replace(self, values=values, starts=offsets(self.widths + (self.widths > 1)))

    def other_reading(self) -> "Problem | None":
        """Where the order of the rows decided whether they are dependent: as if it had not."""
        if self.detected and self.dependence is not None:
            return replace(self, dependence=None, detected=False)
        if not self.doubted_lags:
            return None
        places = np.argsort(np.argsort(self.source_rows))
        dependence = Dependence(places, self.rows, min(self.doubted_lags, self.rows - 1))
        return replace(self, dependence=dependence, detected=True, doubted_lags=0)

    def pooled(self) -> "Problem":
        """The same rows as one environment."""
        return replace(self, environments=(None,), edges=self.edges[[0, -1]])

    def resampled(self, rng: np.random.Generator) -> "Problem":
        """As many rows of each environment, drawn with replacement; dependent ones together."""
        codes = self.codes
        if self.dependence is None:
            drawn = self.take(self.edges[codes] + rng.integers(self.sizes[codes]))
            return replace(drawn, source_rows=self.source_rows)
        rows, dependence = resample_groups(self.dependence, codes, rng)
        return replace(self.take(rows), dependence=dependence)

    def take(self, rows: Ints) -> "Problem":
        """The rows at these positions, which must keep the environments in order."""
        codes = np.searchsorted(self.edges, rows, side="right") - 1
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        return replace(
            self,
            values=self.values.take(rows, axis=1),
            edges=offsets(np.bincount(codes, minlength=len(self.environments))),
            source_rows=self.source_rows[rows],
            weights=weights,
            dependence=self.dependence and self.dependence.take(rows),
            controls=self.controls and self.controls.take(rows),
            absorbed=None if self.absorbed is None else self.absorbed[rows],
            gaps=None if self.gaps is None else self.gaps[:, rows],
        )

    def with_target(self, variable: int) -> tuple["Problem", list[int]]:
        """Make a variable of one column the target. Also returns where the columns came from."""
        others = [j for j in range(len(self.names)) if j != variable]
        columns = self.columns([*others, variable])
        data = replace(
            self,
            names=tuple(self.names[j] for j in others),
            levels=tuple(self.levels[j] for j in others),
            starts=offsets(self.widths[others]),
            outcome=Outcome(self.names[variable], self.levels[variable]),
            values=self.values[columns],
            gaps=None if self.gaps is None else self.gaps[[*others, variable]],
        )
        return data, columns


def column_positions(
    columns: tuple[Hashable, ...], names: Iterable[Hashable], role: str
) -> list[int]:
    """Where the names that the option `role` gives stand among the columns, in their order."""
    wanted = [names] if isinstance(names, str) else list(names)
    position = {name: j for j, name in enumerate(columns)}
    if unknown := [name for name in wanted if name not in position]:
        raise ValueError(
            f"{role} names {listing(unknown)}, which X does not have. Its columns are "
            f"{listing(columns)}."
        )
    return sorted({position[name] for name in wanted})


def environment_position(labels: tuple[Hashable, ...], label: Hashable, role: str) -> int:
    """Where a label that the option `role` names stands among the environments."""
    if label not in labels:
        raise ValueError(
            f"{role} names the environment {label!r}, which env does not have. Its labels are "
            f"{listing(labels)}."
        )
    return labels.index(label)


def offsets(lengths: Any) -> Ints:
    """Where each of these runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
