"""Branch and bound: its exactness, its reach, and its speed beside R."""

import warnings
from unittest.mock import patch

import numpy as np

from benchmarks import r_peer
from benchmarks.accuracy import found_and_false, pair
from benchmarks.awkward import awkward_problem
from benchmarks.common import Rows, Settings, in_parallel, peak_megabytes, run, timed
from invcausal import DataWarning, icp
from invcausal.search.enumeration import Plan
from invcausal.simulate import Sample, random_data


def _agrees(seed: list[int]) -> tuple[bool, bool, bool]:
    problem = awkward_problem(int(np.random.default_rng(seed).integers(2**62)), 14)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        listed = icp(*problem, test="linear", screen=None)
        with patch.object(Plan, "fits", return_value=False):
            searched = icp(*problem, test="linear", screen=None)
    same = (searched.parents, searched.model_rejected) == (listed.parents, listed.model_rejected)
    return same and searched.exact, bool(listed.parents), listed.model_rejected


def exactness(settings: Settings) -> Rows:
    """Branch and bound beside enumeration, on awkward problems of up to 14 variables."""
    runs = in_parallel(_agrees, settings.seeds(2000))
    counts = dict(
        zip(["equal", "with parents", "rejected"], runs.sum(axis=0).tolist(), strict=True)
    )
    yield {"problems": len(runs)} | counts


def _samples(settings: Settings, runs: int, p: int, environments: int, degree: int) -> list[Sample]:
    samples = [
        random_data(p, environments=environments, rows=1000, degree=degree, rng=seed)
        for seed in settings.seeds(runs, p)
    ]
    run(samples[0], max_nodes=1000)  # loads the kernels
    return samples


def _solve(samples: list[Sample], **options: float) -> dict[str, float]:
    outcomes = []
    for data in samples:
        seconds, result = timed(run, data, **options)
        outcomes.append((seconds, result.exact))
    times, exact = np.transpose(outcomes)
    return {
        "p": samples[0].X.shape[1],
        "runs": len(samples),
        "exact": exact.mean(),
        "median s": np.median(times),
        "slowest s": times.max(),
    }


def default_budget(settings: Settings) -> Rows:
    """The default call at 30 and 50 variables, beside R's default run on its eight."""
    for runs, *family in [(200, 30, 5, 3), (100, 50, 10, 2)]:
        samples = _samples(settings, runs, *family)
        row = _solve(samples)
        problems = [(d.X, d.y, d.env) for d in samples[: max(len(samples) // 5, 1)]]
        peer = np.median(
            [seconds for seconds, _ in r_peer.in_r(settings, r_peer.DEFAULT, problems)]
        )
        yield row | {"R's median s": peer, "ratio": peer / row["median s"]}


def one_hundred(settings: Settings) -> Rows:
    """100 variables, with a minute for each problem."""
    yield _solve(_samples(settings, 40, 100, 10, 2), timeout=60)


def wide(settings: Settings) -> Rows:
    """5,000 variables and 1,500 rows, beside R's lasso selection."""
    samples = [random_data(5000, rows=300, rng=seed) for seed in settings.seeds(10)]
    run(samples[0])
    ours = [timed(run, data) for data in samples]
    peer = r_peer.in_r(settings, r_peer.LASSO, [(d.X, d.y, d.env) for d in samples])
    script = (
        f"import invcausal as i; d = i.simulate.random_data(5000, rows=300, rng={settings.seed});"
        "i.icp(d.X, d.y, d.env).summary()"
    )
    rates = np.array(
        [
            [
                found_and_false(names, data)
                for names in (result.likely_parents, data.X.columns[found])
            ]
            for data, (_, result), (_, found) in zip(samples, ours, peer, strict=True)
        ]
    )
    yield {
        "median s": np.median([seconds for seconds, _ in ours]),
        "R's median s": np.median([seconds for seconds, _ in peer]),
        "likely_parents": pair(rates[:, 0]),
        "R": pair(rates[:, 1]),
        "peak MB": peak_megabytes(script),
    }


def threads(settings: Settings) -> Rows:
    """One thread against two, on searches that use their whole budget."""
    samples = _samples(settings, 40, 100, 10, 2)
    long = next(data for data in samples if not run(data, max_nodes=1_000_000).exact)
    searches = {
        "branch and bound, p = 100": (long, {}),
        "enumeration, p = 27": (random_data(27, rng=settings.seed), {"test": "classic"}),
    }
    for name, (data, options) in searches.items():
        times = [[timed(run, data, n_jobs=n, **options)[0] for n in (1, 2)] for _ in range(3)]
        one, two = np.median(times, axis=0)
        yield {"search": name, "one thread s": one, "two threads s": two, "ratio": one / two}
