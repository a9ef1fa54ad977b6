"""From what each experiment moved to edges: by its known target, or by Cooper's triples."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._jci.screen.outlying import find_outliers
from invcausal._jci.screen.reading import Screen, ScreenEffects
from invcausal._jci.screen.replicated import compare_experiments
from invcausal._jci.screen.selection import adjusted, echoes, normal_log_p, qvalues

FEW_ROWS = 5  # an experiment with fewer is judged by how it stands out from the others
_FEWEST_RUNS = 10
_STAYED, _MOVED = 2.5, 4.0  # in standard errors
_MOST_CAUSES = 30  # a cause moves further than its effects, so only the furthest moved are tried


class Edge(NamedTuple):
    """What one experiment says of one pair."""

    cause: int
    effect: int
    experiment: int
    log_p: float  # of the effect's change
    qvalue: float | None = None  # if the cause is the known target


def screen_edges(screen: Screen, rate: float, alpha: float) -> Iterator[Edge]:
    """Edges from known targets at this false discovery rate, and from triples at this level."""
    moves = _moves(screen)
    yield from _from_targets(screen, moves, rate)
    acting = np.flatnonzero(~screen.controls).tolist()
    unknown = [e for e in acting if len(screen.targets.get(e, ())) != 1]
    if unknown:
        yield from _from_triples(screen, moves, unknown, alpha)


def _moves(screen: Screen) -> ScreenEffects:
    rows = screen.rows
    if screen.carried.nnz > rows.rows:
        return compare_experiments(screen)
    units = np.maximum.reduceat(screen.units(), rows.edges[:-1])
    sizes = np.diff(units, prepend=-1)
    runs = np.where(screen.controls, sizes, 1).sum()
    replicated = np.median(sizes[~screen.controls]) >= FEW_ROWS
    if replicated or (runs < 3 * _FEWEST_RUNS and sizes.sum() >= 2 * len(sizes)):
        return compare_experiments(screen)
    if runs < _FEWEST_RUNS:
        raise ValueError(
            f"The screen has {sizes.sum()} independent rows in {len(sizes)} experiments, too few "
            f"to show how much a variable varies by chance. It needs {_FEWEST_RUNS} experiments "
            "and controls in all, or two rows for each experiment."
        )
    return find_outliers(screen)


def _from_targets(screen: Screen, moves: ScreenEffects, rate: float) -> Iterator[Edge]:
    """Several experiments on one target are one test of each edge, by Bonferroni's rule."""
    experiments, targets = screen.single_targets()
    causes, which, repeats = np.unique(targets, return_inverse=True, return_counts=True)
    if not len(causes):
        return
    log_ps = np.zeros((len(causes), moves.log_ps.shape[1]))
    sources, echoed = np.zeros(log_ps.shape, np.int64), np.zeros(log_ps.shape, bool)
    for e, row, echoing in zip(
        experiments, which, echoes(moves.scores, experiments, targets), strict=True
    ):
        better = (corrected := moves.log_ps[e] + math.log(repeats[row])) < log_ps[row]
        log_ps[row, better], sources[row, better] = corrected[better], e
        echoed[row] |= echoing
    log_ps[range(len(causes)), causes], echoed[range(len(causes)), causes] = 0, False
    rates = qvalues(log_ps, causes, echoed, rate)
    row, effects = np.nonzero(rates <= rate)
    columns = causes[row], effects, sources[row, effects], log_ps[row, effects], rates[row, effects]
    yield from map(Edge, *(column.tolist() for column in columns))


def _from_triples(
    screen: Screen, moves: ScreenEffects, unknown: list[int], alpha: float
) -> Iterator[Edge]:
    """If an experiment has several known targets, only they can be causes."""
    moved = adjusted(moves.log_ps[unknown], alpha) <= alpha
    shifts, usual = moves.linear()
    usual /= np.linalg.norm(usual, axis=1, keepdims=True) + np.float32(1e-30)
    for e, is_moved in zip(unknown, moved, strict=True):
        changed = np.flatnonzero(is_moved)
        changed = changed[np.argsort(-np.abs(shifts[e, changed]), kind="stable")]
        causes = min(len(changed), _MOST_CAUSES)
        if len(changed) < 2:
            continue
        scores, rows = shifts[e, changed], usual[changed]
        test = partial(_linear_log_ps, scores, (rows[:causes] @ rows.T).astype(float), len(rows.T))
        nodes = np.arange(len(changed))
        found = screened_off(test, len(nodes), nodes, normal_log_p(scores), causes, math.log(alpha))
        for a, b in changed[np.argwhere(found)].tolist():
            pushes = shifts[:, a] * (np.abs(shifts[:, a]) > _MOVED)
            foreseen = pushes * shifts[e, b] / shifts[e, a]
            if a in screen.targets.get(e, [a]) and not _refuted(foreseen, shifts[:, b]):
                yield Edge(a, b, e, float(moves.log_ps[e, b]))


def _refuted(foreseen: Floats, seen: Floats) -> bool:
    """Whether some experiment moved the cause, and the effect stayed put rather than follow."""
    return bool((np.abs(seen) < np.minimum(_STAYED, np.abs(foreseen - seen))).any())


def _linear_log_ps(shifts: Floats, correlations: Floats, rows: int, questions: Ints) -> Floats:
    """Questions on one experiment, whose node comes after those of the variables.

    `correlations` come from so many rows, and have a row only for each possible cause.
    """

    def between(a: Ints, b: Ints) -> Floats:
        return correlations[np.minimum(a, b), np.maximum(a, b)].clip(-1 + 1e-6, 1 - 1e-6)

    a, b, *given = questions.T
    if len(b) and b[0] == len(shifts):
        slopes, pushes = between(a, given[0]), shifts[given[0]]
        variances = (1 - slopes**2) * (1 + pushes**2 / rows)
        return normal_log_p((shifts[a] - slopes * pushes) / np.sqrt(variances))
    shared = between(a, b)
    for z in given:
        left, right = between(a, z), between(b, z)
        shared = (shared - left * right) / np.sqrt((1 - left**2) * (1 - right**2))
    return normal_log_p(shared * np.sqrt(rows))


# --------------------------------------------------------------------------------------------------
# Cooper's triples: a context, a cause and an effect.
# --------------------------------------------------------------------------------------------------

# A weak change is easily lost in a test, so the cause must take away all but this share of it.
_MOST_LEFT = 0.1


def screened_off(
    test: Callable[[Ints], Floats],
    context: int,
    changed: Ints,
    alone: Floats,
    causes: int,
    floor: float,
) -> Bools:
    """For each of the first so many `changed` variables, which of them all it is shown to cause.

    `alone` has the log p-value of each one's change. `test` takes rows of nodes (a, b, given...).
    """

    def log_ps(*columns: Ints | int) -> Floats:
        return test(np.column_stack(np.broadcast_arrays(*columns)))

    a, b = np.nonzero(~np.eye(causes, len(changed), dtype=bool))
    given, found = np.full((causes, len(changed)), np.nan), np.zeros((causes, len(changed)), bool)
    given[a, b] = log_ps(changed[b], context, changed[a])
    separates = given > floor
    a, b = np.nonzero(given > np.maximum(floor, _MOST_LEFT * alone))
    one_way = log_ps(changed[a], context, changed[b]) <= floor
    a, b = a[one_way], b[one_way]
    found[a, b] = log_ps(changed[a], changed[b]) <= floor
    # A rival z also screens b off, does not come after a, and leaves nothing between the two.
    pair, z = np.nonzero(separates[:, b].T & ~separates[a, :causes] & (a[:, None] != range(causes)))
    explained = pair[log_ps(changed[a[pair]], changed[b[pair]], changed[z]) > floor]
    found[a[explained], b[explained]] = False
    return found
