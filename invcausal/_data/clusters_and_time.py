"""The dependence that `cluster` or `time` declares, and blocks of time in place of `env`."""

from dataclasses import replace

import numpy as np

from invcausal._data.arguments import Tables
from invcausal._data.arrays import Floats, Ints
from invcausal._data.autocorrelation import (
    caution,
    choose_lags,
    remove_steps,
    steadiest_residuals,
    tamed,
)
from invcausal._data.columns import Labels
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.design_effect import (
    GroupCells,
    can_regress,
    design_effects,
    find_noise,
    noise_in,
    scaled_columns,
)
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.messages import count
from invcausal._data.problem import Problem
from invcausal._data.row_order import with_detected_dependence


def in_clusters(data: Problem, clusters: Ints) -> Problem:
    """Allow for any dependence between the rows of one cluster."""
    dependence = Dependence(clusters, int(clusters.max()) + 1, 0)
    return _declared(data, dependence, f"within each of {count(dependence.size, 'cluster')}")


def in_time_or_input_order(data: Problem, times: Ints, tables: Tables) -> Problem:
    """A panel may come with its times, but not its units. Those show in the order of the rows.

    Only one kind of dependence can be allowed for, so it is the one that costs more.
    """
    by_time = in_time_order(data, times[data.source_rows])
    if (np.diff(times) != 0).mean() < 0.5 or times.max() + 1 == data.rows:
        return by_time
    by_input = with_detected_dependence(
        data.take(np.lexsort([data.source_rows, data.codes])), tables
    )
    if by_input.detected and design_effects(by_input).max() > design_effects(by_time).max():
        return by_input
    return by_time


def in_time_order(data: Problem, times: Ints) -> Problem:
    """Allow for dependence between rows of one time, and of times as close as the data suggest."""
    size, persistence = int(times.max()) + 1, np.inf
    if data.blocks_of_time:
        lags, persistence = _describe_series(data.pooled(), times)
    else:
        lags = _lags_in_time(data, np.vstack(find_noise(data)), times)
    if not lags and size == data.rows:
        note = "The residuals show no dependence over time, so the rows count as independent."
        return replace(data, notes=(*data.notes, note))
    reach = f"up to {count(lags, 'step')} apart in time" if lags else "within each time"
    return _declared(replace(data, persistence=persistence), Dependence(times, size, lags), reach)


def _lags_in_time(data: Problem, noise: Floats, times: Ints) -> int:
    totals = [np.bincount(times, series) for series in tamed(data, noise)]
    return choose_lags(np.array(totals, float))


def _describe_series(data: Problem, times: Ints) -> tuple[int, float]:
    """The lags and the `persistence` of one long series, whose steps must not count as memory."""
    columns, variables = scaled_columns(data), data.starts[-1]
    if not can_regress(data):
        remove_steps(columns[variables:], times)
        return _lags_in_time(data, columns[variables:], times), np.inf
    steadiest = steadiest_residuals(columns, variables, times)
    levels = remove_steps(columns, times)
    lags = _lags_in_time(data, np.vstack([*noise_in(data, columns), steadiest]), times)
    if times.max() + 1 < data.rows or data.weights is not None:
        return lags, np.inf
    dependence = Dependence(times, data.rows, lags)
    of_any = _most_persistence(columns, dependence, levels)
    return lags, max(of_any, _most_persistence(steadiest, dependence, 1))


def _most_persistence(columns: Floats, dependence: Dependence, levels: int) -> float:
    """An upper 95% bound on the design effect of a mean, for any combination of the columns.

    So it holds for the residuals of every set. `levels` were fitted to each column.
    """
    from scipy.special import chdtri

    kept = 1 - levels * (dependence.lags + 1) / dependence.size
    spreads, axes = np.linalg.eigh(columns @ columns.T)
    varies = spreads > RANK_TOLERANCE * spreads[-1]
    if kept < 0.5 or not varies.any():
        return np.inf
    sums = independent_sums(dependence, (axes[:, varies] / np.sqrt(spreads[varies])).T @ columns)
    freedom = dependence.freedom * kept
    largest = float(np.linalg.eigvalsh(sums @ sums.T)[-1])
    return max(largest / kept, 1) * freedom / float(chdtri(freedom, 0.95))


def _declared(data: Problem, dependence: Dependence, reach: str) -> Problem:
    warning = caution(dependence)
    if 1 < len(data.sizes) == len(GroupCells.of(data, dependence.groups).sizes):
        warning = (
            "No environment has more than one, so a change cannot be told from chance. Drop "
            "cluster or time if it only repeats env."
        )
    note = f"Rows may be dependent {reach}. {warning}".strip()
    return replace(data, dependence=dependence, notes=(*data.notes, note))


# --------------------------------------------------------------------------------------------------
# Environments for a series that has none.
# --------------------------------------------------------------------------------------------------

MOST_BLOCKS = 12
_FEWEST_ROWS = 8


def cut_into_blocks(data: Problem, times: Labels) -> Problem:
    """Stretches of time with about equally many rows. Rows of one time stay together."""
    blocks = next((n for n in (MOST_BLOCKS, 6, 4) if data.rows >= n * _FEWEST_ROWS), 2)
    sizes = np.bincount(times.codes)
    middles = (np.cumsum(sizes) - sizes / 2) / data.rows
    _, first, of_time = np.unique((middles * blocks).astype(int), True, True)
    last = np.append(first[1:], len(sizes)) - 1
    labels = [_label(times.levels[a], times.levels[b]) for a, b in zip(first, last, strict=True)]
    note = f"There is no env, so time is cut into up to {count(len(labels), 'block')}."
    return replace(
        data.regrouped(of_time[times.codes[data.source_rows]]),
        environments=tuple(labels),
        blocks_of_time=True,
        notes=(*data.notes, note),
    )


def _label(first: object, last: object) -> str:
    return " to ".join(dict.fromkeys(map(_text, (first, last))))


def _text(time: object) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, unit="auto"))
    return str(round(time, 9) if isinstance(time, float) else time)
