"""What the suites share."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from invcausal import ICPResult, icp
from invcausal.simulate import Sample

Rows = Iterator[dict[str, Any]]


class Settings(NamedTuple):
    share: float
    seed: int
    rscript: str
    data: Path | None

    def seeds(self, runs: int, *key: int) -> list[list[int]]:
        """A seed for each run. The key tells apart the rows of a table."""
        return [[self.seed, *key, run] for run in range(max(round(runs * self.share), 1))]


def show(rows: Rows) -> None:
    """Print rows as they come."""
    header: list[str] = []
    for row in rows:
        if list(row) != header:
            print("\n" * bool(header) + _line(row) + "\n" + _line(["---"] * len(row)))
            header = list(row)
        print(_line(map(_cell, row.values())), flush=True)


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its value."""
    start = time.perf_counter()
    value = function(*args, **options)
    return time.perf_counter() - start, value


def median_time(repeats: int, function: Callable[..., Any], *args: Any, **options: Any) -> float:
    return float(np.median([timed(function, *args, **options)[0] for _ in range(repeats)]))


def in_parallel(function: Callable[..., Any], seeds: Iterable[Any], *args: Any) -> np.ndarray:
    """`function(seed, *args)` for each seed, on all cores. For counts, never for timings."""
    return np.array(Parallel(-1)(delayed(function)(seed, *args) for seed in seeds))


def run(data: Sample, **options: Any) -> ICPResult:
    return icp(data.X, data.y, data.env, progress=False, **options)


def run_with_figures(*data: Any, **options: Any) -> tuple[Any, ...]:
    """A call, with the p-values and intervals that are otherwise left until first use."""
    result = icp(*data, progress=False, **options)
    return result.pvalues, result.confidence_intervals, result.conservative


def peak_megabytes(script: str) -> float:
    """The peak resident memory of a new process that runs a script. Linux only."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable, "-c", script + report])) / 1024


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
