"""Binary, count, heteroscedastic and nonlinear targets, diagnosis, and hidden confounding."""

import numpy as np

from benchmarks.accuracy import found_and_false, pair
from benchmarks.common import Rows, Settings, in_parallel
from benchmarks.targets import confounded, sample
from invcausal import hidden_icp, icp, invariance_test

FAMILY = {"poisson": "poisson", "overdispersed": "poisson"}


def _target(seed: list[int], kind: str, test: str, size: dict[str, int]) -> list[float]:
    data = sample(kind, seed, **size)
    options = {"test": test, "family": FAMILY.get(kind, "auto")}
    result = icp(data.X, data.y, data.env, n_jobs=1, **options)
    true_set = invariance_test(data.X[list(data.parents)], data.y, data.env, **options)
    tiers = (
        found_and_false(names, data.parents) for names in (result.parents, result.likely_parents)
    )
    return [*np.concatenate(list(tiers)), true_set.pvalue <= 0.05, result.model_rejected]


def targets(settings: Settings) -> Rows:
    """p = 8 and 5 x 200 rows in 2,000 runs; for nonlinear SEMs, p = 6 and 5 x 500 in 1,000."""
    rows = [(kind, "auto", {}, 2000) for kind in ("logistic", *FAMILY, "heteroscedastic")]
    rows += [("heteroscedastic", "linear", {}, 2000)]
    rows += [("nonlinear", test, {"p": 6, "rows": 500}, 1000) for test in ("nonlinear", "linear")]
    for kind, test, size, count in rows:
        runs = in_parallel(_target, settings.seeds(count), kind, test, size)
        yield {
            "target": kind,
            "test": test,
            "true set rejected": runs[:, 4].mean(),
            "model rejected": runs[:, 5].mean(),
            "parents": pair(runs[:, :2]),
            "likely_parents": pair(runs[:, 2:4]),
        }


def _diagnosis(seed: list[int], kind: str) -> tuple[bool, bool]:
    result = icp(*sample(kind, seed, environments=10, rows=500)[:3])
    if not result.model_rejected:
        return False, False
    return True, (result.diagnose().environment, result.diagnose().kind) == (1, kind)


def diagnosis(settings: Settings) -> Rows:
    """One of 10 environments of 500 rows changes the target, in 400 runs."""
    for kind in ("level", "slope", "spread"):
        rejected, named = in_parallel(_diagnosis, settings.seeds(400), kind).sum(axis=0).tolist()
        yield {
            "change": kind,
            "runs that reject": rejected,
            "environment and kind named": named / rejected,
        }


def _hidden(seed: list[int], environments: int, noise: str) -> list[float]:
    data = confounded(seed, environments, 1000, noise)
    result = hidden_icp(data.X, data.y, data.env)
    truth = np.array([data.coefficients.get(name, 0.0) for name in data.X])
    low, high = np.transpose(list(result.confidence_intervals.values()))
    finite = np.isfinite(low)
    covered = (low <= truth) & (truth <= high) & finite
    return [*found_and_false(result, data), finite.sum(), covered.sum(), result.model_rejected]


def hidden(settings: Settings) -> Rows:
    """hidden_icp with four covariates and a confounder, 1,000 rows each, in 1,000 runs."""
    for environments, noise in [(2, "gaussian"), (2, "t5"), (5, "gaussian"), (20, "gaussian")]:
        runs = in_parallel(_hidden, settings.seeds(1000), environments, noise)
        yield {
            "environments": environments,
            "noise": noise,
            "intervals finite": runs[:, 2].mean() / 4,
            "of those, cover": runs[:, 3].sum() / runs[:, 2].sum(),
            "model rejected": runs[:, 4].mean(),
            "parents": pair(runs[:, :2]),
        }
