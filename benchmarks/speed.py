"""The time of enumeration, beside causalicp, icpy and scipy."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import cache
from itertools import combinations, product

import numpy as np
from scipy import stats

import invcausal
from benchmarks.common import (
    Jobs,
    Row,
    Settings,
    by_environment,
    job,
    median_time,
    peak_megabytes,
    run_with_figures,
    timed,
)
from benchmarks.peers import SKIPPED, installed, peer
from invcausal.simulate import random_data


def enumeration(settings: Settings) -> Jobs:
    """Five environments of 1,000 rows, with p-values and intervals. The peers are timed on two
    of the smaller problems."""
    small, large = settings.size((12, 24), (8, 16))

    def problems(p: int) -> list[tuple]:
        samples = (random_data(p, rows=1000, rng=s) for s in settings.seeds(15, p))
        return [(data.X, data.y, data.env) for data in samples]

    @cache
    def peers() -> Row:
        calls = {
            "causalicp": lambda *data: peer("causalicp").fit(by_environment(*data), small),
            "icpy": lambda *data: peer("icpy").invariant_causal_prediction(*map(np.asarray, data)),
        }
        return {
            f"{name} ms a subset": 1e3
            * np.median([timed(call, *d)[0] for d in problems(small)[:2]])
            / 2**small
            if peer(name)
            else SKIPPED
            for name, call in calls.items()
        }

    def measure(p: int, options: Row) -> Row:
        times = [
            median_time(9 if p == small else 1, run_with_figures, *d, **options)
            for d in problems(p)
        ]
        best = np.fmin(*peers().values()) / 1e3 * 2**p
        return {
            "median ms": 1e3 * np.median(times),
            "median ratio to the faster peer": best / np.median(times),
            "worst ratio": best / max(times),
        }

    yield job({"peers at p": small}, peers)
    classic = {"test": "classic", "screen": None}
    for p, options in [*product([small, large], [{}, classic]), (small, {"test": "linear"})]:
        named = ", ".join(f"{name}={value!r}" for name, value in options.items())
        yield job({"p": p, "options": named or "none"}, measure, p, options)
    script = (
        f"import invcausal as i; d = i.simulate.Scenario({large}, rows=1000)({settings.seed});"
        "i.icp(d.X, d.y, d.env, progress=False).summary()"
    )
    yield job({"a process at p": large}, lambda: {"peak MB": peak_megabytes(script)})


def residual_tests(settings: Settings) -> Jobs:
    """The residual tests at p = 8 on one thread, beside the same tests looped through scipy."""
    p = settings.size(8, 5)
    data = random_data(p, rows=1000, rng=settings.seed)
    X, y, env = data.X.to_numpy(), data.y.to_numpy(), data.env.to_numpy()
    loops = {
        "ks": lambda a, b: stats.ks_2samp(a, b, method="asymp").pvalue,
        "rank": lambda a, b: min(stats.mannwhitneyu(a, b).pvalue, stats.ansari(a, b).pvalue),
    }

    def looped(test: str) -> None:
        for subset in (s for size in range(p + 1) for s in combinations(range(p), size)):
            design = np.column_stack([np.ones(len(y)), X[:, subset]])
            residuals = y - design @ np.linalg.lstsq(design, y)[0]
            for e in range(5):
                loops[test](residuals[env == e], residuals[env != e])

    def measure(test: str) -> Row:
        ours = median_time(5, run_with_figures, X, y, env, test=test, n_jobs=1)
        theirs = timed(looped, test)[0]
        return {"ms": 1e3 * ours, "scipy ms": 1e3 * theirs, "ratio": theirs / ours}

    for test in loops:
        yield job({"test": test}, measure, test)


def startup(settings: Settings) -> Jobs:
    """A whole process: import, then one call at p = 6."""
    data = random_data(6, rows=1000, rng=settings.seed)
    call = "import invcausal; t = np.vstack(d); e = np.repeat(range(5), 1000);"
    call += "r = invcausal.icp(t[:, :6], t[:, 6], e)"

    def measure(script: str) -> Row:
        compileall.compile_dir(invcausal.__path__[0], quiet=1)  # as pip does, and did for the peer
        with tempfile.TemporaryDirectory() as folder:
            np.save(
                path := os.path.join(folder, "data.npy"), by_environment(data.X, data.y, data.env)
            )
            variables = os.environ | settings.size({"NUMBA_CACHE_DIR": folder}, {})

            def seconds(script: str) -> float:
                command = [
                    sys.executable,
                    "-c",
                    f"import numpy as np; d = np.load({path!r}); {script}",
                ]
                return timed(subprocess.run, command, check=True, env=variables)[0]

            first = settings.size(lambda: seconds(script), lambda: SKIPPED)()
            theirs = "import causalicp; causalicp.fit(d, 6)"
            both = [
                (seconds(script), seconds(theirs) if installed("causalicp") else SKIPPED)
                for _ in settings.seeds(7)
            ]
        return dict(zip(["warm s", "causalicp s"], np.median(both, axis=0), strict=True)) | {
            "empty cache s": first
        }

    yield job({"process": "call"}, measure, call)
    if not settings.quick:
        yield job({"process": "call and summary"}, measure, call + "; r.summary()")
