"""Time and memory of icp at many rows and at many environments."""

import tracemalloc
from typing import Any

import numpy as np

from benchmarks.common import Jobs, Row, Settings, job, median_time, run_with_figures, timed
from benchmarks.interfaces import FORMS
from invcausal import icp
from invcausal.simulate import random_data


def rows(settings: Settings) -> Jobs:
    """Five environments with shuffled rows: the median / the worst of five problems."""

    def once(seed: list[int], count: int, variables: int, form: str) -> tuple[float, ...]:
        data = random_data(variables, rows=count // 5, rng=seed)
        arrays, inputs = FORMS["arrays"](data), FORMS[form](data)
        seconds = median_time(1, icp, *inputs[:3], progress=False)
        with_figures = timed(run_with_figures, *inputs[:3])[0]
        tracemalloc.start()
        run_with_figures(*inputs[:3])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        covariance = median_time(5, np.cov, arrays.X, rowvar=False)
        copies = peak / sum(array.nbytes for array in arrays[:3])
        return seconds, seconds / covariance, with_figures / covariance, copies

    def measure(*size: Any) -> Row:
        runs = np.array([once(seed, *size) for seed in settings.seeds(5)])
        names = "seconds", "times np.cov", "with p-values and intervals", "copies of the data"
        return {
            name: f"{np.median(run):.3g} / {run.max():.3g}"
            for name, run in zip(names, runs.T, strict=True)
        }

    count = settings.size(1_000_000, 50_000)
    for variables, form in [(10, "arrays"), (10, "polars"), (20, "arrays")]:
        yield job(
            {"rows": count, "variables": variables, "as": form}, measure, count, variables, form
        )


def environments(settings: Settings) -> Jobs:
    """12 variables in environments of 50 rows."""

    def measure(count: int) -> Row:
        data = random_data(12, environments=count, rows=50, rng=settings.seed)
        return {"seconds": median_time(1, run_with_figures, data.X, data.y, data.env)}

    for count in settings.size((10, 100, 1000, 10_000), (10, 100)):
        yield job({"environments": count}, measure, count)
