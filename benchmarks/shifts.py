"""The shift model on experiments and simulations whose graph is known, beside GnIES and UT-IGSP."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.common import Job, Jobs, Row, Settings, in_parallel, job, timed
from benchmarks.jci import counts, precision_and_recall
from benchmarks.peers import SKIPPED, peer
from benchmarks.real import sachs_cells, sachs_consensus, sachs_targets, without_data
from invcausal import discover, icp
from invcausal.simulate import Scenario, score

_BAND = 0.8, 0.95


class Study(NamedTuple):
    """Data, and what is known of them."""

    X: pd.DataFrame
    env: pd.Series
    truth: nx.DiGraph
    baseline: Hashable
    targets: dict[Hashable, Hashable]

    def subsample(self, rows: int, seed: Any) -> "Study":
        """So many rows of each environment."""
        kept = self.env.groupby(self.env).sample(rows, random_state=np.random.default_rng(seed))
        return self._replace(X=self.X.loc[kept.index], env=kept)


Method = Callable[[Study], nx.DiGraph]


def light_tunnel(folder: Path) -> Study:
    rows, edges, targets = (
        pd.read_csv(folder / f"light_tunnel{part}")
        for part in (".csv.gz", "_graph.csv", "_targets.csv")
    )
    truth = nx.from_pandas_edgelist(edges, "cause", "effect", create_using=nx.DiGraph)
    known = targets.set_index("env")["target"].to_dict()
    return Study(rows.drop(columns="env"), rows["env"], truth, "reference", known)


def _sachs(settings: Settings) -> Study:
    truth = sachs_consensus(settings)
    return Study(*sachs_cells(settings), truth, "cd3_cd28", sachs_targets(settings))


def _simulated(scenario: Scenario, seed: Any) -> Study:
    data = scenario(seed)
    return Study(data.X.join(data.y), data.env, data.graph, 0, {})


def _discover(study: Study, **options: Any) -> nx.DiGraph:
    return discover(study.X, study.env, progress=False, **options)


def _likely_parents(study: Study) -> nx.DiGraph:
    graph = nx.DiGraph()
    for name, y in study.X.items():
        try:
            result = icp(study.X.drop(columns=name), y, study.env, max_nodes=1000, progress=False)
        except ValueError as error:  # A target that icp refuses has its parents counted as missed.
            warnings.warn(f"icp refused {name}: {error}", stacklevel=1)
            continue
        graph.add_edges_from((parent, name) for parent in result.likely_parents)
    return graph


def _t_tests(study: Study) -> nx.DiGraph:
    """An edge from each experiment's target to every column whose mean moved from the baseline.

    The tests are Welch's, at 0.05 with Bonferroni's correction.
    """
    graph, before = nx.DiGraph(), study.X[study.env == study.baseline]
    cutoff = 0.05 / (len(study.targets) * (study.X.shape[1] - 1))
    for label, target in study.targets.items():
        pvalues = stats.ttest_ind(study.X[study.env == label], before, equal_var=False).pvalue
        moved = study.X.columns[pvalues < cutoff]
        graph.add_edges_from((target, name) for name in moved if name != target)
    return graph


def _ut_igsp(study: Study, with_targets: bool = False) -> nx.DiGraph:
    targets = study.targets if with_targets else None
    return peer("graphical-model-learning").ut_igsp(study.X, study.env, study.baseline, targets)


def _gnies(study: Study) -> nx.DiGraph:
    """The edges that its equivalence class directs."""
    samples = [part.to_numpy() for _, part in study.X.groupby(study.env)]
    marks, names = peer("gnies").fit(samples)[1] != 0, list(study.X)
    return nx.DiGraph([(names[i], names[j]) for i, j in np.argwhere(marks & ~marks.T)])


METHODS: dict[str, Method] = {
    "discover": _discover,
    "discover, targets": lambda study: _discover(study, targets=study.targets),
    'discover, evidence="all"': partial(_discover, evidence="all"),
    "icp's likely parents": _likely_parents,
    "t-tests, targets": _t_tests,
    "UT-IGSP": _ut_igsp,
    "UT-IGSP, targets": partial(_ut_igsp, with_targets=True),
    "GnIES": _gnies,
}
PACKAGES = {
    "UT-IGSP": "graphical-model-learning",
    "UT-IGSP, targets": "graphical-model-learning",
    "GnIES": "gnies",
}


def _skipped(method: str, settings: Settings) -> bool:
    return method in PACKAGES and (settings.quick or peer(PACKAGES[method]) is None)


def tunnel(settings: Settings) -> Jobs:
    """True / false edges of the light tunnel's 39, from all rows and as the mean over 6 draws of
    100 rows an environment. For the logarithms of Sachs's data: consensus directions / others, of
    17. A method knows what each experiment acts on only where it says "targets"."""

    def true_and_false(method: str, studies: list[Study]) -> str | float:
        if _skipped(method, settings):
            return SKIPPED
        totals = [counts(METHODS[method](study), study.truth)[:2] for study in studies]
        return "{:.3g} / {:.3g}".format(*np.mean(totals, axis=0))

    def measure(method: str) -> Row:
        whole = light_tunnel(settings.data)
        draws = [whole.subsample(100, seed) for seed in settings.seeds(6)]
        columns = {"tunnel": [whole], "tunnel, 100 rows": draws, "Sachs": [_sachs(settings)]}
        return {name: true_and_false(method, studies) for name, studies in columns.items()}

    names = [name for name in METHODS if name != "GnIES"]
    names = settings.size(names, ["discover", "t-tests, targets"])
    yield from (
        (job({"method": name}, measure, name) for name in names)
        if settings.data
        else without_data()
    )


def _graph_counts(seed: Any, scenario: Scenario) -> list[tuple[float, ...]]:
    """The counts for "shifts" and for "all"; then the band's edges, true ones and probability."""
    study = _simulated(scenario, seed)
    found = [_discover(study, evidence=evidence) for evidence in ("shifts", "all")]
    loose = _discover(study, evidence="all", alpha=1 - _BAND[0])
    band = {(u, v): p for u, v, p in loose.edges(data="probability") if p <= _BAND[1]}
    true = len(score(nx.DiGraph(list(band)), study.truth).found)
    return [*(counts(own, study.truth) for own in found), (len(band), true, sum(band.values()))]


def graphs(settings: Settings) -> Jobs:
    """Precision / recall of discover over all edges of all runs, with 5 x 200 rows. For
    calibration: the edges that evidence="all" gives a probability of 0.8 to 0.95, their mean
    probability, and the share of them that are true."""

    def measure(variables: int, hidden: int, runs: int) -> Row:
        seeds = settings.seeds(runs, variables, hidden)
        scenario = Scenario(variables - 1, hidden=hidden)
        shifts, every, (band, true, expected) = in_parallel(_graph_counts, seeds, scenario).sum(0)
        return {
            "runs": len(seeds),
            '"shifts"': precision_and_recall(shifts),
            '"all"': precision_and_recall(every),
            "edges at 0.8 to 0.95": int(band),
            "mean probability": expected / band if band else "-",
            "share true": true / band if band else "-",
        }

    for variables, runs in settings.size({9: 200, 20: 100, 50: 40}, {9: 200}).items():
        for hidden in (0, 1):
            yield job({"variables": variables, "hidden": hidden}, measure, variables, hidden, runs)


def shift_speed(settings: Settings) -> Jobs:
    """Mean seconds for a graph, and precision / recall, with no targets given. Simulations have
    5 x 200 rows. UT-IGSP is told the baseline, and tests at 0.001. GnIES has its defaults, and
    only the edges that it directs count."""

    def measure(studies: Callable[[], list[Study]], rival: str | None) -> Row:
        own = studies()
        _discover(_simulated(Scenario(4), 0))  # loads the kernels

        def race(method: str) -> tuple[float, str]:
            runs = [timed(METHODS[method], study) for study in own]
            totals = [counts(graph, s.truth) for (_, graph), s in zip(runs, own, strict=True)]
            return np.mean([run[0] for run in runs]), precision_and_recall(np.sum(totals, axis=0))

        ours, found = race("discover")
        theirs, by_them = race(rival) if rival and not _skipped(rival, settings) else (SKIPPED,) * 2
        return {
            "runs": len(own),
            "seconds": ours,
            "peer's seconds": theirs,
            "ratio": theirs / ours,
            "discover finds": found,
            "peer finds": by_them,
        }

    def simulations(variables: int, runs: int) -> list[Study]:
        return [_simulated(Scenario(variables - 1), s) for s in settings.seeds(runs, variables)]

    def row(variables: int, rival: str | None, runs: int) -> Job:
        labels = {"data": f"{variables:,} variables", "peer": rival or "none"}
        return job(labels, measure, partial(simulations, variables, runs), rival)

    yield row(9, "GnIES", 3)
    if settings.quick:
        return
    yield row(20, "UT-IGSP", 10)
    yield row(100, "UT-IGSP", 2)
    if settings.data:
        labels = {"data": "light tunnel", "peer": "UT-IGSP"}
        yield job(labels, measure, lambda: [light_tunnel(settings.data)] * 3, "UT-IGSP")
    yield row(1000, None, 1)
