"""The point whose largest risk over the environments is least, with a certificate."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._linalg.basis import Risks

MOST_STEPS = 200


class Minimax(NamedTuple):
    """No point has a largest risk below `risk - gap`."""

    v: Floats
    weights: Floats  # the mixture of environments that proves it
    risk: float
    gap: float


def solve_minimax(risks: Risks, tolerance: float) -> Minimax:
    """Minimise t subject to every risk being at most t, by a primal-dual interior-point method.

    Any mixture's least risk is a lower bound, which gives the gap.
    """
    G, c, _ = risks
    m, d = c.shape
    w, v = np.full(m, 1 / m), c.mean(axis=0)  # least squares, as the mean of G is the identity
    t = risks.at(v).max() + 1.0
    slack, best = t - risks.at(v), _certified(risks, v, w)
    for _ in range(MOST_STEPS):
        if best.gap <= tolerance or w @ slack < 1e-3 * np.finfo(float).eps:
            break
        jacobian = np.column_stack([2 * (G @ v - c), -np.ones(m)])
        excess, target = risks.at(v) - t + slack, 0.1 * (w @ slack) / m
        system = jacobian.T * (w / slack) @ jacobian
        system[:d, :d] += 2 * np.tensordot(w, G, 1)
        pull = jacobian.T @ ((target + w * excess) / slack)
        pull[-1] += 1
        step = -np.linalg.solve(system, pull)
        step_slack = -excess - jacobian @ step
        step_w = (target - w * step_slack) / slack - w
        length = 1 / max(1, *(-1.01 * step_slack / slack), *(-1.01 * step_w / w))
        v, t = v + length * step[:d], t + length * step[-1]
        w, slack = w + length * step_w, slack + length * step_slack
        best = min(best, _certified(risks, v, w / w.sum()), key=lambda point: point.gap)
    return best


def _certified(risks: Risks, v: Floats, w: Floats) -> Minimax:
    values, half_gradient = risks.at(v), w @ (risks.G @ v - risks.c)
    fall = half_gradient @ np.linalg.solve(np.tensordot(w, risks.G, 1), half_gradient)
    return Minimax(v, w, float(values.max()), float(values.max() - w @ values + abs(fall)))
