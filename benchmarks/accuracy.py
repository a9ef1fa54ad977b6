"""Error rates and recovery on the benchmark family."""

from typing import Any

import numpy as np

from benchmarks import r_peer
from benchmarks.common import Rows, Settings, in_parallel, run
from invcausal import icp, invariance_test
from invcausal.simulate import Sample, random_data, score

NOISES = ("gaussian", "uniform", "laplace", "t5", "t3", "lognormal")
SIZES = {
    "2 x 200": [200] * 2,
    "5 x 200": [200] * 5,
    "20 x 200": [200] * 20,
    "100 x 10": [10] * 100,
    "2,000 and 99 x 10": [2000] + [10] * 99,
}
# Variables, environments, rows in each, mean degree and least weight.
TIER_ROWS = (
    (12, 5, 500, 3, 0.5),
    (30, 5, 500, 3, 0.5),
    (30, 5, 200, 3, 0.1),
    (20, 5, 500, 6, 0.5),
    (20, 5, 500, 10, 0.3),
    (20, 10, 500, 8, 0.3),
)


def found_and_false(names: Any, truth: Any) -> tuple[float, bool]:
    """The share of the parents found, and whether anything else was."""
    result = score(names, truth)
    return result.recall, result.any_false


def pair(rates: np.ndarray) -> str:
    """'found / false', from the runs' values of `found_and_false`."""
    return "{:.2f} / {:.3f}".format(*rates.mean(axis=0))


def _true_set_rejected(seed: list[int], rows: list[int], noise: str) -> bool:
    data = random_data(8, environments=len(rows), rows=rows, noise=noise, rng=seed)
    return invariance_test(data.X[list(data.parents)], data.y, data.env).pvalue <= 0.05


def calibration(settings: Settings) -> Rows:
    """How often the default test rejects the true set at alpha = 0.05, in 2,000 runs."""
    for i, (name, rows) in enumerate(SIZES.items()):
        yield {"environments": name} | {
            noise: in_parallel(_true_set_rejected, settings.seeds(2000, i), rows, noise).mean()
            for noise in NOISES
        }


def _recovery(seed: list[int], noise: str) -> list[float]:
    data = random_data(8, noise=noise, rng=seed)
    result = run(data, screen=None)
    ends = [result.confidence_intervals.get(name, (0, 0)) for name in data.parents]
    covered = [
        low <= w <= high for (low, high), w in zip(ends, data.coefficients.values(), strict=True)
    ]
    classic = run(data, test="classic", screen=None)
    return [*found_and_false(result, data), *found_and_false(classic, data), np.mean(covered)]


def recovery(settings: Settings) -> Rows:
    """Parents found and runs with a false one, at p = 8 and 5 x 200 rows, in 2,000 runs."""
    for noise in ("gaussian", "t5", "lognormal"):
        runs = in_parallel(_recovery, settings.seeds(2000), noise)
        yield {
            "noise": noise,
            "default": pair(runs[:, :2]),
            "classic": pair(runs[:, 2:4]),
            "ratio found": runs[:, 0].sum() / runs[:, 2].sum(),
            "parents' intervals cover": runs[:, 4].mean(),
        }


def _tier_sample(seed: list[int], noise: str) -> Sample:
    p, environments, rows, degree, least = TIER_ROWS[seed[1]]
    return random_data(
        p,
        environments=environments,
        rows=rows,
        degree=degree,
        min_weight=least,
        noise=noise,
        rng=seed,
    )


def _tiers(seeds: list[list[int]], noise: str, settings: Settings) -> np.ndarray:
    samples = [_tier_sample(seed, noise) for seed in seeds]
    problems = [(d.X, d.y, d.env) for d in samples]
    # R chooses its eight columns; the classic test, which gives R's answers, does the rest sooner.
    chosen = r_peer.in_r(settings, r_peer.DEFAULT_SELECTION, problems)
    rates = []
    for data, (_, columns) in zip(samples, chosen, strict=True):
        result = run(data, n_jobs=1)
        peer = (
            icp(data.X.iloc[:, columns], data.y, data.env, test="classic").parents
            if columns
            else ()
        )
        rates.append(
            [found_and_false(s, data) for s in (result.parents, result.likely_parents, peer)]
        )
    return np.array(rates)


def tiers(settings: Settings) -> Rows:
    """Both tiers beside R's default, in 400 runs a row."""
    for noise in ("gaussian", "t5", "lognormal"):
        found = np.zeros(3)
        for i, row in enumerate(TIER_ROWS):
            seeds = settings.seeds(400, i)
            halves = [seeds[: len(seeds) // 2], seeds[len(seeds) - len(seeds) // 2 :]]
            rates = np.concatenate(in_parallel(_tiers, halves, noise, settings))
            found += rates[:, :, 0].mean(axis=0)
            yield {
                "noise": noise,
                "p, E, rows, degree, weight": ", ".join(map(str, row)),
                "parents": pair(rates[:, 0]),
                "likely_parents": pair(rates[:, 1]),
                "R's default": pair(rates[:, 2]),
                "likely over R, rows so far": found[1] / found[2],
            }
