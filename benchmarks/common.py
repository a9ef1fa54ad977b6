"""What the tables share. A table is a function that yields a job for each of its rows."""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed

from benchmarks.journal import Row
from invcausal import DataWarning, ICPResult, icp
from invcausal.simulate import Sample, score

Size = TypeVar("Size")
Job = tuple[Row, Callable[[], Row]]  # a row's labels, and how to measure its figures
Jobs = Iterator[Job]


class Settings(NamedTuple):
    share: float
    seed: int
    quick: bool
    rscript: str
    data: Path | None
    images: Path

    def seeds(self, runs: int, *key: int) -> list[list[int]]:
        """A seed for each run. The key tells apart the rows of a table."""
        return [[self.seed, *key, run] for run in range(max(round(runs * self.share), 1))]

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full


def job(labels: Row, measure: Callable[..., Row], *args: Any) -> Job:
    return labels, partial(measure, *args)


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its value."""
    start = time.perf_counter()
    value = function(*args, **options)
    return time.perf_counter() - start, value


def median_time(repeats: int, function: Callable[..., Any], *args: Any, **options: Any) -> float:
    """Of so many calls after a first, which may have kernels to load."""
    function(*args, **options)
    return float(np.median([timed(function, *args, **options)[0] for _ in range(repeats)]))


def in_parallel(function: Callable[..., Any], seeds: Iterable[Any], *args: Any) -> np.ndarray:
    """`function(seed, *args)` for each seed, on all cores. For counts, never for timings."""
    jobs = [delayed(_quietly)(function, seed, *args) for seed in seeds]
    return np.array(Parallel(-1 if len(jobs) > 20 else 1)(jobs))


def _quietly(function: Callable[..., Any], *args: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return function(*args)


def run(data: Sample, **options: Any) -> ICPResult:
    return icp(data.X, data.y, data.env, progress=False, **options)


def run_with_figures(*data: Any, **options: Any) -> tuple[Any, ...]:
    """A call, with the p-values and intervals that are otherwise left until first use."""
    result = icp(*data, progress=False, **options)
    return result.pvalues, result.confidence_intervals, result.conservative


def by_environment(X: Any, y: Any, env: Any) -> list[np.ndarray]:
    """The data as causalicp takes them, with the target last."""
    table = np.column_stack([X, y])
    return [table[env == e] for e in np.unique(env)]


def found_and_false(names: Any, truth: Any) -> tuple[float, bool]:
    """The share of the parents found, and whether anything else was."""
    result = score(names, truth)
    return result.recall, result.any_false


def pair(rates: Any) -> str:
    """'found / false', from the runs' values of `found_and_false`."""
    return "{:.2f} / {:.3f}".format(*np.mean(rates, axis=0))


def peak_megabytes(script: str) -> float:
    """The peak resident memory of a new process that runs a script. Linux only."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable, "-c", script + report])) / 1024
