"""Time and memory of enumeration, beside causalicp, scipy and np.cov."""

import compileall
import os
import subprocess
import sys
import tempfile
import tracemalloc
from itertools import combinations

import causalicp
import numpy as np
import polars as pl
from scipy import stats

import invcausal
from benchmarks.common import (
    Rows,
    Settings,
    median_time,
    peak_megabytes,
    run_with_figures,
    timed,
)
from invcausal.simulate import Sample, random_data


def by_environment(data: Sample) -> list[np.ndarray]:
    """The data as causalicp takes them, with the target last."""
    table = np.column_stack([data.X, data.y])
    return [table[data.env == e] for e in data.env.unique()]


def against_causalicp(settings: Settings) -> Rows:
    """Five environments of 1,000 rows, with p-values and intervals."""
    small = [random_data(12, rows=1000, rng=seed) for seed in settings.seeds(3, 12)]
    large = [random_data(24, rows=1000, rng=seed) for seed in settings.seeds(15, 24)]
    peer = np.median([timed(causalicp.fit, by_environment(d), 12)[0] for d in small]) / 2**12
    for p, samples, repeats, n_jobs in [
        (12, small, 9, None),
        (24, large, 1, None),
        (24, large, 1, 1),
    ]:
        for test in ("auto", "linear", "classic"):
            options = {"test": test, "n_jobs": n_jobs}
            run_with_figures(samples[0].X, samples[0].y, samples[0].env, **options)
            times = [
                median_time(repeats, run_with_figures, d.X, d.y, d.env, **options) for d in samples
            ]
            yield {
                "p": p,
                "test": test,
                "n_jobs": n_jobs or "default",
                "median ms": 1e3 * np.median(times),
                "causalicp ms a subset": 1e3 * peer,
                "median ratio a subset": peer * 2**p / np.median(times),
                "worst ratio": peer * 2**p / max(times),
            }
    script = (
        f"import invcausal as i; d = i.simulate.random_data(24, rows=1000, rng={settings.seed});"
        "i.icp(d.X, d.y, d.env, progress=False).summary()"
    )
    yield {"peak MB of a process at p = 24": peak_megabytes(script)}


def against_scipy(settings: Settings) -> Rows:
    """The residual tests at p = 8, beside the same tests looped through scipy."""
    data = random_data(8, rows=1000, rng=settings.seed)
    X, y, env = data.X.to_numpy(), data.y.to_numpy(), data.env.to_numpy()
    loops = {
        "ks": lambda a, b: stats.ks_2samp(a, b, method="asymp").pvalue,
        "rank": lambda a, b: min(stats.mannwhitneyu(a, b).pvalue, stats.ansari(a, b).pvalue),
    }

    def looped(test: str) -> None:
        for subset in (s for size in range(9) for s in combinations(range(8), size)):
            design = np.column_stack([np.ones(len(y)), X[:, subset]])
            residuals = y - design @ np.linalg.lstsq(design, y)[0]
            for e in range(5):
                loops[test](residuals[env == e], residuals[env != e])

    for test in loops:
        ours = median_time(5, run_with_figures, X, y, env, test=test, n_jobs=1)
        theirs = timed(looped, test)[0]
        yield {"test": test, "ms": 1e3 * ours, "scipy ms": 1e3 * theirs, "ratio": theirs / ours}


def scale(settings: Settings) -> Rows:
    """A million rows through each interface, and many environments."""
    for seed in settings.seeds(3):
        data = random_data(20, rows=200_000, rng=seed)
        order = np.random.default_rng(seed).permutation(len(data.y))
        frames = data.X.iloc[order], data.y.iloc[order], data.env.iloc[order]
        arrays = [np.ascontiguousarray(part) for part in frames]
        forms = {
            "arrays": arrays,
            "pandas, text labels": (*frames[:2], "site " + frames[2].astype(str)),
            "polars": [pl.from_pandas(part) for part in frames],
        }
        covariance = median_time(5, np.cov, arrays[0], rowvar=False)
        for form, inputs in forms.items():
            seconds = median_time(3, run_with_figures, *inputs)
            tracemalloc.start()
            run_with_figures(*inputs)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield {
                "1,000,000 x 20 as": form,
                "seconds": seconds,
                "times np.cov": seconds / covariance,
                "copies of the data": peak / sum(array.nbytes for array in arrays),
            }
    for environments in (10, 100, 1000, 10_000):
        data = random_data(12, environments=environments, rows=50, rng=settings.seed)
        seconds = median_time(3, run_with_figures, data.X, data.y, data.env)
        yield {"environments of 50 rows": environments, "ms each": 1e3 * seconds / environments}


def startup(settings: Settings) -> Rows:
    """A whole process: import, then one call at p = 6."""
    data = random_data(6, rows=1000, rng=settings.seed)
    compileall.compile_dir(invcausal.__path__[0], quiet=1)  # as pip does, and did for the peer
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := os.path.join(folder, "data.npy"), by_environment(data))
        load = f"import numpy as np; d = np.load({path!r}); "
        call = (
            "import invcausal; t = np.vstack(d); "
            "r = invcausal.icp(t[:, :6], t[:, 6], np.repeat(range(5), 1000))"
        )
        scripts = {"call": call, "call and summary": call + "; r.summary()"}

        def process(script: str, cache: str = "") -> None:
            variables = os.environ | {"NUMBA_CACHE_DIR": os.path.join(folder, cache)}
            subprocess.run([sys.executable, "-c", load + script], check=True, env=variables)

        for name, script in scripts.items():
            first = timed(process, script, name)[0]
            both = [
                [
                    timed(process, s, name)[0]
                    for s in (script, "import causalicp; causalicp.fit(d, 6)")
                ]
                for _ in range(7)
            ]
            warm, peer = np.median(both, axis=0)
            yield {"process": name, "warm s": warm, "causalicp s": peer, "first ever s": first}
