"""The depth-first walk of branch and bound, and the kernels that prune its nodes."""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import push
from invcausal._linalg.tails import rejects
from invcausal._linalg.vectors import fill
from invcausal._models.bounds.statistics import (
    DF1,
    DF2,
    MARGIN,
    STATISTIC,
    Node,
    bound_nested_fits,
    weigh_intercepts,
)
from invcausal._models.bounds.variance import ReferenceCache, part_rejects_all
from invcausal._models.fourth_moments import Spaces
from invcausal._models.nested_fits import INTERCEPTS, SLOPES
from invcausal._models.protocol import FREE, IN, OUT, Quotas
from invcausal._models.sandwich import LOG_SHARES


class Path(NamedTuple):
    """The decisions that lead to the current node."""

    starts: Ints
    state: Ints  # by variable
    depth: Ints  # how many decisions there are; -1 once every branch is pruned
    variables: Ints  # by depth
    pending: Bools  # by depth: the other branch is still to come
    member: Bools
    blocked: Bools
    open_cells: Ints  # (variables + 2, variables), the output


def new_path(starts: Ints) -> Path:
    """Allocate the path of one search. `enter` sets it to the start of a cell."""
    p = len(starts) - 1
    state, variables = np.zeros((2, p), np.int64)
    pending, member, blocked = np.zeros((3, p), np.bool_)
    return Path(
        starts,
        state,
        np.zeros(1, np.int64),
        variables,
        pending,
        member,
        blocked,
        np.empty((p + 2, p), np.int64),
    )


@routine
def _decide(node: Node, path: Path, variable: int, side: int) -> bool:
    """Put a free variable in or out. False if the backward factor cannot follow."""
    path.state[variable], path.member[variable] = side, side == IN
    followed = True
    for column in range(path.starts[variable], path.starts[variable + 1]):
        node.free[column] = 0.0
        if side == IN:
            push(node.forward, column)
        else:
            push(node.backward, column)
            followed &= node.backward.tolerance[POOLED, column] < math.inf
            followed &= node.backward.tolerance[WITHIN, column] < math.inf
    return followed


@routine
def _release(node: Node, path: Path, variable: int) -> None:
    depth = node.forward.depth if path.state[variable] == IN else node.backward.depth
    for column in range(path.starts[variable], path.starts[variable + 1]):
        node.free[column] = 1.0
        depth[0] -= 1
    path.state[variable], path.member[variable] = FREE, False


@routine
def _choose(node: Node, path: Path) -> int:
    """The free variable that moves the RSS most from the two ends, or -1 if none is free.

    Every bound loosens with the gap between the ends, and this closes it fastest.
    """
    scores = node.by_column
    fill(scores, 0.0)
    for factor in (node.forward, node.backward):
        # The pooled fit counts a little, for columns that vary only between environments.
        for fit, weight in ((POOLED, 0.05), (WITHIN, 1.0)):
            left, cross = factor.left[factor.depth[0], fit], factor.cross[factor.depth[0], fit]
            tolerance = factor.tolerance[fit]
            for j in range(len(scores)):
                scores[j] += weight * cross[j] ** 2 / left[j] if left[j] > tolerance[j] else 0.0
    chosen, highest = -1, -1.0
    for variable in range(len(path.state)):
        if path.state[variable] == FREE:
            score = 0.0
            for column in range(path.starts[variable], path.starts[variable + 1]):
                score += scores[column]
            if chosen < 0 or score > highest:
                chosen, highest = variable, score
    return chosen


@routine
def _first_side(node: Node) -> int:
    """Head for the end whose intercepts agree better."""
    at_a = node.forward.cross[node.forward.depth[0], :, -1]
    at_b = node.backward.cross[node.backward.depth[0], :, -1]
    return IN if at_b[POOLED] / at_b[WITHIN] < at_a[POOLED] / at_a[WITHIN] else OUT


@routine
def _descend(node: Node, path: Path, variable: int, side: int, pending: bool) -> bool:
    path.variables[path.depth[0]], path.pending[path.depth[0]] = variable, pending
    path.depth[0] += 1
    return _decide(node, path, variable, side)


@routine
def _keep_quotas(node: Node, path: Path, quotas: Quotas) -> bool:
    """Put out the variables that no quota has room for."""
    mark_blocked(quotas, path.member, path.blocked)
    pending = False  # the other branch would break the quota
    for j in range(len(path.state) - 1, -1, -1):
        barred = path.blocked[j] and path.state[j] == FREE
        if barred and not _descend(node, path, j, OUT, pending):
            return False
    return True


@routine
def enter(node: Node, path: Path, quotas: Quotas, cell: Ints) -> bool:
    """Go to the first node of a cell. Returns whether the search can go on, as `advance` does."""
    node.forward.depth[0] = node.backward.depth[0] = path.depth[0] = 0
    node.spent[0] = 0
    for j in range(len(node.free) - 1):
        node.free[j] = 1.0
    for variable in range(len(cell)):
        path.state[variable], path.member[variable] = FREE, False
        if cell[variable] != FREE:
            _decide(node, path, variable, cell[variable])
    return _keep_quotas(node, path, quotas)


@routine
def advance(node: Node, path: Path, quotas: Quotas, pruned: bool) -> bool:
    """Go to the next node, once the current one has been bounded.

    Returns False if every branch is pruned, at a single set that was not, and at a cell that needs
    a new backward factor.
    """
    depth = path.depth
    if pruned:
        while depth[0] > 0 and not path.pending[depth[0] - 1]:
            depth[0] -= 1
            _release(node, path, path.variables[depth[0]])
        depth[0] -= 1
        if depth[0] < 0:
            return False
        variable = path.variables[depth[0]]
        side = -path.state[variable]
        _release(node, path, variable)
    else:
        variable, side = _choose(node, path), _first_side(node)
        if variable < 0:
            return False
    return _descend(node, path, variable, side, not pruned) and _keep_quotas(node, path, quotas)


@routine
def open_cells(path: Path) -> int:
    """List the current cell and the branches still to come, deepest first. Returns how many."""
    state, depth, count = path.state, path.depth[0], 0
    for d in range(depth, -1, -1):
        if d < depth:
            state[path.variables[d]] *= -1
        if d == depth or path.pending[d]:
            for j in range(len(state)):
                path.open_cells[count, j] = state[j]
            count += 1
        if d < depth:
            state[path.variables[d]] = FREE
    return count


@routine
def mark_blocked(quotas: Quotas, member: Bools, blocked: Bools) -> None:
    """Mark the variables of the groups that have no room left."""
    for j in range(len(blocked)):
        blocked[j] = False
    for g in range(len(quotas.limits)):
        group, held = quotas.groups[g], 0
        for j in range(len(member)):
            held += group[j] & member[j]
        if held >= quotas.limits[g]:
            for j in range(len(blocked)):
                blocked[j] |= group[j]


@kernel
def branch_mean(
    spaces: Spaces,
    cache: ReferenceCache,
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
            part_rejects_all(spaces, cache, node, INTERCEPTS, memo, log_p)
            or (
                weigh_intercepts(node, terms, memo, log_p + LOG_SHARES[INTERCEPTS])
                and part_rejects_all(spaces, cache, node, INTERCEPTS, memo, log_p)
            )
            or part_rejects_all(spaces, cache, node, SLOPES, memo, log_p)
        )
        going = advance(node, path, quotas, pruned)
    return open_cells(path)


@kernel
def branch_with_constant_variance(
    discounts: Floats,
    node: Node,
    path: Path,
    memo: Floats,
    quotas: Quotas,
    cell: Ints,
    log_p: float,
    max_nodes: int,
) -> int:
    """The same for plain F-tests, whose discounts are known to be at least these."""
    going = enter(node, path, quotas, cell)
    while going and node.spent[0] < max_nodes:
        weigh_intercepts(node, bound_nested_fits(node), memo, log_p)
        pruned = False
        for part in range(2):
            least = node.bound[part, STATISTIC]
            df1, df2 = node.bound[part, DF1], node.bound[part, DF2]
            pruned |= rejects(memo, MARGIN * discounts[part] * least, df1, df2, log_p)
        going = advance(node, path, quotas, pruned)
    return open_cells(path)
