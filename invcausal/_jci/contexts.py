"""Context variables: what sets each environment apart."""

from collections.abc import Container, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats, Ints
from invcausal._data.baseline import default_baseline, mechanisms
from invcausal._data.columns import Column, encode
from invcausal._data.design_effect import Worth, measure_worth
from invcausal._data.gaps import COMPLETE_ROWS, EVERY_CELL
from invcausal._data.messages import listing
from invcausal._data.moments import Moments, compute_moments, counted_as
from invcausal._data.problem import Problem, environment_position
from invcausal._data.reading import read_arguments
from invcausal._data.tables import Table
from invcausal._shifts.bulk import Bulk, find_bulk

MOST_CONTEXTS, MOST_VARIABLES = 100, 1000
_SMALL_COUNT = 20


class Contexts(NamedTuple):
    """The value of each context in each environment."""

    names: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...], ...]
    codes: Ints  # (environments, contexts): positions in `levels`
    baseline: int | None = None  # the environment with no indicator, if labels were given

    def strata(self, given: Iterable[int], among: Iterable[int] | None = None) -> list[list[int]]:
        """The environments, or those `among`, grouped by their values of the given contexts."""
        groups: dict[bytes, list[int]] = {}
        values = self.codes[:, list(given)]
        for e in range(len(values)) if among is None else among:
            groups.setdefault(values[e].tobytes(), []).append(e)
        return list(groups.values())

    @property
    def reference(self) -> int | None:
        """The environment with no context, if each of the others has one indicator of its own."""
        marked = self.codes.sum(axis=1)
        indicators = marked.max() == 1 and len(marked) == len(self.names) + 1
        return int(marked.argmin()) if indicators else None

    def compared(self) -> list[list[int]]:
        """For each context, the environments that differ from another in it alone."""
        everyone = set(range(len(self.names)))
        return [
            [e for stratum in self.strata(everyone - {c}) if len(stratum) > 1 for e in stratum]
            for c in range(len(self.names))
        ]


class System(NamedTuple):
    """Variables and contexts. As nodes of a graph they are numbered in that order."""

    data: Problem  # with all levels, and the controls partialled out
    moments: Moments  # as if from independent rows
    contexts: Contexts
    given: Problem  # as it was read
    worth: Worth | None = None  # of each variable, if the rows are dependent
    bulk: Bulk | None = None  # if `given` is only the bulk of what was read

    def resampled(self, rng: np.random.Generator) -> "System":
        """The same contexts on rows drawn with replacement."""
        bulk = self.bulk and find_bulk(self.bulk.untransformed.resampled(rng))
        given = _for_the_tests(bulk) if bulk else self.given.resampled(rng)
        data, moments, worth = _prepare(given, bulk)
        return System(data, moments, self.contexts, given, worth, bulk)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.data.names + self.contexts.names

    @property
    def variables(self) -> int:
        """How many nodes are not contexts."""
        return len(self.data.names)


def is_design(table: Table) -> bool:
    """Whether `env` holds contexts, as a frame does, rather than labels."""
    return len(table.names) > 1 or (table.named and not table.series)


def prefix_of(table: Table) -> Hashable:
    """What the indicators of `env`'s labels are named after."""
    return table.names[0] if table.named else "env"


def require_env(env: Any) -> None:
    """These methods cannot do without environments."""
    if env is None:
        raise TypeError("env must be each row's environment, or name a column of X; got None.")


def read_with_contexts(
    X: Any,
    env: Any,
    baseline: Hashable | None,
    acting: Container[Hashable] = (),
    robust: bool = False,
    **about_rows: Any,
) -> System:
    """Read the variables, and `env` as labels or as a design.

    The labels or contexts in `acting` are known to intervene, so they make a poor baseline. If
    `robust`, only the bulk of the rows is kept, on the scales that suit it.
    """
    require_env(env)
    use = EVERY_CELL if robust else COMPLETE_ROWS
    given, tables = read_arguments(X, env=env, use=use, **about_rows)
    data, table = given, tables["env"]
    if len(data.environments) > MOST_CONTEXTS + 1 and not is_design(table):
        raise ValueError(
            f"env has {len(data.environments):,} labels, and each would need a context; the limit "
            f"is {MOST_CONTEXTS}. Merge some, or pass a one-column frame to make them one context."
        )
    if not 0 < len(data.names) <= MOST_VARIABLES:
        raise ValueError(
            f"X must have from 1 to {MOST_VARIABLES:,} columns; it has {len(data.names):,}."
        )
    bulk = find_bulk(given) if robust else None
    given = _for_the_tests(bulk) if bulk else given
    data, moments, worth = _prepare(given, bulk)
    if is_design(table):
        contexts = design_contexts(table, data.environments, baseline)
    else:
        prefix = prefix_of(table)
        names = zip(data.environments, indicator_names(prefix, data.environments), strict=True)
        if baseline is None:
            unlikely = np.array([label in acting or name in acting for label, name in names])
            # As the rows are, so that their order does not choose the baseline.
            uncounted = moments if worth is None else compute_moments(data)
            base = default_baseline(data.sizes, mechanisms(uncounted, data.owners), unlikely)
        else:
            base = environment_position(data.environments, baseline, "baseline")
        contexts = indicator_contexts(prefix, data.environments, base)
    if shared := [name for name in contexts.names if name in data.names]:
        raise ValueError(
            f"X has columns named like the contexts {listing(shared)}. Drop them if they are the "
            "contexts, or rename them."
        )
    return System(data, moments, contexts, given, worth, bulk)


def are_small_counts(values: Floats) -> bool:
    """Whether a column is tested as counts. Larger ones are as good as any other number."""
    whole = 0 <= values.min() < values.max() and not (values % 1).any()
    return bool(whole and np.median(values) <= _SMALL_COUNT)


def _for_the_tests(bulk: Bulk) -> Problem:
    """The bulk on its scales, but for small counts, which have a model of their own."""
    values, given = bulk.data.values.copy(), bulk.untransformed.values
    counts = [c for c in np.flatnonzero(bulk.scales).tolist() if are_small_counts(given[c])]
    values[counts] = given[counts]
    return replace(bulk.data, values=values)


def _prepare(given: Problem, bulk: Bulk | None) -> tuple[Problem, Moments, Worth | None]:
    # Every level gets its indicator, so that no test depends on which comes first.
    data = without_controls(given.with_all_levels())
    moments, worth = measure_worth(data)
    if bulk is None or bulk.information is None:
        return data, moments, worth
    worth = worth and worth._replace(rows=bulk.informative(worth.rows))
    return data, counted_as(moments, bulk.informative(moments.rows)), worth


def indicator_contexts(prefix: Hashable, labels: tuple[Hashable, ...], baseline: int) -> Contexts:
    """One context for each environment but the baseline, named as in "site=Oslo"."""
    others = [e for e in range(len(labels)) if e != baseline]
    names = indicator_names(prefix, labels)
    codes = np.eye(len(labels), dtype=np.int64)[:, others]
    return Contexts(tuple(names[e] for e in others), ((0, 1),) * len(others), codes, baseline)


def indicator_names(prefix: Hashable, labels: tuple[Hashable, ...]) -> list[str]:
    """The name of each label's context."""
    plain = len(set(map(str, labels))) == len(labels)  # 1 and "1" must stay apart
    return [f"{prefix}={label if plain else repr(label)}" for label in labels]


def design_contexts(table: Table, labels: tuple[Any, ...], baseline: Hashable | None) -> Contexts:
    """The columns of `env` as contexts, given their distinct combinations."""
    if baseline is not None:
        raise ValueError("env is a frame, whose columns are the contexts, so it has no baseline.")
    if len(table.names) > MOST_CONTEXTS:
        raise ValueError(f"env has {len(table.names):,} contexts; the limit is {MOST_CONTEXTS}.")
    names = tuple(table.names if table.named else (f"env{j}" for j in table.names))
    columns = zip(*labels, strict=True) if len(names) > 1 else [labels]
    encoded = [
        encode(Column(0, np.fromiter(column, object, len(labels))), "env") for column in columns
    ]
    contexts = Contexts(
        names, tuple(c.levels for c in encoded), np.column_stack([c.codes for c in encoded])
    )
    everyone = set(range(len(names)))
    redundant = [
        name for k, name in enumerate(names) if len(contexts.strata(everyone - {k})) == len(labels)
    ]
    if redundant:
        raise ValueError(
            f"env has redundant contexts: {listing(redundant)}. Each is constant or determined by "
            "the others, so its own effect cannot be told from theirs. Drop one at a time until "
            "none is; of one indicator for each environment, drop the baseline's."
        )
    return contexts
