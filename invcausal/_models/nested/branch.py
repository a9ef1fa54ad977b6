"""Depth-first branch and bound: is any set of a cell accepted by the linear test?

A cell is an interval of sets, written as a state for each variable.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.factor import push
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.vectors import fill
from invcausal._models.cells import Quotas, mark_blocked
from invcausal._models.linear.kurtosis import References
from invcausal._models.linear.statistics import Allowances
from invcausal._models.nested.bounds import Node, all_rejected

OUT, FREE, IN = -1, 0, 1


class StepCosts(NamedTuple):
    """What the dearer steps cost, in nodes."""

    row_pass: int
    weighing: int


class Path(NamedTuple):
    """The decisions that lead to the current node."""

    starts: Ints
    state: Ints  # by variable
    variables: Ints  # by depth
    pending: Bools  # by depth: the other branch is still to come
    member: Bools
    blocked: Bools
    open_cells: Ints  # (variables + 2, variables), the output


def new_path(starts: Ints) -> Path:
    """Room for one search."""
    p = len(starts) - 1
    state, variables = np.zeros((2, p), np.int64)
    pending, member, blocked = np.zeros((3, p), np.bool_)
    return Path(starts, state, variables, pending, member, blocked, np.empty((p + 2, p), np.int64))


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
    scores = node.vectors[0]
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
def _hand_back(path: Path, depth: int, nodes: int) -> tuple[int, int]:
    """List the current cell and the branches still to come, deepest first."""
    state, count = path.state, 0
    for d in range(depth, -1, -1):
        if d < depth:
            state[path.variables[d]] *= -1
        if d == depth or path.pending[d]:
            for j in range(len(state)):
                path.open_cells[count, j] = state[j]
            count += 1
        if d < depth:
            state[path.variables[d]] = FREE
    return count, nodes


@kernel
def branch(
    allowances: Allowances,
    node: Node,
    path: Path,
    references: References,
    memo: Floats,
    quotas: Quotas,
    cell: Ints,
    log_p: float,
    max_nodes: int,
    costs: StepCosts,
) -> tuple[int, int]:
    """Search a cell for a set above `log_p`. Returns the count of open cells, and of nodes.

    No open cell means that there is no such set. Otherwise the search stopped at the first of
    `path.open_cells`: a single set that no bound rejects, a cell that needs a new backward factor,
    or just the next one when the nodes ran out. After a pass through the rows, as many nodes
    as it cost must come before the next.
    """
    node.forward.depth[0] = node.backward.depth[0] = 0
    for j in range(len(node.free) - 1):
        node.free[j] = 1.0
    for variable in range(len(cell)):
        path.state[variable], path.member[variable] = FREE, False
        if cell[variable] != FREE:
            _decide(node, path, variable, cell[variable])
    depth, nodes, next_pass = plain(0), plain(0), 0
    while True:
        mark_blocked(quotas, path.member, path.blocked)
        variable, side, forced = plain(-1), plain(OUT), True
        for j in range(len(cell)):
            if path.blocked[j] and path.state[j] == FREE:
                variable = j
        if variable < 0:
            if nodes >= max_nodes:
                return _hand_back(path, depth, nodes)
            passes, weighings = references.measured[0], node.weighings[0]
            pruned = all_rejected(node, allowances, references, memo, log_p, nodes >= next_pass)
            nodes += 1 + (node.weighings[0] - weighings) * costs.weighing
            if references.measured[0] > passes:
                nodes += costs.row_pass
                next_pass = nodes + costs.row_pass
            if pruned:
                while depth > 0 and not path.pending[depth - 1]:
                    depth -= 1
                    _release(node, path, path.variables[depth])
                if depth == 0:
                    return 0, nodes
                depth -= 1
                variable = path.variables[depth]
                side = -path.state[variable]
                _release(node, path, variable)
            else:
                variable, side, forced = _choose(node, path), _first_side(node), False
                if variable < 0:
                    return _hand_back(path, depth, nodes)
        path.variables[depth], path.pending[depth] = variable, not forced
        depth += 1
        if not _decide(node, path, variable, side):
            return _hand_back(path, depth, nodes)
