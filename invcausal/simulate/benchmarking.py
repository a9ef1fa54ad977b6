"""Running methods on many simulated problems, and drawing how they fared."""

import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import betaincinv
from tqdm import tqdm

from invcausal._data.validators import read_count
from invcausal._plotting.style import GUIDE, INK, SERIES
from invcausal.simulate.interventions import Seed
from invcausal.simulate.scenarios import SCENARIOS, Draw
from invcausal.simulate.scores import score
from invcausal.simulate.sem import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    named = _named("methods", methods)
    draws = _named("scenarios", SCENARIOS if scenarios is None else scenarios)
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
        pairs = [(_name(function), function) for function in items]
    if not pairs or not all(callable(function) for _, function in pairs):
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
            scored = score(found, data)
            figures = [float(scored.any_false), scored.recall, seconds]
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


# --------------------------------------------------------------------------------------------------
# The picture of a benchmark.
# --------------------------------------------------------------------------------------------------

_PANELS = {
    "false_parent_rate": "runs with a false parent",
    "recall": "share of parents found",
    "seconds": "median seconds",
}


def plot_benchmark(table: pd.DataFrame, *, alpha: float | None = 0.05) -> "Figure":
    """Draw the table that `benchmark` returns: a row for each scenario, a mark for each method.

    Parameters
    ----------
    table : pandas.DataFrame
    alpha : float, optional
        The rate of false parents to mark with a line.

    Returns
    -------
    matplotlib.figure.Figure

    See Also
    --------
    benchmark : Makes the table.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from invcausal.simulate import Scenario, benchmark
    >>> methods = {"all": lambda X, y, env: X.columns}
    >>> figure = plot_benchmark(benchmark(methods, Scenario(p=4), runs=5, progress=False))
    >>> plt.close(figure)
    """
    import matplotlib.pyplot as plt

    from invcausal._plotting.style import wrap

    if missing := [
        c for c in ("scenario", "method", "low", "high", "failed", *_PANELS) if c not in table
    ]:
        raise ValueError(f"The table lacks the columns {missing}. Pass what benchmark returns.")
    (row, scenarios), (_, methods) = (pd.factorize(table[c]) for c in ("scenario", "method"))
    height = 1.2 + len(scenarios) * max(0.36, 0.11 * len(methods) + 0.08)
    figure, axes = plt.subplots(1, 3, figsize=(10, height), sharey=True, layout="constrained")
    keys, offsets = [], (np.arange(len(methods)) + 0.5) / len(methods) * 0.8 - 0.4
    for method, offset, (color, marker) in zip(methods, offsets, cycle(SERIES)):
        results, y = table[table["method"] == method], row[table["method"] == method] + offset
        axes[0].hlines(
            y, results["low"], results["high"].where(results["recall"].notna()), color=color, lw=1
        )
        for ax, column in zip(axes, _PANELS, strict=True):
            lines = ax.plot(results[column], y, marker, color=color, ms=4.5, clip_on=False)
        failed = results["failed"].sum()
        keys.append((lines[0], wrap(method, 40, 1) + f" ({failed:,} failed)" * bool(failed)))
    for ax, title in zip(axes, _PANELS.values(), strict=True):
        for band in range(0, len(scenarios), 2):
            ax.axhspan(band - 0.5, band + 0.5, color=GUIDE, alpha=0.6, lw=0, zorder=0)
        ax.set_xlabel(title)
        ax.tick_params(left=False)
        ax.spines[["top", "right"]].set_visible(False)
    if alpha is not None:
        keys.append((axes[0].axvline(alpha, color=INK, lw=0.8, ls=":"), f"alpha = {alpha:g}"))
    axes[0].set_yticks(range(len(scenarios)), [wrap(s, 28, 2) for s in scenarios], parse_math=False)
    axes[0].set(xlim=(0, None), ylim=(len(scenarios) - 0.5, -0.5))
    axes[1].set_xlim(0, 1)
    if (table["seconds"] > 0).any():
        axes[2].set(xscale="log", xlim=(table["seconds"].min() / 4, table["seconds"].max() * 4))
        axes[2].tick_params(which="minor", labelbottom=False)  # within a decade they would overlap
    legend = figure.legend(
        *zip(*keys, strict=True), loc="outside upper center", ncols=min(len(keys), 5), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
