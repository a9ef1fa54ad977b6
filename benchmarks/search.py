"""The reach of branch and bound and of the screen, and their speed beside R."""

import numpy as np

from benchmarks import peer_r
from benchmarks.common import (
    Jobs,
    Row,
    Settings,
    found_and_false,
    job,
    pair,
    peak_megabytes,
    run,
    timed,
)
from benchmarks.peers import SKIPPED
from invcausal.simulate import Sample, Scenario


def _samples(settings: Settings, runs: int, scenario: Scenario) -> list[Sample]:
    samples = [scenario(seed) for seed in settings.seeds(runs, scenario.p)]
    run(samples[0], max_nodes=1000)  # loads the kernels
    return samples


def _in_r(settings: Settings, expression: str, samples: list[Sample]) -> tuple[float, list]:
    """The median seconds, and each answer."""
    outcomes = peer_r.in_r(settings, expression, [(d.X, d.y, d.env) for d in samples])
    return np.median([s for s, _ in outcomes] or SKIPPED), [answer for _, answer in outcomes]


def search(settings: Settings) -> Jobs:
    """The default call with 1,000 rows an environment, beside R's default on its eight variables,
    which is timed on a fifth of the problems. At p = 100, timeout=60."""

    def measure(runs: int, scenario: Scenario, timeout: float | None) -> Row:
        samples = _samples(settings, runs, scenario)
        outcomes = (timed(run, data, timeout=timeout) for data in samples)
        times, exact = np.transpose([(seconds, result.exact) for seconds, result in outcomes])
        theirs = _in_r(settings, peer_r.DEFAULT, samples[: max(len(samples) // 5, 1)])[0]
        return {
            "runs": len(samples),
            "exact": exact.mean(),
            "median s": np.median(times),
            "slowest s": times.max(),
            "R's median s": theirs,
            "ratio": theirs / np.median(times),
        }

    rows = [(200, 30, 5, 3, None), (100, 50, 10, 2, None), (40, 100, 10, 2, 60)]
    for runs, p, environments, degree, timeout in settings.size(rows, rows[:1]):
        labels = {"p": p, "environments": environments, "degree": degree}
        yield job(labels, measure, runs, Scenario(rows=1000, **labels), timeout)


def wide(settings: Settings) -> Jobs:
    """More variables than the 1,500 rows, beside R's lasso selection, in 10 runs."""

    def measure(scenario: Scenario) -> Row:
        samples = [scenario(seed) for seed in settings.seeds(10)]
        run(samples[0])
        times, results = zip(*(timed(run, data) for data in samples), strict=True)
        seconds, answers = _in_r(settings, peer_r.LASSO, samples)
        theirs = [
            found_and_false(d.X.columns[own], d) for d, own in zip(samples, answers, strict=False)
        ]
        script = (
            "from invcausal import icp; from invcausal.simulate import Scenario;"
            f"d = {scenario}({settings.seed}); icp(d.X, d.y, d.env).summary()"
        )
        return {
            "median s": np.median(times),
            "R's median s": seconds,
            "likely_parents": pair(
                [
                    found_and_false(r.likely_parents, d)
                    for r, d in zip(results, samples, strict=True)
                ]
            ),
            "R": pair(theirs) if theirs else SKIPPED,
            "peak MB": peak_megabytes(script),
        }

    p = settings.size(5000, 1600)
    yield job({"p": p}, measure, Scenario(p, rows=300))


def threads(settings: Settings) -> Jobs:
    """One thread against two, on long searches."""

    def measure(data: Sample, **options: str) -> Row:
        times = [
            [timed(run, data, n_jobs=n, **options)[0] for n in (1, 2)] for _ in settings.seeds(3)
        ]
        one, two = np.median(times, axis=0)
        return {"one thread s": one, "two threads s": two, "ratio": one / two}

    def unfinished() -> Sample:
        draws = (Scenario(100, 10, 1000, 2)([settings.seed, 100, run]) for run in range(1000))
        return next(data for data in draws if not run(data, max_nodes=1_000_000).exact)

    if not settings.quick:
        yield job({"search": "branch and bound, p = 100"}, lambda: measure(unfinished()))
    p = settings.size(27, 20)
    yield job(
        {"search": f"enumeration, p = {p}"},
        lambda: measure(Scenario(p)(settings.seed), test="classic"),
    )
