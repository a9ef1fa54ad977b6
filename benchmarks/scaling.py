"""Time and memory of icp at many rows and at many environments."""

import tracemalloc

import numpy as np

from benchmarks.common import Jobs, Row, Settings, job, median_time, run_with_figures
from benchmarks.interfaces import FORMS
from invcausal.simulate import random_data


def rows(settings: Settings) -> Jobs:
    """20 variables in five environments with shuffled rows; the worst of three problems."""

    def once(seed: list[int], count: int, form: str) -> tuple[float, float, float]:
        data = random_data(20, rows=count // 5, rng=seed)
        arrays, inputs = FORMS["arrays"](data), FORMS[form](data)
        seconds = median_time(3, run_with_figures, *inputs[:3])
        tracemalloc.start()
        run_with_figures(*inputs[:3])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        covariance = median_time(5, np.cov, arrays.X, rowvar=False)
        return seconds, seconds / covariance, peak / sum(array.nbytes for array in arrays[:3])

    def measure(count: int, form: str) -> Row:
        worst = np.max([once(seed, count, form) for seed in settings.seeds(3)], axis=0)
        return dict(zip(["seconds", "times np.cov", "copies of the data"], worst, strict=True))

    count = settings.size(1_000_000, 50_000)
    for form in FORMS:
        yield job({"rows": count, "as": form}, measure, count, form)


def environments(settings: Settings) -> Jobs:
    """12 variables in environments of 50 rows."""

    def measure(count: int) -> Row:
        data = random_data(12, environments=count, rows=50, rng=settings.seed)
        return {"ms each": 1e3 * median_time(3, run_with_figures, data.X, data.y, data.env) / count}

    for count in settings.size((10, 100, 1000, 10_000), (10, 100)):
        yield job({"environments": count}, measure, count)
