"""Whether the tests hold their level, and the search its promise."""

from unittest.mock import patch

import numpy as np

from benchmarks.common import Jobs, Row, Settings, found_and_false, in_parallel, job, pair
from invcausal import hidden_icp, icp, invariance_test
from invcausal._icp.search.enumeration import Plan
from invcausal.simulate import random_data
from tests.awkward import awkward_problem
from tests.laws import LAWS, right_mean
from tests.targets import FAMILY, confounded, sample

NOISES = ("gaussian", "uniform", "laplace", "t5", "t3", "lognormal")
SIZES = {
    "2 x 200": [200] * 2,
    "5 x 200": [200] * 5,
    "20 x 200": [200] * 20,
    "100 x 10": [10] * 100,
    "2,000 and 99 x 10": [2000] + [10] * 99,
}


def true_set(settings: Settings) -> Jobs:
    """How often the default test rejects the true set at alpha = 0.05, in 2,000 runs."""

    def rejected(seed: list[int], rows: list[int], noise: str) -> bool:
        data = random_data(8, environments=len(rows), rows=rows, noise=noise, rng=seed)
        return invariance_test(data.X[list(data.parents)], data.y, data.env).pvalue <= 0.05

    def measure(seeds: list[list[int]], rows: list[int]) -> Row:
        return {noise: in_parallel(rejected, seeds, rows, noise).mean() for noise in NOISES}

    for i, (name, rows) in enumerate(SIZES.items()):
        yield job({"environments": name}, measure, settings.seeds(2000, i), rows)


def laws(settings: Settings) -> Jobs:
    """The same where the noise depends on a parent or on the environment, in 2,000 runs."""
    designs = {
        "2 x 300": [300] * 2,
        "4 x 300": [300] * 4,
        "6 x 15": [15] * 6,
        "30 x 30": [30] * 30,
        "2,000, 300, 40, 20, 10": [2000, 300, 40, 20, 10],
    }

    def rejected(seed: list[int], law: str, sizes: list[int]) -> bool:
        return invariance_test(*right_mean(law, seed, sizes), family="gaussian").pvalue <= 0.05

    def measure(seeds: list[list[int]], law: str) -> Row:
        return {
            name: in_parallel(rejected, seeds, law, own).mean() for name, own in designs.items()
        }

    for i, law in enumerate(LAWS):
        yield job({"law": law}, measure, settings.seeds(2000, i), law)


def targets(settings: Settings) -> Jobs:
    """p = 8 and 5 x 200 rows in 2,000 runs; for nonlinear SEMs, p = 6 and 5 x 500 in 1,000."""

    def once(seed: list[int], kind: str, test: str) -> list[float]:
        data = sample(kind, seed, **({"p": 6, "rows": 500} if kind == "nonlinear" else {}))
        options = {"test": test, "family": FAMILY.get(kind, "auto")}
        result = icp(data.X, data.y, data.env, n_jobs=1, progress=False, **options)
        true = invariance_test(data.X[list(data.parents)], data.y, data.env, **options)
        first, second = (
            found_and_false(s, data.parents) for s in (result.parents, result.likely_parents)
        )
        return [*first, *second, true.pvalue <= 0.05, result.model_rejected]

    def measure(kind: str, test: str) -> Row:
        runs = in_parallel(once, settings.seeds(1000 if kind == "nonlinear" else 2000), kind, test)
        return {
            "true set rejected": runs[:, 4].mean(),
            "model rejected": runs[:, 5].mean(),
            "parents": pair(runs[:, :2]),
            "likely_parents": pair(runs[:, 2:4]),
        }

    rows = [(kind, "auto") for kind in ("logistic", *FAMILY, "heteroscedastic")]
    rows += [("heteroscedastic", "linear"), ("nonlinear", "nonlinear"), ("nonlinear", "linear")]
    for kind, test in rows:
        yield job({"target": kind, "test": test}, measure, kind, test)


def diagnosis(settings: Settings) -> Jobs:
    """One of 10 environments of 500 rows changes the target, in 400 runs."""

    def once(seed: list[int], kind: str) -> tuple[bool, bool]:
        test = "linear" if kind == "spread" else "auto"
        result = icp(*sample(kind, seed, environments=10, rows=500)[:3], test=test, progress=False)
        if not result.model_rejected:
            return False, False
        return True, (result.diagnose().environment, result.diagnose().kind) == (1, kind)

    def measure(kind: str) -> Row:
        rejected, named = in_parallel(once, settings.seeds(400), kind).sum(axis=0).tolist()
        return {
            "runs that reject": rejected,
            "environment and kind named": named / max(rejected, 1),
        }

    for kind in ("level", "slope", "spread"):
        yield job({"change": kind}, measure, kind)


def hidden(settings: Settings) -> Jobs:
    """hidden_icp with four covariates and a confounder, 1,000 rows each, in 1,000 runs."""

    def once(seed: list[int], environments: int, noise: str) -> list[float]:
        data = confounded(seed, environments, 1000, noise)
        result = hidden_icp(data.X, data.y, data.env)
        truth = np.array([data.coefficients.get(name, 0.0) for name in data.X])
        low, high = np.transpose(list(result.confidence_intervals.values()))
        finite = np.isfinite(low)
        covered = (low <= truth) & (truth <= high) & finite
        return [*found_and_false(result, data), finite.sum(), covered.sum(), result.model_rejected]

    def measure(environments: int, noise: str) -> Row:
        runs = in_parallel(once, settings.seeds(1000), environments, noise)
        return {
            "intervals finite": runs[:, 2].mean() / 4,
            "of those, cover": runs[:, 3].sum() / max(runs[:, 2].sum(), 1),
            "model rejected": runs[:, 4].mean(),
            "parents": pair(runs[:, :2]),
        }

    for environments, noise in [(2, "gaussian"), (2, "t5"), (5, "gaussian"), (20, "gaussian")]:
        yield job({"environments": environments, "noise": noise}, measure, environments, noise)


def exactness(settings: Settings) -> Jobs:
    """Branch and bound beside enumeration, on awkward problems of up to 14 variables."""

    def once(seed: list[int], test: str) -> tuple[bool, bool, bool]:
        problem = awkward_problem(int(np.random.default_rng(seed).integers(2**62)), 14)
        listed = icp(*problem, test=test, screen=None, progress=False)
        with patch.object(Plan, "fits", return_value=False):
            searched = icp(*problem, test=test, screen=None, progress=False)
        same = (searched.parents, searched.model_rejected) == (
            listed.parents,
            listed.model_rejected,
        )
        return same and searched.exact, bool(listed.parents), listed.model_rejected

    def measure(seeds: list[list[int]], test: str) -> Row:
        totals = in_parallel(once, seeds, test).sum(axis=0)
        return dict(zip(["equal", "with parents", "rejected"], totals, strict=True))

    seeds = settings.seeds(2000)
    for test in ("auto", "linear"):
        yield job({"test": test, "problems": len(seeds)}, measure, seeds, test)
