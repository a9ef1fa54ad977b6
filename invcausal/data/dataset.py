"""The checked copy of the user's data that every method works on."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.environments import environment_table, read_environments
from invcausal.data.labels import Labels
from invcausal.data.messages import listing, warn
from invcausal.data.table import Table, read_table, require_aligned
from invcausal.data.variables import interpret

MOST_INDICATOR_CELLS = 500_000_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """Variables and target in their own units, with the rows grouped by environment.

    A numeric variable is one column. A categorical one is a block of indicator columns, one for
    each level but the first.
    """

    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...], ...]  # of each variable; () for a numeric one
    starts: Ints  # variable j owns columns starts[j]:starts[j + 1]
    target: Hashable
    target_levels: tuple[Hashable, ...]  # the labels that y's 0 and 1 stand for, if any
    values: Floats  # (columns + 1, rows), with y last
    environments: tuple[Hashable, ...]
    edges: Ints  # environment e owns rows edges[e]:edges[e + 1]
    source_rows: Ints  # where each row stood in the input

    @property
    def rows(self) -> int:
        return self.values.shape[1]

    @property
    def sizes(self) -> Ints:
        return np.diff(self.edges)

    @property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def codes(self) -> Ints:
        """Each row's environment."""
        return np.repeat(np.arange(len(self.environments)), self.sizes)

    @property
    def owners(self) -> Ints:
        """Each column's variable."""
        return np.repeat(np.arange(len(self.names)), self.widths)

    def columns(self, variables: Iterable[int]) -> list[int]:
        """The columns that these variables own."""
        return [c for j in variables for c in range(self.starts[j], self.starts[j + 1])]

    def named(self, variables: Iterable[int]) -> tuple[Hashable, ...]:
        """Names for positions, in column order."""
        return tuple(self.names[j] for j in sorted(variables))

    def positions(self, names: Iterable[Hashable], role: str) -> list[int]:
        """Positions for names, in column order. A lone string is one name."""
        wanted = [names] if isinstance(names, str) else list(names)
        position = {name: j for j, name in enumerate(self.names)}
        unknown = [name for name in wanted if name not in position]
        if unknown:
            raise ValueError(
                f"{role} names {listing(unknown)}, which X does not have. Its columns are "
                f"{listing(self.names)}."
            )
        return sorted({position[name] for name in wanted})

    def select(self, variables: Sequence[int]) -> "Dataset":
        """The same data with only these variables."""
        return replace(
            self,
            names=tuple(self.names[j] for j in variables),
            levels=tuple(self.levels[j] for j in variables),
            starts=_offsets(self.widths[list(variables)]),
            values=self.values[[*self.columns(variables), -1]],
        )


def read_dataset(X: Any, y: Any, env: Any) -> Dataset:
    """Check the input and copy it, once."""
    predictors, response, groups = read_table(X, "X"), read_table(y, "y"), environment_table(env)
    if not predictors.names and not predictors.rows:
        # Some libraries forget the length of a frame with no columns.
        predictors = predictors._replace(rows=response.rows, pandas_index=None)
    require_aligned({"X": predictors, "y": response, "env": groups})
    if not response.rows:
        raise ValueError("The data have no rows.")
    target, outcome = _read_target(response, predictors)
    environments = read_environments(groups)
    if groups.named and (shared := [name for name in groups.names if name in predictors.names]):
        warn(f"X includes {listing(shared)}, which also defines env. Drop it unless you mean it.")

    variables = [interpret(c, "X", f" in column {c.name!r}") for c in predictors.columns]
    levels = tuple(v.levels if isinstance(v, Labels) else () for v in variables)
    starts = _offsets([max(len(level) - 1, 1) for level in levels])
    if (starts[-1] - len(levels)) * response.rows > MOST_INDICATOR_CELLS:
        name, most = max(zip(predictors.names, levels, strict=True), key=lambda v: len(v[1]))
        raise ValueError(
            f"X has {len(most):,} levels in column {name!r}, too many to expand for "
            f"{response.rows:,} rows. Merge levels or drop the column."
        )

    # Narrow integers sort by radix, in linear time.
    narrow = environments.codes.astype(np.min_scalar_type(len(environments.levels)))
    order = np.argsort(narrow, kind="stable")
    values = np.empty((starts[-1] + 1, response.rows))
    for variable, block in zip([*variables, outcome], np.split(values, starts[1:]), strict=True):
        if isinstance(variable, Labels):
            block[:] = variable.codes[order] == np.arange(1, len(block) + 1)[:, None]
        else:
            block[0] = variable[order]
    if values[-1].min() == values[-1].max():
        raise ValueError(f"y ({target!r}) is constant, so there is nothing to explain.")
    return Dataset(
        names=tuple(predictors.names),
        levels=levels,
        starts=starts,
        target=target,
        target_levels=outcome.levels if isinstance(outcome, Labels) else (),
        values=values,
        environments=environments.levels,
        edges=_offsets(np.bincount(environments.codes)),
        source_rows=order,
    )


def _read_target(response: Table, predictors: Table) -> tuple[Hashable, np.ndarray | Labels]:
    if len(response.names) != 1:
        raise ValueError(f"y has {len(response.names)} columns; it must have one.")
    target = response.names[0] if response.named else "y"
    if target in predictors.names:
        raise ValueError(
            f"X has a column named {target!r}, like the target. Drop it if it is the target, or "
            "rename one of them."
        )
    where = f" in column {target!r}" if response.named else ""
    outcome = interpret(next(response.columns), "y", where)
    if isinstance(outcome, Labels) and len(outcome.levels) > 2:
        raise ValueError(
            f"y has {len(outcome.levels)} classes{where}: {listing(outcome.levels)}. The target "
            "must be numeric or have two classes; compare one class with the rest."
        )
    return target, outcome


def _offsets(lengths: Any) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
