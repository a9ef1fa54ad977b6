"""Running methods on many simulated problems."""

import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import betaincinv
from tqdm import tqdm

from invcausal._data.validators import read_count
from invcausal.simulate.noise import Seed
from invcausal.simulate.scenarios import SCENARIOS, Draw
from invcausal.simulate.scores import score
from invcausal.simulate.sem import Sample

Method = Callable[[pd.DataFrame, pd.Series, pd.Series], Any]


def benchmark(
    methods: Mapping[str, Method] | Iterable[Method] | Method,
    scenarios: Mapping[str, Draw] | Iterable[Draw] | Draw | None = None,
    *,
    runs: int = 100,
    by_run: bool = False,
    n_jobs: int | None = None,
    progress: bool | Literal["auto"] = "auto",
    rng: Seed = 0,
) -> pd.DataFrame:
    """Score methods that look for a target's parents, all on the same simulated data.

    Parameters
    ----------
    methods : callable, list of them, or mapping from names to them
        Each takes its own copy of ``X, y, env``, and returns anything that `score` takes: names, a
        result with ``parents``, or a graph. If it raises, that run is recorded as failed.
    scenarios : Scenario, list of them, or mapping from names to them; optional
        Any function from a generator to a `Sample` will do. By default, `SCENARIOS`.
    runs : int
        The number of problems drawn from each scenario.
    by_run : bool
        Return a row for each run, in place of their summary.
    n_jobs : int, optional
        Processes, as for joblib. Only the times depend on it.
    progress : "auto" or bool
        Show a progress bar; "auto" does so after two seconds.
    rng : int or numpy.random.Generator
        With a scenario's name and the run's number, this decides the data.

    Returns
    -------
    pandas.DataFrame
        A row for each ``scenario`` and ``method``. Over the runs that did not fail: the
        ``false_parent_rate``, which is the share with any false parent, its exact 95% interval from
        ``low`` to ``high``, the mean ``recall`` and the median ``seconds``. Then the number of
        ``runs``, how many ``failed``, and the first ``error``.

    See Also
    --------
    plot_benchmark : The table as a picture.
    Scenario : The problems' settings.

    Examples
    --------
    >>> from invcausal import icp
    >>> from invcausal.simulate import Scenario
    >>> methods = {"icp": icp, "all": lambda X, y, env: X.columns}
    >>> table = benchmark(methods, Scenario(p=4), runs=5, progress=False)
    >>> table.loc[table.method == "all", ["false_parent_rate", "recall"]].to_numpy()
    array([[1., 1.]])
    """
    named, draws = (
        _named("methods", methods),
        _named("scenarios", SCENARIOS if scenarios is None else scenarios),
    )
    seed = int(np.random.default_rng(rng).integers(2**63))
    jobs = [
        delayed(_run)(named, name, draw, seed, run)
        for name, draw in draws.items()
        for run in range(read_count("runs", runs, 1))
    ]
    outcomes = Parallel(n_jobs, return_as="generator")(jobs)
    always = progress is True
    bar = tqdm(
        outcomes,
        "Benchmark",
        len(jobs),
        leave=always,
        disable=not progress,
        delay=0 if always else 2,
        unit=" runs",
    )
    table = pd.DataFrame([row for rows in bar for row in rows])
    return table if by_run else _summary(table)


def _named(role: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [(_name(own), own) for own in items]
    if not pairs or not all(callable(own) for _, own in pairs):
        raise TypeError(f"{role} must be a callable, a list of them or a mapping; got {given!r}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"Some {role} have the same name. Name them in a mapping.")
    return dict(pairs)


def _name(function: Any) -> str:
    """The same in every process, unlike a repr, since a scenario's name seeds its data."""
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "name", getattr(function, "__name__", type(function).__name__))


def _run(
    methods: dict[str, Method], scenario: str, draw: Draw, seed: int, run: int
) -> list[dict[str, Any]]:
    data, rows = draw(np.random.default_rng([seed, zlib.crc32(str(scenario).encode()), run])), []
    if not isinstance(data, Sample):
        raise TypeError(
            f"The scenario {scenario!r} must draw a Sample, not a {type(data).__name__}."
        )
    for name, method in methods.items():
        inputs, figures, error = (data.X.copy(), data.y.copy(), data.env.copy()), [np.nan] * 3, None
        try:
            start = time.perf_counter()
            found = method(*inputs)
            seconds = time.perf_counter() - start
            if callable(getattr(found, "parents", None)):  # a result for every variable, as jci's
                found = found.parents(data.y.name)
            own = score(found, data)
            figures = [float(own.any_false), own.recall, seconds]
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure}"
        row = dict(zip(["false_parent", "recall", "seconds"], figures, strict=True))
        rows.append({"scenario": scenario, "method": name, "run": run, **row, "error": error})
    return rows


def _summary(runs: pd.DataFrame) -> pd.DataFrame:
    groups = runs.groupby(["scenario", "method"], sort=False)
    false, done = groups["false_parent"].sum(), groups["false_parent"].count()
    columns = {
        "false_parent_rate": groups["false_parent"].mean(),
        # Clopper and Pearson's interval.
        "low": betaincinv(false, done - false + 1, 0.025).where(false > 0, 0.0),
        "high": betaincinv(false + 1, done - false, 0.975).where(false < done, 1.0),
        "recall": groups["recall"].mean(),
        "seconds": groups["seconds"].median(),
        "runs": groups.size(),
        "failed": groups["error"].count(),
        "error": groups["error"].first(),
    }
    return pd.DataFrame(columns).reset_index()
