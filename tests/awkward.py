"""Random problems with everything that makes a fast path go wrong."""

import numpy as np
import pandas as pd

from invcausal import simulate

FLAWS = ("none", "tiny", "collinear", "nearly collinear", "categorical", "by environment", "broken")


def awkward_problem(
    seed: int, most_variables: int, rows: int = 150, flaws: tuple[str, ...] = FLAWS
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """X, y and env, with any noise law, any kind of intervention, and one or two flaws."""
    rng = np.random.default_rng(seed)
    chosen = set(rng.choice(flaws, rng.integers(1, 3)))
    p, environments = int(rng.integers(4, most_variables + 1)), int(rng.integers(2, 7))
    sizes = rng.integers(rows // 3, 2 * rows, environments)
    if "tiny" in chosen:
        sizes[rng.permutation(environments)[1:]] = rng.integers(1, p + 4, environments - 1)
    data = simulate.random_data(
        p,
        environments=environments,
        rows=sizes.tolist(),
        degree=rng.uniform(1.5, 3.5),
        min_weight=rng.choice([0.1, 0.5]),
        noise=str(rng.choice(["gaussian", "gaussian", "uniform", "t5", "t3", "lognormal"])),
        kind=str(rng.choice(["shift+scale", "shift+scale", "shift", "scale", "do"])),
        rng=rng,
    )
    X, y, env = data.X.copy(), data.y.to_numpy().copy(), data.env.to_numpy()
    a, b, c = rng.permutation(X.columns)[:3]
    if chosen & {"collinear", "nearly collinear"}:
        X[a] = X[b] + rng.choice([0, 0.5, -2]) * X[c]
    if "nearly collinear" in chosen:
        X[a] += 10 ** rng.uniform(-8, -2) * rng.normal(size=len(y))
    if "by environment" in chosen:
        X[c] = rng.normal(size=environments)[env]
        y += rng.choice([0, 1]) * X[c].to_numpy()
    if "categorical" in chosen:
        for name in rng.permutation(X.columns)[:2]:
            edges = np.quantile(X[name], np.sort(rng.uniform(0.05, 0.95, rng.integers(1, 4))))
            codes = np.searchsorted(edges, X[name])
            # The coarse variable takes the place of the fine one in y's mechanism.
            weight = data.coefficients.get(name, 0)
            y += weight * (rng.normal(size=4)[codes] - X[name].to_numpy())
            X[name] = np.array(list("pqrs"))[codes]
    if "broken" in chosen:
        y += rng.uniform(0, 1) * (env == 1)
    return X, y, env
