"""Branch and bound for the mean test.

The statistics' numerators have bounds over a cell. Their variance comes from a reference within
the cell's smallest set. Its peak allows for the worst direction of w, and in a wide cell that has
to do. In a narrow one, every w is at a small angle to that of the cell's near end. There the
variance in that one direction counts, and the peak only for the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.cholesky import solve_forward
from invcausal._linalg.factor import residual_weights
from invcausal._linalg.jit import inlined, kernel, plain, routine
from invcausal._linalg.tails import rejects
from invcausal._linalg.vectors import dot, fill
from invcausal._models.cells import Quotas
from invcausal._models.mean.references import References, best_reference, measure
from invcausal._models.mean.sandwich import LOG_SHARES
from invcausal._models.mean.spaces import RIDGE_MARGIN, Spaces, spaces_of
from invcausal._models.nested.bounds import MARGIN, Node, bound_nested_fits, weigh_intercepts
from invcausal._models.nested.branch import Path, advance, enter, open_cells
from invcausal._models.nested.statistics import INTERCEPTS, SLOPES

_STEP = 1.02  # from one value of sum(w**2) that is tried to the next

# A new reference leaves out the last columns, so as to serve more cells, while they explain less
# than this of the RSS. One whose RSS is further off is replaced: if that is foreseen to prune the
# cell, or if it is so far off that nothing can be foreseen.
_NEAR, _FAR = 1.02, 1.25


class Store(NamedTuple):
    """What one task keeps between nodes."""

    references: References
    held: Bools  # scratch: the columns of the smallest set
    vectors: Floats  # (3, columns), scratch
    reference_cost: int  # in nodes
    space_cost: int  # of following a direction in one space


def new_store(
    spaces: Spaces, references: References, reference_cost: int, space_cost: int
) -> Store:
    """An empty one."""
    held, vectors = np.empty(len(spaces.columns), np.bool_), np.empty((3, len(spaces.columns) + 1))
    return Store(references, held, vectors, reference_cost, space_cost)


@inlined
def _rejects(
    spaces: Spaces, node: Node, part: int, memo: Floats, ratio: float, log_p: float
) -> bool:
    """Whether the cell fails, if sum(w**2) is at least `ratio` times its sandwich variance."""
    bound, most_df = node.bound[part], node.most_df[part]
    statistic = MARGIN * min(bound[0], ratio / (most_df * spaces.rows.ceilings[part]))
    return rejects(memo, statistic, bound[1], bound[2], log_p + LOG_SHARES[part])


@routine
def _follow_near_end(
    spaces: Spaces, store: Store, slot: int, node: Node, part: int
) -> tuple[float, float, float]:
    """For the near end's w and a reference's meat K: w'w, w'Kw, and the squared length of Kw."""
    forward, rows = node.forward, spaces.rows
    at_a, at_b = forward.cross[forward.depth[0]], node.backward.cross[node.backward.depth[0]]
    smaller, w, image = store.vectors[0], store.vectors[1], store.vectors[2]
    width = len(w) - 1
    if part == INTERCEPTS:
        squares = at_b[WITHIN, -1] - at_b[POOLED, -1]
        for j in range(width):
            smaller[j], w[j] = -at_b[POOLED, j], at_b[WITHIN, j] - at_b[POOLED, j]
        smaller[width] = 1.0
    else:
        squares = at_a[WITHIN, -1]
        residual_weights(forward, plain(WITHIN), forward.depth[0], width, smaller)
    weighted, image_squares = 0.0, 0.0
    for space in spaces_of(spaces, part):
        if space:
            squares -= at_a[WITHIN + space, -1]
            residual_weights(forward, WITHIN + space, forward.depth[0], width, w)
            for j in range(width):
                w[j] = smaller[j] - w[j]
        meat = store.references.meats[slot, space]
        fill(image, 0.0)
        for i in range(width):
            row, later = meat[i, i + 1 : width], image[i + 1 :]
            image[i] += meat[i, i] * w[i] + dot(row, w[i + 1 :])
            for j in range(len(row)):
                later[j] += row[j] * w[i]
        for e in range(0 if space else len(rows.totals)):
            border, intercept = store.references.borders[slot, e], dot(smaller, rows.means[e])
            own = dot(border[:width], w) + border[width] * intercept
            weighted += own * intercept
            image_squares += own * own / rows.totals[e]
            for j in range(width):
                image[j] += border[j] * intercept
        weighted += dot(image[:width], w)
        solve_forward(spaces.factors[space], image[:width])
        image_squares += RIDGE_MARGIN * dot(image[:width], image)
        node.spent[0] += store.space_cost
    return squares, weighted, image_squares


@routine
def _least_ratio_by_angle(
    spaces: Spaces, store: Store, slot: int, node: Node, part: int, margin: float
) -> float:
    """The least that sum(w**2) can be, in units of its sandwich variance.

    Every w has at least a known product with the near end's. So a w at a wide angle to that one,
    whose variance may be larger, is also longer. `margin` is added to the root of a variance.
    """
    forward, backward, peak = node.forward, node.backward, store.references.peaks[part, slot]
    near, weighted, image_squares = _follow_near_end(spaces, store, slot, node, part)
    along, projection = weighted / near, node.product[part] ** 2 / near
    across = math.sqrt(max(image_squares / near - along * along, 0.0))
    most = forward.cross[forward.depth[0], POOLED if part == INTERCEPTS else WITHIN, -1]
    for space in spaces_of(spaces, part):
        most += backward.cross[backward.depth[0], WITHIN + space, -1]
    squares, least = max(node.bound[part, 0] * node.rss[part], projection), math.inf
    worst = (math.sqrt(peak) + margin) ** 2
    for _ in range(100):
        hidden = spaces.hidden[part] * squares
        if squares / (worst + hidden) >= least:
            return least
        sine = math.sqrt(max(1 - projection / min(_STEP * squares, most), 0.0))
        variance = min(along + 2 * across * sine + max(peak - along, 0.0) * sine * sine, peak)
        least = min(least, squares / ((math.sqrt(variance) + margin) ** 2 + hidden))
        squares *= _STEP
        if squares > most:
            return least
    return min(least, squares / (worst + spaces.hidden[part] * squares))


@inlined
def _rss(spaces: Spaces, node: Node, part: int, steps: int) -> float:
    total = spaces.least_rss
    for space in spaces_of(spaces, part):
        total += max(node.forward.cross[steps, WITHIN + space, -1], 0.0)
    return total


@routine
def _part_rejects_all(
    spaces: Spaces, store: Store, node: Node, part: int, memo: Floats, log_p: float
) -> bool:
    """Whether one part puts every set of the cell at or below `log_p`."""
    references, forward, steps = store.references, node.forward, node.forward.depth[0]
    squares = node.bound[part, 0] * node.rss[part]
    hidden = spaces.hidden[part] * squares
    if not (squares > 0 and _rejects(spaces, node, part, memo, squares / hidden, log_p)):
        return False
    for j in range(len(store.held)):
        store.held[j] = False
    for column in forward.pivots[:steps]:
        store.held[column] = True
    rss = _rss(spaces, node, part, steps)
    for attempt in range(2):
        slot = best_reference(references, part, store.held)
        if slot >= 0:
            gained = references.rss[part, slot]
            for space in spaces_of(spaces, part):
                gained += node.backward.cross[node.backward.depth[0], WITHIN + space, -1]
            margin = math.sqrt(references.outlying[part] * max(gained, 0.0))
            ratio = squares / ((math.sqrt(references.peaks[part, slot]) + margin) ** 2 + hidden)
            aimed = node.doubt[0] == 0 and node.product[part] > 0
            if aimed and not _rejects(spaces, node, part, memo, ratio, log_p):
                ratio = max(ratio, _least_ratio_by_angle(spaces, store, slot, node, part, margin))
            if _rejects(spaces, node, part, memo, ratio, log_p):
                return True
            excess = references.rss[part, slot] / rss
            foreseen = excess > _NEAR**2 and _rejects(
                spaces, node, part, memo, ratio * excess / _NEAR, log_p
            )
            if attempt or not (foreseen or excess > _FAR):
                break
        while steps and _rss(spaces, node, part, steps - 1) < _NEAR * rss:
            steps -= 1
        measure(spaces, references, part, forward, steps)
        node.spent[0] += store.reference_cost
    return False


@kernel
def branch_mean(
    spaces: Spaces,
    store: Store,
    node: Node,
    path: Path,
    memo: Floats,
    quotas: Quotas,
    cell: Ints,
    log_p: float,
    max_nodes: int,
) -> int:
    """Search a cell for a set above `log_p`, and return the count of `open_cells`."""
    going = enter(node, path, quotas, cell)
    while going and node.spent[0] < max_nodes:
        terms = bound_nested_fits(node)
        pruned = (
            _part_rejects_all(spaces, store, node, plain(INTERCEPTS), memo, log_p)
            or (
                weigh_intercepts(node, terms, memo, log_p + LOG_SHARES[INTERCEPTS])
                and _part_rejects_all(spaces, store, node, plain(INTERCEPTS), memo, log_p)
            )
            or _part_rejects_all(spaces, store, node, plain(SLOPES), memo, log_p)
        )
        going = advance(node, path, quotas, pruned)
    return open_cells(path)
