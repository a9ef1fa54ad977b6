"""Make the common calls on a small problem, so that numba compiles and caches their kernels.

setup.py runs this during installation. numba ignores a cache that was made for another processor
or by another version of it, and then compiles at first use.
"""

import numpy as np
from joblib import Parallel, delayed

from invcausal import discover, icp, jci
from invcausal._data.arrays import Floats, Ints


def _problem(variables: int) -> tuple[Floats, Floats, Ints]:
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 500)
    X = rng.normal(size=(len(env), variables))
    X[:, 0] += 3 * env
    return X, X[:, 0] + rng.normal(size=len(env)), env


def _numeric_target() -> None:
    X, y, env = _problem(8)
    icp(X, y, env).summary()
    for method in (discover, jci):
        method(np.column_stack([X, y]), env)


def _long_search_and_binary_target() -> None:
    """Without the shift model, which the other process compiles."""
    icp(*_problem(24), test="mean", screen=None, max_nodes=50, progress=False)
    X, y, env = _problem(3)
    icp(X, y > 3, env, test="mean", screen=None).summary()


if __name__ == "__main__":
    Parallel(2)(delayed(calls)() for calls in (_numeric_target, _long_search_and_binary_target))
